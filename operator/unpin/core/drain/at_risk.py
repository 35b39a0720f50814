"""Works out what would be lost with a node."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from unpin.api.actor import PausedActor
from unpin.api.agent import Holding, RunState
from unpin.api.snapshot import CopyState, Snapshot
from unpin.core.cluster.ids import number_of, run_id, snapshot_id
from unpin.core.cluster.ledger import By
from unpin.core.cluster.nodes import NodeFacts
from unpin.core.cluster.objects import Key, Kind
from unpin.core.cluster.view import Vanishing, View
from unpin.core.plan import Plan
from unpin.core.snapshot import jobs, leftovers, object_store, only_copy, usage

_LIVE_RUNS = (RunState.STARTING, RunState.RUNNING, RunState.PAUSING)
_SNAPSHOT_IS_MADE_AGAIN_WITHIN = 60.0
_LOOK_AT_A_SILENT_NODE_EVERY = 10.0
_LOOK_AT_A_LOAD_EVERY = 2.0


@dataclass(slots=True)
class AtRisk:
    """What would be lost with the node."""

    actors: list[PausedActor] = field(default_factory=list)
    unrecorded_state: bool = False  # a process or a copy that no status names just now
    snapshots: list[Snapshot] = field(default_factory=list)
    relies_on: dict[str, None] = field(default_factory=dict)  # the nodes whose copies make the others safe

    def __bool__(self) -> bool:
        return bool(self.actors or self.unrecorded_state or self.snapshots)


def what_is_at_risk(view: View, node: NodeFacts, now: float, plan: Plan) -> AtRisk:
    """The node's running actors and only copies. It looks at every snapshot on the node."""
    at_risk = AtRisk(actors=view.actors(By.ACTORS_ON_NODE, node.name))
    runs = view.inventories[node.name].runs.values() if node.connected else ()
    at_risk.unrecorded_state = any(run.state in _LIVE_RUNS for run in runs) or any(
        reservation.node == node.name for reservation in view.ledger.reservations.values()
    )
    for vanished_at in _copies_awaiting_a_snapshot(view, node, now):
        if now < (due := vanished_at + _SNAPSHOT_IS_MADE_AGAIN_WITHIN):
            at_risk.unrecorded_state = True
            plan.look_again(min(due, now + 1))
    if _may_have_a_copy_that_is_sought(view, node, now):
        at_risk.unrecorded_state = True
        plan.look_again(now + _LOOK_AT_A_SILENT_NODE_EVERY)
    for snapshot in view.snapshots(By.SNAPSHOTS_ON_NODE, node.name):
        if _feeds_a_load(view, node, snapshot):
            at_risk.snapshots.append(snapshot)
            plan.look_again(now + _LOOK_AT_A_LOAD_EVERY)
            continue
        if object_store.is_stored(snapshot.status) or view.is_in_ending_namespace(snapshot):
            continue
        if not usage.is_live(view, snapshot) or not _may_have_a_copy(view, node, snapshot):
            continue
        # The record of the keeper may be a write behind, so the evidence must agree.
        other = _safe_elsewhere(view, node, snapshot)
        if other and snapshot.status.keeper != node.name:
            at_risk.relies_on[other] = None
        else:
            at_risk.snapshots.append(snapshot)
    return at_risk


def _feeds_a_load(view: View, node: NodeFacts, snapshot: Snapshot) -> bool:
    """Whether the node has a copy, while an actor runs on another that is still fetching one."""
    copies = snapshot.status.copies
    arriving = {copy.node for copy in copies if copy.state is CopyState.TRANSFERRING}
    if not arriving or node.name not in usage.verified_on(view, snapshot, copies):
        return False
    return any(view.node(name).connected for name in arriving & usage.loading_on(view, snapshot))


