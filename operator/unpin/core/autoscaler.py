"""How many workers a pool aims at: it grows at once, and shrinks after a quiet window."""

from collections.abc import Sequence
from math import ceil, inf
from typing import NamedTuple

from unpin.api.model import seconds
from unpin.api.pool import Autoscaling, Shrink, WorkerPool
from unpin.core.conditions import moment
from unpin.core.ledger import By
from unpin.core.objects import key_of
from unpin.core.revisions import can_be_met
from unpin.core.view import View
from unpin.core.workers import Standing, Worker, must_empty


class Target(NamedTuple):
    workers: int
    shrink: Shrink | None = None
    changes_at: float = inf


def _needed(view: View, pool: WorkerPool, rules: Autoscaling, workers: Sequence[Worker], joining: int) -> int:
    """Workers that are starting count as supply. One that misses its deadline is replaced, not added to."""
    key, machines = key_of(pool), view.machines()
    queues = view.ledger.waiters(key).items()
    waiting = sum(len(queue) for needs, queue in queues if needs is None or can_be_met(pool, needs, machines))
    barred = [worker for worker in workers if worker.standing is Standing.BARRED and not worker.pod.finished]
    settled = sum(worker.actors for worker in barred if not must_empty(worker.pod, worker.site))
    slots = len(view.ledger.find(By.PLACED_IN_POOL, key)) - settled + waiting + joining + rules.spare_slots
    if slots <= 0:
        return sum(worker.actors > 0 for worker in barred)
    # A worker that takes no placements is no supply, and must not take the place of one that is.
    return ceil(slots / pool.spec.actors_per_worker) + len(barred)


def target(view: View, pool: WorkerPool, workers: Sequence[Worker], now: float, joining: int = 0) -> Target:
    """`joining` counts actors that are about to wait, and are not in the ledger yet."""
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
