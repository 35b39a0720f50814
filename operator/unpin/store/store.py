"""A node's copies of snapshots. This is the only code that adds one, changes its state or deletes it."""

import errno
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import structlog

from unpin.api.agent import Holding, Origin
from unpin.store import cache, disk
from unpin.store.copy import Copy
from unpin.store.deferring import Deferring
from unpin.store.directory import CopyDirectory
from unpin.store.errors import (
    CopyMissingError,
    DamagedError,
    DiskFullError,
    RefusedError,
    TooLargeError,
    UnreadableError,
)
from unpin.store.layout import Layout, name_of, parse_name
from unpin.store.manifest import Contents, Keyring, Manifest
from unpin.store.partial import Partial
from unpin.store.space import NO_WATERMARKS, Reservation, Reservations, Space, Watermarks
from unpin.store.tree import explained

log = structlog.get_logger(__name__)

DEFAULT_CACHE_BYTES = 2 << 30
PRESSED_IDLE_SECONDS = 60  # how long a partial copy is kept when the disk is short of space

# Other errors, such as a lack of memory or of descriptors, say nothing about the copy.
_DAMAGE = {
    *(errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENXIO, errno.ESPIPE),
    *(errno.EIO, errno.EBADMSG, errno.EUCLEAN),
}


class Store:
    """The copies on this node's disk. It is safe to call from any thread.

    `copies` and `get` answer from memory. The other methods block, so run them on a thread.
    """

    def __init__(
        self,
        root: Path,
        keys: Sequence[bytes],
        *,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
        watermarks: Watermarks = NO_WATERMARKS,
    ) -> None:
        """Open or make the store in `root`/store. The first key signs, and any of them verifies."""
        self.on_evicted: Callable[[Copy], None] = lambda _: None  # to make room; called on any thread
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

    def stage(self, namespace: str, id: str) -> Path:
        """Make an empty directory to write a snapshot into, in place of any earlier attempt."""
        staged = CopyDirectory(self._layout.staging / name_of(namespace, id))
        with self._changing() as garbage:
            self._refuse_to_replace(namespace, id)
            garbage += self._layout.throw_away(staged.path)
            staged.files.mkdir(parents=True)
            self._in_use.add(staged.path)
        return staged.files

    @contextmanager
    def staging(self, namespace: str, id: str) -> Iterator[CopyDirectory]:
        """Stage a snapshot as `stage` does, and discard what was written if the block fails."""
        staged = CopyDirectory(self.stage(namespace, id).parent)
        try:
            yield staged
        except BaseException:
            self.discard(namespace, id)
            raise

    def commit(self, namespace: str, id: str, origin: Origin | None, known: Contents | None = None) -> Copy:
        """Seal what was staged and sync it to disk. With no origin it is adopted files.

        Nothing may write to the files any more. After an error they are still staged.
        `known` is for files that the caller has already checked and synced.
        """
        staged = CopyDirectory(self._layout.staging / name_of(namespace, id))
        if not staged.path.exists():
            return self._require(namespace, id)  # a repeat
        contents = known or staged.seal(outside_links=origin is not None)
        disk.write_synced(staged.manifest, self._keyring.encode(namespace, id, origin, contents))
        return self._install(staged.path, namespace, id)

    @contextmanager
    def receive(
        self, namespace: str, id: str, digest: str, encoded_manifest: bytes, *, vital: bool = False
    ) -> Iterator[Partial]:
        """Begin or continue a copy that comes from elsewhere. Finish it, then `commit_received`."""
        manifest = self._keyring.decode(encoded_manifest, namespace, id, digest)
        directory = CopyDirectory(self._layout.partial / name_of(namespace, id))
        with self._lock:
            if directory.path in self._in_use:
                raise RefusedError("the copy is already being fetched")
            self._in_use.add(directory.path)
        try:
            resumed = directory.manifest.exists() and directory.read_manifest() == encoded_manifest
            if not resumed:
                disk.remove(directory.path)
            header, existing = manifest.header, self.get(namespace, id)
            needed = max(header.data_bytes - (disk.usage(directory.path) if resumed else 0), 0)
            repair = bool(existing and existing.state is Holding.DAMAGED)
            files = 0 if resumed else len(manifest.entries)
            with self.reserve(needed, vital=vital or repair, files=files) as reservation:
                if not resumed:
                    directory.path.mkdir()
                    disk.write_synced(directory.manifest, encoded_manifest)
                partial = Partial(directory, manifest, resumed=resumed)
                reservation.share_written = lambda: partial.done_bytes() / max(header.size_bytes, 1)
                yield partial
        finally:
            with suppress(FileNotFoundError):
                os.utime(directory.path)  # it is idle from now
            self._in_use.discard(directory.path)

    def commit_received(self, partial: Partial) -> Copy:
        if not partial.finished:
            raise RefusedError("the copy is not finished")
        header = partial.manifest.header
        return self._install(partial.directory.path, header.namespace, header.id)

    def discard(self, namespace: str, id: str) -> None:
        """Remove what was staged, or what an unfinished transfer left."""
        name = name_of(namespace, id)
        with self._changing() as garbage:
            garbage += self._layout.throw_away(self._layout.staging / name, self._layout.partial / name)
            self._in_use.discard(self._layout.staging / name)

    def verify(self, namespace: str, id: str, digest: str, *, restorable: bool = True) -> Copy:
        """Check every byte. A copy that fails is marked damaged, and DamagedError is raised.

        RefusedError means another digest, or adopted files where `restorable` is asked for.
        """
        copy = self._require_undamaged(namespace, id)
        self._check(copy, digest, restorable=restorable)
        return copy

    def verify_except(self, namespace: str, id: str, digest: str, deferring: Deferring) -> Manifest:
        """Do as `verify` does, but leave the deferred chunks for the caller to check against the manifest."""
        return self._check(
            self._require_undamaged(namespace, id), digest, restorable=True, deferring=deferring
        )

    def places(self, namespace: str, id: str) -> tuple[Path, Path]:
        """Return where a copy's files are once it is whole, and where they are while it arrives."""
        name = name_of(namespace, id)
        return CopyDirectory(self._layout.copies / name).files, CopyDirectory(
            self._layout.partial / name
        ).files

    def promote(self, namespace: str, id: str, digest: str) -> Copy:
        """Make a cached or damaged copy verified again, if every byte checks."""
        copy = self._require(namespace, id)
        self._check(copy, digest, restorable=False)
        with self._lock:
            if self.get(namespace, id) is not copy:
                raise CopyMissingError("the copy was deleted or changed while it was being checked")
            for marker in ("cached", "damaged"):
                (copy.path.parent / marker).unlink(missing_ok=True)
            disk.sync(copy.path.parent)
            return self._record(self._load(namespace, id))

    def read_manifest(self, copy: Copy) -> Manifest:
        encoded = CopyDirectory(copy.path.parent).read_manifest()
        return self._keyring.decode(encoded, copy.namespace, copy.id, copy.digest)

    def export_manifest(self, copy: Copy) -> bytes:
        """Return the manifest as it is stored, after checking that it is whole."""
        encoded = CopyDirectory(copy.path.parent).read_manifest()
        self._keyring.authenticate(encoded, copy.namespace, copy.id, copy.digest)
        return encoded

    @contextmanager
    def reading(self, copy: Copy) -> Iterator[CopyDirectory]:
        """Read a copy. Any sign of damage marks it, and is raised as DamagedError."""
        try:
            yield CopyDirectory(copy.path.parent)
        except DamagedError as error:
            self._mark(copy, str(error), lasting=not isinstance(error, UnreadableError))
            raise
        except OSError as error:
            if error.errno not in _DAMAGE:
                raise
            message = f"a file cannot be read: {explained(error)}"
            self._mark(copy, message)
            raise DamagedError(message) from error

    def mark_damaged(self, namespace: str, id: str, message: str) -> Copy | None:
        """Mark a verified copy as damaged.

        A cached copy stays cached: nothing relies on it, and its good pages are still of use.
        """
        if copy := self.get(namespace, id):
            self._mark(copy, message)
        return self.get(namespace, id)

    def delete(self, namespace: str, id: str, *, keep_cached: bool = False) -> list[Copy]:
        """Delete a copy and its partials, or cache it. Returns all that left the store, evictions too."""
        self.discard(namespace, id)
        with self._changing() as garbage:
            copy = self.get(namespace, id)
            if copy is None:
                return []
            if keep_cached and copy.state is not Holding.DAMAGED and copy.size_bytes <= self._cache_bytes:
                with suppress(OSError):  # on a full disk, deleting is the better outcome
                    disk.write_synced(copy.path.parent / "cached", b"")
                    copy = self._record(replace(copy, state=Holding.CACHED))
                if copy.state is Holding.CACHED:
                    return self._drop(cache.surplus(self.copies(), self._cache_bytes), garbage)
            return self._drop([copy], garbage)

    def trim_cache(self, keep_bytes: int | None = None) -> list[Copy]:
        """Evict the oldest cached copies until the rest fit, by default in the cache's size, and return them."""
        keep_bytes = self._cache_bytes if keep_bytes is None else keep_bytes
        with self._changing() as garbage:
            return self._drop(cache.surplus(self.copies(), keep_bytes), garbage)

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
                removable = sum(map(disk.usage_with_directories, [*cached, *unfinished, self._layout.trash]))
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
        """Read a copy's state from its directory and its manifest's header."""
        directory = self._layout.copies / f"{namespace}.{id}"
        copy = Copy(namespace, id, Holding.VERIFIED, directory / "files")
        names: list[str] = []
        try:
            names = os.listdir(directory)
            with open(f"{directory}/manifest", "rb") as stream:
                header, digest = self._keyring.read_header(stream, namespace, id)
            copy = replace(copy, digest=digest, origin=header.origin)
            copy = replace(copy, size_bytes=header.size_bytes, data_bytes=header.data_bytes)
            if "damaged" in names:
                raise DamagedError((directory / "damaged").read_text(errors="replace"))
            if "files" not in names:
                raise DamagedError("the copy's files are missing")
        except (DamagedError, OSError) as error:
            copy = replace(copy, state=Holding.DAMAGED, message=str(error))
        return replace(copy, state=Holding.CACHED) if "cached" in names else copy

    def _record(self, copy: Copy) -> Copy:
        self._copies[name_of(copy.namespace, copy.id)] = copy
        return copy

    def _require(self, namespace: str, id: str) -> Copy:
        if copy := self.get(namespace, id):
            return copy
        raise CopyMissingError(f"this node has no copy of {namespace}/{id}")

    def _require_undamaged(self, namespace: str, id: str) -> Copy:
        if (copy := self._require(namespace, id)).state is Holding.DAMAGED:
            raise DamagedError(copy.message)
        return copy

    def _refuse_to_replace(self, namespace: str, id: str) -> None:
        if (copy := self.get(namespace, id)) and copy.state is Holding.VERIFIED:
            raise RefusedError(f"this node already has {namespace}/{id}, and a snapshot is immutable")

    def _check(
        self, copy: Copy, digest: str, *, restorable: bool, deferring: Deferring | None = None
    ) -> Manifest:
        if not copy.digest:
            raise DamagedError(copy.message)
        if copy.digest != digest:
            raise RefusedError(f"the copy has the digest {copy.digest}, not {digest or 'an empty one'}")
        with self.reading(copy) as directory:
            manifest = self.read_manifest(copy)
            if restorable and manifest.header.kind != "actor":
                raise RefusedError("the snapshot holds adopted files, which are never restored")
            directory.verify(manifest, deferring.parts_of(manifest) if deferring else ())
        return manifest

    def _mark(self, copy: Copy, message: str, *, lasting: bool = True) -> None:
        """Record that a verified copy is damaged. If that is `lasting`, write it to the disk too."""
        with self._lock:
            if self.get(copy.namespace, copy.id) is not copy or copy.state is not Holding.VERIFIED:
                return
            self._record(replace(copy, state=Holding.DAMAGED, message=message))
            if lasting:
                with suppress(OSError):  # the disk may be failing; the next check finds the damage again
                    disk.write_synced(copy.path.parent / "damaged", message.encode(errors="replace"))

    def _install(self, source: Path, namespace: str, id: str) -> Copy:
        """Move a directory whose content is on disk into the inventory."""
        target = self._layout.copies / source.name
        with self._changing() as garbage:
            self._refuse_to_replace(namespace, id)
            garbage += self._layout.throw_away(target)
            self._copies.pop(source.name, None)
            source.rename(target)
            try:
                disk.sync(self._layout.copies)
            except OSError:
                target.rename(source)  # or a restart would find a copy whose commit had failed
                raise
            self._in_use.discard(source)
            return self._record(self._load(namespace, id))

    def _drop(self, copies: list[Copy], garbage: list[Path]) -> list[Copy]:
        for copy in copies:
            garbage += self._layout.throw_away(copy.path.parent)
            del self._copies[name_of(copy.namespace, copy.id)]
        if copies:
            disk.sync(self._layout.copies)
        return copies