def _copies_awaiting_a_snapshot(view: View, node: NodeFacts, now: float) -> Iterator[float]:
    """For each copy that an actor needs and whose Snapshot has vanished, about when that happened."""
    reporting = leftovers.reporting_disks(view)
    for leftover in view.leftovers.values():
        # If its agent has never reported to this leader, any disk that does not report may be this node's.
        here = node.disk in leftover.disks if node.disk else not reporting.issuperset(leftover.disks)
        if here and leftovers.awaits_its_snapshot(view, leftover):
            yield max(leftover.since, view.synced_at)
    # There is no leftover if the deletion was not seen as it happened.
    for (namespace, name), ids in view.inventories[node.name].pauses.items() if node.connected else ():
        actor = view.actor(namespace, name)
        if not actor or actor.metadata.deleting or view.is_in_ending_namespace(actor):
            continue
        wanted = actor.status.snapshot or ""
        snapshot, resumable = view.snapshot(namespace, wanted), actor.status.condition("Resumable")
        if not (snapshot and snapshot.status.digest) and run_id(actor.metadata.uid, number_of(wanted)) in ids:
            shown = resumable.last_transition_time.timestamp() if resumable and not resumable.holds else now
            # The actor may have been unable to resume for another reason long before.
            noticed = view.vanished.get(Key(Kind.SNAPSHOT, namespace, wanted), Vanishing()).at
            yield max(shown, noticed, view.synced_at)


def _may_have_a_copy_that_is_sought(view: View, node: NodeFacts, now: float) -> bool:
    """Whether the node is silent, and may have a pause whose Snapshot was made again and has found no copy."""
    if node.connected:
        return False
    last_heard = view.inventories[node.name] if node.disk else None
    if last_heard is None and now < view.synced_at + _SNAPSHOT_IS_MADE_AGAIN_WITHIN and node.has_guard:
        return True  # a new leader has yet to find out which Snapshots are missing
    return any(
        (last_heard is None or (snapshot.metadata.namespace, snapshot_id(snapshot)) in last_heard.copies)
        and usage.is_made_again(view, snapshot)
        for snapshot in view.snapshots(By.SNAPSHOTS_UNPROTECTED, None)
        if not snapshot.status.digest and not view.is_in_ending_namespace(snapshot)
    )


def _may_have_a_copy(view: View, node: NodeFacts, snapshot: Snapshot) -> bool:
    """Whether the node has a whole copy, is making the first one, or may have finished that unseen."""
    status = snapshot.status
    report = view.copy_on(node.name, snapshot.metadata.namespace, status.id or "")
    whole = node.name in only_copy.nodes_with_copy(status) or bool(
        report and report.state is Holding.VERIFIED
    )
    return whole or _makes_the_first(view, node, snapshot) or (not status.digest and not node.connected)


def _makes_the_first(view: View, node: NodeFacts, snapshot: Snapshot) -> bool:
    """Whether the node is taking the snapshot, or is writing it from another node's memory."""
    status, job = snapshot.status, snapshot.status.taking
    states = {copy.node: copy.state for copy in status.copies}
    if states.get(node.name) is CopyState.TRANSFERRING and CopyState.IN_MEMORY in states.values():
        return not (node.leaving or only_copy.nodes_with_copy(status))  # no handover ends on one that leaves
    if job is None or job.node != node.name:
        return False
    has_failed = jobs.has_failed(view, (snapshot.metadata.namespace, status.id or ""), job)
    # An adoption is tried again for ever, so only its first try holds the node.
    return not job.message or not (has_failed or snapshot.spec.source)


def _safe_elsewhere(view: View, node: NodeFacts, snapshot: Snapshot) -> str | None:
    """Another node that is staying and guarded, and whose agent reports a verified copy just now."""

    def reliable(other: str) -> bool:
        copy = view.copy_on(other, snapshot.metadata.namespace, snapshot.status.id or "")
        return view.node(other).safe and copy is not None and copy.state is Holding.VERIFIED

    return only_copy.other_verified_node(snapshot.status, node.name, reliable)
