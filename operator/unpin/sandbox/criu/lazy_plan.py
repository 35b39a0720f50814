"""Chooses the pages of a snapshot that CRIU leaves out of a lazy restore."""

import mmap
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from unpin.sandbox.changes import maps
from unpin.sandbox.criu.images import Image
from unpin.sandbox.criu.left_pages import LEFT, span_of
from unpin.sandbox.criu.messages import MemoryEntry, PagemapEntry
from unpin.sandbox.lazy.missing import Extent, Missing
from unpin.sandbox.linux.userfaultfd import PAGE

PAGE_FILES = "[di]*/pages-*.img"  # in data and in images
_CRIUS_FILES = "images/pages-*.img"

_LAZY = 2  # a flag of a pagemap's entry
_PLAIN, _HEAP = 1 | 1 << 9, 1 << 5  # a mapping's status: regular and anonymous
_MAP_GROWSDOWN, _MAP_LOCKED, _MAP_HUGETLB = 0x100, 0x2000, 0x40000
_NOT_FOR_FORKS = 1 << mmap.MADV_DONTFORK | 1 << 18  # and MADV_WIPEONFORK
_LEAST_FOR_A_PROCESS = 4 << 20
_SPARE_SHARE = 32  # of the limit, for page tables and the like

type Range = tuple[int, int]


@dataclass
class ProcessPlan:
    """What one process gets later."""

    file: str  # of the pages that CRIU wrote, in the snapshot
    left: list[maps.Map]  # of those that it left out of the dump
    pagemap: Image  # with only the pages that come later marked as lazy
    mappings: list[Range] = field(default_factory=list)
    extents: list[Extent] = field(default_factory=list)  # that come later, of `file`
    lazy_left: list[Range] = field(default_factory=list)
    eager_left: list[Range] = field(default_factory=list)

    @property
    def files(self) -> list[str]:
        """Those that the loader needs, by `Extent.file`."""
        return [self.file, *(each.file for each in self.left)] if self.extents or self.lazy_left else []

    def missing(self) -> Missing:
        extents = list(self.extents)
        for number, each in enumerate(self.left, 1):
            for start, end in self.lazy_left:
                extents += [Extent(*found, number) for found in each.extents(start, end)]
        return Missing(sorted(extents))


def headroom(snapshot: Path, memory_limit: int | None) -> int | None:
    """Return the bytes that the limit leaves once all pages are in."""
    if memory_limit is None:
        return None
    total = sum(path.stat().st_size for path in snapshot.glob(_CRIUS_FILES))
    total += sum(each.size for each in maps.read(snapshot, maps.memory_of("*")))
    return max(memory_limit - memory_limit // _SPARE_SHARE - total, 0) // PAGE * PAGE


def plan(images: Path, headroom: int | None) -> dict[int, ProcessPlan]:
    """Return a plan for each process that has memory, by pid.

    A process that forks in mid-load shares only the pages that it has by then. So no more is left out than would
    fit in the headroom a second time.
    """
    mappings = {
        int(re.sub(r"\D", "", path.name)): Image.parse(path.read_bytes(), MemoryEntry).entries[0].mappings
        for path in images.glob("mm-*.img")
    }
    owners = Counter((each.start, each.end) for found in mappings.values() for each in found)
    allowance = 1 << 62 if headroom is None else headroom
    plans = {}
    for pid, found in sorted(mappings.items()):
        pagemap = Image.parse((images / f"pagemap-{pid}.img").read_bytes(), PagemapEntry)
        number = pagemap.entries[0].address  # the head has the file's number there
        file, left = _CRIUS_FILES.replace("*", str(number)), maps.read(images.parent, maps.memory_of(pid))
        is_large = left or (images.parent / file).stat().st_size >= _LEAST_FOR_A_PROCESS
        # CRIU lets a parent and its child share again the pages of a mapping that both have.
        ranges = [
            (m.start, m.end) for m in found if is_large and _can_wait(m) and owners[m.start, m.end] == 1
        ]
        plans[pid] = ProcessPlan(file, left, pagemap, ranges)
        allowance -= _mark(plans[pid], allowance)
    return plans


def _can_wait(mapping: Any) -> bool:
    """Say whether it is ordinary memory. The kernel reads the stack for /proc, and would not wait for a page."""
    special = mapping.flags & (_MAP_GROWSDOWN | _MAP_LOCKED | _MAP_HUGETLB) or mapping.advice & _NOT_FOR_FORKS
    return mapping.status & ~_HEAP == _PLAIN and not special


def _mark(process: ProcessPlan, allowance: int) -> int:
    """Mark pages as lazy, up to so many bytes, and fill in the extents. Return how many bytes that were."""
    head, *entries = process.pagemap.entries
    process.pagemap.entries, extents = [head], process.extents
    offset = spent = 0
    for entry in entries:
        start, end = span_of(entry)
        lazy = []
        for first, last in _overlaps(process.mappings, start, end) if entry.flags & _LAZY else ():
            if size := min(last - first, allowance - spent):
                lazy.append((first, first + size))
                spent += size
        parts = [entry] if lazy == [(start, end)] else list(_split(start, end, lazy, entry.flags & ~_LAZY))
        process.pagemap.entries += parts
        if entry.flags & LEFT:
            process.lazy_left += lazy
            process.eager_left += (span_of(part) for part in parts if not part.flags & _LAZY)
        else:
            extents += (Extent(first, last, offset + first - start) for first, last in lazy)
            offset += end - start
    return spent


def _overlaps(ranges: list[Range], start: int, end: int) -> Iterator[Range]:
    for index in range(bisect_right(ranges, start, key=lambda each: each[1]), len(ranges)):
        if ranges[index][0] >= end:
            return
        yield max(start, ranges[index][0]), min(end, ranges[index][1])


def _split(start: int, end: int, lazy: list[Range], flags: int) -> Iterator[Any]:
    edges = [start, *(edge for each in lazy for edge in each), end]
    for index, (first, last) in enumerate(pairwise(edges)):
        if pages := (last - first) // PAGE:
            entry: Any = PagemapEntry()
            entry.address, entry.pages, entry.few_pages = first, pages, pages
            entry.flags = flags | (_LAZY if index % 2 else 0)
            yield entry
