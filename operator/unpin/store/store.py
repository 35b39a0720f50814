"""A node's copies of snapshots. This is the only code that adds one, checks it or marks it as damaged."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from unpin.api.agent import Holding, Origin
from unpin.store import disk, drafts
from unpin.store.copy import Copy
from unpin.store.deferring import Deferring
from unpin.store.directory import CopyDirectory
from unpin.store.errors import (
    CopyMissingError,
    DamagedError,
    RefusedError,
    UnreadableError,
    is_damage,
)
from unpin.store.holdings import Holdings
from unpin.store.layout import name_of
from unpin.store.manifest import Contents, Manifest
from unpin.store.partial import Partial, begin
from unpin.store.sealing import Reused, seal
from unpin.store.tree import explained

FRESH_SECONDS = 10  # how long a fetch's check of a copy also serves for a restore
_ONLY_A_DRAFT = "it is a draft, which never becomes a copy"


class Store(Holdings):
    """The copies on this node's disk. It is safe to call from any thread.

    `copies` and `get` answer from memory. The other methods block, so run them on a thread.
    """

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
        return self._install(path, header.namespace, header.id, draft=bool(header.draft), fetched=partial)

    def base_for(self, namespace: str, actor_uid: str, restored_from: str | None) -> Copy | None:
        """Return the copy that an actor's next snapshot or draft should share files with. It is not held."""
        fallback = self.get(namespace, restored_from) if restored_from else None
        if base := drafts.best_base(self.copies(), (namespace, actor_uid), fallback):
            self.pins.note_use(base)
        return base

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
        self, source: Path, namespace: str, id: str, *, draft: bool, fetched: Partial | None = None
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
            copy = replace(self._load(namespace, id), hashed_at=time.monotonic() if fetched else None)
            if draft and fetched:
                copy = replace(copy, just_hashed=frozenset(copy.inodes.keys() - fetched.loans.doubtful()))
            self._record(copy)
            if draft:
                self.pins.add(copy)
            dropped: list[Copy] = []
            with suppress(OSError):  # the new copy stands, and `trim_cache` tries again
                dropped = self._drop(self._outdated_drafts(), garbage)
        for each in dropped:
            self.on_evicted(each)
        return copy
