"""Judges a picture of the cluster once the faults have stopped, and once all is deleted. No I/O."""

import re
from dataclasses import dataclass, field, replace

from tests.soak.census import by_actor
from tests.soak.copies import is_stored, locate
from tests.soak.violation import Kind, Violation


@dataclass
class Picture:
    actors: list = field(default_factory=list)
    snapshots: list = field(default_factory=list)
    pools: list = field(default_factory=list)
    pods: list = field(default_factory=list)
    guards: list = field(default_factory=list)
    processes: set = field(default_factory=set)
    paths: set = field(default_factory=set)  # (node, path) of what the namespace has on the nodes' disks
    objects: set = field(default_factory=set)  # (snapshot id, name) of what it has in the object store
    ailments: list = field(default_factory=list)  # of the nodes, and of unpin's own pods
    namespace: dict | None = None
    guests: list = field(default_factory=list)  # the namespaces that faults made and deleted
    condemned: set = field(default_factory=set)  # the UIDs of the pods that the tenant forged or changed


def _why(thing, condition):
    return f"{condition} is {thing.reason(condition)}: {thing.message(condition)}"


def _is_current(thing, condition):
    observed = thing.condition(condition).get("observedGeneration")
    return thing.holds(condition) and observed == thing["metadata"]["generation"]


def unrest(picture, answered):
    """What keeps the cluster from rest. `answered` tells of each wanted actor whether it did since the faults."""
    problems = [
        *(("cluster", text) for text in picture.ailments),
        *_actors(picture, answered),
        *_snapshots(picture),
        *_pools(picture),
        *(
            (each.name, "it still terminates")
            for each in picture.pods + picture.guards + picture.guests
            if each.deleting
        ),
    ]
    return [Violation(Kind.NO_CONVERGENCE, *problem) for problem in problems]


def _actors(picture, answered):
    actors, processes = {actor.name: actor for actor in picture.actors}, by_actor(picture.processes)
    for name in sorted({*actors, *processes, *answered}):
        actor, nodes = actors.get(name), [process.node for process in processes[name]]
        if name not in answered:
            yield name, f"it is deleted, and has {'an' if actor else 'no'} object and processes on {nodes}"
        elif not actor:
            yield name, "it does not exist"
        elif not _is_current(actor, "Ready"):
            yield name, f"it should be {actor['spec']['state']}, and {_why(actor, 'Ready')}"
        elif nodes != [actor.status["node"]]:
            yield name, f"it is Ready on {actor.status['node']}, and has processes on {nodes}"
        elif not answered[name]:
            yield name, f"it is Ready, and does not answer at {actor.status.get('address')}"


def is_kept_for_a_person(snapshot):
    """Whether it has the files of a process that could not be paused in time."""
    return bool(re.search(r"-\d+[ul]$", snapshot.name))


def _snapshots(picture):
    wanted = {pool.name: pool["spec"]["durability"]["copies"] for pool in picture.pools}
    users = {actor.status["snapshot"]: actor for actor in picture.actors if actor.status.get("snapshot")}
    actors = {actor.name: actor for actor in picture.actors}
    for name in users.keys() - {snapshot.name for snapshot in picture.snapshots}:
        yield users[name].name, f"its Snapshot {name} does not exist"
    for snapshot in picture.snapshots:
        actor, copies = snapshot["spec"]["actor"], snapshot.status.get("copies", [])
        whole = [
            copy
            for copy in copies
            if copy["state"] == "Verified" and (copy["node"], copy["path"]) in picture.paths
        ]
        user = users.get(snapshot.name) or (is_kept_for_a_person(snapshot) and actors.get(actor))
        if not user:
            yield actor, f"nothing needs Snapshot {snapshot.name}, of which {_why(snapshot, 'Protected')}"
        elif not snapshot.holds("Protected"):
            yield actor, f"of Snapshot {snapshot.name}, {_why(snapshot, 'Protected')}"
        elif whole != copies or len(whole) < wanted[user["spec"]["pool"]]:
            yield (
                actor,
                f"Snapshot {snapshot.name} has {len(whole)} verified copies on disks, and lists {copies}",
            )
        elif is_stored(snapshot) and (snapshot.status["id"], "manifest") not in picture.objects:
            yield actor, f"Snapshot {snapshot.name} is said to be stored, and the store has no manifest of it"


