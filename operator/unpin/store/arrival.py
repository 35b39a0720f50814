"""Orders a transfer so that an actor can be restored from the copy before all of it is here."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import count, islice

from unpin.store.deferring import Deferring
from unpin.store.partial import Partial

# While an actor wakes, it asks for one chunk after another, and each would queue behind the rest of the copy.
_WAKING_SECONDS = 1.5
_NEXT_WISH_WITHIN = 0.06
_LONGEST_IDLE = 15
_BRIEF_BATCH_SECONDS = 0.016  # a wanted chunk may queue behind two batches
_BATCHES_IN_FLIGHT = 3
HOLD_BACK_POLL = 0.005


class Arrival:
    """Shared by a fetch's threads and its caller. `on_restorable` is called on any of them."""

    def __init__(self, deferring: Deferring, on_restorable: Callable[[], object]) -> None:
        self.deferring, self._on_restorable = deferring, on_restorable
        self.partial: Partial | None = None  # once it has all but its deferred chunks, with their metadata
        self.is_awaited = False  # by a resume
        self._changed = threading.Condition()
        self.wanted: Sequence[int] = ()
        self._wanted_at = self._waking_until = 0.0

    def announce(self, partial: Partial) -> None:
        if self.partial is not partial:
            self.partial, self._waking_until = partial, time.monotonic() + _WAKING_SECONDS
            self._on_restorable()

    def want(self, chunks: Sequence[int]) -> None:
        """Have these come next, in place of those that were wanted before."""
        with self._changed:
            if not self._wanted_at:
                self._waking_until = time.monotonic() + _WAKING_SECONDS
            self.wanted, self._wanted_at = chunks, time.monotonic()
            self._changed.notify_all()

    def needs_the_link(self) -> bool:
        """Say whether an actor is waking, and will probably want another chunk in a moment."""
        return time.monotonic() < min(self._waking_until, self._wanted_at + _NEXT_WISH_WITHIN)

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def next_wanted(self, partial: Partial, most: int, is_over: Callable[[], bool]) -> list[int] | None:
        """Wait a while for wanted chunks that are missing, or linked and perhaps wrong.

        Return None once `is_over`, after a call of `wake`.
        """
        with self._changed:
            while not is_over():
                needed = (
                    each for each in self.wanted if partial.lacks(each) or partial.loans.is_unchecked(each)
                )
                if found := list(islice(needed, most)):
                    return found
                if not self._changed.wait(_LONGEST_IDLE):
                    return []
        return None

    def in_the_background(self, partial: Partial, chunks: Iterator[int], most: int) -> Iterator[list[int]]:
        """Yield batches of those that are still missing, and leave the link to a waking actor.

        If one is about to wake, a batch is as large as the link carries in a moment. Single chunks would double the
        time of a delta, and large batches of whole chunks would keep the actor waiting.
        """
        brief = 1
        for number in count(1):
            while self.needs_the_link():
                time.sleep(HOLD_BACK_POLL)
            began = time.monotonic()
            size = brief if self.is_awaited and began < self._waking_until else most
            if not (batch := list(islice(filter(partial.lacks, chunks), size))):
                return
            yield batch
            if number >= _BATCHES_IN_FLIGHT:  # the first are asked for without waiting for any pages
                fitting = int(size * _BRIEF_BATCH_SECONDS / max(time.monotonic() - began, 1e-6))
                brief = max(1, min(fitting, size + 1, most))
