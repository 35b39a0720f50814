"""Which slot an actor gets, or why it gets none."""

from collections.abc import Sequence
from itertools import islice, takewhile

from unpin.api.actor import Needs
from unpin.api.agent import Holding
from unpin.api.pool import WorkerPool
from unpin.api.reasons import Reason
from unpin.api.snapshot import Snapshot
from unpin.core.cluster.ledger import By, Waiter
from unpin.core.cluster.objects import Key, key_of
from unpin.core.cluster.processors import difference, least_difference
from unpin.core.cluster.revisions import find_revision, image_digest
from unpin.core.cluster.view import View
from unpin.core.conditions import Verdict, sized
from unpin.core.pool import mistakes, scaling
from unpin.core.pool.workers import Standing, Worker, with_remedy
from unpin.core.snapshot import drafts

# A rough share of a snapshot that must still move when an earlier one is on the node.
_DELTA_SHARE = 0.2
_DRAFT_SHARE = 0.01  # the same, with a draft from a live drain
_MOST_MISFITS_NAMED = 3
OR_RESTART = "To drop the memory and keep the files, change spec.restart."


def open_workers(workers: Sequence[Worker], needs: Needs | None) -> list[Worker]:
    usable = (worker for worker in workers if worker.standing is Standing.USABLE)
    return [worker for worker in usable if worker.free_slots and worker.fits(needs)]


def bytes_to_move(view: View, snapshot: Snapshot | None, node: str) -> float:
    """About how much must be copied before the actor can resume on this node."""
    if snapshot is None:
        return 0
    status = snapshot.status
    copy = view.copy_on(node, snapshot.metadata.namespace, status.id or "")
    if copy and copy.state is Holding.VERIFIED:
        return 0
    size = max(status.size_bytes or 0, 1)
    if drafts.has_most_of(view, node, status):
        return size * _DRAFT_SHARE
    if copy and copy.state is Holding.TRANSFERRING:
        return max(1, size - copy.done_bytes)
    return size * (
        _DELTA_SHARE if status.origin and status.origin.actor_uid in view.inventories[node].cached else 1
    )


def has_turn(view: View, pool: Key, workers: Sequence[Worker], needs: Needs | None, waiter: Waiter) -> bool:
    """Whether a slot is left once everyone who has waited longer, in any of the pool's queues, has one."""
    left = sum(len(worker.free_slots) for worker in open_workers(workers, needs))
    for theirs, queue in view.ledger.waiters(pool).items() if left else ():
        usable = open_workers(workers, theirs)
        slots = sum(len(worker.free_slots) for worker in usable)
        elsewhere = sum(len(worker.free_slots) for worker in usable if not worker.fits(needs))
        earlier = takewhile(lambda other: other < waiter, queue)
        unserved = (key for _, key in earlier if key != waiter[1] and key not in view.ledger.reservations)
        left -= len(list(islice(unserved, elsewhere, slots)))
    return left > 0


def is_spoken_for(view: View, worker: Worker, actor: Key | None) -> bool:
    """Whether the live drains of other actors count on all of the worker's free slots."""
    bound = view.ledger.find(By.ACTORS_BOUND_FOR_WORKER, worker.pod.metadata.uid)
    return len(bound) - (actor in bound) >= len(worker.free_slots)


def choose(
    view: View, candidates: Sequence[Worker], snapshot: Snapshot | None, avoid: str, actor: Key | None = None
) -> Worker:
    """The best of the candidates. A node that has the snapshot is only preferred: any candidate will do."""
    return min(
        candidates,
        key=lambda worker: (
            worker.node.name == avoid,  # where the last try failed
            worker.node.disk_full,
            is_spoken_for(view, worker, actor),
            bytes_to_move(view, snapshot, worker.node.name),
            not worker.current,  # it is about to be replaced
            -worker.actors,  # leaves whole workers idle, for a scale-down
            worker.pod.metadata.name,
        ),
    )


