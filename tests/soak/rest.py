"""Judges a picture of the cluster once the faults have stopped, and once all is deleted. No I/O."""

from dataclasses import dataclass, field

from tests.soak.census import by_actor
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
    ailments: list = field(default_factory=list)  # of the nodes, and of unpin's own pods
    namespace: dict | None = None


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
        *((pod.name, "it still terminates") for pod in picture.pods + picture.guards if pod.deleting),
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


def _snapshots(picture):
    wanted = {pool.name: pool["spec"]["durability"]["copies"] for pool in picture.pools}
    users = {actor.status["snapshot"]: actor for actor in picture.actors if actor.status.get("snapshot")}
    for name in users.keys() - {snapshot.name for snapshot in picture.snapshots}:
        yield users[name].name, f"its Snapshot {name} does not exist"
    for snapshot in picture.snapshots:
        actor, copies = snapshot["spec"]["actor"], snapshot.status.get("copies", [])
        whole = [
            copy
            for copy in copies
            if copy["state"] == "Verified" and (copy["node"], copy["path"]) in picture.paths
        ]
        if snapshot.name not in users:
            yield actor, f"nothing needs Snapshot {snapshot.name}, of which {_why(snapshot, 'Protected')}"
        elif not snapshot.holds("Protected"):
            yield actor, f"of Snapshot {snapshot.name}, {_why(snapshot, 'Protected')}"
        elif whole != copies or len(whole) < wanted[users[snapshot.name]["spec"]["pool"]]:
            yield (
                actor,
                f"Snapshot {snapshot.name} has {len(whole)} verified copies on disks, and lists {copies}",
            )


def claimed_paths(picture):
    """The directories of the copies that Snapshots list as verified."""
    copies = (copy for snapshot in picture.snapshots for copy in snapshot.status.get("copies", []))
    files = [(copy["node"], copy["path"]) for copy in copies if copy["state"] == "Verified"]
    return {(node, each) for node, path in files for each in (path, path.removesuffix("/files"))}


def _pools(picture):
    for pool in picture.pools:
        spec, status = pool["spec"], pool.status
        workers = sum(pod["metadata"]["labels"]["unpin.dev/pool"] == pool.name for pod in picture.pods)
        placed = sum(a["spec"]["pool"] == pool.name and "worker" in a.status for a in picture.actors)
        free = spec["replicas"] * spec["actorsPerWorker"] - placed
        if not _is_current(pool, "Ready"):
            yield pool.name, _why(pool, "Ready")
        elif status.get("drains"):
            yield pool.name, f"it still shows {status['drains']}"
        elif (workers, status.get("freeSlots", 0)) != (spec["replicas"], free):
            has = f"{workers} workers and {status.get('freeSlots', 0)} free slots"
            yield pool.name, f"it has {has}, not {spec['replicas']} and {free}"


def leftovers(picture):
    things = {
        "actor": picture.actors,
        "Snapshot": picture.snapshots,
        "pool": picture.pools,
        "pod": picture.pods,
        "guard": picture.guards,
        "namespace": [picture.namespace] if picture.namespace else [],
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
    ]
    return [Violation(Kind.LEFTOVER, *problem) for problem in problems]
