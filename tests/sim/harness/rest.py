"""What must hold once faults have stopped and the operator has nothing more to do."""

import re
from collections import Counter
from math import ceil

from tests.sim.harness.api_server import ACTOR, KINDS, POOL, SNAPSHOT
from tests.sim.harness.capacity import content_of, vacancies, workers_of
from tests.sim.harness.model import Violation
from tests.sim.harness.safety import address_of, is_checkpoint, wanted_copies
from tests.sim.harness.wishes import lacks_a_secret
from unpin.api import names
from unpin.api.agent import Holding
from unpin.controller.mirror import SELECTORS


def check(world):
    for part in (_view, _actors, _snapshots, _promises, _pools, _nodes, _disks, _tenants, _wishes):
        for invariant, what in part(world):
            raise Violation(invariant, f"at rest, {what}")


def _wishes(world):
    yield from world.model.wishes.unmet()
    if any(reading.values for reading in world.leader.context.view.env_readings.values()):
        yield 12, "the operator still holds the values of an actor's variables"


def _view(world):
    view = world.leader.context.view
    if view.ledger.reservations or view.ledger.uncertain:
        yield 7, f"the ledger holds assumptions: {[*view.ledger.reservations, *view.ledger.uncertain]}"
    for kind in KINDS:
        seen = {(obj.metadata.uid, obj.metadata.resource_version) for obj in view.objects[kind].values()}
        watched = (obj for obj in world.api.all(kind) if obj.matches(SELECTORS.get(kind)))
        if seen != {(obj.uid, obj.version) for obj in watched}:
            yield 7, f"the view of {kind} differs from the API server"
        for obj in world.api.all(kind):
            in_use = kind == SNAPSHOT and world.model.safety.needed_by(address_of(obj))
            if obj.deleting and not in_use:
                yield 8, f"{kind} {obj.name} is still being deleted"
            ours = kind in (ACTOR, POOL, SNAPSHOT)
            if ours and obj.status.get("observedGeneration") != obj.metadata["generation"]:
                yield 8, f"the status of {kind} {obj.name} is behind its spec"


def _actors(world):
    for actor in world.api.all(ACTOR):
        processes, wanted = world.model.running.get(actor.uid, []), actor.spec["state"]
        head = world.model.heads.get(actor.uid, ())
        content = content_of(world, actor)
        state = processes[0].history if processes else content.history if content else ()
        if state[: len(head)] != head and not actor.holds("RolledBack"):
            yield 3, f"{actor.name} has lost its newest state, and does not say so"
        has_pool = world.api.find(POOL, actor.namespace, actor.spec["pool"])
        if actor.phase == "Running" and actor.holds("Ready") and wanted == "Running" and has_pool:
            if [process.container.pod.name for process in processes] != [actor.status["worker"]]:
                yield 2, f"{actor.name} does not run where its status says, or not only there"
            elif names.DRAIN_ANNOTATION in world.api.by_uid[processes[0].container.pod.uid].annotations:
                yield 8, f"{actor.name} still runs in a drained worker"
        elif processes or "run" in actor.status:
            yield 6, f"{actor.name} is {actor.phase}, and has a process or a slot"
        elif not (actor.phase == "Paused" and wanted != "Running") and not _must_wait(world, actor, content):
            yield 8, f"{actor.name} wants to be {wanted}, and is {actor.phase}: {actor.reason()}"
    for uid, processes in world.model.running.items():
        if processes and uid not in world.api.by_uid:
            yield 2, f"a deleted actor still runs on {processes[0].machine.name}"


def _must_wait(world, actor, content):
    pool = world.api.find(POOL, actor.namespace, actor.spec["pool"])
    is_new_fork = actor.status.get("snapshot", "") == actor.spec.get("fromSnapshot")
    if is_new_fork and actor.phase == "Pending" and not (content and content.origin):
        return True
    if actor.reason() == "EnvUnavailable":
        return lacks_a_secret(world, actor)
    if actor.reason() == "QuotaExceeded":
        return not actor.status.get("runs") and _is_over_cap(world, actor.namespace, 1)
    if actor.phase != "Pending" or any(vacancies(world, actor)):
        return False
    if actor.reason() == "NoCompatibleWorker":
        processors = {machine.processor for machine in world.machines.values()}
        if len(processors) > 1 or _revision_is_forgotten(world, actor, pool):
            return True
    if actor.reason() in ("NoCapacity", "NoCompatibleWorker") and pool:
        # A worker that stands empty, where it could be used, must make way for one that fits.
        busy = {other.status.get("worker") for other in world.api.all(ACTOR)}
        idle = [pod for pod in workers_of(world.api, pool) if pod.name not in busy and pod.holds("Ready")]
        drained = names.DRAIN_ANNOTATION
        return all(drained in pod.annotations or world.machines[pod.node].leaving for pod in idle)
    return actor.reason() == "PoolNotFound" and not pool


