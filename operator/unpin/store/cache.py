"""Which deleted copies are worth keeping, as bases for page deltas."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress

from unpin.api.agent import Holding
from unpin.store.copy import Copy

MAX_COPIES = 1000
MAX_COPIES_OF_AN_ACTOR = 2  # older ones share few pages with its next snapshot


def surplus(copies: Sequence[Copy], keep_bytes: int, pinned: Container[Copy] = ()) -> list[Copy]:
    """Return the cached copies to evict, so that the newest fit. A file that is kept anyway takes no room."""
    cached = [copy for copy in copies if copy.state is Holding.CACHED and copy not in pinned]
    held = live_inodes(copies) | _inodes(copy for copy in copies if copy in pinned)
    evicted, kept, room = [], Counter[str](), MAX_COPIES
    for copy in sorted(cached, key=_cached_at, reverse=True):
        actor = copy.origin.actor_uid if copy.origin else copy.id
        # Without a manifest, as a crash may leave a draft, it is no base and its size is unknown.
        if copy.digest and kept[actor] < MAX_COPIES_OF_AN_ACTOR:
            keep_bytes, room = keep_bytes - max(copy.size_bytes - _bytes_in(copy, held), 1), room - 1
            if keep_bytes >= 0 and room >= 0:
                kept[actor] += 1
                held |= _inodes([copy])
                continue
        evicted.append(copy)
    return evicted


def evictable_bytes(copies: Sequence[Copy]) -> int:
    """Return what emptying the cache would free. A clone and its original share all files, so neither counts."""
    total, held = 0, live_inodes(copies)
    for copy in copies:
        if copy.state is Holding.CACHED and _stands_alone(copy):
            total += max(copy.data_bytes - _bytes_in(copy, held), 0)
            held |= _inodes([copy])
    return total


def live_inodes(copies: Iterable[Copy]) -> set[int]:
    """Return the shareable files that emptying the cache would leave."""
    return _inodes(copy for copy in copies if copy.state is not Holding.CACHED)


def _inodes(copies: Iterable[Copy]) -> set[int]:
    return {inode.number for copy in copies for inode in copy.inodes.values()}


def _bytes_in(copy: Copy, inodes: set[int]) -> int:
    return sum(inode.data_bytes for inode in copy.inodes.values() if inode.number in inodes)


def _stands_alone(copy: Copy) -> bool:
    with suppress(OSError):
        return (copy.path.parent / "hints").stat().st_nlink == 1
    return False


def _cached_at(copy: Copy) -> int:
    with suppress(OSError):
        return (copy.path.parent / "cached").stat().st_mtime_ns
    return 0
