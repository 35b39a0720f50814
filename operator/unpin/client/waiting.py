"""Waits for an object's status, and gives up early when waiting cannot help."""

import asyncio
import math
from collections.abc import Awaitable, Callable

from unpin.api.actor import ActorPhase, PausedActor
from unpin.api.reasons import Reason
from unpin.client.errors import ActorError, Unreachable, WaitTimeout
from unpin.client.remedies import is_current, remedies

WAIT_SECONDS = 300.0
NOT_ACTED_ON = "the operator has not acted on it yet"

# Waiting does not mend these. A lack of capacity is not among them: the actor is in a queue.
CANNOT_RUN = (
    Reason.POOL_NOT_FOUND,
    Reason.NO_COMPATIBLE_WORKER,
    Reason.SNAPSHOT_LOST,
    Reason.DELETING,
    Reason.NOT_LISTENING,
)
CANNOT_FORK = (
    Reason.ACTOR_NOT_FOUND,
    Reason.NEVER_STARTED,
    Reason.CHECKPOINT_FAILED,
    Reason.QUOTA_EXCEEDED,
    Reason.SNAPSHOT_LOST,
    Reason.SNAPSHOT_DAMAGED,
    Reason.DELETING,
)
NEEDS_A_PERSON = (ActorPhase.FAILED, ActorPhase.LOST)

# What was created a moment ago may reach the operator after the object that names it.
_MAY_BE_ON_ITS_WAY = (Reason.POOL_NOT_FOUND, Reason.ACTOR_NOT_FOUND)
_ON_ITS_WAY_SECONDS = 1.0
_UNREACHABLE_SECONDS = 15.0


class NotYet(Exception):
    """Raised by a look that must be repeated, with the error for when there is no time left."""

    def __init__(self, error: ActorError) -> None:
        self.error = WaitTimeout(*error.args)


def error_of(actor: PausedActor, condition: str = "Ready") -> ActorError:
    """Return the error that says where an actor stands."""
    name, status = actor.metadata.name, actor.status
    is_known = is_current(actor) and status.condition(condition)
    reason, message = (
        (status.reason(condition), status.message(condition))
        if is_known
        else ("", f"So far, {NOT_ACTED_ON}.")
    )
    return ActorError(name, reason, message, " ".join(remedies(actor, None, reason)))


def cannot_run(actor: PausedActor, is_new: bool) -> bool:
    """Whether waiting is in vain. Unless the actor is new, a missing Secret may have come since the operator looked."""
    reason = actor.status.reason("Ready")
    is_final = reason in CANNOT_RUN or (is_new and reason == Reason.ENV_UNAVAILABLE)
    return is_current(actor) and (is_final or actor.status.phase in NEEDS_A_PERSON)


def pause_has_failed(actor: PausedActor) -> bool:
    """Whether the pause that the present spec asks for has failed. An earlier failure shows until then."""
    setback = actor.status.setback
    failed_now = setback is not None and setback.generation >= actor.metadata.generation
    return failed_now and actor.status.reason("Paused") == Reason.CHECKPOINT_FAILED


def deadline_in(seconds: float | None) -> float:
    return math.inf if seconds is None else asyncio.get_running_loop().time() + seconds


def seconds_until(deadline: float) -> float | None:
    return None if deadline == math.inf else deadline - asyncio.get_running_loop().time()


async def until[T](look: Callable[[], Awaitable[T]], deadline: float) -> T:
    """Repeat `look` while it raises NotYet, and return its result. A short outage is waited out."""
    clock = asyncio.get_running_loop().time
    began = answered = clock()
    while True:
        try:
            return await look()
        except NotYet as pending:
            if (answered := clock()) >= deadline:
                raise pending.error from None
        except Unreachable:
            if clock() >= min(deadline, answered + _UNREACHABLE_SECONDS):
                raise
        except ActorError as error:
            if error.reason not in _MAY_BE_ON_ITS_WAY or clock() >= min(
                deadline, began + _ON_ITS_WAY_SECONDS
            ):
                raise
        # The wait grows by a tenth at most, and a long one asks once a second.
        await asyncio.sleep(min(0.02 + (clock() - began) / 10, 1, deadline - clock()))
