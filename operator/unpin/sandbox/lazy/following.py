"""Reads the events of an actor's address spaces, and freezes the actor where it would otherwise outrun them."""

import time
from collections.abc import Iterator
from typing import Protocol

from unpin.sandbox.lazy.space import Space
from unpin.sandbox.linux.userfaultfd import Event

_EVENTS_AT_ONCE = 16
# Past these, the actor stands still until the rest is in, so that it cannot keep the loader for ever.
_MOST_FORKS, _MOST_SECONDS_HELD_UP = 256, 2.0


class Brake(Protocol):
    def freeze(self) -> None:
        """Keep every thread from coming back from the kernel. It can be repeated."""

    def thaw(self) -> None: ...


class Follower:
    """`headroom` is the memory that forks may take for pages that they cannot share, or None if there is no limit."""

    def __init__(self, headroom: int | None) -> None:
        self.brake: Brake | None = None  # once the actor may run
        self._headroom, self._forks, self._held_up, self._is_held = headroom, 0, 0.0, False

    def follow(self, space: Space) -> Iterator[Space]:
        """Read and apply some events, and yield the space of each fork."""
        for _ in range(_EVENTS_AT_ONCE):
            # An event shows its kind only when it is read, and its thread could then fork again at once.
            if not self._has_room_for(2 * space.missing.size) and not space.faults.is_settled():
                yield from self._apply_frozen(space, [])
            elif not (event := space.faults.read()):
                return
            elif space.moves_missing_pages(event):
                yield from self._apply_frozen(space, [event])
            else:
                yield from self._apply(space, [event])

    def count_delay(self, seconds: float) -> None:
        """Note that the actor's changes to its mappings have held up the load."""
        self._held_up += seconds
        if self._held_up > _MOST_SECONDS_HELD_UP:
            self._hold()

    def note_end(self, space: Space) -> None:
        """Note that a process has ended, or executed another program, before it had all its pages."""
        if self._headroom is not None:
            self._headroom += space.own_copy

    def release(self) -> None:
        """Let the actor go on, now that it has every page."""
        if self.brake and self._is_held:
            self.brake.thaw()

    def _apply_frozen(self, space: Space, events: list[Event]) -> list[Space]:
        began = time.monotonic()
        if self.brake:
            self.brake.freeze()
        children = self._apply(space, [*events, *space.all_under_way()])
        self.count_delay(time.monotonic() - began)
        if self.brake and not self._is_held:
            self.brake.thaw()
        return children

    def _apply(self, space: Space, events: list[Event]) -> list[Space]:
        for child in (children := space.apply(events)):
            child.own_copy = child.missing.size
            self._forks += 1
            if self._headroom is not None:
                self._headroom -= child.own_copy
            if self._forks > _MOST_FORKS or not self._has_room_for(child.own_copy):
                self._hold()
        return children

    def _has_room_for(self, size: int) -> bool:
        return self._headroom is None or size <= self._headroom

    def _hold(self) -> None:
        if self.brake:
            self.brake.freeze()  # again if it is held already, for a child that was born as it was frozen
            self._is_held = True
