"""Recognises an actor that came back without its status, as from a backup.

The operator writes a new actor's status before its finalizer, so one with the finalizer and no status is a
copy of an older one. Such an actor only waits. `unpin recover` gives it a snapshot, because that command also
reads the object stores and the times in the signed manifests, and so can tell which snapshot is the newest.
"""

from collections.abc import Iterator

from unpin.api import names
from unpin.api.actor import PausedActor
from unpin.api.agent import RunReport, RunState
from unpin.api.reasons import Reason
from unpin.core.actor import advice
from unpin.core.cluster.ids import is_run_of
from unpin.core.cluster.ledger import By
from unpin.core.cluster.objects import key_of
from unpin.core.cluster.view import View
from unpin.core.conditions import Verdict

# Above any attempt that the lost record may have made, so that an agent's report tells this one apart.
SAVING_ATTEMPT = 2**30
RECOVERED = Verdict(
    True,
    Reason.RECOVERED,
    "The actor went back to the newest snapshot that was found. If it ran after that, later state is lost.",
)
DECLINED = Verdict(
    True,
    Reason.RECOVERY_DECLINED,
    "The actor began anew, as spec.retry was changed, without its earlier state.",
)


def may_have_earlier_state(view: View, actor: PausedActor) -> bool:
    """Whether an actor that has never run stands for one that may have, and that nobody is known to have deleted."""
    metadata, status = actor.metadata, actor.status
    if names.FINALIZER in metadata.finalizers and not status.conditions:
        return True
    if view.saw_deletion_of(key_of(actor)):
        return False
    return any(earlier_runs(view, actor)) or any(
        view.node(node).connected and not view.ledger.find(By.SNAPSHOT_WITH_ID, (metadata.namespace, id_))
        for node, inventory in view.inventories.items()
        for id_ in inventory.pauses.get((metadata.namespace, metadata.name), ())
    )


def earlier_runs(view: View, actor: PausedActor) -> Iterator[tuple[str, RunReport]]:
    """The processes that run under its name and another UID, with their nodes."""
    for node, report in view.runs_of(key_of(actor)):
        own = is_run_of(actor.metadata.uid, report.id)
        if not own and report.state in (RunState.RUNNING, RunState.PAUSING):
            yield node, report


def could_not_be_saved(report: RunReport) -> bool:
    tried = report.pause_attempt >= SAVING_ATTEMPT
    return tried and report.state is RunState.RUNNING and bool(report.pause_error)


def why_it_waits(view: View, actor: PausedActor) -> Verdict:
    """The Ready condition of an actor that waits to be recovered."""
    trouble = ""
    for node, report in earlier_runs(view, actor):
        if not could_not_be_saved(report):
            return Verdict(False, Reason.PAUSING, f"Saving the process that node {node} runs under its name.")
        trouble = (
            f" Its process runs on, on node {node}, and either step ends it. It could not be saved:"
            f" {report.pause_error}"
        )
    origin = actor.spec.from_snapshot
    message = (
        "It has no status, as after a restore from a backup, and an actor of its name may have left state. "
        f"To resume from the newest snapshot, an administrator runs `unpin recover --namespace "
        f"{actor.metadata.namespace}`. To start {f'from Snapshot {origin}' if origin else 'afresh'}, "
        f"{advice.to_retry(actor)}.{trouble}"
    )
    return Verdict(False, Reason.RECOVERY_NEEDED, message)
