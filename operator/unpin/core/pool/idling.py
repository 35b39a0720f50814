"""State Auto: when an actor is idle, which one gives up its slot, and when no request is left to cut off."""

from collections.abc import Sequence
from math import inf

from unpin.api.actor import ActorPhase, PausedActor, WantedState
from unpin.api.agent import LOAD_SECONDS, Report, RunReport
from unpin.api.gateway import CLOSE_STREAMS_AFTER, TRUST_VIEW_FOR, is_served_in
from unpin.api.model import seconds
from unpin.api.pool import WorkerPool
from unpin.core.cluster.ids import pool_key, run_id
from unpin.core.cluster.ledger import By
from unpin.core.cluster.objects import Key, Pod, key_of
from unpin.core.cluster.view import View
from unpin.core.pool.workers import Standing, Worker

# After this wait, an actor that always has a short request in flight must take turns too.
TAKE_TURNS_AFTER = 2.0
# A pause that nothing forces is withdrawn if a request outlasts this.
WITHDRAW_AFTER = 2.0
_SPARED_AFTER_A_TRY = 10.0
# Work that a request has started shows in a report after this time.
_LOAD_SHOWS_AFTER = 2 * LOAD_SECONDS + 2


def last_used(view: View, actor: PausedActor) -> float:
    """When the actor last had a request, or computed. A new leader counts from its own start, as gateways may
    not have reported.
    """
    launched = actor.status.run.since.timestamp() if actor.status.run else 0.0
    return max(launched, view.synced_at, view.requests.last_used.get(key_of(actor), 0.0))


def _cpu_limit(pool: WorkerPool | None) -> float:
    """The millicores from which the pool's actors are not idle."""
    rule = pool.spec.idle_when if pool else None
    return inf if rule is None or rule.cores is None else rule.cores * 1000


def _is_over_limit(report: RunReport | None, pool: WorkerPool | None) -> bool:
    return report is not None and report.millicores > 0 and report.millicores >= _cpu_limit(pool)


def is_computing(view: View, pool: WorkerPool | None, actor: PausedActor) -> bool:
    """Whether the actor uses as much of the processor as its pool's `idleWhen.cpuBelow`."""
    if not (run := actor.status.run) or not (inventory := view.inventories.get(run.node)):
        return False
    address = actor.metadata.namespace, run_id(actor.metadata.uid, run.number)
    return _is_over_limit(inventory.runs.get(address), pool)


def note_computing(view: View, report: Report, now: float) -> None:
    """Count as used now each actor that computed until this report. Call it before the report is taken in."""
    for run in report.runs:
        actor = view.actor(run.namespace, run.actor)
        if actor and is_computing(view, view.pool(pool_key(actor)), actor):
            view.requests.last_used[key_of(actor)] = now


def may_be_computing_until(view: View, pool: WorkerPool, actor: PausedActor) -> float:
    """Until when the actor counts as computing. Work that has just begun shows in no report yet."""
    if _cpu_limit(pool) == inf:
        return 0.0
    return inf if is_computing(view, pool, actor) else last_used(view, actor) + _LOAD_SHOWS_AFTER


def idle_at(view: View, pool: WorkerPool, actor: PausedActor) -> float:
    """When the actor will have been idle for its pool's `idleTimeout`."""
    if view.requests.has_waiting(actor) or view.requests.is_busy(actor):
        return inf
    timed_out = last_used(view, actor) + seconds(pool.spec.idle_timeout)
    return max(timed_out, may_be_computing_until(view, pool, actor))


def _can_yield(view: View, pool: WorkerPool, actor: PausedActor, now: float, even_if_busy: bool) -> bool:
    status, run = actor.status, actor.status.run
    if run is None or not status.holds("Ready") or view.requests.has_waiting(actor):
        return False
    if now < may_be_computing_until(view, pool, actor):
        return False
    if run.pause_since and now < run.pause_since.timestamp() + _SPARED_AFTER_A_TRY:
        return False
    if status.setback and now < status.setback.retry_at.timestamp():
        return False
    busy = (each.idle_seconds for each in view.requests.of(actor) if each.in_flight > each.silent)
    return all(even_if_busy and last_ended is not None and last_ended < 1 for last_ended in busy)


def yielding(view: View, pool: WorkerPool, workers: Sequence[Worker], now: float) -> list[Key]:
    """The Auto actors whose slots others wait for, least recently used first."""
    chosen: list[Key] = []
    if not view.ledger.find(By.AUTO_IN_POOL, key_of(pool)):
        return chosen
    for needs, queue in sorted(view.ledger.waiters(key_of(pool)).items(), key=lambda item: item[1][0]):
        fitting = [worker for worker in workers if worker.standing is Standing.USABLE and worker.fits(needs)]
        occupants = [a for w in fitting for a in view.actors(By.ACTORS_IN_WORKER, w.pod.metadata.uid)]
        short = (
            sum(key not in view.ledger.reservations for _, key in queue)
            - sum(len(worker.free_slots) for worker in fitting)
            - sum(actor.status.phase is ActorPhase.PAUSING for actor in occupants)
        )
        overdue = now >= queue[0][0] + TAKE_TURNS_AFTER
        candidates = [
            actor
            for actor in occupants
            if actor.spec.state is WantedState.AUTO and key_of(actor) not in chosen
            if _can_yield(view, pool, actor, now, even_if_busy=overdue)
        ]
        candidates.sort(key=lambda actor: (view.requests.is_busy(actor), last_used(view, actor)))
        chosen += map(key_of, candidates[: max(0, short)])
    return chosen


def quiet_at(
    view: View, actor: PausedActor, pausing: tuple[int, int], since: float, worker: Pod | None
) -> float:
    """When a pause that was recorded at `since` may be asked of the agent, unless a report brings it forward."""
    pool, latest = view.pool(pool_key(actor)), since + CLOSE_STREAMS_AFTER + TRUST_VIEW_FOR
    served = is_served_in(actor.spec.state, bool(pool and pool.spec.gateway.serve_running))
    if worker and view.node(worker.node).terminating:
        latest = since + TRUST_VIEW_FOR
    if worker and (end := worker.metadata.deletion_timestamp):
        latest = min(latest, (since + end.timestamp()) / 2)  # the state matters more than a stream
    if actor.spec.state is WantedState.AUTO and view.requests.has_call(actor):
        return latest
    # One that has just left state Auto may have a request that no report shows yet.
    due, routed_until = 0.0, min(latest, view.requests.routed_until(actor))
    for gateway in view.gateway_pods():
        if gateway.metadata.uid in view.requests.reports:
            seen = view.requests.at(gateway.metadata.uid, actor)
            agrees = seen is not None and seen.pausing == pausing
            if (seen and seen.in_flight) or (served and not agrees):
                return latest
            if not agrees:
                due = routed_until
        elif gateway.ready and not gateway.metadata.deleting:
            due = min(latest, since + TRUST_VIEW_FOR) if served else routed_until
    return due
