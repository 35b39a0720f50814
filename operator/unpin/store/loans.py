"""The files that an arriving copy has as hard links to other copies' files, and so need not fetch."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from unpin.api.agent import Holding
from unpin.store import sharing, tree
from unpin.store.copy import Copy
from unpin.store.directory import CopyDirectory, share_chunks
from unpin.store.errors import DamagedError, StoreError, is_damage
from unpin.store.manifest import Manifest
from unpin.store.neighbours import Neighbours
from unpin.store.pages import CHUNK, CHUNK_PAGES, PageFiles, hints_of
from unpin.store.sharing import Shareable


class Loan(NamedTuple):
    file: Shareable
    lender: Copy
    is_just_hashed: bool  # it came for a draft, checked, and has not been written since


class Loans:
    """The links of one partial copy. One that proves wrong is replaced by a file of the copy's own."""

    def __init__(
        self, store: Neighbours, directory: CopyDirectory, manifest: Manifest, *, vital: bool
    ) -> None:
        self.by_path: dict[bytes, Loan] = {}
        self._store, self._directory, self._manifest, self._vital = store, directory, manifest, vital
        self._unchecked: set[int] = set()
        self._spare = os.fsencode(directory.path / "replacement")

    def chunks(self) -> list[int]:
        return [chunk for loan in self.by_path.values() for chunk in loan.file.chunks]

    def inodes(self) -> list[sharing.Inode]:
        return [loan.lender.inodes[path] for path, loan in self.by_path.items()]

    def doubtful(self) -> list[bytes]:
        """Return the linked files that must be hashed before anything relies on them."""
        return [path for path, loan in self.by_path.items() if not loan.is_just_hashed]

    def is_unchecked(self, chunk: int) -> bool:
        return chunk in self._unchecked

    @property
    def are_checked(self) -> bool:
        return not self._unchecked

    def take(self) -> None:
        """Link each file that another copy has, and remove an earlier attempt's links to any other."""
        wanted = sharing.shareable(self._manifest)
        for lender in self._candidates() if wanted else ():
            if paths := wanted.keys() & lender.inodes.keys() - self.by_path.keys():
                with suppress(StoreError, OSError):  # a lender only saves time
                    self._take_from(lender, [wanted[path] for path in paths])
        for path in wanted.keys() - self.by_path.keys():
            with suppress(FileNotFoundError):
                if os.lstat(self._place(path)).st_nlink > 1:
                    os.unlink(self._place(path))
        with suppress(FileNotFoundError):
            os.unlink(self._spare)
        if not self._manifest.header.draft:  # nothing relies on a draft
            self._unchecked = {chunk for path in self.doubtful() for chunk in self.by_path[path].file.chunks}

    def check(
        self, among: Iterable[int], check_cancelled: Callable[[], None], *, gently: bool = False
    ) -> set[int]:
        """Hash the linked chunks among these, `gently` on one thread. Return those that must now be fetched."""
        chunks, wrong = sorted(self._unchecked.intersection(among)), set[int]()

        def check_some(indexes: Iterator[int]) -> None:
            with PageFiles(self._directory.root, self._manifest.pages) as files:
                for index in indexes:
                    check_cancelled()
                    if self._read(files, chunks[index]) is None:
                        wrong.add(chunks[index])

        share_chunks(len(chunks), check_some, most_threads=1 if gently else None)
        missing: set[int] = set()
        for loan in list(self.by_path.values()):
            if bad := wrong.intersection(loan.file.chunks):
                what = self._manifest.pages.describe(min(bad))
                self._store.mark(loan.lender, f"the content of {what} does not match the manifest")
                missing |= self._replace(loan.file, check_cancelled)
        self._unchecked.difference_update(chunks)
        return missing

    def distrust_drafts(self, message: str) -> None:
        """Mark the drafts among the lenders after a failed sync, since their pages may never reach the disk."""
        for loan in self.by_path.values():
            if loan.lender.is_draft:
                self._store.mark(loan.lender, message)

    def _candidates(self) -> list[Copy]:
        namespace = self._manifest.header.namespace
        copies = [copy for copy in self._store.copies() if copy.namespace == namespace and copy.is_sound]
        return sorted(copies, key=lambda copy: (copy.state is not Holding.VERIFIED, -copy.arrived_ns))

    def _take_from(self, lender: Copy, files: Iterable[Shareable]) -> None:
        manifest, source = self._store.read_manifest(lender), CopyDirectory(lender.path.parent)
        theirs = sharing.shareable(manifest)
        for file in files:
            path = file.entry.path
            old = theirs.get(path)
            if old is None or manifest.hashes_of(old.chunks) != self._manifest.hashes_of(file.chunks):
                continue
            found, _ = tree.describe(source.root, path)
            if msgspec.structs.replace(found, atime=file.entry.atime, mtime=file.entry.mtime) != file.entry:
                continue
            hints = source.read_hints(old.pages.start, len(old.pages))
            self._link(source.root + b"/" + path, path)
            self._directory.hints.touch()
            self._directory.write_hints(file.chunks.start, hints)
            self.by_path[path] = Loan(
                file, lender, path in lender.just_hashed and found.mtime == old.entry.mtime
            )

    def _link(self, source: bytes, path: bytes) -> None:
        """Make a link in one step, since a running actor may be loading from the file that it replaces."""
        os.makedirs(self._place(sharing.DIRECTORY), 0o700, exist_ok=True)
        with suppress(FileNotFoundError):
            os.unlink(self._spare)
        os.link(source, self._spare, follow_symlinks=False)
        os.rename(self._spare, self._place(path))

    def _read(self, files: PageFiles, chunk: int) -> memoryview | None:
        """Return a chunk if it is right, and mend its hints if the lender had lost them."""
        try:
            data, found = files.read_chunk(chunk)
        except (OSError, DamagedError) as error:
            if is_damage(error):
                return None
            raise
        if found != self._manifest.hash_of(chunk):
            return None
        if not self._directory.read_hints(chunk * CHUNK_PAGES, CHUNK_PAGES).all():
            self._directory.write_hints(chunk, hints_of(data))
        return data

    def _replace(self, file: Shareable, check_cancelled: Callable[[], None]) -> set[int]:
        """Put a new file with the link's good chunks in its place, and return the others."""
        missing = set()
        with (
            self._store.reserve(file.entry.size, vital=self._vital),
            PageFiles(self._directory.root, self._manifest.pages) as files,
            open(self._spare, "xb") as fresh,
        ):
            for index, chunk in enumerate(file.chunks):
                check_cancelled()
                if (data := self._read(files, chunk)) is None:
                    missing.add(chunk)
                else:
                    fresh.seek(index * CHUNK)
                    fresh.write(bytes(data).rstrip(b"\0"))  # the padding stays a hole
            fresh.truncate(file.entry.size)
        os.rename(self._spare, self._place(file.entry.path))
        del self.by_path[file.entry.path]
        self._unchecked.difference_update(file.chunks)
        return missing

    def _place(self, path: bytes) -> bytes:
        return self._directory.root + b"/" + path
