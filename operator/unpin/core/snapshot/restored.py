"""Recognises a Snapshot that came back without its status, as from a backup, and sets it aside.

The operator writes a new Snapshot's status before its finalizer, so one with the finalizer and no status is a
copy of an older one.
"""

from unpin.api import names
from unpin.api.reasons import Reason
from unpin.api.snapshot import Snapshot, SnapshotStatus
from unpin.core.cluster.ids import applied_id, made_by_a_pause
from unpin.core.cluster.objects import Key, Kind
from unpin.core.cluster.view import View
from unpin.core.conditions import Verdict, with_conditions
from unpin.core.plan import Confirm, Plan, PostEvent
from unpin.core.resume_machine import State, state_of
from unpin.core.snapshot import usage


def lost_its_record(view: View, snapshot: Snapshot) -> bool:
    """Whether a Snapshot with no digest stands for an earlier one, and so must not be taken in its name."""
    metadata, status = snapshot.metadata, snapshot.status
    if usage.awaits_recovery(snapshot):
        return True
    if made_by_a_pause(snapshot):
        return not status.id and usage.owner_of(view, snapshot) is None
    if not status.id and names.FINALIZER in metadata.finalizers:
        return True
    actor = view.actor(metadata.namespace, snapshot.spec.actor or "")
    return actor is not None and state_of(actor.status) is State.ORPHANED and not status.copies


def set_aside(view: View, snapshot: Snapshot, now: float, plan: Plan) -> None:
    """Mark the Snapshot as needing recovery. It gets an id of its own, so that its deletion reaches no copy."""
    metadata = snapshot.metadata
    message = (
        "It came back without its status, as from a backup, so it stands for no copy and is not taken again. "
        "Deleting it deletes no files. To take a new one, delete it and apply its spec again."
    )
    verdict = Verdict(False, Reason.RECOVERY_NEEDED, message)
    verdicts = {"Ready": verdict, "Protected": verdict, "Migrating": Verdict(False, Reason.AT_REST)}
    status = SnapshotStatus(
        id=snapshot.status.id or applied_id(snapshot), conditions=snapshot.status.conditions
    )
    is_news = not usage.awaits_recovery(snapshot)
    if is_news and made_by_a_pause(snapshot):
        owner = Key(Kind.ACTOR, metadata.namespace, snapshot.spec.actor or "")
        plan.add(Confirm(owner, view.get(owner)))
    plan.write_status(snapshot, with_conditions(status, verdicts, metadata.generation, now))
    if is_news:
        plan.add(PostEvent(snapshot, verdict.reason, message, warning=True))
