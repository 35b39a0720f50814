"""A Snapshot's conditions."""

from collections.abc import Sequence

from unpin.api import names
from unpin.api.reasons import Reason
from unpin.api.snapshot import Copy, CopyState, Snapshot, SnapshotStatus
from unpin.core import retention
from unpin.core.conditions import Verdict, counted, listed
from unpin.core.copies import Layout, wanted_copies
from unpin.core.view import View


def _nodes(status: SnapshotStatus, state: CopyState) -> list[str]:
    return [copy.node for copy in status.copies if copy.state is state]


def verdicts(view: View, snapshot: Snapshot, status: SnapshotStatus, layout: Layout) -> dict[str, Verdict]:
    ready = _ready(view, snapshot, status)
    protected = _protected(view, snapshot, status, layout) if ready.holds else ready
    migrating = Verdict(False, Reason.AT_REST)
    if targets := _nodes(status, CopyState.TRANSFERRING):
        migrating = Verdict(True, Reason.COPYING, f"Copying to {listed(targets)}.")
    return {"Ready": ready, "Protected": protected, "Migrating": migrating}


def deleting(left: Sequence[Copy]) -> dict[str, Verdict]:
    message = (
        f"Waiting for {listed(copy.node for copy in left)} to confirm the deletion. If a node will not "
        f"return, delete it, or annotate it with {names.ABANDON_ANNOTATION}=true."
    )
    return dict.fromkeys(("Ready", "Protected", "Migrating"), Verdict(False, Reason.DELETING, message))


def _ready(view: View, snapshot: Snapshot, status: SnapshotStatus) -> Verdict:
    if verified := _nodes(status, CopyState.VERIFIED):
        message = f"Verified on {listed(verified)}."
        if snapshot.metadata.deleting:
            users = listed(actor.metadata.name for actor in retention.users_of(view, snapshot))
            message += f" Its deletion waits while actor {users} needs it."
        return Verdict(True, Reason.VERIFIED, message)
    if unreachable := _nodes(status, CopyState.UNREACHABLE):
        message = (
            f"The only copies are on {listed(unreachable)}, which cannot be reached. Bring a node back or, "
            f"to give its copies up, annotate it with {names.ABANDON_ANNOTATION}=true."
        )
        return Verdict(False, Reason.SNAPSHOT_UNAVAILABLE, message)
    if damage := [f"on {c.node}: {c.message}" for c in status.copies if c.state is CopyState.DAMAGED]:
        return Verdict(False, Reason.SNAPSHOT_DAMAGED, f"Every copy is damaged; {'; '.join(damage)}")
    # A transfer that has not failed may be complete, and so may one on a node that fell silent.
    unsettled = (CopyState.TRANSFERRING, CopyState.DELETING)
    if possible := [c.node for c in status.copies if c.state in unsettled and not c.message]:
        return Verdict(
            False,
            Reason.SNAPSHOT_UNAVAILABLE,
            f"Waiting to hear whether {listed(possible)} has a whole copy.",
        )
    return Verdict(False, Reason.SNAPSHOT_LOST, "No node has a copy. This clears if a disk with one returns.")


def _protected(view: View, snapshot: Snapshot, status: SnapshotStatus, layout: Layout) -> Verdict:
    wanted = wanted_copies(view, snapshot, status)
    staying = [node for node in _nodes(status, CopyState.VERIFIED) if not view.site(node).leaving]
    count = f"It has {len(staying)} of {counted(wanted, 'copy')} on nodes that are not leaving."
    if len(staying) >= wanted:
        return Verdict(True, Reason.PROTECTED, f"It has the {counted(wanted, 'copy')} that it asks for.")
    transfers = [copy for copy in status.copies if copy.state is CopyState.TRANSFERRING]
    if failed := next((copy for copy in transfers if copy.message), None):
        return Verdict(
            False, Reason.COPY_FAILED, f"{count} The copy to {failed.node} is being retried: {failed.message}"
        )
    if any(node not in staying for node in layout.nodes):
        return Verdict(False, Reason.COPYING, count)
    if staying and retention.successor_of(view, snapshot):
        return Verdict(False, Reason.SUPERSEDED, "It is kept only until its successor is protected.")
    return Verdict(
        False, Reason.NOT_ENOUGH_NODES, f"{count} No other node can take one. Add or uncordon a node."
    )
