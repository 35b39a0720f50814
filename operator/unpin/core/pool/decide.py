"""Decides for a WorkerPool: its workers and its status."""

from collections.abc import Sequence

from unpin.api import names
from unpin.api.actor import Needs
from unpin.api.pool import Revision, WorkerPool
from unpin.api.reasons import Reason
from unpin.core import manifests
from unpin.core.cluster.ledger import By
from unpin.core.cluster.objects import Key, Kind, Pod, key_of
from unpin.core.cluster.revisions import current_revision, find_revision, fingerprint, worker_class
from unpin.core.cluster.view import View
from unpin.core.conditions import MAX_MESSAGE, recorded
from unpin.core.plan import Delete, Patch, Plan, PostEvent, ProvideIdleProgram
from unpin.core.pool import changed_workers, idling, mistakes, placement, scaling, seals
from unpin.core.pool.status import pool_status
from unpin.core.pool.worker_drains import decide_worker_drains
from unpin.core.pool.workers import Standing, Worker, start_deadline, workers_of

_RETRY_REJECTED_AFTER = 10.0
_MOST_STARTS_AT_ONCE = 20
_CHECK_IDLE_PROGRAM_EVERY = 15.0


def decide_for_pool(view: View, key: Key, now: float) -> Plan:
    """Write a pool's status, and start and remove its workers.

    A deleted pool needs no finalizer: its workers terminate, and that pauses their actors.
    """
    plan, pool = Plan(), view.pool(key)
    if pool is None or pool.metadata.deleting:
        return plan
    workers = workers_of(view, pool, now)
    if seals.predates_key(view, pool):
        _seal_as_they_stand(view, pool, workers, plan)
    # Only this decision makes and seals the pool's workers, so no seal is on its way now.
    unsealed = [worker.pod for worker in workers if worker.pod.unsealed]
    workers = [worker for worker in workers if not worker.pod.unsealed]
    drains = decide_worker_drains(view, pool)
    status = pool_status(view, pool, workers, drains.shown, now, plan)
    # First, so that a revision is on record before any snapshot can need it.
    plan.write_status(pool, status)
    ready = recorded(status, "Ready")
    if ready and ready.reason not in (pool.status.reason("Ready"), Reason.WORKERS_STARTING):
        plan.add(PostEvent(pool, ready.reason, ready.message, warning=not ready.holds))
    valid = recorded(status, mistakes.CONDITION)
    if valid and not valid.holds and valid != recorded(pool.status, mistakes.CONDITION):
        plan.add(PostEvent(pool, valid.reason, valid.message, warning=True))
    for pod in unsealed:
        changed_workers.remove(view, pod, seals.UNSEALED, now, plan)
    plan.add(*drains.deletions)
    plan.add(*map(Delete, _workers_of_a_former_pool(view, pool)))
    _change_workers(view, pool, workers, now, plan)
    _wake_waiters(view, pool, workers, now, plan)
    plan.wakes += idling.yielding(view, pool, workers, now)
    if view.ledger.waiters(key) and view.ledger.find(By.AUTO_IN_POOL, key):
        plan.look_again(now + idling.TAKE_TURNS_AFTER / 2)
    for worker in workers:
        if worker.standing is Standing.STARTING and (deadline := start_deadline(view, worker.pod)) > now:
            plan.look_again(deadline)
    _check_the_idle_program(view, pool, workers, now, plan)
    return plan


def _workers_of_a_former_pool(view: View, pool: WorkerPool) -> list[Pod]:
    """Those of a deleted pool of the same name. Kubernetes can take many minutes to collect them."""
    return [
        pod
        for pod in view.pods(By.WORKERS_OF_POOL, key_of(pool))
        if not pod.going and (owner := pod.metadata.controller(Kind.POOL)) and owner.uid != pool.metadata.uid
        if pod.metadata.creation_timestamp <= pool.metadata.creation_timestamp
    ]


def _check_the_idle_program(
    view: View, pool: WorkerPool, workers: Sequence[Worker], now: float, plan: Plan
) -> None:
    """Put the program's ConfigMap back if a worker may be waiting for it. A pod's status does not show that."""
    stalled = [each for each in workers if each.node.connected and not (each.pod.ready or each.pod.trouble)]
    if not stalled:
        return
    since = max(
        min(each.pod.unready_since for each in stalled), view.idle_program_checks.get(key_of(pool), 0)
    )
    if now < (due := since + _CHECK_IDLE_PROGRAM_EVERY):
        plan.look_again(due)
    else:
        plan.add(ProvideIdleProgram(pool))
        if any(each.standing is Standing.STARTING for each in stalled):
            plan.look_again(now + _CHECK_IDLE_PROGRAM_EVERY)


def _seal_as_they_stand(view: View, pool: WorkerPool, workers: Sequence[Worker], plan: Plan) -> None:
    """Seal the workers that are from before the present key, on trust."""
    template = pool.spec.template.get("metadata") or {}
    labels, annotations = template.get("labels") or {}, [names.CONTAINER_ANNOTATION]
    for worker in workers:
        if seals.difference(view, worker.pod):
            plan.add(Patch(worker.pod, seals.sealed(view, worker.pod, labels, annotations)))


def _change_workers(view: View, pool: WorkerPool, workers: Sequence[Worker], now: float, plan: Plan) -> None:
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
    """Delete an idle worker, and drain a busy one. The end of a grace period would kill an actor that cannot
    be saved.
    """
    if worker.actors and not worker.pod.finished:
        return Patch(worker.pod, {"annotations": {names.DRAIN_ANNOTATION: names.RETIRING}})
    return Delete(worker.pod)


def _pinned_image(needs: Needs) -> str:
    """The image by its digest, as a tag can move. It is empty if the image was side-loaded and has no
    repository.
    """
    repository, at, _ = needs.image.partition("@")
    return needs.image if at and not repository.rpartition("/")[2].startswith("import-") else ""


def _wake_waiters(view: View, pool: WorkerPool, workers: Sequence[Worker], now: float, plan: Plan) -> None:
    """Wake the waiting actors that can have a slot, and those whose reason for waiting has changed."""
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
