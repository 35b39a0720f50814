"""A copy that is being put together from a manifest and its chunks, from whatever source."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from blake3 import blake3

from unpin.store import disk, tree
from unpin.store.directory import CopyDirectory, share_chunks
from unpin.store.loans import Loans
from unpin.store.manifest import Manifest
from unpin.store.neighbours import Neighbours
from unpin.store.pages import ZERO_CHUNK_HASH, Hints, PageFiles, hints_of


class Partial:
    """A copy that is partly here. Its files record the progress: a chunk has arrived if it matches its hash.

    `check_cancelled` is called often in long steps, which it ends by raising.
    """

    def __init__(self, directory: CopyDirectory, manifest: Manifest, loans: Loans, *, resumed: bool) -> None:
        self.directory, self.manifest, self.resumed = directory, manifest, resumed
        self.loans = loans
        self.finished = False
        self._missing = np.ones(manifest.pages.chunk_count, np.bool_)
        self._own_chunks = len(self._missing) - len(loans.chunks())
        self._wrong: set[int] = set()  # chunks that hold something else, so zeros must be written too

    def missing(self) -> list[int]:
        return [int(chunk) for chunk in np.flatnonzero(self._missing)]

    def lacks(self, chunk: int) -> bool:
        return 0 <= chunk < len(self._missing) and bool(self._missing[chunk])

    def done_bytes(self) -> int:
        done = len(self._missing) - int(np.count_nonzero(self._missing))
        return self.manifest.header.size_bytes * done // max(len(self._missing), 1)

    def new_bytes(self) -> int:
        """Return the size of the pages that are neither zero nor in linked files."""
        return max(self.manifest.header.data_bytes - sum(each.data_bytes for each in self.loans.inodes()), 0)

    def share_done(self) -> float:
        """Return how much has arrived of the chunks that are not in linked files, from 0 to 1."""
        return 1 - min(int(np.count_nonzero(self._missing)) / max(self._own_chunks, 1), 1)

    def open_files(self) -> PageFiles:
        return PageFiles(self.directory.root, self.manifest.pages, writable=True)

    def prepare(self, check_cancelled: Callable[[], None]) -> None:
        """Make every entry, with holes for content, and find the chunks that need no transfer."""

        def find_arrived(chunks: Iterator[int]) -> None:
            with self.open_files() as files:
                for chunk in filter(self.lacks, chunks):
                    check_cancelled()
                    data, found = files.read_chunk(chunk)
                    if found == self.manifest.hash_of(chunk):
                        self._missing[chunk] = False
                        if found != ZERO_CHUNK_HASH:
                            self.directory.write_hints(chunk, hints_of(data))
                    elif found != ZERO_CHUNK_HASH:
                        self._wrong.add(chunk)

        self.directory.hints.touch()
        self._missing[self.loans.chunks()] = False
        for entry in self.manifest.entries:
            check_cancelled()
            if entry.path in self.loans.by_path:
                continue
            try:
                tree.make(self.directory.root, entry)
            except FileExistsError:  # from an earlier attempt; `finish` checks what it is
                if entry.size:  # which a crash may have lost
                    path = self.directory.root + b"/" + entry.path
                    with disk.opened(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK) as fd:
                        os.ftruncate(fd, entry.size)
        if self.resumed:
            share_chunks(len(self._missing), find_arrived)
        else:
            self._missing &= np.array(
                [self.manifest.hash_of(n) != ZERO_CHUNK_HASH for n in range(len(self._missing))], np.bool_
            )

    def check_links(
        self, check_cancelled: Callable[[], None], among: Iterable[int] | None = None, *, gently: bool = False
    ) -> None:
        """Hash the chunks of linked files, by default all. Those that are wrong are then missing."""
        chunks = range(len(self._missing)) if among is None else among
        self._missing[list(self.loans.check(chunks, check_cancelled, gently=gently))] = True

    def accept(self, files: PageFiles, chunk: int, data: memoryview, hints: Hints) -> bool:
        """Write a chunk if it matches the manifest. A page whose hint is 0 must be zeros in `data`."""
        if blake3(data).digest() != self.manifest.hash_of(chunk):
            return False
        files.write_chunk(chunk, data, (hints != 0) | (chunk in self._wrong))
        self.directory.write_hints(chunk, hints)
        self._missing[chunk] = False
        return True

    def finish(self, check_cancelled: Callable[[], None]) -> None:
        """Set the metadata, check it, and sync everything unless it is a draft."""
        if self._missing.any() or not self.loans.are_checked:
            raise RuntimeError("a copy cannot be finished while chunks are missing or unchecked")
        self.set_metadata(check_cancelled)
        directory = self.directory
        try:
            if not self.manifest.header.draft:
                own = directory.hints, directory.manifest, directory.path
                disk.sync_tree(directory.root, self.manifest.entries, own)
        except OSError as error:
            self.loans.distrust_drafts(f"a sync failed: {tree.explained(error)}")
            raise
        self.finished = True

    def set_metadata(self, check_cancelled: Callable[[], None]) -> None:
        """Set the owners, modes, attributes and times, and check the tree."""
        root, entries = self.directory.root, self.manifest.entries
        # Children first, so that a directory's mode cannot bar the way to them.
        for entry in reversed(entries):
            check_cancelled()
            if not (entry.link or entry.path in self.loans.by_path):
                tree.set_metadata(root + b"/" + entry.path, entry)
        tree.compare(root, entries)


@contextmanager
def begin(
    store: Neighbours, directory: CopyDirectory, manifest: Manifest, encoded: bytes, *, vital: bool
) -> Iterator[Partial]:
    """Take up what an earlier attempt left, link the files that other copies have, and reserve room for the rest."""
    resumed = directory.manifest.exists() and directory.read_manifest() == encoded
    if not resumed:
        disk.remove(directory.path)
    loans = Loans(store, directory, manifest, vital=vital)
    loans.take()  # first, since making room may evict a lender
    partial = Partial(directory, manifest, loans, resumed=resumed)
    linked = {inode.number for inode in loans.inodes()}
    needed = max(
        partial.new_bytes() - (disk.freed_by_removing([directory.files], linked) if resumed else 0), 0
    )
    try:
        reservation = store.reserve(needed, vital=vital, files=0 if resumed else len(manifest.entries))
    except BaseException:
        if not resumed:
            disk.remove(directory.path)
        raise
    with reservation:
        if not resumed:
            directory.path.mkdir(exist_ok=True)
            directory.manifest.write_bytes(encoded)
        reservation.share_written = partial.share_done
        yield partial
