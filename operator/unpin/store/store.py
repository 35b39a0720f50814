"""A node's copies of snapshots. This is the only code that adds one, changes its state or deletes it."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import structlog

from unpin.api.agent import Holding, Origin
from unpin.store import cache, disk, drafts
from unpin.store.copy import Copy, load
from unpin.store.deferring import Deferring
from unpin.store.directory import CopyDirectory
from unpin.store.errors import (
    CopyMissingError,
    DamagedError,
    DiskFullError,
    RefusedError,
    TooLargeError,
    UnreadableError,
    is_damage,
)
from unpin.store.layout import Layout, name_of, parse_name
from unpin.store.manifest import Contents, Keyring, Manifest
from unpin.store.partial import Partial, begin
from unpin.store.sealing import Reused, seal
from unpin.store.space import NO_WATERMARKS, Reservation, Reservations, Space, Watermarks
from unpin.store.tree import explained

log = structlog.get_logger(__name__)

DEFAULT_CACHE_BYTES = 2 << 30
PRESSED_IDLE_SECONDS = 60  # how long a partial copy is kept when the disk is short of space
FRESH_SECONDS = 10  # how long a fetch's check of a copy also serves for a restore

_ONLY_A_DRAFT = "it is a draft, which never becomes a copy"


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

    def commit(
        self,
        namespace: str,
        id: str,
        origin: Origin | None,
        known: Contents | None = None,
        *,
        reused: Reused | None = None,
        draft: bool = False,
        check_cancelled: Callable[[], None] = lambda: None,
    ) -> Copy:
        """Seal what was staged and, unless it is a `draft`, sync it to disk. With no origin it is adopted files.

        Nothing may write to the files any more. After an error they are still staged.
        `known` is for files that the caller has already checked and synced.
        """
        staged = CopyDirectory(self._layout.staging / name_of(namespace, id))
        if not staged.path.exists():
            return self._require(namespace, id)  # a repeat
        contents = known or seal(
            self, staged, reused, check_cancelled, outside_links=origin is not None, sync=not draft
        )
        staged.manifest.write_bytes(self._keyring.encode(namespace, id, origin, contents, draft=draft))
        if not draft:
            disk.sync_each([staged.manifest, staged.path, *([] if known else [staged.hints])])
        check_cancelled()
        return self._install(staged.path, namespace, id, draft=draft)

    @contextmanager
    def receive(
        self,
        namespace: str,
        id: str,
        digest: str,
        encoded_manifest: bytes,
        *,
        vital: bool = False,
        draft: bool = False,
    ) -> Iterator[Partial]:
        """Begin or continue a copy that comes from elsewhere. Finish it, then `commit_received`."""
        manifest = self._keyring.decode(encoded_manifest, namespace, id, digest)
        if bool(manifest.header.draft) != draft:
            raise RefusedError("it is not a draft" if draft else _ONLY_A_DRAFT)
        directory = CopyDirectory(self._layout.partial / name_of(namespace, id))
        with self._lock:
            if directory.path in self._in_use:
                raise RefusedError("the copy is already being fetched")
            self._in_use.add(directory.path)
        try:
            existing = self.get(namespace, id)
            is_repair = bool(existing and existing.state is Holding.DAMAGED)
            with begin(self, directory, manifest, encoded_manifest, vital=vital or is_repair) as partial:
                yield partial
        finally:
            with suppress(FileNotFoundError):
                os.utime(directory.path)  # it is idle from now
            self._in_use.discard(directory.path)

    def commit_received(self, partial: Partial) -> Copy:
        if not partial.finished:
            raise RefusedError("the copy is not finished")
        header, path = partial.manifest.header, partial.directory.path
        return self._install(path, header.namespace, header.id, draft=bool(header.draft), is_fetched=True)

    def base_for(self, namespace: str, actor_uid: str, restored_from: str | None) -> Copy | None:
        """Return the copy that an actor's next snapshot or draft should share files with. It is not held."""
        fallback = self.get(namespace, restored_from) if restored_from else None
        if base := drafts.best_base(self.copies(), (namespace, actor_uid), fallback):
            self.pins.note_use(base)
        return base

    def discard(self, namespace: str, id: str) -> None:
        """Remove what was staged, or what an unfinished transfer left."""
        name = name_of(namespace, id)
        with self._changing() as garbage:
            garbage += self._layout.throw_away(self._layout.staging / name, self._layout.partial / name)
            self._in_use.discard(self._layout.staging / name)

    def verify(
        self, namespace: str, id: str, digest: str, *, restorable: bool = True, unless_fresh: bool = False
    ) -> Copy:
        """Check every byte. A copy that fails is marked damaged, and DamagedError is raised.

        RefusedError means another digest, a draft, or adopted files where `restorable` is asked for.
        With `unless_fresh`, bytes that a fetch has just hashed, and that nothing has written since, are not read.
        """
        copy = self._require_undamaged(namespace, id)
        self._check(copy, digest, restorable=restorable, unless_fresh=unless_fresh)
        return copy

    def verify_except(self, namespace: str, id: str, digest: str, deferring: Deferring) -> Manifest:
        """Check a copy for a restore, but leave the deferred chunks for the caller to check."""
        copy = self._require_undamaged(namespace, id)
        return self._check(copy, digest, restorable=True, unless_fresh=True, deferring=deferring)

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
            return self._record(replace(self._load(namespace, id), hashed_at=time.monotonic()))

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
            with self.pins.reading(copy):
                yield CopyDirectory(copy.path.parent)
        except DamagedError as error:
            self.mark(copy, str(error), lasting=not isinstance(error, UnreadableError))
            raise
        except OSError as error:
            if not is_damage(error):
                raise
            message = f"a file cannot be read: {explained(error)}"
            self.mark(copy, message)
            raise DamagedError(message) from error

    def mark(self, copy: Copy, message: str, *, lasting: bool = True) -> None:
        """Record that a copy is damaged, unless it has changed. If that is `lasting`, write it to the disk too.

        A cached copy stays cached, since its good pages are still of use. It no longer shares its files.
        """
        with self._lock:
            if self.get(copy.namespace, copy.id) is not copy or not copy.is_sound:
                return
            state = Holding.CACHED if copy.state is Holding.CACHED else Holding.DAMAGED
            copy = self._record(replace(copy, state=state, message=message))
            if lasting:
                with suppress(OSError):  # the disk may be failing; the next check finds the damage again
                    disk.write_synced(copy.path.parent / "damaged", message.encode(errors="replace"))
        self.on_marked(copy)

    def mark_damaged(self, namespace: str, id: str, message: str) -> Copy | None:
        if copy := self.get(namespace, id):
            self.mark(copy, message)
        return self.get(namespace, id)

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
        self,
        copy: Copy,
        digest: str,
        *,
        restorable: bool,
        unless_fresh: bool = False,
        deferring: Deferring | None = None,
    ) -> Manifest:
        if not copy.digest:
            raise DamagedError(copy.message)
        if copy.digest != digest:
            raise RefusedError(f"the copy has the digest {copy.digest}, not {digest or 'an empty one'}")
        if copy.is_draft:
            raise RefusedError(_ONLY_A_DRAFT)
        is_fresh = unless_fresh and bool(copy.hashed_at and time.monotonic() - copy.hashed_at < FRESH_SECONDS)
        with self.reading(copy) as directory:
            manifest = self.read_manifest(copy)
            if restorable and manifest.header.kind != "actor":
                raise RefusedError("the snapshot holds adopted files, which are never restored")
            directory.verify(manifest, deferring.parts_of(manifest) if deferring else (), is_fresh=is_fresh)
        return manifest

    def _install(
        self, source: Path, namespace: str, id: str, *, draft: bool, is_fetched: bool = False
    ) -> Copy:
        """Move a draft, or a directory whose content is on disk, into the inventory. Drop the drafts before it."""
        target = self._layout.copies / source.name
        if draft:
            (source / "cached").touch()
        with self._changing() as garbage:
            self._refuse_to_replace(namespace, id)
            garbage += self._layout.throw_away(target)
            self._copies.pop(source.name, None)
            source.rename(target)
            try:
                if not draft:
                    disk.sync(self._layout.copies)
            except OSError:
                target.rename(source)  # or a restart would find a copy whose commit had failed
                raise
            self._in_use.discard(source)
            hashed_at = time.monotonic() if is_fetched else None
            copy = self._record(replace(self._load(namespace, id), hashed_at=hashed_at))
            if draft:
                self.pins.add(copy)
            dropped: list[Copy] = []
            with suppress(OSError):  # the new copy stands, and `trim_cache` tries again
                dropped = self._drop(self._outdated_drafts(), garbage)
        for each in dropped:
            self.on_evicted(each)
        return copy

    def _drop(self, copies: list[Copy], garbage: list[Path]) -> list[Copy]:
        for copy in copies:
            garbage += self._layout.throw_away(copy.path.parent)
            del self._copies[name_of(copy.namespace, copy.id)]
            self.pins.remove(copy)
        if not all(copy.is_draft for copy in copies):  # a draft that a crash brings back does no harm
            disk.sync(self._layout.copies)
        return copies
