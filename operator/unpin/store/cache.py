"""Which deleted copies are worth keeping, as bases for page deltas."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from unpin.api.agent import Holding
from unpin.store.copy import Copy

MAX_COPIES = 1000
MAX_COPIES_OF_AN_ACTOR = 2  # older ones share few pages with its next snapshot


def surplus(copies: Iterable[Copy], keep_bytes: int) -> list[Copy]:
    """Return the cached copies to evict, so that the newest fit."""
    cached = sorted((copy for copy in copies if copy.state is Holding.CACHED), key=_cached_at, reverse=True)
    evicted, kept, room = [], Counter[str](), MAX_COPIES
    for copy in cached:
        actor = copy.origin.actor_uid if copy.origin else copy.id
        if kept[actor] < MAX_COPIES_OF_AN_ACTOR:
            keep_bytes, room = keep_bytes - max(copy.size_bytes, 1), room - 1
            if keep_bytes >= 0 and room >= 0:
                kept[actor] += 1
                continue
        evicted.append(copy)
    return evicted


def evictable_bytes(copies: Iterable[Copy]) -> int:
    """Return what emptying the cache would free. A clone and its original share files, so neither counts."""
    return sum(copy.data_bytes for copy in copies if copy.state is Holding.CACHED and _stands_alone(copy))


def _stands_alone(copy: Copy) -> bool:
    with suppress(OSError):
        return (copy.path.parent / "hints").stat().st_nlink == 1
    return False


def _cached_at(copy: Copy) -> int:
    with suppress(OSError):
        return (copy.path.parent / "cached").stat().st_mtime_ns
    return 0
