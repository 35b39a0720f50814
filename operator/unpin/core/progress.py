"""Reads the next event of the resume machine off an actor's situation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from unpin.api.actor import Handover, LossPolicy, Run, Setback, Waiting, WantedState
from unpin.api.agent import EndCause, Holding, RunReport, RunState
from unpin.api.reasons import Reason
from unpin.api.snapshot import CopyState, Snapshot
from unpin.core import handover, placement, restored, retention, room
from unpin.core.conditions import MAX_MESSAGE, Verdict, moment
from unpin.core.ledger import By, Reservation
from unpin.core.lineage import number_of, pool_key, snapshot_name
from unpin.core.objects import key_of
from unpin.core.resume_machine import Event, State, state_of
from unpin.core.settings import RESERVATION_DEADLINE, backoff
from unpin.core.situation import Situation
from unpin.core.workers import Standing, judge, must_empty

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
    it: Situation, reason: str, message: str, first: float, longest: float, repeats: bool = True
) -> Setback:
    last = it.status.setback
    count = last.count + 1 if repeats and last and last.reason == reason else 1
    return Setback(
        reason=reason,
        message=message[:MAX_MESSAGE],
        count=count,
        node=it.run.node,
        generation=it.actor.metadata.generation,
        retry_at=moment(it.now + backoff(count, first, longest)),
    )


def _rollback(reason: str, what_happened: str, snapshot: str | None) -> Verdict:
    target = f"went back to snapshot {snapshot}" if snapshot else "started afresh, as it had no snapshot"
    return Verdict(True, reason, f"The actor {target}, and later state is lost: {what_happened}")


def _record_lost(it: Situation) -> Step | None:
    """Asked until the first run, since an agent may report late."""
    untouched = not (it.status.runs or it.rolled_back.holds)
    if (
        untouched
        and it.status.snapshot == it.actor.spec.from_snapshot
        and restored.had_a_life(it.view, it.actor)
    ):
        return Step(Event.RECORD_LOST, {"snapshot": None})
    return None


def _paused(it: Situation) -> Step | None:
    if step := _record_lost(it):
        return step
    if it.snapshot_is_lost:
        return Step(Event.SNAPSHOT_LOST)
    return Step(Event.RUN_WANTED) if it.wants_to_run else None


def can_be_placed(it: Situation) -> bool:
    """Whether only a slot is missing."""
    restorable = not it.status.snapshot or bool(
        it.snapshot and it.snapshot.status.holds("Ready") and it.needs
    )
    return it.pool is not None and restorable and it.may_try_again() and not it.over_quota()


def queue_entry(it: Situation) -> Waiting:
    return Waiting(since=it.status.waiting.since if it.status.waiting else moment(it.now), needs=it.needs)


def _waiting(it: Situation) -> Step | None:
    if step := _record_lost(it):
        return step
    if it.snapshot_is_lost:
        return Step(Event.SNAPSHOT_LOST)
    if not it.wants_to_run:
        return Step(Event.PAUSE_WANTED, {"setback": None})
    if not can_be_placed(it):
        return None
    needs, candidates = it.needs, placement.open_workers(it.workers, it.needs)
    if not candidates and needs and it.snapshot:
        # A node that has the copy already needs room only for the next pause.
        needs = needs.but(room_bytes=room.to_resume(it.snapshot.status.size_bytes or 0, has_copy=True))
        holders = retention.verified_on(it.view, it.snapshot, it.snapshot.status.copies)
        candidates = [each for each in placement.open_workers(it.workers, needs) if each.site.name in holders]
    waiter = queue_entry(it).since.timestamp(), key_of(it.actor)
    if not candidates or not placement.has_turn(it.view, pool_key(it.actor), it.workers, needs, waiter):
        return None
    worker = placement.choose(
        it.view, candidates, it.snapshot, it.status.setback.node if it.status.setback else ""
    )
    run = Run(
        number=it.status.runs + 1,
        node=worker.site.name,
        node_uid=worker.site.uid,
        disk=worker.site.disk,
        worker=worker.pod.metadata.name,
        worker_uid=worker.pod.metadata.uid,
        slot=worker.free_slots[0],
        revision=worker.pod.revision,
        since=moment(it.now),
    )
    it.plan.reservation = Reservation(
        pool_key(it.actor), run.node, run.node_uid, run.worker_uid, run.slot, it.now + RESERVATION_DEADLINE
    )
    return Step(Event.SLOT_RESERVED, {"run": run, "runs": run.number})


def placement_stands(it: Situation) -> bool:
    """Whether the choice of worker would still be a valid one."""
    same_node = (it.site.uid, it.site.disk) == (it.run.node_uid, it.run.disk)
    usable = it.worker is not None and judge(it.view, it.worker, it.now)[0] is Standing.USABLE
    restorable = not it.status.snapshot or bool(it.snapshot and it.snapshot.status.holds("Ready"))
    return it.wants_to_run and it.pool is not None and same_node and usable and restorable


def _fetching(it: Situation) -> Step | None:
    if not placement_stands(it):
        return Step(Event.RESERVATION_DROPPED, {"run": None})
    if not it.status.snapshot or (it.snapshot and _is_on_node(it, it.snapshot)):
        return Step(Event.COPY_ARRIVED, {"run": it.run.but(launched=True, since=moment(it.now))})
    assert it.snapshot is not None
    status = it.snapshot.status
    record = next((copy for copy in status.copies if copy.node == it.run.node), None)
    since = it.run.since
    transfer = record.transfer if record and record.transfer and record.transfer.since > since else None
    if record and transfer and transfer.attempt > _FAILED_TRANSFERS_BEFORE_MOVING_ON:
        cause = record.message
    elif it.site.disk_full and it.site.room is None:  # its agent takes no copy past the watermark
        cause = "its disk is full"
    elif it.has_passed(since.timestamp() + _FETCH_ALLOWANCE + (status.size_bytes or 0) / _SLOWEST_TRANSFER):
        cause = "it took too long"
    else:
        return None
    message = f"The snapshot did not reach node {it.run.node}: {cause}"
    setback = _setback(it, Reason.SNAPSHOT_MIGRATING, message, 1, _LONGEST_BETWEEN_FETCHES)
    return Step(Event.RESERVATION_DROPPED, {"run": None, "setback": setback})


def _is_on_node(it: Situation, snapshot: Snapshot) -> bool:
    copy = it.view.copy_on(it.run.node, it.namespace, snapshot.status.id or "")
    doomed = any(c.node == it.run.node and c.state is CopyState.DELETING for c in snapshot.status.copies)
    return copy is not None and copy.state is Holding.VERIFIED and not doomed


def _recorded_pause(it: Situation) -> Step | None:
    """Whoever asked for it: an agent whose Node is deleted pauses its actors on its own."""
    snapshot = it.snapshot_numbered(it.pause_number)
    if snapshot is None or not snapshot.status.digest:
        return None
    # A drain lists pods only once, so the guard must be there before the pause is acknowledged.
    if (
        it.heard
        and it.site.uid
        and not it.site.written_off
        and it.site.awaits_guard
        and snapshot.status.keeper == it.run.node
    ):
        return None
    stopped = (it.report and it.report.is_over) or _node_is_gone(it)
    changes = {"run": None, "snapshot": snapshot.metadata.name, "setback": None}
    return Step(Event.SNAPSHOT_RECORDED, changes, NO_ROLLBACK) if stopped else None


def _node_is_gone(it: Situation) -> bool:
    return not it.heard and it.has_passed(it.view.gone_at(it.run.node, it.run.node_uid))


def left_a_snapshot(it: Situation) -> bool:
    if it.report and it.report.handed_over:
        named = it.view.snapshot(it.namespace, snapshot_name(it.actor, it.pause_number))
        own = it.snapshot_numbered(it.pause_number)
        return named is None or (own is not None and own.status.reason("Ready") != Reason.SNAPSHOT_LOST)
    copy = it.view.copy_on(it.run.node, it.namespace, it.run_id)
    return bool(it.report and it.report.is_over and copy and copy.digest)


def _ending(it: Situation) -> Step | None:
    if step := _recorded_pause(it):
        return step
    if _node_is_gone(it):
        return _loss(it, f"node {it.run.node} is gone")
    report = it.report
    if report is None or not report.is_over or left_a_snapshot(it):
        return None
    if report.state is RunState.PAUSED:
        recorded = it.snapshot_numbered(it.pause_number)
        return (
            None if recorded and recorded.status.digest else _loss(it, "its snapshot vanished from the disk")
        )
    failed = report.cause in (EndCause.LAUNCH_FAILED, EndCause.EXITED)
    if failed and not report.was_ready:
        return _launch_failure(it, report, MOST_LAUNCH_FAILURES)
    never_ran = not report.ran and it.site.disk == it.run.disk
    if state_of(it.status) is State.LAUNCHING and never_ran:
        if report.cause is EndCause.WORKER_UNUSABLE:
            return _launch_failure(it, report, _MOST_UNUSABLE_WORKERS)
        return Step(Event.LAUNCH_CANCELLED, {"run": None})
    stopped = report.cause is EndCause.STOPPED or not report.message
    return _loss(it, f"worker {it.run.worker} was lost" if stopped else report.message)


def _launch_failure(it: Situation, report: RunReport, most: int) -> Step:
    reason = Reason.RESTORE_FAILED if it.status.snapshot else Reason.START_FAILED
    setback = _setback(it, reason, report.message, 0.5, 30)
    shown_running = state_of(it.status) is not State.LAUNCHING
    had_state = report.cause is EndCause.EXITED and (it.status.snapshot or shown_running)
    rollback = _rollback(reason, report.message, it.status.snapshot) if had_state else None
    event = Event.GAVE_UP if setback.count >= most else Event.LAUNCH_FAILED
    return Step(event, {"run": None, "setback": setback}, rollback)


def _loss(it: Situation, what_happened: str) -> Step:
    crash_loop = it.now < it.run.since.timestamp() + _STABLE_AFTER
    setback = _setback(it, Reason.WORKER_LOST, what_happened, 0.25, 300, repeats=crash_loop)
    if it.actor.spec.on_worker_loss is LossPolicy.HOLD:
        return Step(Event.LOST_HOLD, {"setback": setback, "retry": it.actor.spec.retry})
    last = handover.last_snapshot(it)
    rollback = _rollback(Reason.WORKER_LOST, what_happened, last)
    return Step(Event.LOST_ROLL_BACK, {"run": None, "snapshot": last, "setback": setback}, rollback)


def pause_cause(it: Situation) -> str:
    if not it.wants_to_run:
        return "it is idle" if it.actor.spec.state is WantedState.AUTO else "its state is Paused"
    return must_empty(it.worker, it.site) if it.worker else ""


def _launching(it: Situation) -> Step | None:
    if step := _ending(it):
        return step
    report = it.report
    if report and report.state in (RunState.RUNNING, RunState.PAUSING):
        overdue = it.run.since.timestamp() + _READINESS_PATIENCE
        if report.ready or pause_cause(it) or it.has_passed(overdue):
            return Step(Event.PROCESS_RUNS)
    return None


def _may_pause_again(it: Situation) -> bool:
    """A long wait from earlier failures must not outlast a worker or a node that has since been told to go."""
    setback = it.status.setback
    if setback and it.worker and (it.worker.metadata.deleting or it.site.terminating):
        return it.may_try_again() or it.has_passed(it.pause_since + _LONGEST_BETWEEN_LAST_PAUSES)
    return it.may_try_again()


def _running(it: Situation) -> Step | None:
    if step := _ending(it):
        return step
    running = it.report is not None and it.report.state is RunState.RUNNING
    failed_before = it.status.setback is not None and it.status.setback.reason == Reason.CHECKPOINT_FAILED
    if running and pause_cause(it) and not it.worker_is_lost and (not failed_before or _may_pause_again(it)):
        run = it.run.but(pause_attempt=it.run.pause_attempt + 1, pause_since=moment(it.now))
        return Step(Event.PAUSE_WANTED, {"run": run})
    return None


def _pausing(it: Situation) -> Step | None:
    if step := _ending(it):
        return step
    report = it.report
    if report and it.run.handover:
        return _handing_over(it, report, it.run.handover)
    if report is None or report.state is not RunState.RUNNING:
        return None
    if report.pause_attempt >= it.run.pause_attempt and report.pause_error:
        if report.lacks_room and pause_cause(it) and handover.has_a_taker(it):
            number = it.status.runs + 1
            run = it.run.but(pause_attempt=report.pause_attempt + 1, handover=Handover(number=number))
            return Step(Event.DISK_FULL, {"run": run, "runs": number})
        return _pause_failure(it, report.pause_error)
    # Should the request still arrive, its snapshot is adopted like any other.
    return None if pause_cause(it) else Step(Event.PAUSE_WITHDRAWN)


def _handing_over(it: Situation, report: RunReport, current: Handover) -> Step | None:
    it.plan.look_again(it.now + _LOOK_AT_A_HANDOVER_EVERY)  # the other node's news does not wake the actor
    if report.state is RunState.RUNNING:
        if report.pause_attempt >= it.run.pause_attempt or current.finishing or handover.snapshot_of(it):
            cause = report.pause_error or "the handover to another node was interrupted"
            return _pause_failure(it, f"the disk of node {it.run.node} is full, and {cause}")
    elif not current.finishing and handover.is_on_disk(it):
        return Step(Event.COPY_ELSEWHERE, {"run": it.run.but(handover=current.but(finishing=True))})
    elif report.state is RunState.PAUSING and (obstacle := handover.obstacle(it)):
        return _pause_failure(it, obstacle)
    return None


def _pause_failure(it: Situation, cause: str) -> Step:
    setback = _setback(it, Reason.CHECKPOINT_FAILED, cause, 5, 300)
    return Step(Event.PAUSE_FAILED, {"run": it.run.but(handover=None), "setback": setback})


def _failed(it: Situation) -> Step | None:
    if it.released:
        return Step(Event.RELEASED, {"setback": None})
    return None if it.wants_to_run else Step(Event.PAUSE_WANTED, {"setback": None})


def _held(it: Situation) -> Step | None:
    if step := _recorded_pause(it):
        return step
    if it.report and it.report.state is RunState.RUNNING:
        return Step(Event.PROCESS_RUNS, {"setback": None, "run": it.run.but(handover=None)})
    if it.released and not left_a_snapshot(it):
        what_happened = it.status.setback.message if it.status.setback else "its worker was lost"
        last = handover.last_snapshot(it)
        rollback = _rollback(Reason.WORKER_LOST, what_happened, last)
        return Step(Event.RELEASED, {"run": None, "snapshot": last, "setback": None}, rollback)
    return None


def fallback_snapshot(it: Situation) -> str | None:
    """The newest earlier snapshot that is still whole, down to the one that a fork began with."""
    owned = it.view.snapshots(By.SNAPSHOTS_OF_ACTOR, it.actor.metadata.uid)
    whole = (s.metadata.name for s in owned if s.status.holds("Ready") and not s.metadata.deleting)
    origin = it.view.snapshot(it.namespace, it.actor.spec.from_snapshot)
    first = origin.metadata.name if origin and origin.status.holds("Ready") and origin.status.origin else None
    return max((name for name in whole if name != it.status.snapshot), key=number_of, default=first)


def _stranded(it: Situation) -> Step | None:
    if it.snapshot and not it.snapshot_is_lost:
        return Step(Event.SNAPSHOT_FOUND)
    if it.released:
        fallback = fallback_snapshot(it)
        rollback = _rollback(Reason.SNAPSHOT_LOST, f"snapshot {it.status.snapshot} was lost", fallback)
        return Step(Event.RELEASED, {"snapshot": fallback, "setback": None}, rollback)
    return None


def _orphaned(it: Situation) -> Step | None:
    if it.status.snapshot:  # `unpin recover` has named one
        return Step(Event.RECOVERED, {"conditions": ()}, restored.RECOVERED)
    if it.released:
        changes = {"snapshot": it.actor.spec.from_snapshot, "conditions": ()}
        return Step(Event.RELEASED, changes, restored.DECLINED)
    return None


NEXT_STEP: dict[State, Callable[[Situation], Step | None]] = {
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
