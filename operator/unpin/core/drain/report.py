"""Tells users about a node: the notes that pools show in their status, and the Node's Events."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from unpin.api import names
from unpin.api.actor import PausedActor
from unpin.api.reasons import Reason
from unpin.api.snapshot import CopyState, Snapshot
from unpin.core.cluster.ids import origin_pool, pool_key
from unpin.core.cluster.ledger import By
from unpin.core.cluster.nodes import Link, NodeFacts
from unpin.core.cluster.objects import Key
from unpin.core.cluster.view import NodeNotes, Remaining, View
from unpin.core.conditions import counted, sized
from unpin.core.drain.at_risk import AtRisk
from unpin.core.drain_machine import DrainState
from unpin.core.plan import NoteNode, Plan, PostEvent
from unpin.core.snapshot import drafts

_STUCK = (Reason.NOT_ENOUGH_NODES, Reason.COPY_FAILED, Reason.UPLOAD_FAILED)


def report(
    view: View, node: NodeFacts, state: DrainState, at_risk: AtRisk, needs_guard: bool, plan: Plan
) -> None:
    """Note the drain's state and what is left, and post an Event for each thing that is new."""
    node_object, before = view.node_object(node.name), view.notes.get(node.name, NodeNotes())
    remaining = _remaining(view, node, at_risk) if state is not DrainState.SERVING else {}
    warnings = _warnings(node, remaining.values(), needs_guard)
    notes = NodeNotes(state, remaining, frozenset(warnings)) if node_object or at_risk else NodeNotes()
    if notes != before:
        plan.add(NoteNode(node.name, notes))
    if node_object is None:
        return
    for reason, message in warnings.items():
        if reason not in before.warned:
            plan.add(PostEvent(node_object, reason, message, warning=True))
    if state is not before.state and (remaining or before.remaining):
        plan.add(PostEvent(node_object, state, _announcement(node, state, at_risk)))


def _warnings(node: NodeFacts, remaining: Iterable[Remaining], needs_guard: bool) -> dict[str, str]:
    warnings: dict[str, str] = {}
    if node.unfit:
        warnings[Reason.NODE_UNFIT] = f"This node gets no actors: {node.unfit}"
    if (
        node.guard_trouble
        and not node.guard_runs
        and (needs_guard or node.has_guard)
        and not node.written_off
    ):
        warnings[Reason.GUARD_NOT_RUNNING] = (
            "No guard can run on this node, so it gets no new actors, and an autoscaler may remove it with "
            f"what it holds: {node.guard_trouble}"
        )
    if obstacle := next((left.obstacle for left in remaining if left.obstacle), None):
        warnings[Reason.DRAIN_HELD] = obstacle
    return warnings


def _announcement(node: NodeFacts, state: DrainState, at_risk: AtRisk) -> str:
    size = sum(snapshot.status.size_bytes or 0 for snapshot in at_risk.snapshots)
    return {
        DrainState.DRAINING: f"Leaving, as {node.leaving}. It holds {counted(len(at_risk.actors), 'actor')} "
        f"and {counted(len(at_risk.snapshots), 'only copy')} ({sized(size)}).",
        DrainState.DRAINED: "No running actor and no only copy is left here.",
        DrainState.CANCELLING: "The drain was withdrawn. Starting a new guard.",
        DrainState.SERVING: "Taking actors and copies again."
        if node.connected
        else "No longer shown as leaving, and its agent does not answer.",
    }[state]


def _remaining(view: View, node: NodeFacts, at_risk: AtRisk) -> dict[Key | None, Remaining]:
    """What is left on the node, for each pool. Adopted snapshots have no pool."""
    actors: dict[Key | None, list[PausedActor]] = defaultdict(list)
    snapshots: dict[Key | None, list[Snapshot]] = defaultdict(list)
    for actor in at_risk.actors:
        actors[pool_key(actor)].append(actor)
    for snapshot in at_risk.snapshots:
        snapshots[origin_pool(snapshot)].append(snapshot)
    hosted = [pod.pool for pod in view.pods(By.WORKERS_ON_NODE, node.name)]
    # A pool that a drain has touched shows it to the end.
    earlier = view.notes.get(node.name, NodeNotes()).remaining
    return {
        pool: Remaining(
            actors=len(actors[pool]),
            snapshots=len(snapshots[pool]),
            bytes=sum(snapshot.status.size_bytes or 0 for snapshot in snapshots[pool])
            + drafts.bytes_left(actors[pool]),
            obstacle=_obstacle(view, node, actors[pool], snapshots[pool]),
        )
        for pool in dict.fromkeys([*earlier, *hosted, *actors, *snapshots])
    }


def _obstacle(
    view: View, node: NodeFacts, actors: Sequence[PausedActor], snapshots: Sequence[Snapshot]
) -> str:
    """Why the drain cannot go on and what to do about it, or nothing if it is only slow."""
    way_out = f"To let it go and lose what it holds, annotate node {node.name} with {names.ABANDON_ANNOTATION}=true."
    if node.evicted and not node.signal:
        way_out += " Its guard was evicted: to keep the node, cordon it for a few seconds."
    if (actors or snapshots) and node.link is Link.SILENT:
        return f"Its agent does not answer. Bring the node back. {way_out}"
    for actor in actors if node.emptying else ():
        if actor.status.reason("Paused") == Reason.CHECKPOINT_FAILED:
            return f"Actor {actor.metadata.name}: {actor.status.message('Paused')} {way_out}"
    for snapshot in snapshots:
        status = snapshot.status
        next_keeper = view.node(status.next_keeper or "")
        if next_keeper.guard_trouble and next_keeper.name != node.name:
            return (
                f"Snapshot {snapshot.metadata.name}: its copy on node {next_keeper.name} does not count, "
                f"as no guard can run there: {next_keeper.guard_trouble} {way_out}"
            )
        arriving = any(c.state is CopyState.TRANSFERRING and not c.message for c in status.copies)
        stuck = status.reason("Protected") in _STUCK
        if stuck and not arriving and not status.next_keeper and status.keeper:
            return f"Snapshot {snapshot.metadata.name}: {status.message('Protected')} {way_out}"
    return ""
