"""One address space whose pages are being loaded. It follows what the process does to its mappings meanwhile."""

import time
from collections.abc import Iterator

from unpin.sandbox.engine import SandboxError
from unpin.sandbox.lazy.missing import Extent, Missing
from unpin.sandbox.lazy.page_file import PageFile
from unpin.sandbox.linux.userfaultfd import PAGE, Changing, Event, Faults, Kind

_SETTLES_WITHIN, _SETTLING_POLL = 30, 0.0002


def _may_have_returned(first: Event, events: list[Event]) -> bool:
    """Say whether it is a move that did not wait to report an unmapping too, as with MREMAP_DONTUNMAP."""
    unmappings = (event for event in events if event.kind is Kind.UNMAP)
    return first.kind is Kind.MOVE and not any(each.start <= first.start < each.end for each in unmappings)


class Space:
    """`pid` is the process's in the snapshot, or None for one that was forked since."""

    def __init__(self, faults: Faults, missing: Missing, files: list[PageFile], pid: int | None) -> None:
        self.faults, self.missing, self.files, self.pid = faults, missing, files, pid
        self.own_copy = (
            0  # of a fork: the bytes that it would have shared with its parent after an eager restore
        )
        self.waiting: dict[int, None] = {}  # the pages that threads wait for, oldest first

    def moves_missing_pages(self, event: Event) -> bool:
        return event.kind is Kind.MOVE and self.missing.has_any(event.start, event.end)

    def all_under_way(self) -> Iterator[Event]:
        """Read events until no change is under way. The process must be frozen, or it would begin more."""
        deadline = time.monotonic() + _SETTLES_WITHIN
        while time.monotonic() < deadline:
            if event := self.faults.read():
                yield event
            elif self._is_settled_or_gone():
                return
            else:
                time.sleep(_SETTLING_POLL)
        raise SandboxError("a process of the actor did not finish moving its memory")

    def _is_settled_or_gone(self) -> bool:
        try:
            return self.faults.is_settled()
        except ProcessLookupError:  # a fork that it has just made may live on
            return True

    def apply(self, events: list[Event]) -> list["Space"]:
        """Apply events that were under way together, and return the spaces of the forks among them.

        The kernel may report them in any order: the unmapping that freed a place can come after a move to it.
        But none of the moves has returned yet, so every event is about what was there before them.
        """
        if len(events) > 1 and _may_have_returned(events[0], events):
            return self.apply(events[:1]) + self.apply(events[1:])
        children = [
            Space(Faults(event.target), self.missing.copy(), self.files, None)
            for event in events
            if event.kind is Kind.FORK
        ]
        moves = [
            (self.missing.take(event.start, event.end), event.target - event.start)
            for event in events
            if event.kind is Kind.MOVE
        ]
        for event in events:
            if event.kind is Kind.FAULT:
                self.waiting[event.start] = None
            elif event.kind in (Kind.DISCARD, Kind.UNMAP):
                self.missing.take(event.start, event.end)
        for space in (self, *children):
            for extents, shift in moves:
                space.missing.put(extents, shift)
        return children

    def chunk_of(self, address: int) -> tuple[PageFile, int] | None:
        """Return the file that has this page and the chunk of it, or None if the page is not missing."""
        if not (extent := self.missing.at(address)):
            return None
        file = self.files[extent.file]
        return file, file.chunk_at(extent.offset + address - extent.start)

    def load(self, address: int, *, alone: bool = False) -> bool:
        """Fill a page, and with it those from the same chunk. False if the chunk cannot be had just now."""
        if not (place := self.chunk_of(address)):
            self.faults.fill_with_zeros(address)
            return True
        file, chunk = place
        if (source := file.read(chunk)) is None:
            return False
        first, last = file.span(chunk)
        extents = self.missing.around(address, first, last)
        for extent in [extents[0].within(address, address + PAGE)] if alone else extents:
            self._fill(extent, source + extent.offset - first)
        return True

    def _fill(self, extent: Extent, source: int) -> None:
        at, most = extent.start, extent.size
        while at < extent.end:
            try:
                done = self.faults.fill(at, source + at - extent.start, min(most, extent.end - at))
            except FileNotFoundError:
                if most > PAGE:  # it may lie in several mappings
                    most = PAGE
                    continue
                if not self.faults.is_settled():
                    raise Changing from None
                done = PAGE  # it went with no event, as with MADV_DONTFORK
            self.missing.take(at, at + done)
            at += done
