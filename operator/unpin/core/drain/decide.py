"""Decides for a node: whether it needs a guard, and when a drain may go on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from unpin.api import names
from unpin.api.actor import PausedActor
from unpin.api.agent import Holding, RunState
from unpin.api.reasons import Reason
from unpin.api.snapshot import CopyState, Snapshot
from unpin.core import drain_machine, manifests
from unpin.core.cluster.ids import origin_pool, pool_key
from unpin.core.cluster.ledger import By
from unpin.core.cluster.nodes import GuardMark, Link, NodeFacts, is_live, mark_of, why_stuck
from unpin.core.cluster.objects import Key, Kind, Pod, key_of, node_key
from unpin.core.cluster.revisions import fingerprint
from unpin.core.cluster.view import NodeNotes, Remaining, View
from unpin.core.conditions import counted, sized
from unpin.core.drain_machine import DrainState
from unpin.core.plan import Confirm, Delete, NoteNode, Patch, Plan, PostEvent, without_finalizer
from unpin.core.pool.workers import taken_slots
from unpin.core.settings import GUARD_STARTS_WITHIN, SILENT_AFTER, backoff
from unpin.core.snapshot import leftovers, object_store, usage

_LIVE_RUNS = (RunState.STARTING, RunState.RUNNING, RunState.PAUSING)
_STUCK = (Reason.NOT_ENOUGH_NODES, Reason.COPY_FAILED, Reason.UPLOAD_FAILED)
_REPLACE_FAILED_GUARD_AFTER = 10.0
_LONGEST_BETWEEN_GUARDS = 300.0
_REMEMBER_STUCK_GUARD_FOR = 600.0
_MOST_GUARDS_IN_A_DRAIN = 3
_EMPTY_WORKER_ENDS_WITHIN = 10.0
_SNAPSHOT_IS_MADE_AGAIN_WITHIN = 60.0
_NO_POOL = Key(Kind.POOL, "", "")  # of adopted snapshots


@dataclass(slots=True)
class AtRisk:
    """What would be lost with the node."""

    actors: list[PausedActor] = field(default_factory=list)
    unrecorded_runs: bool = False
    snapshots: list[Snapshot] = field(default_factory=list)
    relies_on: dict[str, None] = field(default_factory=dict)  # the nodes whose copies make the others safe

    def __bool__(self) -> bool:
        return bool(self.actors or self.unrecorded_runs or self.snapshots)


def decide_for_node(view: View, key: Key, now: float) -> Plan:
    plan, node = Plan(), view.node(key.name)
    guards = view.pods(By.GUARDS_ON_NODE, node.name)
    hosts_workers = any(not pod.metadata.deleting for pod in view.pods(By.WORKERS_ON_NODE, node.name))
    to_undo = any(guard.metadata.deleting and mark_of(guard) == GuardMark.SIGNALLED for guard in guards)
    # The common case skips the look at every snapshot: a guard that is needed anyway.
    needed = not node.leaving and bool(
        hosts_workers
        or view.ledger.find(By.SNAPSHOTS_KEPT_BY, node.name)
        or view.ledger.find(By.SNAPSHOTS_TO_BE_KEPT_BY, node.name)
    )
    matters = (guards or node.leaving) and not needed and not node.written_off
    at_risk = _at_risk(view, node, now, plan) if matters else AtRisk()

    before = view.notes.get(node.name, NodeNotes())
    state = drain_machine.advance(
        before.state, leaving=bool(node.leaving), occupied=bool(at_risk), to_undo=to_undo
    )
    _report(view, node, state, at_risk, needed or bool(at_risk), plan)
    if not node.uid or node.written_off:
        plan.add(*(action for guard in guards for action in _release(guard)))
    elif node.leaving and at_risk:
        _hold(view, node, guards, now, plan)
    elif needed or at_risk:
        _keep_guarded(view, node, guards, now, plan)
    else:
        spent = [guard for guard in guards if not _still_warns(view, node, guard, now, plan)]
        _let_go(view, node, spent, at_risk, keep_live=hosts_workers, plan=plan)
    _end_deaf_workers(view, node, now, plan)

    for guard in guards:
        if is_live(guard) and not guard.running and now < (due := guard.unready_since + GUARD_STARTS_WITHIN):
            plan.look_again(due)
    if node.link is Link.RECONNECTING and (lost_at := view.inventories[node.name].lost_at) is not None:
        plan.look_again(lost_at + SILENT_AFTER)
    for reservation in view.ledger.reservations.values():
        if reservation.node == node.name:
            plan.look_again(reservation.deadline)
    return plan


def _end_deaf_workers(view: View, node: NodeFacts, now: float, plan: Plan) -> None:
    """The kernel drops a SIGTERM that reaches PID 1 as it starts, and a drain would wait out the whole grace."""
    for pod in view.pods(By.WORKERS_ON_NODE, node.name):
        if pod.stop_may_be_missed_at is None or taken_slots(view, pod, None):
            continue
        if now < (due := pod.stop_may_be_missed_at + _EMPTY_WORKER_ENDS_WITHIN):
            plan.look_again(due)
        else:
            plan.add(Delete(pod, grace=0))  # a kubelet ignores a grace that is only shortened


def _at_risk(view: View, node: NodeFacts, now: float, plan: Plan) -> AtRisk:
    at_risk = AtRisk(actors=view.actors(By.ACTORS_ON_NODE, node.name))
    runs = view.inventories[node.name].runs.values() if node.connected else ()
    at_risk.unrecorded_runs = any(run.state in _LIVE_RUNS for run in runs) or any(
        reservation.node == node.name for reservation in view.ledger.reservations.values()
    )
    for leftover in view.leftovers.values():
        due = leftover.since + _SNAPSHOT_IS_MADE_AGAIN_WITHIN
        if now < due and node.disk in leftover.disks and leftovers.awaits_its_snapshot(view, leftover):
            at_risk.unrecorded_runs = True
            plan.look_again(min(due, now + 1))
    for snapshot in view.snapshots(By.SNAPSHOTS_ON_NODE, node.name):
        if object_store.is_stored(snapshot.status) or view.is_in_ending_namespace(snapshot):
            continue
        if not usage.is_live(view, snapshot) or not _holds(view, node, snapshot):
            continue
        # The record of the keeper may be a write behind, so the evidence must agree.
        other = _safe_elsewhere(view, node, snapshot)
        if other and snapshot.status.keeper != node.name:
            at_risk.relies_on[other] = None
        else:
            at_risk.snapshots.append(snapshot)
    return at_risk


def _holds(view: View, node: NodeFacts, snapshot: Snapshot) -> bool:
    whole = (CopyState.VERIFIED, CopyState.UNREACHABLE)
    copy = view.copy_on(node.name, snapshot.metadata.namespace, snapshot.status.id or "")
    recorded = any(c.node == node.name and c.state in whole for c in snapshot.status.copies)
    taking = snapshot.status.taking
    about_to = taking is not None and taking.node == node.name and not taking.message
    return recorded or about_to or bool(copy and copy.state is Holding.VERIFIED)


def _safe_elsewhere(view: View, node: NodeFacts, snapshot: Snapshot) -> str | None:
    for record in snapshot.status.copies:
        if record.node != node.name and record.state is CopyState.VERIFIED and view.node(record.node).safe:
            copy = view.copy_on(record.node, snapshot.metadata.namespace, snapshot.status.id or "")
            if copy and copy.state is Holding.VERIFIED:
                return record.node
    return None


def _made_at(pod: Pod) -> float:
    return pod.metadata.creation_timestamp.timestamp()


def _attempt_of(guard: Pod) -> int:
    attempt = guard.annotations.get(names.ATTEMPT_ANNOTATION, "")
    return int(attempt[:9]) if attempt.isascii() and attempt.isdecimal() else 1


def _start_guard(view: View, node: NodeFacts, guards: Sequence[Pod], now: float, plan: Plan) -> None:
    """A kubelet or an API server that refuses guards must not be sent one after another."""
    rejection = view.rejections.get(node_key(node.name))
    due, attempt = rejection.at + _REPLACE_FAILED_GUARD_AFTER if rejection else 0.0, 1
    failed = max((guard for guard in guards if guard.finished), key=_made_at, default=None)
    if failed and now < _made_at(failed) + 2 * _LONGEST_BETWEEN_GUARDS:
        wait = backoff(_attempt_of(failed), _REPLACE_FAILED_GUARD_AFTER, _LONGEST_BETWEEN_GUARDS)
        due, attempt = max(due, _made_at(failed) + wait), _attempt_of(failed) + 1
    if now < due:
        plan.look_again(due)
        return
    # The agent's image is on the node already, but a kubelet may want the credentials for it all the same.
    agent = _newest_agent(view, node)
    image, secrets = (agent.image, agent.pull_secrets) if agent else (names.DEFAULT_IMAGE, ())
    plan.add(manifests.guard(node.name, image, fingerprint(node.uid, now), secrets, attempt))


def _newest_agent(view: View, node: NodeFacts) -> Pod | None:
    return max(view.pods(By.AGENTS_ON_NODE, node.name), key=_made_at, default=None)


def _hold(view: View, node: NodeFacts, guards: Sequence[Pod], now: float, plan: Plan) -> None:
    """Every guard stays, since a drain waits only for the pods that it listed at its start."""
    all_failed = all(guard.finished for guard in guards) and len(guards) < _MOST_GUARDS_IN_A_DRAIN
    if not node.has_guard or (all_failed and not node.shutting_down):
        _start_guard(view, node, guards, now, plan)
    for guard in guards:
        if guard.metadata.deleting and node.signal and mark_of(guard) != GuardMark.SIGNALLED:
            plan.add(_marked(guard, GuardMark.SIGNALLED))


def _keep_guarded(view: View, node: NodeFacts, guards: Sequence[Pod], now: float, plan: Plan) -> None:
    untouched = [g for g in guards if names.FINALIZER in g.metadata.finalizers and not g.metadata.deleting]
    live = max(filter(is_live, untouched), key=lambda guard: guard.running, default=None)
    # The last failure says why the node has no guard, and when to try again.
    kept = live or max((guard for guard in untouched if guard.failure), key=_made_at, default=None)
    starting = live is not None and not live.running and not why_stuck(live, now)
    if kept and not starting and (others := [guard for guard in guards if guard is not kept]):
        # A drain that began before the new guard existed would wait for the old one alone.
        plan.add(Confirm(node_key(node.name), view.node_object(node.name)), Confirm(key_of(kept), kept))
        plan.add(*(action for guard in others for action in _release(guard)))
    if live is None:
        _start_guard(view, node, guards, now, plan)
    elif live.trouble and (agent := _newest_agent(view, node)) and _made_at(agent) > _made_at(live):
        plan.add(_marked(live, GuardMark.RETIRED))  # the new agent may have an image or a secret that works


def _still_warns(view: View, node: NodeFacts, guard: Pod, now: float, plan: Plan) -> bool:
    """A stuck guard outlives its need, or snapshots would forget its failure and choose this node again."""
    if node.leaving or not node.guard_trouble or not why_stuck(guard, now):
        return False
    draining = any(notes.state is DrainState.DRAINING for notes in view.notes.values())
    due = max(_made_at(guard) + _REMEMBER_STUCK_GUARD_FOR, now + GUARD_STARTS_WITHIN if draining else 0)
    if now < due:
        plan.look_again(due)
    return now < due


def _let_go(
    view: View, node: NodeFacts, guards: Sequence[Pod], at_risk: AtRisk, keep_live: bool, plan: Plan
) -> None:
    if going := [guard for guard in guards if not is_live(guard)]:
        for other in at_risk.relies_on:
            plan.add(Confirm(node_key(other), view.node_object(other)))
            plan.add(*(Confirm(key_of(guard), guard) for guard in view.pods(By.GUARDS_ON_NODE, other)))
        plan.add(*(action for guard in going for action in _release(guard)))
    if not keep_live:
        # In two steps, so that no snapshot takes this node for its keeper while the guard is on its way out.
        plan.add(*(_marked(guard, GuardMark.RETIRED) for guard in guards if is_live(guard)))


def _marked(guard: Pod, mark: GuardMark) -> Patch:
    return Patch(guard, {"annotations": {names.GUARD_ANNOTATION: mark}})


def _release(guard: Pod) -> Iterator[Patch | Delete]:
    if names.FINALIZER in guard.metadata.finalizers:
        yield without_finalizer(guard)
    if not guard.grace_over:
        yield Delete(guard, grace=0)  # its process ignores SIGTERM


def _remaining(view: View, node: NodeFacts, at_risk: AtRisk) -> dict[Key, Remaining]:
    actors: dict[Key, list[PausedActor]] = defaultdict(list)
    snapshots: dict[Key, list[Snapshot]] = defaultdict(list)
    for actor in at_risk.actors:
        actors[pool_key(actor)].append(actor)
    for snapshot in at_risk.snapshots:
        snapshots[origin_pool(snapshot) or _NO_POOL].append(snapshot)
    hosted = [pod.pool for pod in view.pods(By.WORKERS_ON_NODE, node.name)]
    # A pool that a drain has touched shows it to the end.
    earlier = view.notes.get(node.name, NodeNotes()).remaining
    return {
        pool: Remaining(
            actors=len(actors[pool]),
            snapshots=len(snapshots[pool]),
            bytes=sum(snapshot.status.size_bytes or 0 for snapshot in snapshots[pool]),
            obstacle=_obstacle(view, node, actors[pool], snapshots[pool]),
        )
        for pool in dict.fromkeys([*earlier, *hosted, *actors, *snapshots])
    }


def _obstacle(
    view: View, node: NodeFacts, actors: Sequence[PausedActor], snapshots: Sequence[Snapshot]
) -> str:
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


def _report(
    view: View, node_facts: NodeFacts, state: DrainState, at_risk: AtRisk, needs_guard: bool, plan: Plan
) -> None:
    node, before = view.node_object(node_facts.name), view.notes.get(node_facts.name, NodeNotes())
    remaining = _remaining(view, node_facts, at_risk) if state is not DrainState.SERVING else {}
    warnings: dict[str, str] = {}
    if node_facts.unfit:
        warnings[Reason.NODE_UNFIT] = f"This node gets no actors: {node_facts.unfit}"
    if (
        node_facts.guard_trouble
        and not node_facts.guard_runs
        and (needs_guard or node_facts.has_guard)
        and not node_facts.written_off
    ):
        warnings[Reason.GUARD_NOT_RUNNING] = (
            "No guard can run on this node, so it gets no new actors, and an autoscaler may remove it with "
            f"what it holds: {node_facts.guard_trouble}"
        )
    if obstacle := next((left.obstacle for left in remaining.values() if left.obstacle), None):
        warnings[Reason.DRAIN_HELD] = obstacle
    notes = NodeNotes(state, remaining, frozenset(warnings)) if node or at_risk else NodeNotes()
    if notes != before:
        plan.add(NoteNode(node_facts.name, notes))
    if node is None:
        return
    for reason, message in warnings.items():
        if reason not in before.warned:
            plan.add(PostEvent(node, reason, message, warning=True))
    if state is not before.state and (remaining or before.remaining):
        size = sum(left.bytes for left in remaining.values())
        message = {
            DrainState.DRAINING: f"Leaving, as {node_facts.leaving}. It holds {counted(len(at_risk.actors), 'actor')} "
            f"and {counted(len(at_risk.snapshots), 'only copy')} ({sized(size)}).",
            DrainState.DRAINED: "No running actor and no only copy is left here.",
            DrainState.CANCELLING: "The drain was withdrawn. Starting a new guard.",
            DrainState.SERVING: "Taking actors and copies again."
            if node_facts.connected
            else "No longer shown as leaving, and its agent does not answer.",
        }[state]
        plan.add(PostEvent(node, state, message))
