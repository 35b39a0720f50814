"""A node's copies of snapshots."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from unpin.api.agent import Origin
from unpin.store.copy import Copy


class Space(NamedTuple):
    total_bytes: int
    free_bytes: int


class Store:
    """Safe to call from any thread. `copies` and `get` answer from memory; run the rest on a thread."""

    disk: str

    def __init__(self, root: Path, keys: Sequence[bytes], *, cache_bytes: int = 2 << 30) -> None:
        """Open or make the store in `root`/store. The first key signs, and any of them verifies."""
        raise NotImplementedError

    def copies(self) -> list[Copy]:
        raise NotImplementedError

    def get(self, namespace: str, id: str) -> Copy | None:
        raise NotImplementedError

    def stage(self, namespace: str, id: str) -> Path:
        """Make an empty directory to write a snapshot into, in place of any earlier attempt."""
        raise NotImplementedError

    def commit(self, namespace: str, id: str, origin: Origin | None) -> Copy:
        """Seal what was staged and sync it to disk. With no origin it is adopted files."""
        raise NotImplementedError

    def discard(self, namespace: str, id: str) -> None:
        """Remove what was staged, or what an unfinished transfer left."""
        raise NotImplementedError

    def verify(self, namespace: str, id: str, digest: str, *, restorable: bool = True) -> Copy:
        """Check every byte. A copy that fails is marked damaged, and DamagedError is raised."""
        raise NotImplementedError

    def promote(self, namespace: str, id: str, digest: str) -> Copy:
        """Make a cached or damaged copy verified again, if every byte checks."""
        raise NotImplementedError

    def mark_damaged(self, namespace: str, id: str, message: str) -> Copy | None:
        raise NotImplementedError

    def delete(self, namespace: str, id: str, *, keep_cached: bool = False) -> list[Copy]:
        """Delete a copy and its partials, or cache it. Returns all that left the store, evictions too."""
        raise NotImplementedError

    def trim_cache(self, keep_bytes: int) -> list[Copy]:
        """Evict the oldest cached copies until the rest fit, and return them."""
        raise NotImplementedError

    def clean(self, idle_seconds: float = 3600) -> None:
        """Remove what crashes left, and unfinished transfers idle for so long. Safe at any time."""
        raise NotImplementedError

    def space(self) -> Space:
        raise NotImplementedError
