"""The events that end a run: its snapshot is recorded, its launch fails, or its process is lost."""

from dataclasses import replace

from unpin.api.actor import LossPolicy
from unpin.api.agent import EndCause, RunReport, RunState
from unpin.api.reasons import Reason
from unpin.api.snapshot import Snapshot
from unpin.core.actor import history, reverting, saving
from unpin.core.actor.facts import ActorFacts
from unpin.core.actor.step import NO_ROLLBACK, Step, new_setback
from unpin.core.resume_machine import Event, State

MOST_LAUNCH_FAILURES = 3
_MOST_UNUSABLE_WORKERS = 8
_STABLE_AFTER = 600.0


def snapshot_recorded(facts: ActorFacts) -> Step | None:
    """Acknowledge a pause, whoever asked for it. An agent whose Node is deleted pauses its actors unasked."""
    snapshot = facts.snapshot_numbered(facts.pause_number)
    if snapshot is None or not snapshot.status.digest or _waits_for_a_guard(facts, snapshot):
        return None
    if not ((facts.report and facts.report.is_over) or facts.node_is_gone()):
        return None
    status = facts.status.but(run=None, snapshot=snapshot.metadata.name, setback=None, files_only=None)
    return Step(Event.SNAPSHOT_RECORDED, status, NO_ROLLBACK)


def _waits_for_a_guard(facts: ActorFacts, snapshot: Snapshot) -> bool:
    """Whether the snapshot relies on a node whose guard is yet to start. A drain lists pods only once."""
    node = facts.node
    can_be_guarded = facts.agent_is_connected and bool(node.uid) and not node.written_off
    return can_be_guarded and node.awaits_guard and snapshot.status.keeper == node.name


def node_gone(facts: ActorFacts) -> Step | None:
    return _loss(facts, f"node {facts.run.node} is gone") if facts.node_is_gone() else None


def ended_without_a_snapshot(facts: ActorFacts) -> Step | None:
    """Tell a failed or cancelled launch, which lost nothing, from the loss of a process."""
    report = facts.report
    if report is None or not report.is_over or facts.left_a_snapshot():
        return None
    if report.state is RunState.PAUSED:
        snapshot = facts.snapshot_numbered(facts.pause_number)
        is_recorded = snapshot and snapshot.status.digest
        return None if is_recorded else _loss(facts, "its snapshot vanished from the disk")
    if facts.is_reverting:
        return reverting.reverted(facts)
    if saving.awaits_files(facts):
        return None
    if facts.restart_changed:
        return history.restart_as_asked(facts)
    if report.cause in (EndCause.LAUNCH_FAILED, EndCause.EXITED) and not report.was_ready:
        return _launch_failure(facts, report, MOST_LAUNCH_FAILURES)
    never_ran = not report.ran and facts.node.disk == facts.run.disk
    if facts.state is State.LAUNCHING and never_ran:
        if report.cause is EndCause.WORKER_UNUSABLE:
            return _launch_failure(facts, report, _MOST_UNUSABLE_WORKERS)
        return Step(Event.LAUNCH_CANCELLED, facts.status.but(run=None))
    stopped = report.cause is EndCause.STOPPED or not report.message
    return _loss(facts, f"worker {facts.run.worker} was lost" if stopped else report.message)


def _launch_failure(facts: ActorFacts, report: RunReport, most: int) -> Step:
    snapshot = facts.status.snapshot
    reason = Reason.RESTORE_FAILED if snapshot and not facts.starts_afresh else Reason.START_FAILED
    setback = new_setback(facts, reason, report.message, 0.5, 30)
    had_state = report.cause is EndCause.EXITED and (snapshot or facts.state is not State.LAUNCHING)
    event = Event.GAVE_UP if setback.count >= most else Event.LAUNCH_FAILED
    status = facts.status.but(run=None, setback=setback)
    verdict = history.went_back(facts, reason, report.message, snapshot, facts.starts_afresh)
    return Step(event, status, verdict if had_state else None)


def _loss(facts: ActorFacts, what_happened: str) -> Step:
    if step := reverting.reverted(facts):
        return step
    crash_loop = facts.now < facts.run.since.timestamp() + _STABLE_AFTER
    setback = new_setback(facts, Reason.WORKER_LOST, what_happened, 0.25, 300, repeats=crash_loop)
    if facts.actor.spec.on_worker_loss is LossPolicy.HOLD:
        return Step(Event.LOST_HOLD, facts.status.but(run=facts.run.but(pre_copy=None), setback=setback))
    if history.restarts_after_a_loss(facts):
        step = history.restart(facts, what_happened)
    else:
        step = history.roll_back(facts, Event.LOST_ROLL_BACK, what_happened)
    return replace(step, status=step.status.but(setback=setback))
