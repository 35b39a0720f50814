"""The one queue of keys to reconcile. It reads no clock, so that it runs on virtual time too."""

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
    """Return the namespace in whose turn the key is taken. Each kind of chore counts as one namespace."""
    return key.kind if isinstance(key, Chore) else key.namespace


class _Line:
    """The ready keys of one urgency, first in and first out within each namespace.

    Namespaces take turns, so that one with many keys does not delay another.
    """

    def __init__(self) -> None:
        # A plain dict takes ever longer to find its first key as keys are removed from the front.
        self._namespaces: OrderedDict[str, OrderedDict[Subject, None]] = OrderedDict()

    def __len__(self) -> int:
        return sum(map(len, self._namespaces.values()))

    def __bool__(self) -> bool:
        return bool(self._namespaces)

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
    """The keys that wait for a reconcile. Each is in it once, and is not taken again until it is `done`."""

    def __init__(self) -> None:
        self.on_work: Callable[[], None] = lambda: None
        self._ready = [_Line() for _ in Urgency]
        self._active: dict[Subject, Urgency | None] = {}  # each with the urgency of any wake meanwhile
        self._timers: list[tuple[float, Subject]] = []
        self._due: dict[Subject, tuple[float, Urgency]] = {}
        self._resting: dict[Subject, float] = {}

    def __len__(self) -> int:
        return sum(map(len, self._ready)) + len(self._active)

    @property
    def active(self) -> int:
        return len(self._active)

    def add(self, key: Subject, urgency: Urgency) -> None:
        """Make a key ready, or more urgent. If it is being reconciled or rests, that happens afterwards."""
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
        """Add a key at a later time, unless it is due sooner already."""
        if at < self._due.get(key, (inf,))[0]:
            self._due[key] = at, urgency
            heappush(self._timers, (at, key))
            self.on_work()

    def next_timer(self) -> float:
        return self._timers[0][0] if self._timers else inf

    def most_urgent(self, now: float) -> Urgency | None:
        """Return the urgency of the most urgent key that could be taken now, or None if there is no such key."""
        self._fire_timers(now)
        return next((urgency for urgency in Urgency if self._ready[urgency]), None)

    def take(self, now: float, least: Urgency = Urgency.BACKGROUND) -> Subject | None:
        """Take the most urgent key, unless it is less urgent than `least`."""
        urgency = self.most_urgent(now)
        return self.take_of(urgency) if urgency is not None and urgency <= least else None

    def take_of(self, urgency: Urgency) -> Subject | None:
        """Take the next key that has exactly this urgency."""
        if key := self._ready[urgency].pop():
            self._activate(key)
        return key

    def take_key(self, key: Subject, urgency: Urgency) -> bool:
        """Take this very key if it is ready with this urgency, and return whether it was."""
        if key not in self._ready[urgency]:
            return False
        self._ready[urgency].discard(key)
        self._activate(key)
        return True

    def done(self, key: Subject, rest_until: float | None = None) -> None:
        """Give back a key whose reconcile has ended. It cannot be taken again before `rest_until`."""
        woken = self._active.pop(key)
        if rest_until is not None:
            self._resting[key] = rest_until
            heappush(self._timers, (rest_until, key))
        if woken is not None:
            self.add(key, woken)

    def _activate(self, key: Subject) -> None:
        self._active[key] = None
        self._due.pop(key, None)  # the decision says anew when to look again

    def _fire_timers(self, now: float) -> None:
        while self._timers and self._timers[0][0] <= now:
            at, key = heappop(self._timers)
            if self._resting.get(key, inf) <= now:
                del self._resting[key]
            if self._due.get(key, (inf,))[0] == at:
                self.add(key, self._due.pop(key)[1])
