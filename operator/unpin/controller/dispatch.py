"""Chooses which key is worked on next: the most urgent, within the places and the budget for writes."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from itertools import cycle
from typing import Any

from unpin.controller.budget import WriteBudget
from unpin.controller.queue import Queue, Urgency
from unpin.core.cluster.chores import Subject

# One key in so many is taken out of turn, or an endless run of resumes would stop drains and second copies.
OUT_OF_TURN_EVERY = 8
_PLACES_OUT_OF_TURN = 4
_LONGEST_SLEEP = 5.0  # timers are on the wall clock, which can jump


class Dispatcher:
    def __init__(
        self,
        queue: Queue,
        budget: WriteBudget,
        places: Mapping[Urgency, int],
        reconcile: Callable[[Subject], Coroutine[Any, Any, None]],
    ) -> None:
        self._queue, self._budget, self._places, self._reconcile = queue, budget, places, reconcile
        self._news = asyncio.Event()
        self._out_of_turn: set[Subject] = set()
        self._taken_in_turn = 0
        self._lesser = cycle((Urgency.NORMAL, Urgency.BACKGROUND))

    async def run(self) -> None:
        self._queue.on_work = self._news.set
        async with asyncio.TaskGroup() as group:
            while True:
                waits = {
                    urgency: self._budget.closed_for(urgency)
                    for urgency, places in self._places.items()
                    if self._queue.active < places
                }
                open_to = [urgency for urgency, wait in waits.items() if not wait]
                if open_to and (key := self._take_out_of_turn() or self._take_in_turn(max(open_to))):
                    group.create_task(self._reconcile(key)).add_done_callback(self._ending(key))
                    await asyncio.sleep(0)
                    continue
                self._news.clear()
                timer = self._queue.next_timer() - time.time()
                longest = min(_LONGEST_SLEEP, timer, *filter(None, waits.values())) if open_to else None
                with suppress(TimeoutError):
                    async with asyncio.timeout(longest):
                        await self._news.wait()

    def _take_in_turn(self, least: Urgency) -> Subject | None:
        key = self._queue.take(time.time(), least)
        self._taken_in_turn += key is not None
        return key

    def _take_out_of_turn(self) -> Subject | None:
        if self._taken_in_turn < OUT_OF_TURN_EVERY - 1 or len(self._out_of_turn) >= _PLACES_OUT_OF_TURN:
            return None
        self._taken_in_turn = 0
        key = self._queue.take_of(next(self._lesser)) or self._queue.take_of(next(self._lesser))
        if key:
            self._out_of_turn.add(key)
        return key

    def _ending(self, key: Subject) -> Callable[[object], None]:
        def ended(_: object) -> None:
            self._out_of_turn.discard(key)
            self._news.set()

        return ended
