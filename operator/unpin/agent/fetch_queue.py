"""The order in which copies are fetched."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from unpin.agent.inventory import Key
from unpin.api.agent import Priority

# Resumes have their own limit, so that they never wait behind a drain or a background copy.
CONCURRENT_RESUMES = 8
CONCURRENT_OTHERS = 3


class FetchQueue:
    def __init__(self) -> None:
        self._waiting = {priority: OrderedDict[Key, asyncio.Event]() for priority in Priority}
        self._active: dict[Key, Priority] = {}

    @asynccontextmanager
    async def turn(self, key: Key, priority: Priority) -> AsyncIterator[None]:
        admitted = self._waiting[priority][key] = asyncio.Event()
        self._admit()
        try:
            await admitted.wait()
            yield
        finally:
            self._active.pop(key, None)
            for line in self._waiting.values():
                line.pop(key, None)
            self._admit()

    def reprioritize(self, key: Key, priority: Priority) -> None:
        for other, line in self._waiting.items():
            if other != priority and key in line:
                self._waiting[priority][key] = line.pop(key)
        self._admit()

    def _admit(self) -> None:
        for priority in Priority:
            while self._waiting[priority] and self._has_room(priority):
                key, admitted = self._waiting[priority].popitem(last=False)
                self._active[key] = priority
                admitted.set()

    def _has_room(self, priority: Priority) -> bool:
        resumes = sum(active == Priority.RESUME for active in self._active.values())
        if priority == Priority.RESUME:
            return resumes < CONCURRENT_RESUMES
        # Background copies leave a place for a drain.
        return len(self._active) - resumes < CONCURRENT_OTHERS - (priority == Priority.BACKGROUND)
