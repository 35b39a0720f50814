"""The events on the way from Running to Paused."""

from unpin.api.actor import Handover, WantedState
from unpin.api.agent import RunReport, RunState
from unpin.api.reasons import Reason
from unpin.core.actor import handover
from unpin.core.actor.facts import ActorFacts
from unpin.core.actor.step import Step, new_setback
from unpin.core.conditions import moment
from unpin.core.pool import idling
from unpin.core.resume_machine import Event

_LONGEST_BETWEEN_LAST_PAUSES = 30.0
_LOOK_AT_A_HANDOVER_EVERY = 0.5


def pause_wanted(facts: ActorFacts) -> Step | None:
    running = facts.report is not None and facts.report.state is RunState.RUNNING
    doomed = facts.worker_is_lost or facts.drops_its_memory
    if not (running and facts.pause_cause() and not doomed and _may_pause_now(facts)):
        return None
    run = facts.run.but(pause_attempt=facts.run.pause_attempt + 1, pause_since=moment(facts.now))
    return Step(Event.PAUSE_WANTED, facts.status.but(run=run, interrupted=_is_interrupted(facts) or None))


def _is_interrupted(facts: ActorFacts) -> bool:
    """Whether an Auto actor must move in mid-computation. No request may come to wake it, so it resumes unasked."""
    if facts.actor.spec.state is not WantedState.AUTO or not facts.wants_to_run or facts.pool is None:
        return False
    computes = facts.now < idling.may_be_computing_until(facts.view, facts.pool, facts.actor)
    return computes or bool(facts.status.interrupted)


def _may_pause_now(facts: ActorFacts) -> bool:
    """Whether the wait after a failed pause is over. It is cut short if the worker or its node is ending."""
    setback = facts.status.setback
    if setback is None or setback.reason != Reason.CHECKPOINT_FAILED or facts.may_try_again():
        return True
    ending = facts.worker is not None and (facts.worker.metadata.deleting or facts.node.terminating)
    return ending and facts.has_passed(facts.pause_since + _LONGEST_BETWEEN_LAST_PAUSES)


def _report_of_a_running_actor(facts: ActorFacts) -> RunReport | None:
    """The agent's report, if the actor still runs and no handover is under way."""
    report = facts.report
    return report if report and report.state is RunState.RUNNING and not facts.run.handover else None


def pause_failed(facts: ActorFacts) -> Step | None:
    """Go back to Running or, if only the disk was too full, begin a handover to another node."""
    report = _report_of_a_running_actor(facts)
    if not (report and report.pause_attempt >= facts.run.pause_attempt and report.pause_error):
        return None
    if report.lacks_room and facts.pause_cause() and handover.has_a_target(facts):
        number = facts.status.runs + 1
        run = facts.run.but(pause_attempt=report.pause_attempt + 1, handover=Handover(number=number))
        return Step(Event.DISK_FULL, facts.status.but(run=run, runs=number))
    return _failure(facts, report.pause_error)


def pause_withdrawn(facts: ActorFacts) -> Step | None:
    """Go back to Running. Should the command still arrive, its snapshot is recorded like any other."""
    withdrawn = _report_of_a_running_actor(facts) and not facts.pause_cause()
    return (
        Step(Event.PAUSE_WITHDRAWN, facts.status.but(run=facts.run.but(pre_copy=None))) if withdrawn else None
    )


def handover_moved_on(facts: ActorFacts) -> Step | None:
    """Note that the snapshot has reached another node's disk, or go back to Running if it cannot."""
    report, current = facts.report, facts.run.handover
    if report is None or current is None:
        return None
    # The other node's news does not wake the actor.
    facts.plan.look_again(facts.now + _LOOK_AT_A_HANDOVER_EVERY)
    if report.state is RunState.RUNNING:
        if (
            report.pause_attempt >= facts.run.pause_attempt
            or current.finishing
            or handover.snapshot_of(facts)
        ):
            cause = report.pause_error or "the handover to another node was interrupted"
            return _failure(facts, f"the disk of node {facts.run.node} is full, and {cause}")
    elif not current.finishing and handover.is_on_disk(facts):
        run = facts.run.but(handover=current.but(finishing=True))
        return Step(Event.COPY_ELSEWHERE, facts.status.but(run=run))
    elif report.state is RunState.PAUSING and (obstacle := handover.obstacle(facts)):
        return _failure(facts, obstacle)
    return None


def _failure(facts: ActorFacts, cause: str) -> Step:
    setback = new_setback(facts, Reason.CHECKPOINT_FAILED, cause, 5, 300)
    run = facts.run.but(handover=None, pre_copy=None)
    return Step(Event.PAUSE_FAILED, facts.status.but(run=run, setback=setback))
