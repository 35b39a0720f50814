"""Decides for a Snapshot: which copies to make and drop, and which node keeps it."""

from collections.abc import Mapping

from unpin.api import names
from unpin.api.agent import CopyReport, FetchCopy, Holding, Priority
from unpin.api.object_store import StoreAccess
from unpin.api.reasons import Reason
from unpin.api.snapshot import Copy, CopyState, Purpose, Snapshot, SnapshotStatus, Transfer
from unpin.core.cluster.ids import made_by_a_pause, snapshot_id
from unpin.core.cluster.objects import Key
from unpin.core.cluster.view import View
from unpin.core.conditions import moment, with_conditions
from unpin.core.plan import Plan, PostEvent, SendCommand, will_linger, with_finalizer, without_finalizer
from unpin.core.settings import backoff
from unpin.core.snapshot import first_copy, object_store, restored, retention, usage
from unpin.core.snapshot import status as snapshot_status
from unpin.core.snapshot.copies import Layout, assess, is_failing, lay_out

_PRIORITIES = {
    Purpose.RESUME: Priority.RESUME,
    Purpose.DRAIN: Priority.DRAIN,
    Purpose.BACKGROUND: Priority.BACKGROUND,
}
_WHOLE = (CopyState.VERIFIED, CopyState.UNREACHABLE)
# A fork that was applied just before its origin was deleted arrives on another watch.
_FORKS_SEEN_AFTER = 2.0
_LOOK_FOR_ROOM_EVERY = 2.0


def decide_for_snapshot(view: View, key: Key, now: float) -> Plan:
    plan, snapshot = Plan(), view.snapshot(key.namespace, key.name)
    if snapshot is None:
        return plan
    metadata, id_ = snapshot.metadata, snapshot_id(snapshot)
    if not snapshot.status.id and restored.lost_its_record(view, snapshot):
        restored.set_aside(view, snapshot, now, plan)
    elif not usage.is_live(view, snapshot):
        _delete(view, snapshot, id_, now, plan)
    elif names.FINALIZER not in metadata.finalizers and not metadata.deleting:
        if snapshot.status.id:
            plan.add(with_finalizer(snapshot))
        else:
            # Its first status comes before its finalizer, which tells it from a restored one. Commands come after.
            _maintain(view, snapshot, id_, now, plan)
            plan.actions = [action for action in plan.actions if not isinstance(action, SendCommand)]
    elif retirement := retention.retire(view, snapshot):
        plan.add(retirement)
    else:
        _maintain(view, snapshot, id_, now, plan)
    return plan


def _delete(view: View, snapshot: Snapshot, id_: str, now: float, plan: Plan) -> None:
    """The object is the record of the deletion, and stays until every holder has confirmed or is gone."""
    metadata, status = snapshot.metadata, snapshot.status
    if metadata.deletion_timestamp is None:
        return
    if not made_by_a_pause(snapshot) and now < (
        due := metadata.deletion_timestamp.timestamp() + _FORKS_SEEN_AFTER
    ):
        plan.look_again(due)
        return
    copies = assess(view, status, view.evidence_for(metadata.namespace, id_), now, plan)
    plan.add(*retention.delete_all(view, snapshot, [node for node in copies if view.node(node).connected]))
    away = [copy for node, copy in copies.items() if not view.node(node).connected]
    in_store = (
        object_store.Upload(status.object_store) if away else retention.purge(view, snapshot, now, plan)
    )
    left = tuple(copy.but(state=CopyState.DELETING, transfer=None) for copy in away)
    status = status.but(
        id=id_, copies=left, object_store=in_store.record, taking=None, keeper=None, next_keeper=None
    )
    status = with_conditions(status, snapshot_status.deleting(left, in_store), metadata.generation, now)
    if not away and in_store.record is None and (status == snapshot.status or not will_linger(snapshot)):
        if names.FINALIZER in metadata.finalizers:
            plan.add(without_finalizer(snapshot))
        return
    plan.write_status(snapshot, status)
    if in_store.command:
        plan.add(in_store.command)


