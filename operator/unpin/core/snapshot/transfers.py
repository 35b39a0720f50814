"""Starts, retries and hurries the transfers that give a snapshot the copies that it should have."""

from collections.abc import Mapping

from unpin.api.agent import CopyReport, FetchCopy, Holding, Priority
from unpin.api.object_store import StoreAccess
from unpin.api.snapshot import Copy, CopyState, Purpose, Snapshot, SnapshotStatus, Transfer
from unpin.core.cluster.ids import snapshot_id
from unpin.core.cluster.view import View
from unpin.core.conditions import moment
from unpin.core.plan import Plan, SendCommand
from unpin.core.settings import backoff
from unpin.core.snapshot import drafts, object_store, usage
from unpin.core.snapshot.copies import Layout
from unpin.core.snapshot.only_copy import WHOLE

_PRIORITIES = {
    Purpose.RESUME: Priority.RESUME,
    Purpose.DRAIN: Priority.DRAIN,
    Purpose.BACKGROUND: Priority.BACKGROUND,
}
_LOOK_FOR_ROOM_EVERY = 2.0


def start(
    view: View,
    snapshot: Snapshot,
    status: SnapshotStatus,
    copies: dict[str, Copy],
    evidence: Mapping[str, CopyReport],
    layout: Layout,
    now: float,
    plan: Plan,
) -> list[SendCommand]:
    """Record a transfer to each node that lacks its copy, and return the commands to send after that is
    written.
    """
    sources = usage.verified_on(view, snapshot, list(copies.values()))
    sources += (node for node, copy in copies.items() if copy.state is CopyState.IN_MEMORY)
    if sources and layout.endangered and not layout.nodes:
        plan.look_again(now + _LOOK_FOR_ROOM_EVERY)
    store, fetches = None, []
    in_store = object_store.is_stored(status) or _upload_is_the_last_hope(status, copies, evidence)
    if status.object_store and in_store and layout.targets.keys() - sources:
        keys = object_store.read_secret(view, snapshot.metadata.namespace, status.object_store, now, plan)
        store = None if keys.refusal else keys.access
    nearly_there = [
        node for node in layout.targets if _needs_only_the_last_changes(view, status, copies, node)
    ]
    for node, purpose in layout.targets.items() if sources or store else ():
        target, copy, report = view.node(node), copies.get(node), evidence.get(node)
        if not target.connected or (copy and copy.state in (CopyState.VERIFIED, CopyState.DELETING)):
            continue
        transfer = copy.transfer if copy else None
        if transfer is None:
            if purpose is Purpose.BACKGROUND and nearly_there and node not in nearly_there:
                continue  # it can soon fetch from that node, and leave the link of a drained one alone
            transfer = Transfer(purpose=purpose, since=moment(now))
        elif report and report.state is not Holding.TRANSFERRING:
            due = transfer.since.timestamp() + backoff(transfer.attempt, 1, 60)
            if now < due:
                plan.look_again(due)
                continue
            transfer = Transfer(purpose=purpose, attempt=transfer.attempt + 1, since=moment(now))
        elif _PRIORITIES[purpose] < _PRIORITIES[transfer.purpose]:
            transfer = transfer.but(purpose=purpose)
        elif report:
            continue
        copies[node] = Copy(
            node=node,
            state=CopyState.TRANSFERRING,
            node_uid=target.uid,
            disk=target.disk,
            transfer=transfer,
            message=copy.message if copy else None,
        )
        vital = layout.endangered or purpose is Purpose.RESUME
        fetches.append(_fetch(view, snapshot, status, node, sources, transfer.purpose, store, vital))
    return fetches


def _needs_only_the_last_changes(
    view: View, status: SnapshotStatus, copies: Mapping[str, Copy], node: str
) -> bool:
    """Whether the node has a draft from a live drain, and its transfer is yet to end or fail."""
    copy = copies.get(node)
    is_coming = copy is None or (copy.state is CopyState.TRANSFERRING and not copy.message)
    return is_coming and drafts.has_most_of(view, node, status)


def _any_is_whole(copies: Mapping[str, Copy]) -> bool:
    """Whether a node has all of it, on disk or in memory, even if that node cannot be reached."""
    return any(copy.state in (*WHOLE, CopyState.IN_MEMORY) for copy in copies.values())


def _upload_is_the_last_hope(
    status: SnapshotStatus, copies: Mapping[str, Copy], evidence: Mapping[str, CopyReport]
) -> bool:
    """Whether every copy is gone, and an upload may have ended before its node could say so."""
    return (
        bool(status.object_store and status.object_store.errand)
        and not _any_is_whole(copies)
        and not any(report.store_lacks_it for report in evidence.values())
    )


def take_back_deletions(
    view: View,
    snapshot: Snapshot,
    status: SnapshotStatus,
    copies: dict[str, Copy],
    evidence: Mapping[str, CopyReport],
    plan: Plan,
) -> None:
    """Keep a copy that was marked for deletion, if it has become the last one."""
    if usage.verified_on(view, snapshot, list(copies.values())):
        return
    for node, report in evidence.items():
        if copies[node].state is CopyState.DELETING and report.state is Holding.VERIFIED:
            # The command comes before the record: it fences a deletion in flight, and brings fresh evidence.
            plan.add(_fetch(view, snapshot, status, node, [], Purpose.DRAIN))
            copies[node] = copies[node].but(state=CopyState.TRANSFERRING, message=None)


def fail_those_without_a_source(
    view: View, status: SnapshotStatus, copies: dict[str, Copy], evidence: Mapping[str, CopyReport]
) -> None:
    """Fail the transfers that never began and now cannot. Each would otherwise pass for a possibly whole copy
    for ever.
    """
    if object_store.is_stored(status) or _any_is_whole(copies):
        return
    for node, copy in copies.items():
        if copy.state is CopyState.TRANSFERRING and node not in evidence and view.node(node).connected:
            copies[node] = copy.but(message="no node has a copy to send")


def _fetch(
    view: View,
    snapshot: Snapshot,
    status: SnapshotStatus,
    node: str,
    sources: list[str],
    purpose: Purpose,
    store: StoreAccess | None = None,
    vital: bool = False,
) -> SendCommand:
    # A leaving node's link is needed for its only copies.
    nodes = sorted(map(view.node, sources), key=lambda source: bool(source.leaving))
    command = FetchCopy(
        namespace=snapshot.metadata.namespace,
        id=status.id or "",
        digest=status.digest or "",
        size_bytes=status.size_bytes or 0,
        sources=tuple(source.transfer_address for source in nodes),
        store=store,
        priority=_PRIORITIES[purpose],
        resembles=_relatives(view, snapshot),
        vital=vital,
    )
    return SendCommand(node, command)


def _relatives(view: View, snapshot: Snapshot) -> tuple[str, ...]:
    namespace = snapshot.metadata.namespace
    actor = view.actor(namespace, snapshot.spec.actor or "")
    named = (snapshot.spec.parent, actor.spec.from_snapshot if actor else None)
    return tuple(snapshot_id(found) for name in named if (found := view.snapshot(namespace, name)))
