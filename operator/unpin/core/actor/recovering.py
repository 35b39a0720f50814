"""The events that lead into and out of the states in which an actor waits for a person."""

from unpin.api.agent import RunState
from unpin.api.reasons import Reason
from unpin.core.actor import handover, restored
from unpin.core.actor.facts import ActorFacts
from unpin.core.actor.step import Step, rollback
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
    last = handover.last_snapshot(facts)
    status = facts.status.but(run=None, snapshot=last, setback=None)
    return Step(Event.RELEASED, status, rollback(Reason.WORKER_LOST, what_happened, last))


def fallback_allowed(facts: ActorFacts) -> Step | None:
    """Give a lost snapshot up, and go back to an earlier one."""
    if not facts.retry_changed:
        return None
    fallback = facts.fallback_snapshot()
    verdict = rollback(Reason.SNAPSHOT_LOST, f"snapshot {facts.status.snapshot} was lost", fallback)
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