def _maintain(view: View, snapshot: Snapshot, id_: str, now: float, plan: Plan) -> None:
    namespace = snapshot.metadata.namespace
    evidence = view.evidence_for(namespace, id_)
    status = _identified(snapshot.status.but(id=id_), evidence)
    copies = assess(view, status, evidence, now, plan)
    if not status.digest and restored.lost_its_record(view, snapshot):
        restored.set_aside(view, snapshot, now, plan)
        return
    if not status.digest and not made_by_a_pause(snapshot):
        first_copy.take(view, snapshot, status, copies, now, plan)
        return
    _recall_deletions(view, snapshot, status, copies, evidence, plan)
    sources = usage.verified_on(view, snapshot, list(copies.values()))
    upload = object_store.upload(view, snapshot, status, sources, evidence, now, plan)
    status = status.but(object_store=upload.record, taking=None)
    layout = lay_out(view, snapshot, status, copies)
    fetches = _start_transfers(view, snapshot, status, copies, evidence, layout, now, plan)
    _fail_transfers_without_a_source(view, status, copies, evidence)
    status = _with_keeper(view, status, copies, layout)
    _drop_unwanted(view, snapshot, status, copies, layout)

    status = status.but(copies=tuple(copies[node] for node in sorted(copies)))
    verdicts = snapshot_status.verdicts(view, snapshot, status, layout, upload.refusal)
    plan.write_status(snapshot, with_conditions(status, verdicts, snapshot.metadata.generation, now))
    known = {copy.node for copy in snapshot.status.copies if copy.state is not CopyState.VERIFIED}
    for node, report in evidence.items():
        if report.state is Holding.DAMAGED and node not in known:
            message = f"The copy on node {node} is damaged: {report.message}"
            plan.add(PostEvent(snapshot, Reason.SNAPSHOT_DAMAGED, message, warning=True))
    plan.add(
        *fetches, *filter(None, [upload.command]), *retention.delete_surplus(view, snapshot, status.copies)
    )


def _identified(status: SnapshotStatus, evidence: Mapping[str, CopyReport]) -> SnapshotStatus:
    finished = (Holding.VERIFIED, Holding.DAMAGED, Holding.IN_MEMORY)
    whole = (report for report in evidence.values() if report.state in finished)
    first = next((report for report in whole if report.digest), None)
    if status.digest or first is None:
        return status
    return status.but(digest=first.digest, size_bytes=first.size_bytes, origin=first.origin)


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
    nodes = sorted(map(view.node, sources), key=lambda node_facts: bool(node_facts.leaving))
    hosts = (f"[{node_facts.host}]" if ":" in node_facts.host else node_facts.host for node_facts in nodes)
    command = FetchCopy(
        namespace=snapshot.metadata.namespace,
        id=status.id or "",
        digest=status.digest or "",
        size_bytes=status.size_bytes or 0,
        sources=tuple(f"{host}:{names.TRANSFER_PORT}" for host in hosts),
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


def _recall_deletions(
    view: View,
    snapshot: Snapshot,
    status: SnapshotStatus,
    copies: dict[str, Copy],
    evidence: Mapping[str, CopyReport],
    plan: Plan,
) -> None:
    """A copy that was to be deleted may have become the last one."""
    if usage.verified_on(view, snapshot, list(copies.values())):
        return
    for node, report in evidence.items():
        if copies[node].state is CopyState.DELETING and report.state is Holding.VERIFIED:
            # The command comes before the record: it fences a deletion in flight, and brings fresh evidence.
            plan.add(_fetch(view, snapshot, status, node, [], Purpose.DRAIN))
            copies[node] = copies[node].but(state=CopyState.TRANSFERRING, message=None)


def _start_transfers(
    view: View,
    snapshot: Snapshot,
    status: SnapshotStatus,
    copies: dict[str, Copy],
    evidence: Mapping[str, CopyReport],
    layout: Layout,
    now: float,
    plan: Plan,
) -> list[SendCommand]:
    sources = usage.verified_on(view, snapshot, list(copies.values()))
    sources += (node for node, copy in copies.items() if copy.state is CopyState.IN_MEMORY)
    if sources and layout.endangered and not layout.nodes:
        plan.look_again(now + _LOOK_FOR_ROOM_EVERY)
    store, fetches = None, []
    if status.object_store and object_store.is_stored(status) and layout.nodes.keys() - sources:
        keys = object_store.read_secret(view, snapshot.metadata.namespace, status.object_store, now, plan)
        store = None if keys.refusal else keys.access
    for node, purpose in layout.nodes.items() if sources or store else ():
        node_facts, copy, report = view.node(node), copies.get(node), evidence.get(node)
        if not node_facts.connected or (copy and copy.state in (CopyState.VERIFIED, CopyState.DELETING)):
            continue
        transfer = copy.transfer if copy else None
        if transfer is None:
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
            node_uid=node_facts.uid,
            disk=node_facts.disk,
            transfer=transfer,
            message=copy.message if copy else None,
        )
        vital = layout.endangered or purpose is Purpose.RESUME
        fetches.append(_fetch(view, snapshot, status, node, sources, transfer.purpose, store, vital))
    return fetches


