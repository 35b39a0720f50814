"""A WorkerPool's status: its counts, its drains and its conditions."""

from collections import Counter
from collections.abc import Iterator, Sequence

from unpin.api import names
from unpin.api.actor import PausedActor
from unpin.api.pool import Drain, DrainPhase, PoolStatus, Revision, WorkerPool
from unpin.api.reasons import Reason
from unpin.core.cluster.ledger import By
from unpin.core.cluster.objects import Key, key_of
from unpin.core.cluster.revisions import current_revision
from unpin.core.cluster.view import View
from unpin.core.conditions import MAX_MESSAGE, Verdict, counted, listed, with_conditions
from unpin.core.drain_machine import DrainState
from unpin.core.plan import Plan
from unpin.core.pool import autoscaler, changed_workers, mistakes, placement, scaling, seals
from unpin.core.pool.workers import Standing, Worker, with_remedy
from unpin.core.snapshot import object_store


def pool_status(
    view: View,
    pool: WorkerPool,
    workers: Sequence[Worker],
    worker_drains: Sequence[Drain],
    now: float,
    plan: Plan,
) -> PoolStatus:
    key = key_of(pool)
    target = autoscaler.target(view, pool, workers, now)
    plan.look_again(target.changes_at)
    pending = view.actors(By.PENDING_IN_POOL, key)
    drains = (*_node_drains(view, key), *worker_drains)
    usable = [worker for worker in workers if worker.standing is Standing.USABLE and not worker.left_open]
    status = pool.status.but(
        desired_replicas=target.workers,
        shrink=target.shrink,
        replicas=len(workers),
        ready_replicas=sum(worker.pod.ready for worker in workers),
        selector=f"{names.POOL_LABEL}={pool.metadata.name}",
        free_slots=sum(len(worker.free_slots) for worker in usable),
        waiting_actors=len(pending),
        waiting_by_reason=dict(Counter(actor.status.reason("Ready") for actor in pending)),
        drains=drains,
        seal_key=seals.key_name(view),
        revisions=_revisions(view, pool),
    )
    ready = _store_refusal(view, pool, now, plan) or _ready(view, pool, workers, target.workers, now)
    if ready.holds and status.waiting_by_reason.get(Reason.NO_CAPACITY):
        ready = _adding(ready, f"Actors are waiting for a slot. {placement.make_room(pool)}")
    if exposed := sum(worker.actors for worker in workers if worker.left_open):
        ready = _adding(
            ready,
            f"gateway.exclusive does not hold yet for {counted(exposed, 'actor')} in older workers. "
            "Pause any that do not move by themselves.",
        )
    verdicts = {"Ready": ready, "Draining": _draining(view, key, drains)}
    if valid := mistakes.verdict(view, pool):
        verdicts[mistakes.CONDITION] = valid
        if not valid.holds and valid.message not in ready.message:  # it is the message that lists show
            verdicts["Ready"] = _adding(ready, valid.message)
    return with_conditions(status, verdicts, pool.metadata.generation, now)


def _adding(verdict: Verdict, sentences: str) -> Verdict:
    return verdict._replace(message=f"{verdict.message} {sentences}")


def _revisions(view: View, pool: WorkerPool) -> tuple[Revision, ...]:
    """The template's revision, and the earlier ones that a worker, an actor or a snapshot may still need."""
    key, current = key_of(pool), current_revision(pool)
    older = [revision for revision in pool.status.revisions if revision.name != current.name]
    used = [old for old in older if view.ledger.find(By.USERS_OF_REVISION, (key, old.name))]
    if used != older and any(_awaits_its_record(view, a) for a in view.actors(By.ACTORS_OF_POOL, key)):
        return current, *older
    return current, *used


def _awaits_its_record(view: View, actor: PausedActor) -> bool:
    """Whether its Snapshot is being made again, and so does not say which revision it needs."""
    if not actor.status.snapshot or actor.status.reason("Resumable") == Reason.SNAPSHOT_LOST:
        return False
    snapshot = view.snapshot(actor.metadata.namespace, actor.status.snapshot)
    return not (snapshot and snapshot.status.origin)


def _store_refusal(view: View, pool: WorkerPool, now: float, plan: Plan) -> Verdict | None:
    store = pool.spec.durability.object_store
    refusal = store and object_store.read_secret(view, pool.metadata.namespace, store, now, plan).refusal
    if not (store and refusal):
        return None
    message = (
        f"Actors run, but no snapshot reaches the object store: {refusal.rstrip('.')}. Create or correct Secret "
        f"{store.secret_ref.name} in namespace {pool.metadata.namespace}, or change durability.objectStore."
    )
    return Verdict(False, Reason.OBJECT_STORE_REFUSED, message)


def _ready(view: View, pool: WorkerPool, workers: Sequence[Worker], wanted: int, now: float) -> Verdict:
    changes = scaling.plan_changes(view, pool, workers, now)
    starts = changes.start or changes.start_for or changes.replace
    rejection = view.rejections.get(key_of(pool))
    if starts and rejection and rejection.generation == pool.metadata.generation:
        cause = mistakes.explain_refusal(view, pool, rejection.message)
        return Verdict(False, Reason.TEMPLATE_REJECTED, f"No worker can be made: {cause}")
    if starts and now < changed_workers.replace_at(view, key_of(pool)):
        message = "Something changes each new worker. Stop that, and put what it adds in the pool's template."
        return Verdict(False, Reason.WORKER_CHANGED, f"{message} {view.worker_changes[key_of(pool)].message}")
    # A drain is not a fault of the pool. It has a condition of its own.
    obstacles = sorted(w.obstacle for w in workers if w.obstacle and w.obstacle[0] is not Reason.DRAINING)
    ready = sum(worker.pod.ready and worker.standing is not Standing.STARTING for worker in workers)
    if obstacles:
        return Verdict(False, obstacles[0][0], f"Not every worker can be used: {with_remedy(obstacles[0])}")
    if ready < wanted or starts or any(worker.standing is Standing.STARTING for worker in workers):
        return Verdict(False, Reason.WORKERS_STARTING, f"{ready} of {counted(wanted, 'worker')} ready.")
    return Verdict(True, Reason.WORKERS_READY, f"{counted(ready, 'worker')} ready.")


def _node_drains(view: View, pool: Key) -> Iterator[Drain]:
    for node, notes in sorted(view.notes.items()):
        if notes.state is not DrainState.SERVING and (left := notes.remaining.get(pool)):
            yield Drain(
                node=node,
                phase=DrainPhase(notes.state),
                actors_left=left.actors,
                snapshots_left=left.snapshots,
                bytes_left=left.bytes,
                message=left.obstacle[:MAX_MESSAGE],
            )


def _draining(view: View, pool: Key, drains: Sequence[Drain]) -> Verdict:
    active = [drain for drain in drains if drain.phase is not DrainPhase.DRAINED]
    if stuck := next((drain for drain in active if drain.message), None):
        return Verdict(True, Reason.DRAIN_HELD, f"{stuck.worker or stuck.node} is held. {stuck.message}")
    if active:
        return Verdict(True, Reason.DRAINING, f"Draining {listed(d.worker or d.node for d in active)}.")
    return Verdict(False, Reason.NO_DRAIN)
