"""Decides for a Snapshot: which copies to make and drop, and which node keeps it."""

from collections.abc import Mapping

from unpin.api import names
from unpin.api.agent import CopyReport, FetchCopy, Holding, Priority
from unpin.api.reasons import Reason
from unpin.api.snapshot import Copy, CopyState, Purpose, Snapshot, SnapshotStatus, Transfer
from unpin.core import retention, snapshot_status
from unpin.core.conditions import Verdict, concluded, moment
from unpin.core.copies import Layout, assess, evidence_for, lay_out
from unpin.core.lineage import snapshot_id
from unpin.core.objects import Key
from unpin.core.plan import Notify, Plan, Tell, with_finalizer, without_finalizer
from unpin.core.settings import backoff
from unpin.core.view import View

_PRIORITIES = {
    Purpose.RESUME: Priority.RESUME,
    Purpose.DRAIN: Priority.DRAIN,
    Purpose.BACKGROUND: Priority.BACKGROUND,
}
_WHOLE = (CopyState.VERIFIED, CopyState.UNREACHABLE)


def decide(view: View, key: Key, now: float) -> Plan:
    plan, snapshot = Plan(), view.snapshot(key.namespace, key.name)
    if snapshot is None:
        return plan
    metadata, id_ = snapshot.metadata, snapshot_id(snapshot)
    protected = names.FINALIZER in metadata.finalizers
    if id_ is None:
        if metadata.deleting and protected:
            plan.add(without_finalizer(snapshot))
        elif not metadata.deleting:
            _refuse(snapshot, now, plan)
    elif not retention.is_live(view, snapshot):
        _delete(view, snapshot, id_, now, plan)
    elif not protected and not metadata.deleting:
        plan.add(with_finalizer(snapshot))
    elif retirement := retention.retire(view, snapshot):
        plan.add(retirement)
    else:
        _maintain(view, snapshot, id_, now, plan)
    return plan


def _refuse(snapshot: Snapshot, now: float, plan: Plan) -> None:
    message = "Only a pause makes a Snapshot. Set the actor's state to Paused instead."
    verdicts = dict.fromkeys(("Ready", "Protected", "Migrating"), Verdict(False, "Unsupported", message))
    plan.write_status(snapshot, concluded(snapshot.status, verdicts, snapshot.metadata.generation, now))


def _delete(view: View, snapshot: Snapshot, id_: str, now: float, plan: Plan) -> None:
    """The object is the record of the deletion, and stays until every holder has confirmed or is gone."""
    if names.FINALIZER not in snapshot.metadata.finalizers:
        return
    evidence = evidence_for(view, snapshot.metadata.namespace, id_)
    copies = assess(view, snapshot.status, evidence, now, plan)
    plan.add(*retention.delete_all(view, snapshot, [node for node in copies if view.site(node).connected]))
    away = [copy for node, copy in copies.items() if not view.site(node).connected]
    if not away:
        plan.add(without_finalizer(snapshot))
        return
    left = tuple(copy.but(state=CopyState.DELETING, transfer=None) for copy in away)
    status = snapshot.status.but(id=id_, copies=left, keeper=None, next_keeper=None)
    plan.write_status(
        snapshot, concluded(status, snapshot_status.deleting(left), snapshot.metadata.generation, now)
    )


def _maintain(view: View, snapshot: Snapshot, id_: str, now: float, plan: Plan) -> None:
    evidence = evidence_for(view, snapshot.metadata.namespace, id_)
    status = _identified(snapshot.status.but(id=id_), evidence)
    copies = assess(view, status, evidence, now, plan)
    _recall_deletions(view, snapshot, status, copies, evidence, plan)
    layout = lay_out(view, snapshot, status, copies)
    fetches = _start_transfers(view, snapshot, status, copies, evidence, layout, now, plan)
    status = _with_keeper(view, status, copies, layout)
    _drop_unwanted(view, snapshot, status, copies, layout)

    status = status.but(copies=tuple(copies[node] for node in sorted(copies)))
    verdicts = snapshot_status.verdicts(view, snapshot, status, layout)
    plan.write_status(snapshot, concluded(status, verdicts, snapshot.metadata.generation, now))
    known = {copy.node for copy in snapshot.status.copies if copy.state is not CopyState.VERIFIED}
    for node, report in evidence.items():
        if report.state is Holding.DAMAGED and node not in known:
            message = f"The copy on node {node} is damaged: {report.message}"
            plan.add(Notify(snapshot, Reason.SNAPSHOT_DAMAGED, message, warning=True))
    plan.add(*fetches, *retention.delete_surplus(view, snapshot, status.copies))