def _fail_transfers_without_a_source(
    view: View, status: SnapshotStatus, copies: dict[str, Copy], evidence: Mapping[str, CopyReport]
) -> None:
    """One that its agent never heard of would otherwise pass for a copy that may be whole, for ever."""
    if object_store.is_stored(status) or any(
        copy.state in (*_WHOLE, CopyState.IN_MEMORY) for copy in copies.values()
    ):
        return
    for node, copy in copies.items():
        if copy.state is CopyState.TRANSFERRING and node not in evidence and view.node(node).connected:
            copies[node] = copy.but(message="no node has a copy to send")


def _with_keeper(
    view: View, status: SnapshotStatus, copies: Mapping[str, Copy], layout: Layout
) -> SnapshotStatus:
    """The keeper changes only to a node whose guard is already there."""
    if object_store.is_stored(status):
        return status.but(keeper=None, next_keeper=None)
    whole = [node for node, copy in copies.items() if copy.state in _WHOLE]
    next_keepers = [
        node for node in layout.nodes if node in whole and copies[node].state is CopyState.VERIFIED
    ]
    # A node without workers is relieved if one with workers can take over, so that it can be scaled away.
    relievable = status.keeper not in layout.pool_nodes and any(
        n in layout.pool_nodes and view.node(n).safe for n in next_keepers
    )
    if status.keeper in next_keepers and not relievable and not view.node(status.keeper).guard_trouble:
        return status.but(next_keeper=None)
    if next_keeper := next((node for node in next_keepers if view.node(node).safe), None):
        return status.but(keeper=next_keeper, next_keeper=None)
    fallback = status.keeper if status.keeper in whole else next(iter(next_keepers or whole), None)
    return status.but(
        keeper=fallback, next_keeper=next((node for node in next_keepers if node != fallback), None)
    )


def _drop_unwanted(
    view: View, snapshot: Snapshot, status: SnapshotStatus, copies: dict[str, Copy], layout: Layout
) -> None:
    verified = usage.verified_on(view, snapshot, list(copies.values()))
    complete = len(layout.nodes) >= layout.wanted and all(node in verified for node in layout.nodes)
    has_keeper = status.keeper in layout.nodes and view.node(status.keeper or "").safe
    kept = complete and (has_keeper or object_store.is_stored(status))
    for node, copy in list(copies.items()):
        if node in layout.nodes or not verified or not view.node(node).connected:
            continue
        if is_failing(copy) and copy.message and node in layout.candidates and not complete:
            continue  # its count of tries is what makes the next one wait
        if copy.state in (CopyState.TRANSFERRING, CopyState.DAMAGED) or (
            copy.state is CopyState.VERIFIED and kept
        ):
            copies[node] = copy.but(state=CopyState.DELETING, transfer=None)