def _is_over_cap(world, namespace, adding):
    sizes = (s.status.get("sizeBytes", 0) for s in world.api.all(SNAPSHOT) if s.namespace == namespace)
    return sum(sizes) + _unclaimed_bytes(world)[namespace] + adding > world.settings.namespace_cap


def _unclaimed_bytes(world):
    known = {address_of(snapshot) for snapshot in world.api.all(SNAPSHOT)}
    copies = (each for machine in world.machines.values() for each in machine.disk.copies.items())
    sizes = {key: c.content.size for key, c in copies if c.state is not Holding.CACHED and key not in known}
    return sum((Counter({namespace: size}) for (namespace, _), size in sizes.items()), Counter())


def _revision_is_forgotten(world, actor, pool):
    """Revisions go with their pool, and a fork may name a pool that never had its source's."""
    origin = world.snapshot_of(actor).status["origin"]
    return (
        origin["revision"] not in world.model.safety.revisions.get(pool.uid, ())
        or "fromSnapshot" in actor.spec
    )


def _snapshots(world):
    safety = world.model.safety
    able = [machine for machine in world.machines.values() if not machine.leaving and machine.online]
    for snapshot in world.api.all(SNAPSHOT):
        address, copies = address_of(snapshot), snapshot.status.get("copies", ())
        holders, stored = safety.holders(address, good=False), world.store.whole(address)
        if not holders and not stored:
            if snapshot.holds("Ready"):
                yield 6, f"{snapshot.name} is Ready, and has no copy"
            continue
        if {(machine.name, "Verified") for machine in holders} != {(c["node"], c["state"]) for c in copies}:
            yield 6, f"{snapshot.name} records {copies}, and is on {[machine.name for machine in holders]}"
        if not safety.needed_by(address):
            owner = world.api.by_uid.get(snapshot.owner)
            if not owner or _is_replaced(world, snapshot, owner):
                yield 1, f"{snapshot.name} is kept, and nobody needs it"
            continue
        wanted = min(wanted_copies(world.api, snapshot), len(able))
        if sum(machine in able for machine in holders) < wanted and not stored:
            yield 1, f"{snapshot.name} has fewer than {wanted} copies on nodes that stay"
        guarded = (guard.node for guard in world.api.pods("guard") if guard.finalizers)
        if not stored and not {machine.name for machine in holders} & set(guarded):
            yield 4, f"no guard protects {snapshot.name}"


def _is_replaced(world, snapshot, owner):
    """Whether a later pause is protected. The files of a process that was lost in a drain stay even so."""
    current = world.snapshot_of(owner)
    if not (current and current.holds("Protected") and address_of(current)[1].startswith(owner.uid)):
        return False
    if not is_checkpoint(snapshot):
        return int(snapshot.name.rpartition("-")[2]) < int(
            current.name.rpartition("-")[2]
        )  # unless it was reverted
    run, occasion = re.match(r"(\d+)(.)", snapshot.name.rpartition("-")[2]).groups()
    return occasion in "cr" and int(run) <= int(current.name.rpartition("-")[2])


def _promises(world):
    """What a Snapshot or its pool asks for, besides a number of copies."""
    safety = world.model.safety
    for snapshot in world.api.all(SNAPSHOT):
        address, holders = address_of(snapshot), safety.holders(address_of(snapshot))
        if not snapshot.status.get("digest") and not snapshot.owner and _can_be_taken(world, snapshot):
            yield 8, f"{snapshot.name} is never taken: {snapshot.message()}"
        if not holders:
            continue
        pool = world.api.find(POOL, snapshot.namespace, snapshot.status.get("origin", {}).get("pool"))
        if pool and "objectStore" in pool.spec.get("durability", {}) and not world.store.whole(address):
            yield 1, f"{snapshot.name} never reaches its pool's object store"
        for machine in map(world.machines.get, snapshot.spec.get("placeOn", ())):
            if not machine.leaving and machine not in holders:
                yield 1, f"{snapshot.name} has no copy on {machine.name}, of its placeOn"


def _can_be_taken(world, snapshot):
    if _is_over_cap(world, snapshot.namespace, world.snapshot_bytes):
        return False
    if source := snapshot.spec.get("source"):
        machine = world.machines[source["node"]]
        return machine.node and (snapshot.namespace, source["path"]) in machine.disk.imports
    actor = world.actor(snapshot.spec["actor"], snapshot.namespace)
    content = actor and content_of(world, actor)
    return actor and (
        actor.holds("Ready") or (content and content.origin and world.snapshot_of(actor).holds("Ready"))
    )


