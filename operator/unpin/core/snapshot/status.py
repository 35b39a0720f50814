"""A Snapshot's conditions."""

from collections.abc import Sequence

from unpin.api import names
from unpin.api.reasons import Reason
from unpin.api.snapshot import Copy, CopyState, Snapshot, SnapshotStatus
from unpin.core.cluster.nodes import Link
from unpin.core.cluster.view import View
from unpin.core.conditions import Verdict, counted, listed
from unpin.core.snapshot import object_store, usage
from unpin.core.snapshot.copies import Layout, wanted_copies


def _nodes(status: SnapshotStatus, state: CopyState) -> list[str]:
    return [copy.node for copy in status.copies if copy.state is state]


def verdicts(
    view: View, snapshot: Snapshot, status: SnapshotStatus, layout: Layout, store_refusal: str
) -> dict[str, Verdict]:
    ready = _ready(view, snapshot, status, store_refusal)
    protected = _protected(view, snapshot, status, layout) if ready.holds else ready
    if protected.reason in (Reason.PROTECTED, Reason.NOT_ENOUGH_NODES):
        protected = _not_stored(status, store_refusal) or protected
    if ready.holds and status.keeper and view.node(status.keeper).guard_trouble:
        warning = (
            f"No guard can run on its keeper, node {status.keeper}, so an autoscaler may remove that node."
        )
        protected = protected._replace(message=f"{protected.message} {warning}")
    migrating = Verdict(False, Reason.AT_REST)
    transfers = (copy for copy in status.copies if copy.state is CopyState.TRANSFERRING)
    # With nothing to copy from, one that has failed is not tried again.
    if targets := [copy.node for copy in transfers if ready.holds or not copy.message]:
        migrating = Verdict(True, Reason.COPYING, f"Copying to {listed(targets)}.")
    return {"Ready": ready, "Protected": protected, "Migrating": migrating}


def _not_stored(status: SnapshotStatus, refusal: str) -> Verdict | None:
    record = status.object_store
    if record is None or object_store.is_stored(status):
        return None
    if cause := refusal or (record.errand and record.errand.message):
        message = (
            f"It is not in {record.url} yet. If this lasts, check the bucket and Secret {record.secret_ref.name}. "
            f"Retrying after: {cause}"
        )
        return Verdict(False, Reason.UPLOAD_FAILED, message)
    return Verdict(False, Reason.UPLOADING, f"Uploading to {record.url}.")


def deleting(left: Sequence[Copy], in_store: object_store.Upload) -> dict[str, Verdict]:
    message = (
        f"Waiting for {listed(copy.node for copy in left)} to confirm the deletion. If a node will not "
        f"return, delete it, or annotate it with {names.ABANDON_ANNOTATION}=true."
    )
    if not left and (record := in_store.record):
        message = f"Removing it from {record.url}."
        if cause := in_store.refusal or (record.errand and record.errand.message):
            message += f" To leave it there, delete Secret {record.secret_ref.name}. Retrying after: {cause}"
    elif not left:
        message = "Its copies are deleted. Another finalizer keeps the object."
    return dict.fromkeys(("Ready", "Protected", "Migrating"), Verdict(False, Reason.DELETING, message))


