"""The one queue of keys to decide for. It knows no clock, so that it runs on virtual time too."""

from collections import OrderedDict
from collections.abc import Callable
from enum import IntEnum
from heapq import heappop, heappush
from math import inf

from unpin.core.cluster.chores import Chore, Subject


class Urgency(IntEnum):
    RESUME = 0  # somebody waits for it
    NORMAL = 1
    BACKGROUND = 2


def _turn_of(key: Subject) -> str:
    """Each kind of chore takes its turn as if it were a namespace."""
    return key.kind if isinstance(key, Chore) else key.namespace


class _Line:
    """Namespaces take turns, so that one with many keys does not hold up another. Each is first in, first out."""

    def __init__(self) -> None:
        # A plain dict takes ever longer to find its first key as keys are removed from the front.
        self._namespaces: OrderedDict[str, OrderedDict[Subject, None]] = OrderedDict()

    def __len__(self) -> int:
        return sum(map(len, self._namespaces.values()))

    def __contains__(self, key: Subject) -> bool:
        return key in self._namespaces.get(_turn_of(key), ())

    def add(self, key: Subject) -> None:
        self._namespaces.setdefault(_turn_of(key), OrderedDict())[key] = None

    def discard(self, key: Subject) -> None:
        if key in self:
            del self._namespaces[_turn_of(key)][key]
            if not self._namespaces[_turn_of(key)]:
                del self._namespaces[_turn_of(key)]

    def pop(self) -> Subject | None:
        if not self._namespaces:
            return None
        namespace, keys = self._namespaces.popitem(last=False)
        key, _ = keys.popitem(last=False)
        if keys:
            self._namespaces[namespace] = keys
        return key


class Queue:
    """A key is in it at most once, and is never handed to two workers at a time."""

    def __init__(self) -> None:
        self.on_work: Callable[[], None] = lambda: None
        self._ready = [_Line() for _ in Urgency]
        self._active: dict[Subject, Urgency | None] = {}  # how it was woken meanwhile
        self._timers: list[tuple[float, Subject]] = []
        self._due: dict[Subject, tuple[float, Urgency]] = {}
        self._resting: dict[Subject, float] = {}

    def __len__(self) -> int:
        return sum(map(len, self._ready)) + len(self._active)

    @property
    def active(self) -> int:
        return len(self._active)

    def add(self, key: Subject, urgency: Urgency) -> None:
        if key in self._active:
            earlier = self._active[key]
            self._active[key] = urgency if earlier is None else min(earlier, urgency)
        elif key in self._resting:
            self.add_at(key, self._resting[key], urgency)
        elif not any(key in ready for ready in self._ready[: urgency + 1]):
            for ready in self._ready[urgency + 1 :]:
                ready.discard(key)
            self._ready[urgency].add(key)
            self.on_work()

    def add_at(self, key: Subject, at: float, urgency: Urgency) -> None:
        if at < self._due.get(key, (inf,))[0]:
            self._due[key] = at, urgency
            heappush(self._timers, (at, key))
            self.on_work()

    def next_timer(self) -> float:
        return self._timers[0][0] if self._timers else inf

    def take(self, now: float, least: Urgency = Urgency.BACKGROUND) -> Subject | None:
        while self._timers and self._timers[0][0] <= now:
            at, key = heappop(self._timers)
            if self._resting.get(key, inf) <= now:
                del self._resting[key]
            if self._due.get(key, (inf,))[0] == at:
                self.add(key, self._due.pop(key)[1])
        return next(filter(None, (self.take_of(urgency) for urgency in Urgency if urgency <= least)), None)

    def take_of(self, urgency: Urgency) -> Subject | None:
        if key := self._ready[urgency].pop():
            self._active[key] = None
            self._due.pop(key, None)  # the decision says anew when to look again
        return key

    def done(self, key: Subject, rest_until: float | None = None) -> None:
        """Until `rest_until`, news of the key waits."""
        woken = self._active.pop(key)
        if rest_until is not None:
            self._resting[key] = rest_until
            heappush(self._timers, (rest_until, key))
        if woken is not None:
            self.add(key, woken)
