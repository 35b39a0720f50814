"""Decides for a node: finds the facts, advances its drain state, and does what that state calls for."""

from unpin.core import drain_machine
from unpin.core.cluster.ledger import By
from unpin.core.cluster.nodes import Link, NodeFacts
from unpin.core.cluster.objects import Key
from unpin.core.cluster.view import NodeNotes, View
from unpin.core.drain.at_risk import AtRisk, what_is_at_risk
from unpin.core.drain.guards import Guards
from unpin.core.drain.report import report
from unpin.core.drain_machine import DrainState
from unpin.core.plan import Delete, Plan
from unpin.core.pool.workers import taken_slots
from unpin.core.settings import SILENT_AFTER

_EMPTY_WORKER_ENDS_WITHIN = 10.0


def decide_for_node(view: View, key: Key, now: float) -> Plan:
    plan, node = Plan(), view.node(key.name)
    guards = Guards(view, node, now, plan)
    has_workers = any(not pod.metadata.deleting for pod in view.pods(By.WORKERS_ON_NODE, node.name))
    in_use = not node.leaving and (has_workers or _is_a_keeper(view, node))
    # A node in use keeps its guard anyway, which spares the look at every snapshot on it.
    worth_a_look = (guards.pods or node.leaving) and not in_use and not node.written_off
    at_risk = what_is_at_risk(view, node, now, plan) if worth_a_look else AtRisk()
    needs_guard = in_use or bool(at_risk)

    state = drain_machine.advance(
        view.notes.get(node.name, NodeNotes()).state,
        leaving=bool(node.leaving),
        occupied=bool(at_risk),
        to_undo=guards.any_evicted_under_a_signal(),
    )
    report(view, node, state, at_risk, needs_guard, plan)

    match state:
        case _ if not node.uid or node.written_off:
            guards.release_at_once()  # the Node is deleted or given up, so no drain is left to hold back
        case DrainState.DRAINING:
            # Until nothing is at risk. Actors and Snapshots see that the node is leaving, and move themselves.
            guards.block_the_drain()
        case DrainState.DRAINED:
            # Until the node is removed, or is no longer leaving.
            guards.let_go(at_risk.relies_on, keep_running=has_workers)
        case DrainState.SERVING | DrainState.CANCELLING if needs_guard:
            # Serving lasts until the node is leaving. Cancelling lasts until the evicted guard is released.
            guards.keep_one_running()
        case DrainState.SERVING | DrainState.CANCELLING:
            guards.let_go(at_risk.relies_on, keep_running=False)

    _end_workers_that_missed_their_stop(view, node, now, plan)
    guards.watch_their_start()
    _watch_deadlines(view, node, plan)
    return plan


def _is_a_keeper(view: View, node: NodeFacts) -> bool:
    """Whether a snapshot relies on this node's guard, or is about to."""
    return any(view.ledger.find(by, node.name) for by in (By.SNAPSHOTS_KEPT_BY, By.SNAPSHOTS_TO_BE_KEPT_BY))


def _end_workers_that_missed_their_stop(view: View, node: NodeFacts, now: float, plan: Plan) -> None:
    """Force the end of an empty worker that was deleted just as it started.

    The kernel drops a SIGTERM that reaches PID 1 at that moment, and a drain would wait out the whole grace
    period.
    """
    for pod in view.pods(By.WORKERS_ON_NODE, node.name):
        if pod.stop_may_be_missed_at is None or taken_slots(view, pod, None):
            continue
        if now < (due := pod.stop_may_be_missed_at + _EMPTY_WORKER_ENDS_WITHIN):
            plan.look_again(due)
        else:
            plan.add(Delete(pod, grace=0))  # a kubelet ignores a grace that is only shortened


def _watch_deadlines(view: View, node: NodeFacts, plan: Plan) -> None:
    """Look at the node again when its agent would count as silent, and when a reservation on it expires."""
    if node.link is Link.RECONNECTING and (lost_at := view.inventories[node.name].lost_at) is not None:
        plan.look_again(lost_at + SILENT_AFTER)
    for reservation in view.ledger.reservations.values():
        if reservation.node == node.name:
            plan.look_again(reservation.deadline)
