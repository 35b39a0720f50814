"""The events that lead into and out of the states in which an actor waits for a person."""

from dataclasses import replace

from unpin.api.agent import RunState
from unpin.api.reasons import Reason
from unpin.core.actor import history, restored, saving
from unpin.core.actor.facts import ActorFacts
from unpin.core.actor.step import Step
from unpin.core.resume_machine import Event


def earlier_state_found(facts: ActorFacts) -> Step | None:
    """Stop a restored actor from starting afresh. An agent may report late, so this is asked until its first run."""
    status = facts.status
    is_new = (
        not (status.runs or facts.rolled_back.holds) and status.snapshot == facts.actor.spec.from_snapshot
    )
    if is_new and restored.may_have_earlier_state(facts.view, facts.actor):
        return Step(Event.RECORD_LOST, status.but(snapshot=None))
    return None


def snapshot_lost(facts: ActorFacts) -> Step | None:
    return Step(Event.SNAPSHOT_LOST, facts.status) if facts.snapshot_is_lost else None


def snapshot_found(facts: ActorFacts) -> Step | None:
    return Step(Event.SNAPSHOT_FOUND, facts.status) if facts.snapshot and not facts.snapshot_is_lost else None


def process_found(facts: ActorFacts) -> Step | None:
    """Take back a process that was thought lost, and that its agent reports as running."""
    if not (facts.report and facts.report.state is RunState.RUNNING):
        return None
    return Step(Event.PROCESS_RUNS, facts.status.but(setback=None, run=facts.run.but(handover=None)))


def retry_allowed(facts: ActorFacts) -> Step | None:
    return Step(Event.RELEASED, facts.status.but(setback=None)) if facts.retry_changed else None


def rollback_allowed(facts: ActorFacts) -> Step | None:
    """Give a lost process up, and go back to its last snapshot."""
    if not facts.retry_changed or facts.left_a_snapshot():
        return None
    what_happened = facts.status.setback.message if facts.status.setback else "its worker was lost"
    step = history.roll_back(facts, Event.RELEASED, what_happened)
    return replace(step, status=step.status.but(setback=None))


def restart_asked(facts: ActorFacts) -> Step | None:
    """Act on a change of spec.restart, in a state that has no process."""
    if not facts.restart_changed:
        return None
    if facts.status.run:
        is_known = facts.report is not None or facts.node_is_gone()
        if not is_known or facts.left_a_snapshot() or saving.awaits_files(facts):
            return None
    if not (facts.status.snapshot or facts.status.run):  # there is no memory to drop
        return Step(Event.RESTARTED, facts.status.but(restart=facts.actor.spec.restart, setback=None))
    return history.restart_as_asked(facts)


def fallback_allowed(facts: ActorFacts) -> Step | None:
    """Give a lost snapshot up, and go back to an earlier one."""
    if not facts.retry_changed:
        return None
    fallback = facts.fallback_snapshot()
    what_happened = f"snapshot {facts.status.snapshot} was lost"
    verdict = history.went_back(facts, Reason.SNAPSHOT_LOST, what_happened, fallback, facts.status.files_only)
    return Step(Event.RELEASED, facts.status.but(snapshot=fallback, setback=None), verdict)


def recovered(facts: ActorFacts) -> Step | None:
    """Go on from the snapshot that `unpin recover` has named in the status."""
    if not facts.status.snapshot:
        return None
    return Step(Event.RECOVERED, facts.status.but(conditions=()), restored.RECOVERED)


def recovery_declined(facts: ActorFacts) -> Step | None:
    if not facts.retry_changed:
        return None
    status = facts.status.but(snapshot=facts.actor.spec.from_snapshot, conditions=())
    return Step(Event.RELEASED, status, restored.DECLINED)