def incompatibility(view: View, pool: WorkerPool, needs: Needs) -> Verdict | None:
    """Why the pool could never start a worker for this snapshot."""
    if not find_revision(pool, needs.revision):
        message = (
            f"The snapshot needs image {needs.image} with the security context, mounts, ports and probes of "
            f"revision {needs.revision}, which pool {pool.metadata.name} does not know. Apply that template again. "
            f"{OR_RESTART}"
        )
        return Verdict(False, Reason.NO_COMPATIBLE_WORKER, message)
    if differs := least_difference(needs.machine, view.machines()):
        message = (
            f"No node has a processor like the one that the snapshot was taken on: the closest {differs}. "
            f"Add a node of the kind that it was paused on. {OR_RESTART}"
        )
        return Verdict(False, Reason.NO_COMPATIBLE_WORKER, message)
    return None


def _misfit(worker: Worker, needs: Needs) -> str:
    """What differs, and what to do about it. Workers of one kind get the same words."""
    if worker.node.machine and (differs := difference(needs.machine, worker.node.machine)):
        return (
            f"A worker's processor {differs}: give the pool a worker on the kind of node that the snapshot was "
            "taken on."
        )
    if worker.pod.revision != needs.revision:
        return (
            f"A worker has revision {worker.pod.revision} of the template, not {needs.revision}: "
            f"make room for a worker with image {needs.image}."
        )
    return (
        f"A worker's image is {image_digest(worker.pod.image_id)}, not {needs.image}: "
        "make that image available on its node."
    )


def why_no_slot(
    view: View, pool: WorkerPool, workers: Sequence[Worker], needs: Needs | None, now: float, joining: int = 0
) -> Verdict:
    """Why an actor with these needs gets no slot, and what to do about it.

    The words are the same for every actor in a queue, so that the queue moving up causes no writes.
    """
    name = pool.metadata.name
    if needs and (verdict := incompatibility(view, pool, needs)):
        return verdict
    vacant = [worker for worker in workers if worker.free_slots]
    starting = [worker for worker in vacant if worker.standing is Standing.STARTING and worker.fits(needs)]
    rejection = view.rejections.get(key_of(pool))
    if starting or (not rejection and scaling.will_supply(view, pool, workers, needs, now, joining)):
        cause = next((f" So far, {with_remedy(w.obstacle)}" for w in starting if w.obstacle), "")
        return Verdict(
            False, Reason.WORKERS_STARTING, f"Waiting for a worker of pool {name} to start.{cause}"
        )
    misfits = [worker for worker in vacant if worker.standing is Standing.USABLE and not worker.fits(needs)]
    if cramped := next((worker for worker in misfits if worker.is_compatible(needs)), None):
        message = (
            f"Pool {name} has no free slot on a node with {sized(cramped.room_for(needs))} of disk left, which "
            f"the actor needs in order to be paused. Free some on node {cramped.node.name}, or add a worker "
            "on another."
        )
        return Verdict(False, Reason.NO_CAPACITY, message)
    if needs and misfits:
        kinds = sorted({_misfit(worker, needs) for worker in misfits})[:_MOST_MISFITS_NAMED]
        message = f"Pool {name} has free workers, but none that can resume the snapshot. {' '.join(kinds)}"
        return Verdict(False, Reason.NO_COMPATIBLE_WORKER, f"{message} {OR_RESTART}")
    return Verdict(False, Reason.NO_CAPACITY, f"Pool {name} has no free slot{_why_full(view, pool, vacant)}")


def _why_full(view: View, pool: WorkerPool, vacant: Sequence[Worker]) -> str:
    """The rest of that sentence, and the remedy. More replicas are none while those that it has do not start."""
    if rejection := view.rejections.get(key_of(pool)):
        return f", and no worker can be made: {mistakes.explain_refusal(view, pool, rejection.message)}"
    obstacles = sorted(worker.obstacle for worker in vacant if worker.obstacle)
    if fault := next((each for each in obstacles if each[0] is not Reason.DRAINING), None):
        return f", as {with_remedy(fault)}"
    return f". {make_room(pool)}" + (f" Also, {obstacles[0][1]}" if obstacles else "")


def make_room(pool: WorkerPool) -> str:
    remedy = "Raise autoscaling.maxReplicas" if pool.spec.autoscaling else "Scale it up"
    return f"{remedy}, or pause another actor."
