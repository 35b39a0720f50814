"""Finds pages by their content in copies that this node already has."""

from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from unpin.store import Copy, Store, StoreError
from unpin.store.directory import CopyDirectory
from unpin.store.manifest import Header
from unpin.store.pages import PAGE, Hints, Mask, PageFiles, PageMap
from unpin.store.sharing import shareable_in

MAX_BASES = 4
MAX_INDEXED_PAGES = 2 << 20  # 8 GiB of pages in 24 MiB of memory

_HINTS_AT_ONCE = 1 << 17
_MAX_GAP_PAGES = 16  # reading so many needless pages costs about as much as one more call


class Base(NamedTuple):
    """A local copy whose pages can be looked up by their hints."""

    root: bytes
    pages: PageMap
    hints: Hints  # sorted
    numbers: NDArray[np.uint32]  # the page that each hint belongs to

    @classmethod
    def load(cls, store: Store, copy: Copy, limit: int, skipped: Container[int] = ()) -> Self:
        """Index up to `limit` pages, and none in the shared files whose inodes are `skipped`."""
        directory, pages = CopyDirectory(copy.path.parent), store.read_manifest(copy).pages
        left_out = [
            file.pages
            for path, file in shareable_in(pages).items()
            if path in copy.inodes and copy.inodes[path].number in skipped
        ]
        room = min(limit, pages.page_count - sum(map(len, left_out)))
        hints, numbers, count = np.empty(room, np.uint64), np.empty(room, np.uint32), 0
        for first in range(0, pages.page_count, _HINTS_AT_ONCE):
            some = directory.read_hints(first, min(_HINTS_AT_ONCE, pages.page_count - first))
            for span in left_out:
                some[max(span.start - first, 0) : max(span.stop - first, 0)] = 0
            used = np.flatnonzero(some)[: room - count]
            hints[count : count + len(used)] = some[used]
            numbers[count : count + len(used)] = used + first
            count += len(used)
        order = np.argsort(hints[:count])
        return cls(directory.root, pages, hints[order], numbers[order])


def _candidates(store: Store, header: Header, named: Iterable[str]) -> Iterator[Copy]:
    """Yield the local copies that may share pages with a snapshot, best first."""
    # A damaged copy of the snapshot itself is the best base of all.
    yield from filter(None, (store.get(header.namespace, id) for id in (header.id, *named)))
    if header.origin:
        actor = (header.namespace, header.origin.actor_uid)
        own = [
            copy
            for copy in store.copies()
            if copy.origin and (copy.namespace, copy.origin.actor_uid) == actor
        ]
        yield from sorted(own, key=lambda copy: copy.arrived_ns, reverse=True)


def choose_bases(
    store: Store, header: Header, named: Iterable[str], skipped: Iterable[int] = ()
) -> list[Base]:
    """Index the best local copies, up to MAX_BASES of them and MAX_INDEXED_PAGES in all.

    A file that several share is indexed once, and not at all if its inode is `skipped`.
    """
    bases: list[Base] = []
    room, seen = MAX_INDEXED_PAGES, set(skipped)
    for copy in {copy.id: copy for copy in _candidates(store, header, named)}.values():
        if len(bases) == MAX_BASES or not room:
            break
        with suppress(StoreError, OSError):  # a base only saves time
            if len((base := Base.load(store, copy, room, seen)).hints):
                bases.append(base)
                room -= len(base.hints)
                seen.update(inode.number for inode in copy.inodes.values())
    return bases


class Match(NamedTuple):
    """Where a chunk's pages can be had.

    Runs are read in order. One may span pages that a later run, the source or zeros then replace.
    """

    hints: Hints
    wanted: Mask  # from the source
    local: list[tuple[int, int, int, int]]  # runs, as (base, its page, page in the chunk, count)


def match(bases: list[Base], hints: Hints) -> Match:
    """Work out which of a chunk's pages the bases have, and which the source must send."""
    wanted = hints != 0
    local: list[tuple[int, int, int, int]] = []
    for index, base in enumerate(bases):
        sought = wanted.nonzero()[0]
        places = base.hints[:-1].searchsorted(hints[sought])
        is_there = base.hints[places] == hints[sought]
        found = sought[is_there]
        if not len(found):
            continue
        wanted[found] = False
        shifts = base.numbers[places[is_there]] - found
        gap = 0 if local else _MAX_GAP_PAGES  # a gap could hold an earlier base's pages
        breaks = ((found[1:] - found[:-1] > gap + 1) | (shifts[1:] != shifts[:-1])).nonzero()[0].tolist()
        for first, last in zip([0, *(at + 1 for at in breaks)], [*breaks, len(found) - 1], strict=True):
            start = int(found[first])
            local.append((index, start + int(shifts[first]), start, int(found[last]) + 1 - start))
    return Match(hints, wanted, local)


def read_local(files: list[PageFiles], found: Match, into: memoryview) -> None:
    # If a base is damaged or deleted meanwhile, the chunk fails its hash and is fetched whole.
    with suppress(StoreError, OSError):
        for base, page, start, count in found.local:
            files[base].read_into(page, into[start * PAGE : (start + count) * PAGE])
