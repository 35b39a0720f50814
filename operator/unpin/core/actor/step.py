"""One move of the resume machine, and the setback or rollback that it may record."""

from dataclasses import dataclass

from unpin.api.actor import ActorStatus, Setback
from unpin.api.reasons import Reason
from unpin.core.actor.facts import ActorFacts
from unpin.core.conditions import MAX_MESSAGE, Verdict, moment
from unpin.core.resume_machine import Event
from unpin.core.settings import backoff

NO_ROLLBACK = Verdict(False, Reason.NO_ROLLBACK)


@dataclass(frozen=True, slots=True)
class Step:
    event: Event
    status: ActorStatus  # with all that the event changes, except the phase, which follows from the table
    rolled_back: Verdict | None = None


def new_setback(
    facts: ActorFacts, reason: str, message: str, first: float, longest: float, repeats: bool = True
) -> Setback:
    """Record a failure and when to try again. The wait doubles from `first` to `longest` while it repeats."""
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
