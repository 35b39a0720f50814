"""How many workers a pool aims at: it grows at once, and shrinks after a quiet window."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import ceil, inf
from typing import NamedTuple

from unpin.api.actor import Needs
from unpin.api.model import seconds
from unpin.api.pool import Autoscaling, Shrink, WorkerPool
from unpin.core.cluster.ledger import By
from unpin.core.cluster.objects import key_of
from unpin.core.cluster.revisions import can_be_met
from unpin.core.cluster.view import View
from unpin.core.conditions import moment
from unpin.core.pool.workers import Standing, Worker, has_outgrown, must_empty

# The needs of actors that are about to wait, and are not in the ledger yet.
type Joining = Sequence[Needs | None]


class Target(NamedTuple):
    workers: int
    shrink: Shrink | None = None
    changes_at: float = inf


def _needed(
    view: View, pool: WorkerPool, rules: Autoscaling, workers: Sequence[Worker], joining: Joining
) -> int:
    """How many workers the pool's actors need now.

    Workers that are starting count as supply. One that misses its deadline is replaced, not added to.
    """
    key, size = key_of(pool), pool.spec.actors_per_worker
    barred = [worker for worker in workers if worker.standing is Standing.BARRED and not worker.pod.finished]
    # Actors of different revisions cannot share a worker, so only those of the template's are pooled.
    apart = [worker for worker in workers if worker.irreplaceable and worker.standing is not Standing.BARRED]
    settled = [*apart, *(worker for worker in barred if not must_empty(worker.pod, worker.node))]
    placed = view.ledger.find(By.PLACED_IN_POOL, key)
    reserved = sum(
        each.pool == key and actor not in placed for actor, each in view.ledger.reservations.items()
    )
    slots = len(placed) + reserved - sum(worker.actors for worker in settled) + rules.spare_slots
    special = len(apart)
    for needs, short in _unserved(view, pool, apart, joining):
        # A worker that was made for them counts even if it does not fit. Else it would go, and be made again.
        if has_outgrown(pool, workers, needs):
            special += ceil(short / size)
        else:
            slots += short
    pooled = ceil(max(slots, 0) / size)
    if not pooled and not special:
        return sum(worker.actors > 0 for worker in barred)
    # A worker that takes no placements is no supply, and must not take the place of one that is.
    return pooled + special + len(barred)


def _unserved(
    view: View, pool: WorkerPool, apart: Sequence[Worker], joining: Joining
) -> Iterator[tuple[Needs | None, int]]:
    """How many of each queue are left waiting once the free slots of these workers are taken."""
    vacant = [worker for worker in apart if worker.supplies for _ in worker.free_slots]
    machines, reservations = view.machines(), view.ledger.reservations
    waiting = Counter(joining)
    for needs, queue in view.ledger.waiters(key_of(pool)).items():
        waiting[needs] += sum(actor not in reservations for _, actor in queue) if reservations else len(queue)
    for needs, short in waiting.items():
        if needs is None or can_be_met(pool, needs, machines):
            taken = [worker for worker in vacant if worker.fits(needs)][:short]
            for worker in taken:
                vacant.remove(worker)
            yield needs, short - len(taken)


def target(
    view: View, pool: WorkerPool, workers: Sequence[Worker], now: float, joining: Joining = ()
) -> Target:
    """How many workers the pool should have, and when that may next change by itself."""
    rules = pool.spec.autoscaling
    if rules is None:
        return Target(pool.spec.replicas)
    needed, current = (
        min(rules.max_replicas, max(rules.min_replicas, number))
        for number in (_needed(view, pool, rules, workers, joining), pool.status.desired_replicas)
    )
    if needed >= current:
        return Target(needed)
    window, last = seconds(rules.scale_down_after), pool.status.shrink
    shrink = last.but(to=min(current, max(last.to, needed))) if last else Shrink(since=moment(now), to=needed)
    if now < (end := shrink.since.timestamp() + window):
        return Target(current, shrink, end)
    if needed == shrink.to:
        return Target(needed)
    return Target(shrink.to, Shrink(since=moment(now), to=needed), now + window)