def _pools(picture):
    for pool in picture.pools:
        spec, status = pool["spec"], pool.status
        workers = sum(_is_worker_of(pool, pod) for pod in picture.pods)
        placed = sum(a["spec"]["pool"] == pool.name and "worker" in a.status for a in picture.actors)
        free = spec["replicas"] * spec["actorsPerWorker"] - placed
        if not _is_current(pool, "Ready"):
            yield pool.name, _why(pool, "Ready")
        elif status.get("drains"):
            yield pool.name, f"it still shows {status['drains']}"
        elif (workers, status.get("freeSlots", 0)) != (spec["replicas"], free):
            has = f"{workers} workers and {status.get('freeSlots', 0)} free slots"
            yield pool.name, f"it has {has}, not {spec['replicas']} and {free}"


def _is_worker_of(pool, pod):
    labels, owners = pod["metadata"].get("labels", {}), pod["metadata"].get("ownerReferences", [])
    marks = labels.get("unpin.dev/role"), labels.get("unpin.dev/pool"), [owner["uid"] for owner in owners]
    return marks == ("worker", pool.name, [pool.uid])


def without_unknown(picture, vanished_unseen):
    """The picture without the finished copies whose record vanished unseen, and the names of those."""
    known = {each.status.get("id") for each in picture.snapshots}

    def is_kept(id_):
        return id_ not in known and vanished_unseen(id_)

    places = {(node, path): locate(path) for node, path in picture.paths}
    paths = {
        each for each, place in places.items() if place and place.shelf == "copies" and is_kept(place.id)
    }
    objects = {each for each in picture.objects if is_kept(each[0])}
    names = {f"{node}:{path}" for node, path in paths if not places[node, path].inside}
    names |= {f"store:{id_}" for id_, _ in objects}
    return replace(picture, paths=picture.paths - paths, objects=picture.objects - objects), sorted(names)


def strays(picture, actor_of):
    """The pods and copies that nothing stands for. `actor_of` tells whose state a snapshot id is."""
    problems = [
        *(
            (pod.name, "this pod is no worker as unpin made it")
            for pod in picture.pods
            if pod.uid in picture.condemned or not any(_is_worker_of(pool, pod) for pool in picture.pools)
        ),
        *(
            (f"{node}:{path}", "no Snapshot lists this copy")
            for node, path in _stray_copies(picture, actor_of)
        ),
        *(
            (f"store:{id_}", "no Snapshot stands for these objects")
            for id_ in sorted(
                {id_ for id_, _ in picture.objects}
                - {each.status.get("id") for each in picture.snapshots if "objectStore" in each.status}
            )
        ),
    ]
    return [Violation(Kind.LEFTOVER, *problem) for problem in problems]


def _stray_copies(picture, actor_of):
    listed = {(c["node"], c.get("path")) for each in picture.snapshots for c in each.status.get("copies", [])}
    ids = {each.status.get("id") for each in picture.snapshots}
    actors = {actor.name for actor in picture.actors}
    for node, path in sorted(picture.paths):
        if not (place := locate(path)) or place.inside:
            continue
        if place.shelf == "partial":
            wanted = place.id in ids  # it is kept for the next try
        elif (node, f"{path}/cached") in picture.paths:
            wanted = actor_of(place.id) in actors
        else:
            wanted = (node, f"{path}/files") in listed
        if not wanted:
            yield node, path


def leftovers(picture):
    things = {
        "actor": picture.actors,
        "Snapshot": picture.snapshots,
        "pool": picture.pools,
        "pod": picture.pods,
        "guard": picture.guards,
        "namespace": [each for each in (picture.namespace, *picture.guests) if each],
    }
    problems = [
        *(
            (
                thing.name,
                f"this {kind} is left, with the finalizers {thing['metadata'].get('finalizers', [])}",
            )
            for kind, found in things.items()
            for thing in found
        ),
        *((each.actor, f"pid {each.pid} runs on {each.node}") for each in sorted(picture.processes)),
        *((f"{node}:{path}", "it is still on the disk") for node, path in sorted(picture.paths)),
        *(
            (f"store:{id_}", "it is still in the store")
            for id_ in sorted({id_ for id_, _ in picture.objects})
        ),
    ]
    return [Violation(Kind.LEFTOVER, *problem) for problem in problems]
