"""Defines a request's course through the gateway, and the ways in which it is ended early."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from enum import Enum, auto
from typing import Any

from unpin.gateway.refusal import Outcome, Refusal


class Ending(Enum):
    STOP = auto()  # its actor or this replica had to stop
    HANG_UP = auto()
    SILENCE = auto()  # it was silent when its actor was paused
    NEW_TOKEN = auto()


class Flight:
    """One request. Ending it makes the `timeout` that it is served under raise TimeoutError."""

    __slots__ = ("_timeout", "data_at", "ending", "on_data", "run", "token", "uid")

    def __init__(self, timeout: asyncio.Timeout) -> None:
        self.ending = Ending.STOP
        self.uid = ""  # of the actor, once the request has been passed on
        self.run = 0
        self.token: bytes | None = None  # the actor's, at that time
        self.data_at: float | None = None  # None until the answer has begun
        self.on_data: Callable[[Flight], None] | None = None  # set while it counts as silent
        self._timeout = timeout

    @property
    def is_answered(self) -> bool:
        return self.data_at is not None

    def note_answer(self) -> None:
        self.data_at = time.monotonic()

    def note_data(self) -> None:
        if self.data_at is not None:
            self.data_at = time.monotonic()
            if self.on_data:
                self.on_data(self)

    def hang_up(self) -> None:
        self.end_now(Ending.HANG_UP)

    def end_now(self, ending: Ending) -> None:
        if self.ending is Ending.STOP and not self._timeout.expired():
            self.ending = ending
            self._timeout.reschedule(0)

    def end_in(self, seconds: float) -> None:
        """Set a deadline, unless there is one."""
        if self._timeout.when() is None:
            self._timeout.reschedule(asyncio.get_running_loop().time() + seconds)

    def go_on(self) -> None:
        """Lift the deadline."""
        if self.ending is Ending.STOP and not self._timeout.expired():
            self._timeout.reschedule(None)

    def refusal(self) -> Refusal:
        """Return what a caller is told of a request that the gateway has ended."""
        match self.ending:
            case Ending.SILENCE:
                message = (
                    "The stream carried no data for the pool's streamsSilentFor, and its actor was paused."
                )
            case Ending.NEW_TOKEN:
                message = "The actor's token has changed."
            case _:
                message = "The request was still open some time after its actor or this replica had to stop."
        return Refusal(Outcome.CUT, "Cut", message)


async def alongside[T](work: Coroutine[Any, Any, T], side: Coroutine[Any, Any, None]) -> T:
    """Run `work` and return its result. `side` runs for as long, and its failure ends both."""
    try:
        async with asyncio.TaskGroup() as group:
            task = group.create_task(side)
            result = await work
            task.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return result
