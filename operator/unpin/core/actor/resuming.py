"""The events on the way from Paused to Running."""

from unpin.api.actor import Run
from unpin.api.agent import (
    Holding,
    RunState,
)
from unpin.api.reasons import Reason
from unpin.api.snapshot import Copy, CopyState, Snapshot
from unpin.core.actor.facts import ActorFacts
from unpin.core.actor.step import Step, new_setback
from unpin.core.cluster.ids import pool_key
from unpin.core.cluster.ledger import Reservation
from unpin.core.cluster.objects import key_of
from unpin.core.conditions import moment
from unpin.core.pool import placement, room
from unpin.core.pool.workers import Worker
from unpin.core.resume_machine import Event
from unpin.core.settings import RESERVATION_DEADLINE
from unpin.core.snapshot import drafts, usage
from unpin.core.snapshot.object_store import is_stored

_FAILED_TRANSFERS_BEFORE_MOVING_ON = 3
_SLOWEST_TRANSFER = 256 * 1024  # bytes a second
_FETCH_ALLOWANCE = 300.0
_LONGEST_BETWEEN_FETCHES = 600.0
# An actor that is ready within this time goes straight to Ready, in one write.
_READINESS_PATIENCE = 1.0


def run_wanted(facts: ActorFacts) -> Step | None:
    return Step(Event.RUN_WANTED, facts.status) if facts.wants_to_run else None


def run_no_longer_wanted(facts: ActorFacts) -> Step | None:
    return None if facts.wants_to_run else Step(Event.PAUSE_WANTED, facts.status.but(setback=None))


def slot_reserved(facts: ActorFacts) -> Step | None:
    """Reserve a slot, if one fits the actor and no actor that has waited longer needs it."""
    worker = _choose_worker(facts) if facts.can_be_placed() else None
    if worker is None:
        return None
    run = Run(
        number=facts.status.runs + 1,
        node=worker.node.name,
        node_uid=worker.node.uid,
        disk=worker.node.disk,
        worker=worker.pod.metadata.name,
        worker_uid=worker.pod.metadata.uid,
        slot=worker.free_slots[0],
        revision=worker.pod.revision,
        env=facts.next_env,
        since=moment(facts.now),
    )
    deadline = facts.now + RESERVATION_DEADLINE
    facts.plan.reservation = Reservation(
        pool_key(facts.actor), run.node, run.node_uid, run.worker_uid, run.slot, deadline
    )
    return Step(Event.SLOT_RESERVED, facts.status.but(run=run, runs=run.number))


def _choose_worker(facts: ActorFacts) -> Worker | None:
    view, workers, snapshot, needs = facts.view, facts.workers, facts.snapshot, facts.needs
    candidates = placement.open_workers(workers, needs)
    if needs and snapshot:
        # A node that has the copy already, or a draft of it, needs room only for the next pause.
        less = needs.but(room_bytes=room.to_resume(snapshot.status.size_bytes or 0, has_copy=True))
        holders = [] if candidates else usage.verified_on(view, snapshot, snapshot.status.copies)
        cramped = [each for each in workers if not each.node.has_room(needs.room_bytes)]
        if prepared := [
            each
            for each in placement.open_workers(cramped, less)
            if each.node.name in holders or drafts.has_most_of(view, each.node.name, snapshot.status)
        ]:
            candidates, needs = candidates + prepared, less
    candidates = [each for each in candidates if not facts.agent_lacks(each.node)]
    waiter = facts.queue_entry().since.timestamp(), key_of(facts.actor)
    if not candidates or not placement.has_turn(view, pool_key(facts.actor), workers, needs, waiter):
        return None
    setback = facts.status.setback
    return placement.choose(view, candidates, snapshot, setback.node if setback else "", key_of(facts.actor))


def placement_void(facts: ActorFacts) -> Step | None:
    return None if facts.placement_stands() else Step(Event.RESERVATION_DROPPED, facts.status.but(run=None))


def copy_arrived(facts: ActorFacts) -> Step | None:
    """Go on to the launch once the node has enough of the snapshot, or at once if the actor starts afresh."""
    if facts.status.snapshot and not (facts.snapshot and _is_on_node(facts, facts.snapshot)):
        return None
    run = facts.run.but(launched=True, since=moment(facts.now))
    return Step(Event.COPY_ARRIVED, facts.status.but(run=run))


def _is_on_node(facts: ActorFacts, snapshot: Snapshot) -> bool:
    node = facts.run.node
    copy = facts.view.copy_on(node, facts.namespace, snapshot.status.id or "")
    record = next((each for each in snapshot.status.copies if each.node == node), None)
    if copy is None or (record and record.state is CopyState.DELETING):
        return False
    return copy.state is Holding.VERIFIED or (copy.is_restorable and _may_run_ahead(facts, snapshot, record))


def _may_run_ahead(facts: ActorFacts, snapshot: Snapshot, record: Copy | None) -> bool:
    """Whether the actor may run while its memory still arrives. It would lose its work if the rest never came,
    so it waits after any failure, and for a node that is about to be turned off.
    """
    sources = usage.verified_on(facts.view, snapshot, snapshot.status.copies)
    if all(facts.view.node(name).terminating for name in sources) and not is_stored(snapshot.status):
        return False
    is_first_try = bool(record and record.transfer and record.transfer.attempt == 1 and not record.message)
    return is_first_try and not facts.status.setback and not facts.starts_afresh


def copy_failed(facts: ActorFacts) -> Step | None:
    """Give the slot up if the snapshot cannot reach its node, so that another node gets a try."""
    assert facts.snapshot is not None
    status, since = facts.snapshot.status, facts.run.since
    record = next((copy for copy in status.copies if copy.node == facts.run.node), None)
    transfer = record.transfer if record and record.transfer and record.transfer.since > since else None
    deadline = since.timestamp() + _FETCH_ALLOWANCE + (status.size_bytes or 0) / _SLOWEST_TRANSFER
    if record and transfer and transfer.attempt > _FAILED_TRANSFERS_BEFORE_MOVING_ON:
        cause = record.message
    elif facts.node.disk_full and facts.node.room is None:  # its agent takes no copy past the watermark
        cause = "its disk is full"
    elif facts.has_passed(deadline):
        cause = "it took too long"
    else:
        return None
    message = f"The snapshot did not reach node {facts.run.node}: {cause}"
    setback = new_setback(facts, Reason.SNAPSHOT_MIGRATING, message, 1, _LONGEST_BETWEEN_FETCHES)
    return Step(Event.RESERVATION_DROPPED, facts.status.but(run=None, setback=setback))


def process_runs(facts: ActorFacts) -> Step | None:
    report = facts.report
    if report and report.state in (RunState.RUNNING, RunState.PAUSING):
        overdue = facts.run.since.timestamp() + _READINESS_PATIENCE
        if report.ready or facts.pause_cause() or facts.has_passed(overdue):
            return Step(Event.PROCESS_RUNS, facts.status)
    return None
