"""Where a snapshot's copies are, by the agents' evidence, and where they should be."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from zlib import crc32

from unpin.api.actor import ActorPhase
from unpin.api.agent import CopyReport, Holding
from unpin.api.pool import DEFAULT_COPIES
from unpin.api.snapshot import Copy, CopyState, Purpose, Snapshot, SnapshotStatus
from unpin.core.cluster.ids import pool_of
from unpin.core.cluster.nodes import Link, NodeFacts
from unpin.core.cluster.view import View
from unpin.core.plan import Plan
from unpin.core.snapshot import drafts, object_store, usage

_TRIES_BEFORE_ANOTHER_NODE = 2


def assess(
    view: View,
    status: SnapshotStatus,
    evidence: Mapping[str, CopyReport],
    now: float,
    plan: Plan,
    loading: Collection[str] = (),
) -> dict[str, Copy]:
    """The status's records of the copies, corrected by what the agents report. `loading` is as in `Layout`."""
    recorded = {copy.node: copy for copy in status.copies}
    copies = {}
    for name in sorted({*recorded, *evidence}):
        node, record = view.node(name), recorded.get(name)
        if node.connected:
            same_disk = record if record and record.disk == node.disk else None
            copy = _as_reported(node, same_disk, evidence.get(name), status.digest)
        else:
            copy = record and _unreported(view, node, record, name in loading, now, plan)
        if copy:
            copies[name] = copy
    return copies


def _as_reported(
    node: NodeFacts, record: Copy | None, report: CopyReport | None, digest: str | None
) -> Copy | None:
    if report is None:
        # Only the intent to make a copy outlives an agent that knows nothing of it, and only on the same Node.
        intended = record and record.state is CopyState.TRANSFERRING and record.node_uid == node.uid
        return record if intended else None
    if record and record.state is CopyState.DELETING:
        return record.but(message=report.message) if report.state is Holding.FAILED else record
    node_uid = node.uid or (record.node_uid if record else "")
    copy = Copy(
        node=node.name, state=CopyState.VERIFIED, node_uid=node_uid, disk=node.disk, path=report.path or None
    )
    if report.state is Holding.VERIFIED and report.digest == digest:
        return copy
    if report.state is Holding.IN_MEMORY:
        return copy.but(state=CopyState.IN_MEMORY, path=None) if report.digest == digest else None
    repairing = record and record.state is CopyState.TRANSFERRING
    if report.state in (Holding.VERIFIED, Holding.DAMAGED) and not repairing:
        return copy.but(state=CopyState.DAMAGED, message=report.message or "it has another digest")
    earlier = record.message if record and repairing else None
    return copy.but(
        state=CopyState.TRANSFERRING,
        path=None,
        transfer=record.transfer if record else None,
        message=(report.message if report.state is not Holding.TRANSFERRING else earlier) or None,
    )


def _unreported(
    view: View, node: NodeFacts, record: Copy, is_in_use: bool, now: float, plan: Plan
) -> Copy | None:
    """What becomes of the record of a copy whose agent is not connected."""
    gone_at = view.gone_at(record.node, record.node_uid)
    if gone_at <= now or record.state is CopyState.IN_MEMORY:
        return None
    plan.look_again(gone_at)
    is_given_up = (node.link is Link.SILENT and not is_in_use) or node.uid != record.node_uid
    if record.state is CopyState.TRANSFERRING and is_given_up:
        # Only its agent could confirm it. The record stays so that whatever did arrive is collected.
        return record.but(state=CopyState.DELETING, transfer=None, message=None)
    if record.state is CopyState.VERIFIED and node.link is Link.SILENT:
        return record.but(state=CopyState.UNREACHABLE)
    return record


@dataclass(frozen=True, slots=True)
class Layout:
    wanted: int
    nodes: dict[str, Purpose]  # those that should hold a copy, best keeper first
    pool_nodes: Collection[str]  # those with a worker of the pool
    candidates: Collection[str] = ()  # all that could hold one
    endangered: bool = False  # it will be lost unless it gets a copy soon, so a copy may pass a watermark
    loading: Collection[str] = ()  # those that need a copy for a process that runs, even if they are leaving

    @property
    def targets(self) -> dict[str, Purpose]:
        """Every node that must have a copy just now."""
        return self.nodes | dict.fromkeys(sorted(self.loading), Purpose.RESUME)


def wanted_copies(view: View, snapshot: Snapshot, status: SnapshotStatus) -> int:
    pool = view.pool(pool_of(snapshot.metadata.namespace, status))
    return snapshot.spec.copies or (pool.spec.durability.copies if pool else DEFAULT_COPIES)