def _ready(view: View, snapshot: Snapshot, status: SnapshotStatus, store_refusal: str) -> Verdict:
    verified = _nodes(status, CopyState.VERIFIED)
    url = status.object_store.url if status.object_store and object_store.is_stored(status) else ""
    if url and store_refusal and not verified:
        message = f"Its only copy is in {url}. Mend that store's Secret. Cause: {store_refusal}"
        return Verdict(False, Reason.SNAPSHOT_UNAVAILABLE, message)
    if verified or url:
        message = f"Verified on {listed(verified)}." if verified else f"Stored in {url}."
        if snapshot.metadata.deleting:
            users = listed(actor.metadata.name for actor in usage.kept_for(view, snapshot))
            message += f" Its deletion waits while actor {users} needs it."
            message += " To end the wait, have that actor run and pause, or delete it."
        return Verdict(True, Reason.VERIFIED, message)
    if in_memory := _nodes(status, CopyState.IN_MEMORY):
        message = (
            f"The disk of node {in_memory[0]} is full, so it is being written from memory to another node."
        )
        return Verdict(False, Reason.TAKING, message)
    if unreachable := _nodes(status, CopyState.UNREACHABLE):
        message = (
            f"The only copies are on {listed(unreachable)}, which cannot be reached. Bring a node back or, "
            f"to give its copies up, annotate it with {names.ABANDON_ANNOTATION}=true."
        )
        return Verdict(False, Reason.SNAPSHOT_UNAVAILABLE, message)
    if damage := [f"on {c.node}: {c.message}" for c in status.copies if c.state is CopyState.DAMAGED]:
        message = (
            "Every copy is damaged. If the install key has changed, put the old one back. Otherwise this state "
            f"is lost. Found {'; '.join(damage)}."
        )
        return Verdict(False, Reason.SNAPSHOT_DAMAGED, message)
    # A transfer that has not failed may be complete, and so may one on a node that fell silent.
    unsettled = (CopyState.TRANSFERRING, CopyState.DELETING)
    if possible := [c.node for c in status.copies if c.state in unsettled and not c.message]:
        return Verdict(
            False,
            Reason.SNAPSHOT_UNAVAILABLE,
            f"Waiting to hear whether {listed(possible)} has a whole copy.",
        )
    if unheard := not_yet_asked(view, status):
        return Verdict(False, Reason.SNAPSHOT_UNAVAILABLE, f"Waiting to hear from {listed(unheard)}.")
    return Verdict(False, Reason.SNAPSHOT_LOST, "No node has a copy. This clears if a disk with one returns.")


def not_yet_asked(view: View, status: SnapshotStatus) -> list[str]:
    """The nodes that are about to report, if no copy was ever recorded and the snapshot is not given up."""
    if status.digest or status.reason("Ready") == Reason.SNAPSHOT_LOST:
        return []
    return sorted(name for name, node in view.nodes.items() if node.link is Link.RECONNECTING)


def _protected(view: View, snapshot: Snapshot, status: SnapshotStatus, layout: Layout) -> Verdict:
    wanted = wanted_copies(view, snapshot, status)
    staying = [node for node in _nodes(status, CopyState.VERIFIED) if not view.node(node).leaving]
    count = f"It has {len(staying)} of {counted(wanted, 'copy')} on nodes that are not leaving."
    missing = [node for node in snapshot.spec.place_on if node not in staying and not view.node(node).leaving]
    if missing:
        count += f" It has none yet on {listed(missing)}, of placeOn."
    elif len(staying) >= wanted:
        absent = listed(node for node in snapshot.spec.place_on if not view.node(node).uid)
        note = f" Of placeOn, there is no node {absent}." if absent else ""
        return Verdict(
            True, Reason.PROTECTED, f"It has the {counted(wanted, 'copy')} that it asks for.{note}"
        )
    transfers = [copy for copy in status.copies if copy.state is CopyState.TRANSFERRING]
    if failed := next((copy for copy in transfers if copy.message), None):
        message = (
            f"{count} If this lasts, check the disk of {failed.node}, and that agents reach each other on port "
            f"{names.TRANSFER_PORT}. The copy to {failed.node} is being retried: {failed.message}"
        )
        return Verdict(False, Reason.COPY_FAILED, message)
    if any(node not in staying for node in layout.nodes):
        return Verdict(False, Reason.COPYING, count)
    if staying and usage.successor_of(view, snapshot):
        return Verdict(False, Reason.SUPERSEDED, "It is kept only until its successor is protected.")
    return Verdict(
        False,
        Reason.NOT_ENOUGH_NODES,
        f"{count} No other node can take one. Add or uncordon a node, or ask for fewer copies.",
    )
