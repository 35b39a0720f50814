"""Which workers a pool starts and removes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import ceil

from unpin.api import names
from unpin.api.actor import Needs
from unpin.api.pool import WorkerPool
from unpin.api.reasons import Reason
from unpin.core.cluster.ledger import By
from unpin.core.cluster.objects import Pod, key_of
from unpin.core.cluster.processors import runs_on
from unpin.core.cluster.revisions import current_revision, worker_class
from unpin.core.cluster.view import View
from unpin.core.pool import autoscaler, room
from unpin.core.pool.workers import Standing, Worker, needs_own_worker


@dataclass(slots=True)
class Changes:
    start: int = 0  # from the template as it is
    start_for: list[Needs] = field(default_factory=list)  # for snapshots that the template no longer fits
    replace: list[Worker] = field(default_factory=list)  # never got ready
    remove: list[Worker] = field(default_factory=list)


@dataclass(slots=True)
class _Claims:
    workers: set[str] = field(default_factory=set)  # the UIDs of those that waiting actors count on
    lacking: list[Needs] = field(default_factory=list)  # the special workers that are still missing
    misfits: list[Worker] = field(default_factory=list)  # idle, made for a snapshot, and unable to resume it
    others_go_without: bool = False  # an actor has no worker, and any from the template would do


def _claims(view: View, pool: WorkerPool, workers: Sequence[Worker]) -> _Claims:
    """Match the waiting actors with workers, longest wait first."""
    claims = _Claims()
    for needs, queue in sorted(view.ledger.waiters(key_of(pool)).items(), key=lambda item: item[1][0]):
        short = len(queue)
        for worker in workers:
            uid = worker.pod.metadata.uid
            tried = _was_made_for(worker, needs)
            # One that was made for them and does not serve is kept: the next would fare no better.
            hoped_for = worker.supplies or (tried and worker.standing is Standing.OVERDUE)
            vacant = worker.free_slots and hoped_for and uid not in claims.workers
            if short > 0 and vacant and (tried or worker.fits(needs)):
                claims.workers.add(uid)
                short -= len(worker.free_slots)
                if worker.standing is Standing.USABLE and not (worker.actors or worker.is_compatible(needs)):
                    claims.misfits.append(worker)
        if needs and short > 0 and needs_own_worker(pool, workers, needs):
            claims.lacking += [needs] * ceil(short / pool.spec.actors_per_worker)
        elif short > 0 and _template_would_do(view, pool, workers, needs):
            claims.others_go_without = True
    if claims.others_go_without:
        claims.lacking = [needs for needs in claims.lacking if any(_nodes_that_fit(view, needs))]
    return claims


def _was_made_for(worker: Worker, needs: Needs | None) -> bool:
    made_for = worker.pod.labels.get(names.MADE_FOR_LABEL)
    return needs is not None and not worker.left_open and made_for == worker_class(needs)


def _nodes_that_fit(view: View, needs: Needs | None) -> Iterator[bool]:
    """For each node that a new worker may land on, whether its processor would do."""
    machines = (node.machine for node in view.nodes.values() if not node.leaving)
    return (needs is None or runs_on(needs.machine, machine) for machine in machines if machine)


def _template_would_do(view: View, pool: WorkerPool, workers: Sequence[Worker], needs: Needs | None) -> bool:
    """Whether a new worker from the template would fit, whichever node it lands on."""
    size = needs.room_bytes if needs else room.to_start(pool)
    return (
        (needs is None or needs.revision == current_revision(pool).name)
        and not any(_was_made_for(worker, needs) for worker in workers)
        and all(_nodes_that_fit(view, needs))
        and all(node.has_room(size) for node in view.nodes.values() if not node.leaving)
    )


def _cheapest(view: View, pool: WorkerPool, candidates: Sequence[Worker], count: int) -> list[Worker]:
    """The workers whose removal costs least.

    Idle ones go first, and of those the unusable. Then come those with the fewest bytes to move, so that one
    node is emptied before the next.
    """
    if count <= 0 or not candidates:
        return []
    peers = Counter(pod.node for pod in view.pods(By.WORKERS_OF_POOL, key_of(pool)) if not pod.going)

    def cost(worker: Worker) -> tuple[object, ...]:
        node, pod = worker.pod.node, worker.pod
        actors = view.actors(By.ACTORS_IN_WORKER, pod.metadata.uid)
        last = (view.snapshot(pod.metadata.namespace, actor.status.snapshot) for actor in actors)
        running = sum(snapshot.status.size_bytes or 0 for snapshot in last if snapshot)
        return (
            worker.actors > 0,
            bool(view.ledger.find(By.ACTORS_BOUND_FOR_WORKER, pod.metadata.uid)),
            pod.ready,
            worker.standing is Standing.USABLE,
            worker.irreplaceable,
            worker.current,
            worker.actors,
            running + view.ledger.pool_bytes[key_of(pool), node],
            peers[node],
            node,
            pod.metadata.name,
        )

    return sorted(candidates, key=cost)[:count]


def plan_changes(view: View, pool: WorkerPool, workers: Sequence[Worker], now: float) -> Changes:
    """Which workers to start, replace and remove now, to reach the pool's size and its current template."""
    wanted = autoscaler.target(view, pool, workers, now).workers
    replaced = {worker.pod.labels.get(names.REPLACES_LABEL) for worker in workers}
    changes = Changes()
    staying = []
    for worker in workers:
        idle, pod, special = not worker.actors, worker.pod, names.MADE_FOR_LABEL in worker.pod.labels
        # The ConfigMap of an earlier release's idle program cannot be put back.
        is_old = not worker.current or pod.idle_digest != view.settings.idle_digest
        useless = idle and is_old and worker.standing is Standing.OVERDUE
        if pod.finished or (idle and pod.metadata.uid in replaced) or (useless and not special):
            changes.remove.append(worker)
        else:
            staying.append(worker)

    claims = _claims(view, pool, staying)
    claimed, lacking = claims.workers, claims.lacking
    hold_up_a_roll = sum(worker.actors > 0 for worker in staying) >= wanted  # they have its extra places
    if hold_up_a_roll or (claims.others_go_without and len(staying) >= wanted):
        changes.remove += claims.misfits
        staying = [worker for worker in staying if worker not in claims.misfits]
    stale = [
        worker
        for worker in staying
        if not (worker.current or worker.irreplaceable or worker.pod.metadata.uid in claimed)
    ]
    surge = max(1, wanted // 4) if stale and wanted else 0
    places = wanted - len(staying)

    spare = [worker for worker in staying if not worker.actors and worker.pod.metadata.uid not in claimed]
    swapped = _cheapest(view, pool, spare, len(lacking) - max(places, 0)) if wanted else []
    changes.start_for = lacking[: max(0, places + len(swapped))]
    if changes.start_for:
        changes.remove += swapped
    elif places + surge < 0:
        changes.remove += _cheapest(view, pool, staying, -(places + surge))
    else:
        changes.start = max(0, min(places + len(stale), places + surge))
        changes.remove += _roll(view, pool, staying, stale, claimed, wanted)
        changes.replace = [
            worker
            for worker in staying
            if worker.standing is Standing.OVERDUE and worker.current and not worker.actors
            if names.REPLACES_LABEL not in worker.pod.labels
        ]
    return changes


def _roll(
    view: View,
    pool: WorkerPool,
    workers: Sequence[Worker],
    stale: list[Worker],
    claimed: set[str],
    wanted: int,
) -> list[Worker]:
    """The outdated workers that can go now. A template that does not start costs one idle worker at most."""
    broken = [worker for worker in stale if not worker.pod.ready and not worker.actors]
    if broken:
        return broken
    surplus = sum(worker.pod.ready for worker in workers) - wanted
    idle = [worker for worker in stale if not worker.actors]
    if idle:
        return _cheapest(view, pool, idle, surplus + 1)
    # A busy one goes only when its actors have a worker to land in that nobody else is on the way to.
    unclaimed = (worker for worker in workers if worker.pod.metadata.uid not in claimed)
    vacant = sum(w.current and w.standing is Standing.USABLE and not w.actors for w in unclaimed)
    emptying = sum(_is_emptying(view, pod) for pod in view.pods(By.WORKERS_OF_POOL, key_of(pool)))
    # Waiting actors may have taken the extra workers, and the pool must still come back to its size.
    too_many = sum(worker.actors > 0 for worker in workers) - wanted
    return _cheapest(view, pool, stale, max(vacant - emptying, too_many))


def _is_emptying(view: View, pod: Pod) -> bool:
    """Whether the worker's actors are moving out. One that cannot be saved is not, and must not hold up the
    others.
    """
    actors = view.actors(By.ACTORS_IN_WORKER, pod.metadata.uid) if pod.going else ()
    return any(actor.status.reason("Paused") != Reason.CHECKPOINT_FAILED for actor in actors)


def will_supply(
    view: View, pool: WorkerPool, workers: Sequence[Worker], needs: Needs | None, now: float, joining: int
) -> bool:
    """Whether the pool is about to start a worker that an actor with these needs could use."""
    wanted = autoscaler.target(view, pool, workers, now, [needs] * joining).workers
    staying = [worker for worker in workers if not worker.pod.finished]
    if len(staying) < wanted:
        return (
            needs is None
            or needs.revision == current_revision(pool).name
            or needs_own_worker(pool, workers, needs)
        )
    idle = [worker for worker in staying if not worker.actors]
    claims = _claims(view, pool, staying) if idle else _Claims()
    if wanted and claims.misfits and _template_would_do(view, pool, workers, needs):
        return True
    idle = [worker for worker in idle if worker.pod.metadata.uid not in claims.workers]  # only these make way
    overdue = [worker for worker in staying if worker.standing is Standing.OVERDUE]
    if needs_own_worker(pool, workers, needs):
        return bool(wanted and idle) and not any(_was_made_for(worker, needs) for worker in overdue)
    return (
        bool(wanted)
        and not any(worker.current for worker in overdue)
        and any(not worker.current and not worker.fits(needs) for worker in idle)
        and (needs is None or needs.revision == current_revision(pool).name)
    )