def _is_endangered(view: View, status: SnapshotStatus, copies: Mapping[str, Copy]) -> bool:
    """Whether every copy is in memory or on a node that is terminating. Unlike a drain, those cannot wait for
    room.
    """
    whole = (node for node, copy in copies.items() if copy.state is CopyState.VERIFIED)
    return not object_store.is_stored(status) and all(view.node(node).terminating for node in whole)


def _can_hold(node: NodeFacts, copy: Copy | None, invited: bool, vital_bytes: int | None) -> bool:
    if node.leaving or node.link is Link.SILENT or (copy and copy.state is CopyState.IN_MEMORY):
        return False
    if copy and copy.state is CopyState.VERIFIED:
        return True
    if node.control_plane and not invited:
        return False  # its disk is etcd's
    under_way = copy is not None and copy.state is CopyState.TRANSFERRING
    # The room that a transfer has taken is no longer reported.
    needed = 0 if under_way and copy and not copy.message else vital_bytes
    fits = not node.disk_full if vital_bytes is None else node.takes_vital(needed or 0)
    return fits and (node.connected or under_way)


def is_failing(copy: Copy) -> bool:
    return copy.transfer is not None and copy.transfer.attempt > _TRIES_BEFORE_ANOTHER_NODE


def lay_out(
    view: View,
    snapshot: Snapshot,
    status: SnapshotStatus,
    copies: Mapping[str, Copy],
    loading: Collection[str] = (),
) -> Layout:
    """Choose the nodes that should have a copy, and say how urgent each copy is."""
    wanted = wanted_copies(view, snapshot, status)
    pool_nodes: Collection[str] = view.pool_nodes(pool_of(snapshot.metadata.namespace, status))
    resuming = {*loading} | {
        actor.status.run.node
        for actor in usage.users_of(view, snapshot)
        if actor.status.phase is ActorPhase.RESUMING
        and actor.status.run
        and actor.status.snapshot == snapshot.metadata.name
    }
    invited = {*pool_nodes, *resuming, *snapshot.spec.place_on}
    size, endangered = status.size_bytes or 0, _is_endangered(view, status, copies)
    candidates = [
        name
        for name, node in view.nodes.items()
        if _can_hold(
            node, copies.get(name), name in invited, size if endangered or name in resuming else None
        )
    ]
    holders = [name for name in candidates if name in copies and copies[name].state is CopyState.VERIFIED]
    if usage.successor_of(view, snapshot):
        # It is only a fallback now: keep what there is, and move it only to let a node go.
        wanted, pool_nodes = max(1, len(holders)), ()
    # A live drain takes the same files there. An endangered snapshot has no time to begin its transfer again.
    drained_to = set() if endangered else drafts.targets_of_users(view, snapshot)

    def preference(name: str) -> tuple[int, bool, bool, int, int]:
        copy, node = copies.get(name), view.node(name)
        transfer = copy.transfer if copy else None
        # Nodes that fail take turns, each with its own growing wait.
        failures = transfer.attempt // (_TRIES_BEFORE_ANOTHER_NODE + 1) if transfer else 0
        prepared = name in drained_to or drafts.has_most_of(view, name, status)
        progress = 0 if name in holders else 1 if prepared else 2 if transfer else 3
        cramped = progress == 3 and (node.disk_full or not node.has_room(size))
        unguardable = bool(node.guard_trouble)  # a copy there lets no other node go
        spread = crc32(f"{status.id}/{name}".encode())
        return max(failures, unguardable), cramped, name not in pool_nodes, progress, spread

    ordered = sorted(candidates, key=preference)
    nodes = {name: Purpose.RESUME for name in ordered if name in resuming}
    pinned = [name for name in ordered if name in snapshot.spec.place_on]
    for name in [*pinned, *ordered]:
        # Those of placeOn count as copies, but push out none that is there.
        room = len(nodes.keys() - pinned if name in holders else nodes) < wanted
        one_is_enough = bool(nodes) and name not in holders and view.node(name).disk_full
        if name not in nodes and (room or name in pinned) and not one_is_enough:
            # One transfer frees a node. The rest only restore the count.
            safe = holders or nodes or object_store.is_stored(status)
            nodes[name] = Purpose.BACKGROUND if safe else Purpose.DRAIN
    in_order = {name: nodes[name] for name in ordered if name in nodes}
    return Layout(wanted, in_order, pool_nodes, candidates, endangered, loading)
