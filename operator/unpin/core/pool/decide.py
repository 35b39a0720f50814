"""Decides for a WorkerPool: its workers and its status."""

from collections import Counter
from collections.abc import Iterator, Sequence

from unpin.api import names
from unpin.api.actor import ActorPhase, Needs
from unpin.api.pool import Drain, DrainPhase, PoolStatus, Revision, WorkerPool
from unpin.api.reasons import Reason
from unpin.core import drain_machine, manifests
from unpin.core.cluster.ledger import By
from unpin.core.cluster.objects import Key, key_of
from unpin.core.cluster.revisions import current_revision, find_revision, fingerprint, worker_class
from unpin.core.cluster.view import View
from unpin.core.conditions import MAX_MESSAGE, Verdict, counted, listed, recorded, with_conditions
from unpin.core.drain_machine import DrainState
from unpin.core.plan import Delete, Patch, Plan, PostEvent, ProvideIdleProgram
from unpin.core.pool import autoscaler, changed_workers, idling, placement, scaling, seals
from unpin.core.pool.workers import Standing, Worker, start_deadline, taken_slots, workers_of
from unpin.core.snapshot import object_store

_RETRY_REJECTED_AFTER = 10.0
_MOST_STARTS_AT_ONCE = 20


def decide_for_pool(view: View, key: Key, now: float) -> Plan:
    """A deleted pool needs no finalizer: its workers terminate, and that pauses their actors."""
    plan, pool = Plan(), view.pool(key)
    if pool is None or pool.metadata.deleting:
        return plan
    workers = workers_of(view, pool, now)
    if seals.predates_key(view, pool):
        _seal_as_they_stand(view, pool, workers, plan)
    # Only this decision makes and seals the pool's workers, so no seal is on its way now.
    unsealed = [worker.pod for worker in workers if worker.pod.unsealed]
    workers = [worker for worker in workers if not worker.pod.unsealed]
    status = _status(view, pool, workers, now, plan)
    # First, so that a revision is on record before any snapshot can need it.
    plan.write_status(pool, status)
    ready = recorded(status, "Ready")
    if ready and ready.reason not in (pool.status.reason("Ready"), Reason.WORKERS_STARTING):
        plan.add(PostEvent(pool, ready.reason, ready.message, warning=not ready.holds))
    for pod in unsealed:
        changed_workers.remove(view, pod, seals.UNSEALED, now, plan)
    _change_workers(view, pool, workers, now, plan)
    _wake_waiters(view, pool, workers, now, plan)
    plan.wakes += idling.yielding(view, pool, workers, now)
    if view.ledger.waiters(key) and view.ledger.find(By.AUTO_IN_POOL, key):
        plan.look_again(now + idling.TAKE_TURNS_AFTER / 2)
    for worker in workers:
        if worker.standing is Standing.STARTING and (deadline := start_deadline(view, worker.pod)) > now:
            plan.look_again(deadline)
    return plan


def _seal_as_they_stand(view: View, pool: WorkerPool, workers: Sequence[Worker], plan: Plan) -> None:
    template = pool.spec.template.get("metadata") or {}
    labels, annotations = template.get("labels") or {}, [names.CONTAINER_ANNOTATION]
    for worker in workers:
        if seals.difference(view, worker.pod):
            plan.add(Patch(worker.pod, seals.sealed(view, worker.pod, labels, annotations)))


def _change_workers(view: View, pool: WorkerPool, workers: Sequence[Worker], now: float, plan: Plan) -> None:
    for pod in view.pods(By.WORKERS_OF_POOL, key_of(pool)):
        if pod.retiring and not (pod.metadata.deleting or pod.change) and not taken_slots(view, pod, None):
            plan.add(Delete(pod))
    changes = scaling.plan_changes(view, pool, workers, now)
    current = current_revision(pool)
    starts: list[tuple[Revision, dict[str, str], str]] = [(current, {}, "")] * changes.start
    starts += [(current, {names.REPLACES_LABEL: old.pod.metadata.uid}, "") for old in changes.replace]
    for needs in changes.start_for:
        if revision := find_revision(pool, needs.revision):
            starts.append((revision, {names.MADE_FOR_LABEL: worker_class(needs)}, _pinned_image(needs)))

    rejection = view.rejections.get(key_of(pool))
    if starts and rejection and rejection.generation == pool.metadata.generation:
        retry_at = rejection.at + _RETRY_REJECTED_AFTER
        if now < retry_at:
            plan.look_again(retry_at)
            return
    plan.add(*map(_removal, changes.remove))
    if starts and now < (due := changed_workers.replace_at(view, key_of(pool))):
        plan.look_again(due)
        return
    if starts:
        plan.add(ProvideIdleProgram(pool))
    for index, (revision, labels, image) in enumerate(starts[:_MOST_STARTS_AT_ONCE]):
        suffix = fingerprint(pool.metadata.uid, now, index)
        plan.add(manifests.worker(pool, revision, suffix, labels, image, view.settings.idle_digest))


def _removal(worker: Worker) -> Delete | Patch:
    """A busy worker is emptied first: the end of a grace period would kill an actor that cannot be saved."""
    if worker.actors and not worker.pod.finished:
        return Patch(worker.pod, {"annotations": {names.DRAIN_ANNOTATION: names.RETIRING}})
    return Delete(worker.pod)


def _pinned_image(needs: Needs) -> str:
    """A tag can move, so ask for the digest, unless the image was side-loaded and has no repository."""
    repository, at, _ = needs.image.partition("@")
    return needs.image if at and not repository.rpartition("/")[2].startswith("import-") else ""