def _identified(status: SnapshotStatus, evidence: Mapping[str, CopyReport]) -> SnapshotStatus:
    whole = (report for report in evidence.values() if report.state in (Holding.VERIFIED, Holding.DAMAGED))
    first = next((report for report in whole if report.digest), None)
    if status.digest or first is None:
        return status
    return status.but(digest=first.digest, size_bytes=first.size_bytes, origin=first.origin)


def _fetch(
    view: View, snapshot: Snapshot, status: SnapshotStatus, node: str, sources: list[str], purpose: Purpose
) -> Tell:
    # A leaving node's link is needed for its only copies.
    sites = sorted(map(view.site, sources), key=lambda site: bool(site.leaving))
    hosts = (f"[{site.host}]" if ":" in site.host else site.host for site in sites)
    command = FetchCopy(
        namespace=snapshot.metadata.namespace,
        id=status.id or "",
        digest=status.digest or "",
        size_bytes=status.size_bytes or 0,
        sources=tuple(f"{host}:{names.TRANSFER_PORT}" for host in hosts),
        priority=_PRIORITIES[purpose],
    )
    return Tell(node, command)


def _recall_deletions(
    view: View,
    snapshot: Snapshot,
    status: SnapshotStatus,
    copies: dict[str, Copy],
    evidence: Mapping[str, CopyReport],
    plan: Plan,
) -> None:
    """A copy that was to be deleted may have become the last one."""
    if retention.verified_on(view, snapshot, list(copies.values())):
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
) -> list[Tell]:
    sources = retention.verified_on(view, snapshot, list(copies.values()))
    fetches = []
    for node, purpose in layout.nodes.items() if sources else ():
        site, copy, report = view.site(node), copies.get(node), evidence.get(node)
        if not site.connected or (copy and copy.state in (CopyState.VERIFIED, CopyState.DELETING)):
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
            node_uid=site.uid,
            disk=site.disk,
            transfer=transfer,
            message=copy.message if copy else None,
        )
        fetches.append(_fetch(view, snapshot, status, node, sources, transfer.purpose))
    return fetches


def _with_keeper(
    view: View, status: SnapshotStatus, copies: Mapping[str, Copy], layout: Layout
) -> SnapshotStatus:
    """The keeper changes only to a node whose guard is already there."""
    whole = [node for node, copy in copies.items() if copy.state in _WHOLE]
    heirs = [node for node in layout.nodes if node in whole and copies[node].state is CopyState.VERIFIED]
    # A node without workers is relieved if one with workers can take over, so that it can be scaled away.
    relievable = status.keeper not in layout.homes and any(
        n in layout.homes and view.site(n).safe for n in heirs
    )
    if status.keeper in heirs and not relievable:
        return status.but(next_keeper=None)
    if heir := next((node for node in heirs if view.site(node).safe), None):
        return status.but(keeper=heir, next_keeper=None)
    fallback = status.keeper if status.keeper in whole else next(iter(heirs or whole), None)
    return status.but(keeper=fallback, next_keeper=next((node for node in heirs if node != fallback), None))


def _drop_unwanted(
    view: View, snapshot: Snapshot, status: SnapshotStatus, copies: dict[str, Copy], layout: Layout
) -> None:
    verified = retention.verified_on(view, snapshot, list(copies.values()))
    complete = len(layout.nodes) >= layout.wanted and all(node in verified for node in layout.nodes)
    kept = complete and status.keeper in layout.nodes and view.site(status.keeper or "").safe
    for node, copy in list(copies.items()):
        if node in layout.nodes or not verified or not view.site(node).connected:
            continue
        if copy.state in (CopyState.TRANSFERRING, CopyState.DAMAGED) or (
            copy.state is CopyState.VERIFIED and kept
        ):
            copies[node] = copy.but(state=CopyState.DELETING, transfer=None)
