"""Reads the next event of the resume machine off an actor's situation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from unpin.api.actor import Handover, LossPolicy, Run, Setback, Waiting, WantedState
from unpin.api.agent import EndCause, Holding, RunReport, RunState
from unpin.api.reasons import Reason
from unpin.api.snapshot import CopyState, Snapshot
from unpin.core.actor import handover
from unpin.core.actor.facts import ActorFacts
from unpin.core.cluster.ids import number_of, pool_key, snapshot_name
from unpin.core.cluster.ledger import By, Reservation
from unpin.core.cluster.objects import key_of
from unpin.core.conditions import MAX_MESSAGE, Verdict, moment
from unpin.core.pool import placement, room
from unpin.core.pool.workers import Standing, must_empty, standing_of
from unpin.core.resume_machine import Event, State, state_of
from unpin.core.settings import RESERVATION_DEADLINE, backoff
from unpin.core.snapshot import restored, retention

MOST_LAUNCH_FAILURES = 3
_MOST_UNUSABLE_WORKERS = 8
_FAILED_TRANSFERS_BEFORE_MOVING_ON = 3
_SLOWEST_TRANSFER = 256 * 1024  # bytes a second
_FETCH_ALLOWANCE = 300.0
_LONGEST_BETWEEN_FETCHES = 600.0
_LONGEST_BETWEEN_LAST_PAUSES = 30.0
_LOOK_AT_A_HANDOVER_EVERY = 0.5
_STABLE_AFTER = 600.0
# An actor that is ready within this time goes straight to Ready, in one write.
_READINESS_PATIENCE = 1.0

NO_ROLLBACK = Verdict(False, Reason.NO_ROLLBACK)


@dataclass(frozen=True, slots=True)
class Step:
    event: Event
    changes: dict[str, Any] = field(default_factory=dict)
    rolled_back: Verdict | None = None


def _setback(
    facts: ActorFacts, reason: str, message: str, first: float, longest: float, repeats: bool = True
) -> Setback:
    last = facts.status.setback
    count = last.count + 1 if repeats and last and last.reason == reason else 1
    return Setback(
        reason=reason,
        message=message[:MAX_MESSAGE],
        count=count,
        node=facts.run.node,
        generation=facts.actor.metadata.generation,
        retry_at=moment(facts.now + backoff(count, first, longest)),
    )


def _rollback(reason: str, what_happened: str, snapshot: str | None) -> Verdict:
    target = f"went back to snapshot {snapshot}" if snapshot else "started afresh, as it had no snapshot"
    return Verdict(True, reason, f"The actor {target}, and later state is lost: {what_happened}")


def _record_lost(facts: ActorFacts) -> Step | None:
    """Asked until the first run, since an agent may report late."""
    untouched = not (facts.status.runs or facts.rolled_back.holds)
    if (
        untouched
        and facts.status.snapshot == facts.actor.spec.from_snapshot
        and restored.had_a_life(facts.view, facts.actor)
    ):
        return Step(Event.RECORD_LOST, {"snapshot": None})
    return None


def _paused(facts: ActorFacts) -> Step | None:
    if step := _record_lost(facts):
        return step
    if facts.snapshot_is_lost:
        return Step(Event.SNAPSHOT_LOST)
    return Step(Event.RUN_WANTED) if facts.wants_to_run else None


def can_be_placed(facts: ActorFacts) -> bool:
    """Whether only a slot is missing."""
    restorable = not facts.status.snapshot or bool(
        facts.snapshot and facts.snapshot.status.holds("Ready") and facts.needs
    )
    return facts.pool is not None and restorable and facts.may_try_again() and not facts.over_quota()


def queue_entry(facts: ActorFacts) -> Waiting:
    return Waiting(
        since=facts.status.waiting.since if facts.status.waiting else moment(facts.now), needs=facts.needs
    )


def _waiting(facts: ActorFacts) -> Step | None:
    if step := _record_lost(facts):
        return step
    if facts.snapshot_is_lost:
        return Step(Event.SNAPSHOT_LOST)
    if not facts.wants_to_run:
        return Step(Event.PAUSE_WANTED, {"setback": None})
    if not can_be_placed(facts):
        return None
    needs, candidates = facts.needs, placement.open_workers(facts.workers, facts.needs)
    if not candidates and needs and facts.snapshot:
        # A node that has the copy already needs room only for the next pause.
        needs = needs.but(room_bytes=room.to_resume(facts.snapshot.status.size_bytes or 0, has_copy=True))
        holders = retention.verified_on(facts.view, facts.snapshot, facts.snapshot.status.copies)
        candidates = [
            each for each in placement.open_workers(facts.workers, needs) if each.node.name in holders
        ]
    waiter = queue_entry(facts).since.timestamp(), key_of(facts.actor)
    if not candidates or not placement.has_turn(
        facts.view, pool_key(facts.actor), facts.workers, needs, waiter
    ):
        return None
    worker = placement.choose(
        facts.view, candidates, facts.snapshot, facts.status.setback.node if facts.status.setback else ""
    )
    run = Run(
        number=facts.status.runs + 1,
        node=worker.node.name,
        node_uid=worker.node.uid,
        disk=worker.node.disk,
        worker=worker.pod.metadata.name,
        worker_uid=worker.pod.metadata.uid,
        slot=worker.free_slots[0],
        revision=worker.pod.revision,
        since=moment(facts.now),
    )
    facts.plan.reservation = Reservation(
        pool_key(facts.actor),
        run.node,
        run.node_uid,
        run.worker_uid,
        run.slot,
        facts.now + RESERVATION_DEADLINE,
    )
    return Step(Event.SLOT_RESERVED, {"run": run, "runs": run.number})


def placement_stands(facts: ActorFacts) -> bool:
    """Whether the choice of worker would still be a valid one."""
    same_node = (facts.node.uid, facts.node.disk) == (facts.run.node_uid, facts.run.disk)
    usable = (
        facts.worker is not None and standing_of(facts.view, facts.worker, facts.now)[0] is Standing.USABLE
    )
    restorable = not facts.status.snapshot or bool(facts.snapshot and facts.snapshot.status.holds("Ready"))
    return facts.wants_to_run and facts.pool is not None and same_node and usable and restorable


def _fetching(facts: ActorFacts) -> Step | None:
    if not placement_stands(facts):
        return Step(Event.RESERVATION_DROPPED, {"run": None})
    if not facts.status.snapshot or (facts.snapshot and _is_on_node(facts, facts.snapshot)):
        return Step(Event.COPY_ARRIVED, {"run": facts.run.but(launched=True, since=moment(facts.now))})
    assert facts.snapshot is not None
    status = facts.snapshot.status
    record = next((copy for copy in status.copies if copy.node == facts.run.node), None)
    since = facts.run.since
    transfer = record.transfer if record and record.transfer and record.transfer.since > since else None
    if record and transfer and transfer.attempt > _FAILED_TRANSFERS_BEFORE_MOVING_ON:
        cause = record.message
    elif facts.node.disk_full and facts.node.room is None:  # its agent takes no copy past the watermark
        cause = "its disk is full"
    elif facts.has_passed(
        since.timestamp() + _FETCH_ALLOWANCE + (status.size_bytes or 0) / _SLOWEST_TRANSFER
    ):
        cause = "it took too long"
    else:
        return None
    message = f"The snapshot did not reach node {facts.run.node}: {cause}"
    setback = _setback(facts, Reason.SNAPSHOT_MIGRATING, message, 1, _LONGEST_BETWEEN_FETCHES)
    return Step(Event.RESERVATION_DROPPED, {"run": None, "setback": setback})


def _is_on_node(facts: ActorFacts, snapshot: Snapshot) -> bool:
    copy = facts.view.copy_on(facts.run.node, facts.namespace, snapshot.status.id or "")
    doomed = any(c.node == facts.run.node and c.state is CopyState.DELETING for c in snapshot.status.copies)
    return copy is not None and copy.state is Holding.VERIFIED and not doomed


def _recorded_pause(facts: ActorFacts) -> Step | None:
    """Whoever asked for it: an agent whose Node is deleted pauses its actors on its own."""
    snapshot = facts.snapshot_numbered(facts.pause_number)
    if snapshot is None or not snapshot.status.digest:
        return None
    # A drain lists pods only once, so the guard must be there before the pause is acknowledged.
    if (
        facts.agent_is_connected
        and facts.node.uid
        and not facts.node.written_off
        and facts.node.awaits_guard
        and snapshot.status.keeper == facts.run.node
    ):
        return None
    stopped = (facts.report and facts.report.is_over) or _node_is_gone(facts)
    changes = {"run": None, "snapshot": snapshot.metadata.name, "setback": None}
    return Step(Event.SNAPSHOT_RECORDED, changes, NO_ROLLBACK) if stopped else None


def _node_is_gone(facts: ActorFacts) -> bool:
    return not facts.agent_is_connected and facts.has_passed(
        facts.view.gone_at(facts.run.node, facts.run.node_uid)
    )


def left_a_snapshot(facts: ActorFacts) -> bool:
    if facts.report and facts.report.handed_over:
        named = facts.view.snapshot(facts.namespace, snapshot_name(facts.actor, facts.pause_number))
        own = facts.snapshot_numbered(facts.pause_number)
        return named is None or (own is not None and own.status.reason("Ready") != Reason.SNAPSHOT_LOST)
    copy = facts.view.copy_on(facts.run.node, facts.namespace, facts.run_id)
    return bool(facts.report and facts.report.is_over and copy and copy.digest)


def _ending(facts: ActorFacts) -> Step | None:
    if step := _recorded_pause(facts):
        return step
    if _node_is_gone(facts):
        return _loss(facts, f"node {facts.run.node} is gone")
    report = facts.report
    if report is None or not report.is_over or left_a_snapshot(facts):
        return None
    if report.state is RunState.PAUSED:
        recorded = facts.snapshot_numbered(facts.pause_number)
        return (
            None
            if recorded and recorded.status.digest
            else _loss(facts, "its snapshot vanished from the disk")
        )
    failed = report.cause in (EndCause.LAUNCH_FAILED, EndCause.EXITED)
    if failed and not report.was_ready:
        return _launch_failure(facts, report, MOST_LAUNCH_FAILURES)
    never_ran = not report.ran and facts.node.disk == facts.run.disk
    if state_of(facts.status) is State.LAUNCHING and never_ran:
        if report.cause is EndCause.WORKER_UNUSABLE:
            return _launch_failure(facts, report, _MOST_UNUSABLE_WORKERS)
        return Step(Event.LAUNCH_CANCELLED, {"run": None})
    stopped = report.cause is EndCause.STOPPED or not report.message
    return _loss(facts, f"worker {facts.run.worker} was lost" if stopped else report.message)


def _launch_failure(facts: ActorFacts, report: RunReport, most: int) -> Step:
    reason = Reason.RESTORE_FAILED if facts.status.snapshot else Reason.START_FAILED
    setback = _setback(facts, reason, report.message, 0.5, 30)
    shown_running = state_of(facts.status) is not State.LAUNCHING
    had_state = report.cause is EndCause.EXITED and (facts.status.snapshot or shown_running)
    rollback = _rollback(reason, report.message, facts.status.snapshot) if had_state else None
    event = Event.GAVE_UP if setback.count >= most else Event.LAUNCH_FAILED
    return Step(event, {"run": None, "setback": setback}, rollback)


def _loss(facts: ActorFacts, what_happened: str) -> Step:
    crash_loop = facts.now < facts.run.since.timestamp() + _STABLE_AFTER
    setback = _setback(facts, Reason.WORKER_LOST, what_happened, 0.25, 300, repeats=crash_loop)
    if facts.actor.spec.on_worker_loss is LossPolicy.HOLD:
        return Step(Event.LOST_HOLD, {"setback": setback, "retry": facts.actor.spec.retry})
    last = handover.last_snapshot(facts)
    rollback = _rollback(Reason.WORKER_LOST, what_happened, last)
    return Step(Event.LOST_ROLL_BACK, {"run": None, "snapshot": last, "setback": setback}, rollback)


def pause_cause(facts: ActorFacts) -> str:
    if not facts.wants_to_run:
        return "it is idle" if facts.actor.spec.state is WantedState.AUTO else "its state is Paused"
    return must_empty(facts.worker, facts.node) if facts.worker else ""


def _launching(facts: ActorFacts) -> Step | None:
    if step := _ending(facts):
        return step
    report = facts.report
    if report and report.state in (RunState.RUNNING, RunState.PAUSING):
        overdue = facts.run.since.timestamp() + _READINESS_PATIENCE
        if report.ready or pause_cause(facts) or facts.has_passed(overdue):
            return Step(Event.PROCESS_RUNS)
    return None


def _may_pause_again(facts: ActorFacts) -> bool:
    """A long wait from earlier failures must not outlast a worker or a node that has since been told to go."""
    setback = facts.status.setback
    if setback and facts.worker and (facts.worker.metadata.deleting or facts.node.terminating):
        return facts.may_try_again() or facts.has_passed(facts.pause_since + _LONGEST_BETWEEN_LAST_PAUSES)
    return facts.may_try_again()


def _running(facts: ActorFacts) -> Step | None:
    if step := _ending(facts):
        return step
    running = facts.report is not None and facts.report.state is RunState.RUNNING
    failed_before = (
        facts.status.setback is not None and facts.status.setback.reason == Reason.CHECKPOINT_FAILED
    )
    if (
        running
        and pause_cause(facts)
        and not facts.worker_is_lost
        and (not failed_before or _may_pause_again(facts))
    ):
        run = facts.run.but(pause_attempt=facts.run.pause_attempt + 1, pause_since=moment(facts.now))
        return Step(Event.PAUSE_WANTED, {"run": run})
    return None


def _pausing(facts: ActorFacts) -> Step | None:
    if step := _ending(facts):
        return step
    report = facts.report
    if report and facts.run.handover:
        return _handing_over(facts, report, facts.run.handover)
    if report is None or report.state is not RunState.RUNNING:
        return None
    if report.pause_attempt >= facts.run.pause_attempt and report.pause_error:
        if report.lacks_room and pause_cause(facts) and handover.has_a_taker(facts):
            number = facts.status.runs + 1
            run = facts.run.but(pause_attempt=report.pause_attempt + 1, handover=Handover(number=number))
            return Step(Event.DISK_FULL, {"run": run, "runs": number})
        return _pause_failure(facts, report.pause_error)
    # Should the request still arrive, its snapshot is adopted like any other.
    return None if pause_cause(facts) else Step(Event.PAUSE_WITHDRAWN)


def _handing_over(facts: ActorFacts, report: RunReport, current: Handover) -> Step | None:
    facts.plan.look_again(
        facts.now + _LOOK_AT_A_HANDOVER_EVERY
    )  # the other node's news does not wake the actor
    if report.state is RunState.RUNNING:
        if (
            report.pause_attempt >= facts.run.pause_attempt
            or current.finishing
            or handover.snapshot_of(facts)
        ):
            cause = report.pause_error or "the handover to another node was interrupted"
            return _pause_failure(facts, f"the disk of node {facts.run.node} is full, and {cause}")
    elif not current.finishing and handover.is_on_disk(facts):
        return Step(Event.COPY_ELSEWHERE, {"run": facts.run.but(handover=current.but(finishing=True))})
    elif report.state is RunState.PAUSING and (obstacle := handover.obstacle(facts)):
        return _pause_failure(facts, obstacle)
    return None


def _pause_failure(facts: ActorFacts, cause: str) -> Step:
    setback = _setback(facts, Reason.CHECKPOINT_FAILED, cause, 5, 300)
    return Step(Event.PAUSE_FAILED, {"run": facts.run.but(handover=None), "setback": setback})


def _failed(facts: ActorFacts) -> Step | None:
    if facts.released:
        return Step(Event.RELEASED, {"setback": None})
    return None if facts.wants_to_run else Step(Event.PAUSE_WANTED, {"setback": None})


def _held(facts: ActorFacts) -> Step | None:
    if step := _recorded_pause(facts):
        return step
    if facts.report and facts.report.state is RunState.RUNNING:
        return Step(Event.PROCESS_RUNS, {"setback": None, "run": facts.run.but(handover=None)})
    if facts.released and not left_a_snapshot(facts):
        what_happened = facts.status.setback.message if facts.status.setback else "its worker was lost"
        last = handover.last_snapshot(facts)
        rollback = _rollback(Reason.WORKER_LOST, what_happened, last)
        return Step(Event.RELEASED, {"run": None, "snapshot": last, "setback": None}, rollback)
    return None


def fallback_snapshot(facts: ActorFacts) -> str | None:
    """The newest earlier snapshot that is still whole, down to the one that a fork began with."""
    owned = facts.view.snapshots(By.SNAPSHOTS_OF_ACTOR, facts.actor.metadata.uid)
    whole = (s.metadata.name for s in owned if s.status.holds("Ready") and not s.metadata.deleting)
    origin = facts.view.snapshot(facts.namespace, facts.actor.spec.from_snapshot)
    first = origin.metadata.name if origin and origin.status.holds("Ready") and origin.status.origin else None
    return max((name for name in whole if name != facts.status.snapshot), key=number_of, default=first)


def _stranded(facts: ActorFacts) -> Step | None:
    if facts.snapshot and not facts.snapshot_is_lost:
        return Step(Event.SNAPSHOT_FOUND)
    if facts.released:
        fallback = fallback_snapshot(facts)
        rollback = _rollback(Reason.SNAPSHOT_LOST, f"snapshot {facts.status.snapshot} was lost", fallback)
        return Step(Event.RELEASED, {"snapshot": fallback, "setback": None}, rollback)
    return None


def _orphaned(facts: ActorFacts) -> Step | None:
    if facts.status.snapshot:  # `unpin recover` has named one
        return Step(Event.RECOVERED, {"conditions": ()}, restored.RECOVERED)
    if facts.released:
        changes = {"snapshot": facts.actor.spec.from_snapshot, "conditions": ()}
        return Step(Event.RELEASED, changes, restored.DECLINED)
    return None


NEXT_STEP: dict[State, Callable[[ActorFacts], Step | None]] = {
    State.PAUSED: _paused,
    State.WAITING: _waiting,
    State.FETCHING: _fetching,
    State.LAUNCHING: _launching,
    State.RUNNING: _running,
    State.PAUSING: _pausing,
    State.FAILED: _failed,
    State.HELD: _held,
    State.STRANDED: _stranded,
    State.ORPHANED: _orphaned,
}