def _wake_waiters(view: View, pool: WorkerPool, workers: Sequence[Worker], now: float, plan: Plan) -> None:
    for needs, queue in view.ledger.waiters(key_of(pool)).items():
        slots = sum(len(worker.free_slots) for worker in placement.open_workers(workers, needs))
        _, reason, message = placement.why_no_slot(view, pool, workers, needs, now)
        for rank, (_, key) in enumerate(queue):
            actor = view.actor(key.namespace, key.name)
            shown = actor and recorded(actor.status, "Ready")
            if rank < slots:
                plan.wakes.append(key)
            elif shown != (False, reason, message[:MAX_MESSAGE]):
                plan.reminders.append(key)  # a new message for thousands must not delay a resume


def _status(view: View, pool: WorkerPool, workers: Sequence[Worker], now: float, plan: Plan) -> PoolStatus:
    key, current = key_of(pool), current_revision(pool)
    target = autoscaler.target(view, pool, workers, now)
    plan.look_again(target.changes_at)
    pending = view.actors(By.PENDING_IN_POOL, key)
    older = (revision for revision in pool.status.revisions if revision.name != current.name)
    drains = (*_node_drains(view, key), *_worker_drains(view, pool))
    status = pool.status.but(
        desired_replicas=target.workers,
        shrink=target.shrink,
        replicas=len(workers),
        ready_replicas=sum(worker.pod.ready for worker in workers),
        selector=f"{names.POOL_LABEL}={pool.metadata.name}",
        free_slots=sum(len(worker.free_slots) for worker in workers if worker.standing is Standing.USABLE),
        waiting_actors=len(pending),
        waiting_by_reason=dict(Counter(actor.status.reason("Ready") for actor in pending)),
        drains=drains,
        seal_key=seals.key_name(view),
        revisions=(
            current,
            *(old for old in older if view.ledger.find(By.USERS_OF_REVISION, (key, old.name))),
        ),
    )
    ready = _store_refusal(view, pool, now, plan) or _ready(view, pool, workers, target.workers, now)
    verdicts = {"Ready": ready, "Draining": _draining(view, key, drains)}
    return with_conditions(status, verdicts, pool.metadata.generation, now)


def _store_refusal(view: View, pool: WorkerPool, now: float, plan: Plan) -> Verdict | None:
    store = pool.spec.durability.object_store
    refusal = store and object_store.read_secret(view, pool.metadata.namespace, store, now, plan).refusal
    message = f"Actors run, but no snapshot reaches the object store: {refusal}"
    return Verdict(False, Reason.OBJECT_STORE_REFUSED, message) if refusal else None


def _ready(view: View, pool: WorkerPool, workers: Sequence[Worker], wanted: int, now: float) -> Verdict:
    changes = scaling.plan_changes(view, pool, workers, now)
    starts = changes.start or changes.start_for or changes.replace
    rejection = view.rejections.get(key_of(pool))
    if starts and rejection and rejection.generation == pool.metadata.generation:
        return Verdict(False, Reason.TEMPLATE_REJECTED, f"No worker can be made: {rejection.message}")
    if starts and now < changed_workers.replace_at(view, key_of(pool)):
        message = "Something changes each new worker. Stop that, and put what it adds in the pool's template."
        return Verdict(False, Reason.WORKER_CHANGED, f"{message} {view.worker_changes[key_of(pool)].message}")
    # A drain is not a fault of the pool. It has a condition of its own.
    obstacles = sorted(w.obstacle for w in workers if w.obstacle and w.obstacle[0] is not Reason.DRAINING)
    ready = sum(worker.pod.ready and worker.standing is not Standing.STARTING for worker in workers)
    if obstacles:
        return Verdict(False, obstacles[0][0], f"Not every worker can be used: {obstacles[0][1]}")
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


def _worker_drains(view: View, pool: WorkerPool) -> Iterator[Drain]:
    known = {drain.worker: DrainState(drain.phase) for drain in pool.status.drains}
    for pod in sorted(view.pods(By.WORKERS_OF_POOL, key_of(pool)), key=lambda pod: pod.metadata.name):
        before = known.get(pod.metadata.name, DrainState.SERVING)
        actors = view.actors(By.ACTORS_IN_WORKER, pod.metadata.uid)
        pausing = any(actor.status.phase is ActorPhase.PAUSING for actor in actors)
        state = drain_machine.advance(
            before,
            leaving=pod.drain_requested or (pod.metadata.deleting and bool(actors)),
            occupied=bool(actors),
            to_undo=pausing and before is not DrainState.SERVING,
        )
        if state is not DrainState.SERVING:
            stuck = (a for a in actors if a.status.reason("Paused") == Reason.CHECKPOINT_FAILED)
            yield Drain(
                node=pod.node,
                worker=pod.metadata.name,
                phase=DrainPhase(state),
                actors_left=len(actors),
                message=next((f"Actor {a.metadata.name}: {a.status.message('Paused')}" for a in stuck), ""),
            )


def _draining(view: View, pool: Key, drains: Sequence[Drain]) -> Verdict:
    active = [drain for drain in drains if drain.phase is not DrainPhase.DRAINED]
    if held := next((drain for drain in active if drain.message), None):
        return Verdict(True, Reason.DRAIN_HELD, f"{held.worker or held.node} is held. {held.message}")
    if active:
        return Verdict(True, Reason.DRAINING, f"Draining {listed(d.worker or d.node for d in active)}.")
    return Verdict(False, Reason.NO_DRAIN)
