"""The pages that an address space still lacks, and where each is in its files."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple, Self

_START, _END = attrgetter("start"), attrgetter("end")


class Extent(NamedTuple):
    """Pages that follow each other both in memory and in the file."""

    start: int
    end: int
    offset: int
    file: int = 0  # its number among the files of its address space

    @property
    def size(self) -> int:
        return self.end - self.start

    def within(self, start: int, end: int) -> "Extent":
        start, end = max(start, self.start), min(end, self.end)
        return Extent(start, end, self.offset + start - self.start, self.file)

    def from_file(self, first: int, last: int) -> "Extent":
        """Return the part that lies between these offsets. Its size is not positive if there is none."""
        shift = self.start - self.offset
        return self.within(first + shift, last + shift)


class Missing:
    """Extents in the order of their addresses. No two overlap."""

    def __init__(self, extents: Iterable[Extent]) -> None:
        self._extents = list(extents)
        self.size = sum(extent.size for extent in self._extents)

    def copy(self) -> Self:
        return type(self)(self._extents)

    def first(self) -> int:
        return self._extents[0].start

    def at(self, address: int) -> Extent | None:
        index = bisect_right(self._extents, address, key=_END)
        if index < len(self._extents) and (extent := self._extents[index]).start <= address:
            return extent
        return None

    def has_any(self, start: int, end: int) -> bool:
        return bisect_right(self._extents, start, key=_END) < bisect_left(self._extents, end, key=_START)

    def around(self, address: int, first: int, last: int) -> list[Extent]:
        """Return what comes from between these offsets in the file of a missing address, at it and next to it."""
        middle = bisect_right(self._extents, address, key=_END)
        found, file = [], self._extents[middle].file
        for indexes in (range(middle, len(self._extents)), range(middle - 1, -1, -1)):
            for index in indexes:
                if (extent := self._extents[index]).file != file:
                    continue
                if (part := extent.from_file(first, last)).size <= 0:
                    break
                found.append(part)
        return found

    def take(self, start: int, end: int) -> list[Extent]:
        """Remove these addresses, and return what was missing there."""
        low, high = bisect_right(self._extents, start, key=_END), bisect_left(self._extents, end, key=_START)
        if start >= end or not (touched := self._extents[low:high]):
            return []
        sides = touched[0].within(touched[0].start, start), touched[-1].within(end, touched[-1].end)
        self._extents[low:high] = [side for side in sides if side.size > 0]
        taken = [extent.within(start, end) for extent in touched]
        self.size -= sum(extent.size for extent in taken)
        return taken

    def put(self, extents: Iterable[Extent], shift: int) -> None:
        """Add extents at addresses that are so much higher, in place of what was missing there."""
        for start, end, offset, file in extents:
            self.take(start + shift, end + shift)
            index = bisect_left(self._extents, start + shift, key=_START)
            self._extents.insert(index, Extent(start + shift, end + shift, offset, file))
            self.size += end - start
