"""The copies that a node holds, and the room that they leave. This is the only code that deletes one."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import structlog

from unpin.api.agent import Holding
from unpin.store import cache, disk, drafts
from unpin.store.copy import Copy, load
from unpin.store.errors import (
    DiskFullError,
    TooLargeError,
)
from unpin.store.layout import Layout, name_of, parse_name
from unpin.store.manifest import Keyring
from unpin.store.space import NO_WATERMARKS, Reservation, Reservations, Space, Watermarks

log = structlog.get_logger(__name__)

DEFAULT_CACHE_BYTES = 2 << 30
PRESSED_IDLE_SECONDS = 60  # how long a partial copy is kept when the disk is short of space


class Holdings:
    """The part of a `Store` that lists copies, removes them and reserves space."""

    def __init__(
        self,
        root: Path,
        keys: Sequence[bytes],
        *,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
        watermarks: Watermarks = NO_WATERMARKS,
    ) -> None:
        """Open or make the store in `root`/store. The first key signs, and any of them verifies."""
        # Both are called on any thread.
        self.on_evicted: Callable[[Copy], None] = lambda _: None  # to make room, or as an outdated draft
        self.on_marked: Callable[[Copy], None] = lambda _: None
        self.pins = drafts.Pins()
        self.times_freed = 0  # by `make_room`
        self._reservations = Reservations(lambda: self.space(), watermarks)
        self._keyring = Keyring(keys)
        self._layout = Layout(root)
        self._cache_bytes = cache_bytes
        self._lock = threading.Lock()
        self._making_room = threading.Lock()
        self._removed = threading.Condition()  # notified as each path in the trash is done with
        self._in_use: set[Path] = set()  # what `clean` must leave: it is being written, or being removed
        self._copies = {
            name: self._load(*address)
            for name in os.listdir(self._layout.copies)
            if (address := parse_name(name))
        }
        self.disk, self.imports = self._layout.disk, self._layout.imports

    def copies(self) -> list[Copy]:
        return list(self._copies.values())

    def get(self, namespace: str, id: str) -> Copy | None:
        return self._copies.get(f"{namespace}.{id}")

    def partials(self) -> list[tuple[str, str]]:
        """Return the namespace and id of each copy that is partly fetched."""
        return [address for name in os.listdir(self._layout.partial) if (address := parse_name(name))]

    def space(self) -> Space:
        found = os.statvfs(self._layout.top)
        return Space(
            found.f_blocks * found.f_frsize, found.f_bavail * found.f_frsize, found.f_files, found.f_ffree
        )

    def reserve(self, size_bytes: int, *, vital: bool = False, files: int = 0) -> Reservation:
        """Set space aside, at the cost of the cache if need be. A vital write may pass the watermark.

        If the bytes would not fit even without the cache, the cache is kept and TooLargeError is raised.
        """
        if not self._could_fit(size_bytes, vital=vital):
            try:
                return self._reservations.take(size_bytes, vital=vital, files=files)
            except DiskFullError as error:
                raise TooLargeError(str(error)) from error
        if vital and self._reservations.is_above_watermark(size_bytes):
            self.make_room()  # a cache is not worth the kubelet's evictions
        try:
            return self._reservations.take(size_bytes, vital=vital, files=files)
        except DiskFullError:
            self.make_room()
            return self._reservations.take(size_bytes, vital=vital, files=files)

    def is_full(self) -> bool:
        """Say whether the disk is above its high watermark, after emptying the cache if it was."""
        if not self._reservations.is_above_watermark():
            return False
        self.make_room()
        return self._reservations.is_above_watermark()

    def room(self) -> int:
        """Return the bytes that vital writes could still take, at the cost of the cache."""
        return self._reservations.room(cache.evictable_bytes(self.copies()))

    def require_floor(self) -> None:
        """Raise DiskFullError if the disk is below its floor, even without the cache."""
        try:
            self._reservations.require_floor()
        except DiskFullError:
            self.make_room()
            self._reservations.require_floor()

    def discard(self, namespace: str, id: str) -> None:
        """Remove what was staged, or what an unfinished transfer left."""
        name = name_of(namespace, id)
        with self._changing() as garbage:
            garbage += self._layout.throw_away(self._layout.staging / name, self._layout.partial / name)
            self._in_use.discard(self._layout.staging / name)

    def delete(self, namespace: str, id: str, *, keep_cached: bool = False) -> list[Copy]:
        """Delete a copy and its partials, or cache it. Returns all that left the store, evictions too."""
        self.discard(namespace, id)
        with self._changing() as garbage:
            copy = self.get(namespace, id)
            if copy is None:
                return []
            may_cache = keep_cached and copy.state is not Holding.DAMAGED and not copy.is_draft
            if may_cache and copy.size_bytes <= self._cache_bytes:
                with suppress(OSError):  # on a full disk, deleting is the better outcome
                    disk.write_synced(copy.path.parent / "cached", b"")
                    copy = self._record(replace(copy, state=Holding.CACHED))
                if copy.state is Holding.CACHED:
                    return self._drop(self._surplus(), garbage)
            dropped = self._drop([copy], garbage)
            # The files that it shared may now count against the cache.
            return dropped + self._drop(self._surplus() if copy.inodes else [], garbage)

    def trim_cache(self, keep_bytes: int | None = None) -> list[Copy]:
        """Evict the oldest cached copies until the rest fit, and return them.

        By default they must fit in the cache's size, and pinned drafts stay until they are outdated.
        """
        with self._changing() as garbage:
            if keep_bytes is not None:
                return self._drop(cache.surplus(self.copies(), keep_bytes), garbage)
            return self._drop(self._outdated_drafts(), garbage) + self._drop(self._surplus(), garbage)

    def clean(self, idle_seconds: float = 3600) -> bool:
        """Empty the trash, and remove what a crash left staged, and partial copies unused for so long.

        Returns whether there was anything to remove.
        """
        with self._changing() as garbage:
            garbage += set(self._layout.trash.iterdir()) - self._in_use
            for path in {*self._layout.staging.iterdir(), *self._layout.partial.iterdir()} - self._in_use:
                resumable = path.parent == self._layout.partial
                if not resumable or time.time() - path.lstat().st_mtime >= idle_seconds:
                    garbage += self._layout.throw_away(path)
        return bool(garbage)

    def make_room(self) -> None:
        """Remove all that nothing relies on. Wait too for what other threads are removing just now."""
        with self._making_room:
            evicted = self.trim_cache(0)
            for copy in evicted:
                self.on_evicted(copy)
            if self.clean(PRESSED_IDLE_SECONDS) or evicted:
                self.times_freed += 1
        with self._removed:
            under_way = {path for path in self._in_use.copy() if path.parent == self._layout.trash}
            self._removed.wait_for(lambda: under_way.isdisjoint(self._in_use.copy()))

    def _could_fit(self, size_bytes: int, *, vital: bool) -> bool:
        """Say whether `make_room` might free enough. If that is unsure, the answer is yes."""
        if not self._reservations.lacking_bytes(size_bytes, vital=vital):
            return True
        with self._making_room:
            cached = [copy.path.parent for copy in self.copies() if copy.state is Holding.CACHED]
            try:
                unfinished = {*self._layout.staging.iterdir(), *self._layout.partial.iterdir()} - self._in_use
                trees = [*cached, *unfinished, self._layout.trash]
                removable = disk.freed_by_removing(trees, cache.live_inodes(self.copies()))
            except OSError:  # something is being removed
                return True
            return self._reservations.lacking_bytes(size_bytes, vital=vital) <= removable

    @contextmanager
    def _changing(self) -> Iterator[list[Path]]:
        """Hold the lock, and afterwards remove what was put in the list."""
        garbage: list[Path] = []
        with self._lock:
            yield garbage
            self._in_use.update(garbage)
        for path in garbage:
            try:
                disk.remove(path)
            except OSError as error:  # the change itself stands, and `clean` tries again
                log.warning("cannot empty the trash", error=str(error))
            finally:
                with self._removed:
                    self._in_use.discard(path)
                    self._removed.notify_all()

    def _load(self, namespace: str, id: str) -> Copy:
        return load(self._layout.copies / f"{namespace}.{id}", self._keyring, namespace, id)

    def _surplus(self) -> list[Copy]:
        return cache.surplus(self.copies(), self._cache_bytes, self.pins)

    def _outdated_drafts(self) -> list[Copy]:
        return [draft for draft in drafts.outdated(self.copies()) if not self.pins.is_being_read(draft)]

    def _record(self, copy: Copy) -> Copy:
        self._copies[name_of(copy.namespace, copy.id)] = copy
        return copy

    def _drop(self, copies: list[Copy], garbage: list[Path]) -> list[Copy]:
        for copy in copies:
            garbage += self._layout.throw_away(copy.path.parent)
            del self._copies[name_of(copy.namespace, copy.id)]
            self.pins.remove(copy)
        if not all(copy.is_draft for copy in copies):  # a draft that a crash brings back does no harm
            disk.sync(self._layout.copies)
        return copies
