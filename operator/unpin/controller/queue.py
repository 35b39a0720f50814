"""The one queue of keys to decide for. It knows no clock, so that it runs on virtual time too."""

from collections.abc import Callable
from enum import IntEnum
from heapq import heappop, heappush
from math import inf

from unpin.core.objects import Key


class Urgency(IntEnum):
    RESUME = 0  # somebody waits for it
    NORMAL = 1
    BACKGROUND = 2


class Queue:
    """A key is in it at most once, and is never handed to two workers at a time."""

    def __init__(self) -> None:
        self.on_work: Callable[[], None] = lambda: None
        self._ready: list[dict[Key, None]] = [{} for _ in Urgency]
        self._active: dict[Key, Urgency | None] = {}  # how it was woken meanwhile
        self._timers: list[tuple[float, Key]] = []
        self._due: dict[Key, tuple[float, Urgency]] = {}
        self._resting: dict[Key, float] = {}

    def __len__(self) -> int:
        return sum(map(len, self._ready)) + len(self._active)

    @property
    def active(self) -> int:
        return len(self._active)

    def add(self, key: Key, urgency: Urgency) -> None:
        if key in self._active:
            earlier = self._active[key]
            self._active[key] = urgency if earlier is None else min(earlier, urgency)
        elif key in self._resting:
            self.add_at(key, self._resting[key], urgency)
        elif not any(key in ready for ready in self._ready[: urgency + 1]):
            for ready in self._ready[urgency + 1 :]:
                ready.pop(key, None)
            self._ready[urgency][key] = None
            self.on_work()

    def add_at(self, key: Key, at: float, urgency: Urgency) -> None:
        if at < self._due.get(key, (inf,))[0]:
            self._due[key] = at, urgency
            heappush(self._timers, (at, key))
            self.on_work()

    def next_timer(self) -> float:
        return self._timers[0][0] if self._timers else inf

    def take(self, now: float, least: Urgency = Urgency.BACKGROUND) -> Key | None:
        while self._timers and self._timers[0][0] <= now:
            at, key = heappop(self._timers)
            if self._resting.get(key, inf) <= now:
                del self._resting[key]
            if self._due.get(key, (inf,))[0] == at:
                self.add(key, self._due.pop(key)[1])
        for urgency in list(Urgency)[: least + 1]:
            if ready := self._ready[urgency]:
                key = next(iter(ready))
                del ready[key]
                self._active[key] = None
                self._due.pop(key, None)  # the decision says anew when to look again
                return key
        return None

    def done(self, key: Key, rest_until: float | None = None) -> None:
        """Until `rest_until`, news of the key waits."""
        woken = self._active.pop(key)
        if rest_until is not None:
            self._resting[key] = rest_until
            heappush(self._timers, (rest_until, key))
        if woken is not None:
            self.add(key, woken)
