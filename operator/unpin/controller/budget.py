"""Limits the rate of writes to the API server."""

import asyncio
import time
from collections.abc import Callable

from unpin.controller.queue import Urgency

# The part of the bucket that work must leave for what is more urgent.
_RESERVED = {Urgency.NORMAL: 0.25, Urgency.BACKGROUND: 0.5}


class WriteBudget:
    """A token bucket with room for one second of writes.

    Less urgent work waits before it is decided, and not between its writes, so that its plan is fresh.
    """

    def __init__(self, per_second: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_second = per_second
        self._clock = clock
        self._full_at = clock()

    def closed_for(self, urgency: Urgency) -> float:
        """Return the seconds until work of this urgency may begin."""
        if urgency is Urgency.RESUME:
            return 0.0
        return max(0.0, self._full_at - self._clock() - (1 - _RESERVED[urgency]))

    def book(self) -> float:
        """Take a token, and return the seconds until it is due."""
        now = self._clock()
        self._full_at = max(self._full_at, now) + 1 / self._per_second
        return max(0.0, self._full_at - now - 1)

    async def spend(self) -> None:
        """Take a token, and wait until it is due."""
        if wait := self.book():
            await asyncio.sleep(wait)
