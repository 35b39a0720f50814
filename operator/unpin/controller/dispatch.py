"""Decides when each reconcile may start: the most urgent first, within the places and the write budget."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import cycle
from math import inf
from typing import Any

from unpin.controller.budget import WriteBudget
from unpin.controller.queue import Queue, Urgency
from unpin.core.cluster.chores import Subject

# A reconcile starts only while fewer than so many run. Less urgent work can thus never take every place.
PLACES = {Urgency.RESUME: 48, Urgency.NORMAL: 24, Urgency.BACKGROUND: 8}
# One key in so many is taken out of turn, or an endless run of resumes would stop drains and second copies.
OUT_OF_TURN_EVERY = 8
_PLACES_OUT_OF_TURN = 4
_LONGEST_SLEEP = 5.0  # timers are on the wall clock, which can jump

type Spawn = Callable[[Coroutine[Any, Any, None]], object]
type _Work = Callable[[Subject], Awaitable[None]]


class Dispatcher:
    """Starts the reconciles of queued keys, and tells a handler whether it may start one itself."""

    def __init__(
        self,
        queue: Queue,
        budget: WriteBudget,
        places: Mapping[Urgency, int],
        reconcile: _Work,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._queue, self._budget, self._places = queue, budget, places
        self._reconcile, self._clock = reconcile, clock
        self._spawn: Spawn | None = None  # set only while this replica leads and its view is synced
        # The key whose task has not begun. No other starts until it has, so that the budget counts its write.
        self._starting: Subject | None = None
        self._out_of_turn: set[Subject] = set()
        self._taken_in_turn = 0
        self._lesser = cycle((Urgency.NORMAL, Urgency.BACKGROUND))

    async def run(self) -> None:
        """Start reconciles until cancelled. That cancels all that are running, those of handlers too."""
        news = asyncio.Event()
        self._queue.on_work = news.set
        async with asyncio.TaskGroup() as group:
            with self.term(group.create_task):
                while True:
                    if wait := self.start_next():
                        news.clear()
                        with suppress(TimeoutError):
                            async with asyncio.timeout(min(wait, _LONGEST_SLEEP)):
                                await news.wait()
                    else:
                        await asyncio.sleep(0)

    @contextmanager
    def term(self, spawn: Spawn) -> Iterator[None]:
        """Allow reconciles to start, each as a task that `spawn` makes. The caller cancels them afterwards."""
        self._spawn = spawn
        try:
            yield
        finally:
            self._spawn = None
            # A task that is cancelled before it begins runs no code, and so would never give its key back.
            if key := self._starting:
                self._starting = None
                self._out_of_turn.discard(key)
                self._queue.done(key)

    def start_next(self) -> float:
        """Start the key whose turn it is, if any. Return the seconds until another may be due without news."""
        if self._starting:
            return 0.0
        waits = {
            urgency: self._budget.closed_for(urgency) for urgency in self._places if self._has_place(urgency)
        }
        open_to = [urgency for urgency, wait in waits.items() if not wait]
        if not open_to:
            return inf
        if key := self._take_out_of_turn() or self._take_in_turn(max(open_to)):
            self.start(key, self._reconcile)
            return 0.0
        return max(0.0, min([self._queue.next_timer() - self._clock(), *filter(None, waits.values())]))

    def claim(self, key: Subject, waiting: Urgency | None) -> bool:
        """Take a key from the queue for the handler of its event, if that overtakes no other key.

        `waiting` is the most urgent work that the queue had before the event. Keys that the same event woke
        have waited no longer than this one, so they go first only if they are more urgent.
        """
        if self._spawn is None or self._starting or self._is_out_of_turn_due():
            return False
        urgency = self._queue.most_urgent(self._clock())
        if urgency is None or (waiting is not None and waiting <= urgency):
            return False
        if not self._has_place(urgency) or self._budget.closed_for(urgency):
            return False
        taken = self._queue.take_key(key, urgency)
        self._taken_in_turn += taken
        return taken

    def start(self, key: Subject, reconcile: _Work) -> None:
        """Run the reconcile of a key that has been taken from the queue, as a task of the term."""
        assert self._spawn is not None  # no key is taken outside a term
        self._starting = key
        self._spawn(self._run(key, reconcile))

    async def _run(self, key: Subject, reconcile: _Work) -> None:
        self._starting = None
        try:
            await reconcile(key)
        finally:
            self._out_of_turn.discard(key)
            self._queue.on_work()  # a place is free

    def _has_place(self, urgency: Urgency) -> bool:
        return self._queue.active < self._places[urgency]

    def _take_in_turn(self, least: Urgency) -> Subject | None:
        key = self._queue.take(self._clock(), least)
        self._taken_in_turn += key is not None
        return key

    def _is_out_of_turn_due(self) -> bool:
        return self._taken_in_turn >= OUT_OF_TURN_EVERY - 1 and len(self._out_of_turn) < _PLACES_OUT_OF_TURN

    def _take_out_of_turn(self) -> Subject | None:
        if not self._is_out_of_turn_due():
            return None
        self._taken_in_turn = 0
        key = self._queue.take_of(next(self._lesser)) or self._queue.take_of(next(self._lesser))
        if key:
            self._out_of_turn.add(key)
        return key
