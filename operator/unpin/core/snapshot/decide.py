"""Decides for a Snapshot: which copies to make and drop, and which node keeps it."""

from collections.abc import Mapping

from unpin.api import names
from unpin.api.agent import CopyReport, Holding
from unpin.api.reasons import Reason
from unpin.api.snapshot import Copy, CopyState, Snapshot, SnapshotStatus
from unpin.core.cluster.ids import made_by_a_pause, snapshot_id
from unpin.core.cluster.objects import Key
from unpin.core.cluster.view import View
from unpin.core.conditions import with_conditions
from unpin.core.plan import Plan, PostEvent, SendCommand, will_linger, with_finalizer, without_finalizer
from unpin.core.snapshot import first_copy, object_store, restored, retention, transfers, usage
from unpin.core.snapshot import status as snapshot_status
from unpin.core.snapshot.copies import Layout, assess, is_failing, lay_out
from unpin.core.snapshot.keeper import with_keeper

# A fork that was applied just before its origin was deleted arrives on another watch.
_FORKS_SEEN_AFTER = 2.0


def decide_for_snapshot(view: View, key: Key, now: float) -> Plan:
    """Take, migrate or delete one snapshot."""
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
            _migrate(view, snapshot, id_, now, plan)
            plan.actions = [action for action in plan.actions if not isinstance(action, SendCommand)]
    elif retirement := retention.retire(view, snapshot):
        plan.add(retirement)
    else:
        _migrate(view, snapshot, id_, now, plan)
    return plan


def _delete(view: View, snapshot: Snapshot, id_: str, now: float, plan: Plan) -> None:
    """Delete every copy, and then let the object go.

    The object is the record of the deletion, so it stays until every node with a copy has confirmed or is
    gone.
    """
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


def _migrate(view: View, snapshot: Snapshot, id_: str, now: float, plan: Plan) -> None:
    """Bring the copies to where they should be: make the missing ones, and only then drop the unwanted."""
    namespace = snapshot.metadata.namespace
    evidence = view.evidence_for(namespace, id_)
    status = _identified(_recorded(view, snapshot, id_), evidence)
    loading = usage.loading_on(view, snapshot)
    copies = assess(view, status, evidence, now, plan, loading)
    if not status.digest and restored.lost_its_record(view, snapshot):
        restored.set_aside(view, snapshot, now, plan)
        return
    if not status.digest and not made_by_a_pause(snapshot):
        first_copy.make(view, snapshot, status, copies, now, plan)
        return
    transfers.take_back_deletions(view, snapshot, status, copies, evidence, plan)
    sources = usage.verified_on(view, snapshot, list(copies.values()))
    upload = object_store.upload(view, snapshot, status, sources, evidence, now, plan)
    status = status.but(object_store=upload.record, taking=None)
    layout = lay_out(view, snapshot, status, copies, loading)
    fetches = transfers.start(view, snapshot, status, copies, evidence, layout, now, plan)
    transfers.fail_those_without_a_source(view, status, copies, evidence)
    status = with_keeper(view, status, copies, layout)
    _drop_unwanted(view, snapshot, status, copies, layout)

    status = status.but(copies=tuple(copies[node] for node in sorted(copies)))
    verdicts = snapshot_status.verdicts(view, snapshot, status, layout, upload.refusal)
    plan.write_status(snapshot, with_conditions(status, verdicts, snapshot.metadata.generation, now))
    if snapshot_status.not_yet_asked(view, status):
        plan.look_again(now + 1)
    known = {copy.node for copy in snapshot.status.copies if copy.state is not CopyState.VERIFIED}
    for node, report in evidence.items():
        if report.state is Holding.DAMAGED and node not in known:
            message = f"The copy on node {node} is damaged: {report.message}"
            plan.add(PostEvent(snapshot, Reason.SNAPSHOT_DAMAGED, message, warning=True))
    plan.add(*fetches, *filter(None, [upload.command]), *retention.delete_surplus(view, snapshot, status))


def _recorded(view: View, snapshot: Snapshot, id_: str) -> SnapshotStatus:
    """Its status or, if it has just been made again, that of the Snapshot which it replaces."""
    last = view.last_statuses.get((snapshot.metadata.namespace, id_))
    return last.but(conditions=snapshot.status.conditions) if last else snapshot.status.but(id=id_)


def _identified(status: SnapshotStatus, evidence: Mapping[str, CopyReport]) -> SnapshotStatus:
    """The status with the digest, size and origin of the first finished copy that an agent reports."""
    finished = (Holding.VERIFIED, Holding.DAMAGED, Holding.IN_MEMORY)
    whole = (report for report in evidence.values() if report.state in finished)
    first = next((report for report in whole if report.digest), None)
    if status.digest or first is None:
        return status
    return status.but(digest=first.digest, size_bytes=first.size_bytes, origin=first.origin)


def _drop_unwanted(
    view: View, snapshot: Snapshot, status: SnapshotStatus, copies: dict[str, Copy], layout: Layout
) -> None:
    """Mark for deletion the copies that the layout does not want. A whole one stays until the wanted ones are
    safe.
    """
    verified = usage.verified_on(view, snapshot, list(copies.values()))
    complete = len(layout.nodes) >= layout.wanted and all(node in verified for node in layout.nodes)
    has_keeper = status.keeper in layout.nodes and view.node(status.keeper or "").safe
    kept = complete and (has_keeper or object_store.is_stored(status))
    for node, copy in list(copies.items()):
        if node in layout.targets or not verified or not view.node(node).connected:
            continue
        if is_failing(copy) and copy.message and node in layout.candidates and not complete:
            continue  # its count of tries is what makes the next one wait
        if copy.state in (CopyState.TRANSFERRING, CopyState.DAMAGED) or (
            copy.state is CopyState.VERIFIED and kept
        ):
            copies[node] = copy.but(state=CopyState.DELETING, transfer=None)
