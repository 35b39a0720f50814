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

from unpin.sandbox.criu.images import Image
from unpin.sandbox.criu.messages import MemoryEntry, PagemapEntry
from unpin.sandbox.lazy.missing import Extent
from unpin.sandbox.linux.userfaultfd import PAGE

PAGE_FILES = "images/pages-*.img"

_LAZY, _PRESENT = 2, 4  # flags of a pagemap's entry
_PLAIN, _HEAP = 1 | 1 << 9, 1 << 5  # a mapping's status: regular and anonymous
_MAP_GROWSDOWN, _MAP_LOCKED, _MAP_HUGETLB = 0x100, 0x2000, 0x40000
_NOT_FOR_FORKS = 1 << mmap.MADV_DONTFORK | 1 << 18  # and MADV_WIPEONFORK
_LEAST_FOR_A_PROCESS = 4 << 20
_SPARE_SHARE = 32  # of the limit, for page tables and the like

type Range = tuple[int, int]


@dataclass
class ProcessPlan:
    """What one process gets later."""

    file: str  # of its pages, in the snapshot
    pagemap: Image  # with only these pages marked as lazy
    mappings: list[Range]
    extents: list[Extent] = field(default_factory=list)


def headroom(snapshot: Path, memory_limit: int | None) -> int | None:
    """Return the bytes that the limit leaves once all pages are in."""
    if memory_limit is None:
        return None
    total = sum(path.stat().st_size for path in snapshot.glob(PAGE_FILES))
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
        file = PAGE_FILES.replace(
            "*", str(pagemap.entries[0].address)
        )  # the head has the file's number there
        is_large = (images.parent / file).stat().st_size >= _LEAST_FOR_A_PROCESS
        # CRIU lets a parent and its child share again the pages of a mapping that both have.
        ranges = [
            (m.start, m.end) for m in found if is_large and _can_wait(m) and owners[m.start, m.end] == 1
        ]
        plans[pid] = ProcessPlan(file, pagemap, ranges)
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
        start, end = entry.address, entry.address + (entry.pages or entry.few_pages) * PAGE
        lazy = []
        for first, last in _overlaps(process.mappings, start, end) if entry.flags & _LAZY else ():
            if size := min(last - first, allowance - spent):
                lazy.append((first, first + size))
                spent += size
                extents.append(Extent(first, first + size, offset + first - start))
        process.pagemap.entries += [entry] if lazy == [(start, end)] else _split(start, end, lazy)
        offset += end - start
    return spent


def _overlaps(ranges: list[Range], start: int, end: int) -> Iterator[Range]:
    for index in range(bisect_right(ranges, start, key=lambda each: each[1]), len(ranges)):
        if ranges[index][0] >= end:
            return
        yield max(start, ranges[index][0]), min(end, ranges[index][1])


def _split(start: int, end: int, lazy: list[Range]) -> Iterator[Any]:
    edges = [start, *(edge for each in lazy for edge in each), end]
    for index, (first, last) in enumerate(pairwise(edges)):
        if pages := (last - first) // PAGE:
            entry: Any = PagemapEntry()
            entry.address, entry.pages, entry.few_pages = first, pages, pages
            entry.flags = _PRESENT | (_LAZY if index % 2 else 0)
            yield entry
