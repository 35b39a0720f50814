"""Decides for a worker that is not as it was made: its actors move out, and it is deleted."""

from math import inf

from unpin.api import names
from unpin.api.reasons import Reason
from unpin.core.cluster.objects import Key, Pod, Role
from unpin.core.cluster.view import View, WorkerChanges
from unpin.core.plan import Confirm, Delete, NoteChange, Patch, Plan, PostEvent
from unpin.core.pool.workers import taken_slots
from unpin.core.settings import backoff

# Its first process may be any program, and one that ignores SIGTERM would hold up a drain.
_GRACE_WHEN_EMPTY = 2
_LOOK_AGAIN_AFTER = 10.0
_ENDS_WITHIN = 15.0
_CHANGED_AT_ONCE_WITHIN = 20.0
_REPLACED_WITHOUT_WAITING = 3


def decide_for_worker(view: View, key: Key, now: float) -> Plan:
    """Remove the worker if it was changed. This needs no pool, since the pod may have lost its owner."""
    plan, pod = Plan(), view.get(key)
    if isinstance(pod, Pod) and pod.change:
        remove(view, pod, pod.change, now, plan)
    return plan


def remove(view: View, pod: Pod, change: str, now: float, plan: Plan) -> None:
    """Delete a changed worker once it is empty. Until then mark it, so that its actors move out."""
    is_news = names.CHANGED_LABEL not in pod.labels and not pod.metadata.deleting
    occupied = bool(taken_slots(view, pod, None))
    if not occupied and not pod.metadata.deleting:
        grace = None if _may_run_actors(view, pod) else _GRACE_WHEN_EMPTY
        plan.add(Confirm(pod.key, pod), Delete(pod, grace))
    elif is_news or pod.labels.get(names.ROLE_LABEL) != Role.WORKER:
        # The role brings it back into the watch. Annotations would not do: a tenant can fill them up.
        plan.add(Patch(pod, {"labels": {names.ROLE_LABEL: Role.WORKER, names.CHANGED_LABEL: "true"}}))
    elif occupied:
        plan.look_again(now + _LOOK_AGAIN_AFTER)
    elif not pod.grace_over:
        _end_if_it_lingers(view, pod, now, plan)
    if is_news and (pool := view.pool(pod.pool)):
        message = f"Worker {pod.metadata.name} takes no actor, and is replaced: {change}."
        changes = WorkerChanges(_in_a_row(view, pod, now), now, message)
        plan.add(NoteChange(pod.pool, changes), PostEvent(pool, Reason.WORKER_CHANGED, message, warning=True))


def _end_if_it_lingers(view: View, pod: Pod, now: float, plan: Plan) -> None:
    """A kubelet that is stopping a container for its new image gives it the whole grace, and sees no deletion."""
    assert pod.metadata.deletion_timestamp
    due = pod.metadata.deletion_timestamp.timestamp() - pod.grace + _ENDS_WITHIN
    if now >= due and not _may_run_actors(view, pod):
        plan.add(Delete(pod, grace=0))
    else:
        plan.look_again(due if now < due else now + _LOOK_AGAIN_AFTER)


def _may_run_actors(view: View, pod: Pod) -> bool:
    if not view.node(pod.node).connected:
        return True
    runs = view.inventories[pod.node].runs.values()
    return any(run.worker_uid == pod.metadata.uid and not run.is_over for run in runs)


def _in_a_row(view: View, pod: Pod, now: float) -> int:
    """How many generations of replacements were each changed as soon as they were made."""
    last, made_at = view.worker_changes.get(pod.pool), pod.metadata.creation_timestamp.timestamp()
    if last is None or now > min(made_at, replace_at(view, pod.pool, last.at)) + _CHANGED_AT_ONCE_WITHIN:
        return 1
    return last.in_a_row + (made_at >= int(last.at))


def replace_at(view: View, pool: Key, default: float = -inf) -> float:
    """When the pool may next make workers. A controller that changes each one must not cause a hot loop."""
    last = view.worker_changes.get(pool)
    if last is None or last.in_a_row <= _REPLACED_WITHOUT_WAITING:
        return default
    return last.at + backoff(last.in_a_row - _REPLACED_WITHOUT_WAITING, 0.5, 120)