def _wanted_workers(world, pool):
    if not (scaling := pool.spec.get("autoscaling")):
        return pool.spec.get("replicas", 1), pool.spec.get("replicas", 1)
    actors = [a for a in world.api.all(ACTOR) if (a.namespace, a.spec["pool"]) == (pool.namespace, pool.name)]
    running = sum(actor.phase == "Running" or actor.reason() == "NoCapacity" for actor in actors)
    demand = sum(actor.phase in ("Running", "Pending") for actor in actors) + scaling.get("spareSlots", 0)
    size = pool.spec.get("actorsPerWorker", 1)
    # A worker of an older revision may stay, with more slots than the template has now.
    extra = sum(max(0, int(pod.labels[names.SLOTS_LABEL]) - size) for pod in workers_of(world.api, pool))
    least = ceil((running + scaling.get("spareSlots", 0) - extra) / size)
    unusable = sum(
        not pod.node or names.DRAIN_ANNOTATION in pod.annotations or world.machines[pod.node].leaving
        for pod in workers_of(world.api, pool)
    )
    bounds = (least, demand + unusable)
    return tuple(min(max(bound, scaling.get("minReplicas", 0)), scaling["maxReplicas"]) for bound in bounds)


def _pools(world):
    for pool in world.api.all(POOL):
        workers, (least, most) = workers_of(world.api, pool), _wanted_workers(world, pool)
        # A worker that cannot be scheduled has a stand-in, and holds up a roll and its one extra worker.
        stuck = sum(not pod.node for pod in workers)
        if not least <= len(workers) <= most + stuck + bool(stuck):
            yield 8, f"pool {pool.name} has {len(workers)} workers, and should have {least} to {most}"
        actors = (
            a for a in world.api.all(ACTOR) if (a.namespace, a.spec["pool"]) == (pool.namespace, pool.name)
        )
        counts = len(workers), sum(actor.phase == "Pending" for actor in actors)
        if (pool.status["replicas"], pool.status["waitingActors"]) != counts:
            yield 8, f"pool {pool.name} has {counts} workers and waiting actors, and shows others"
        if any(drain["phase"] != "Drained" for drain in pool.status.get("drains", ())):
            yield 8, f"pool {pool.name} still shows a drain: {pool.status['drains']}"


def _nodes(world):
    for drain in world.drains:
        if drain.active:
            yield 4, f"{drain.style} still waits for {drain.machine.name}"
    keepers = {snapshot.status.get("keeper") for snapshot in world.api.all(SNAPSHOT)}
    for machine in world.machines.values():
        guards = world.api.pods("guard", machine.name)
        workers = list(filter(world.model.tenants.is_as_made, world.api.pods("worker", machine.name)))
        if len(guards) > bool(workers or machine.name in keepers):
            yield 4, f"{machine.name} has a guard with nothing to protect"
        if workers and not guards and not machine.leaving:
            yield 4, f"{machine.name} has workers and no guard"


def _tenants(world):
    for pod in world.model.tenants.left_over():
        yield 11, f"{pod.name} is left over, and is not as the operator made it"
    counted = +world.leader.context.view.unclaimed.bytes
    if counted != (unclaimed := _unclaimed_bytes(world)):
        yield 11, f"copies that no Snapshot stands for take {unclaimed}, and {counted} is counted"


def _may_be_kept(world, address):
    """Nobody saw its record go, or it is newer than the snapshot that its actor went back to."""
    uid, _, number = address[1].rpartition("-")
    if actor := world.api.by_uid.get(uid):
        current = world.snapshot_of(actor) if actor.kind == ACTOR else None
        own = current and address_of(current)[1].startswith(uid)
        if not own or int(address_of(current)[1].rpartition("-")[2]) < int(number):
            return True
    return world.model.tenants.was_never_seen_to_go(address)


def _disks(world):
    known = {address_of(snapshot) for snapshot in world.api.all(SNAPSHOT)}
    for machine in world.machines.values():
        for address, record in machine.disk.runs.items():
            if record.over:
                yield 7, f"{machine.name} still has a record of run {address[1]}"
        for address, copy in machine.disk.copies.items():
            if copy.state is not Holding.CACHED and address not in known and not _may_be_kept(world, address):
                yield 8, f"{machine.name} has a copy of {address[1]} that no Snapshot stands for"
    # Nothing can be removed from a store whose Secret is gone, or that failed and was given up. That must be said.
    warnings = [event for event in world.events if event.reason == "LeftInObjectStore"]
    for url, namespace, id_ in world.store.objects:
        snapshot = next((s for s in world.api.all(SNAPSHOT) if address_of(s) == (namespace, id_)), None)
        on_record = snapshot and snapshot.status.get("objectStore", {}).get("url") == url
        if on_record or world.model.tenants.was_forced_out((namespace, id_)):
            continue
        if not any(e.obj.status.id == id_ and url in e.message for e in warnings):
            yield 8, f"{url} has {id_}, which no Snapshot stands for"
