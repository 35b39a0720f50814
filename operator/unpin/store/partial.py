"""A copy that is being put together from a manifest and its chunks, from whatever source."""

import os
from collections.abc import Callable, Iterator

import numpy as np
from blake3 import blake3

from unpin.store import disk, tree
from unpin.store.directory import CopyDirectory, share_chunks
from unpin.store.manifest import Manifest
from unpin.store.pages import ZERO_CHUNK_HASH, Hints, PageFiles, hints_of


class Partial:
    """A copy that is partly here. Its files record the progress: a chunk has arrived if it matches its hash.

    `check_cancelled` is called often in long steps, which it ends by raising.
    """

    def __init__(self, directory: CopyDirectory, manifest: Manifest, *, resumed: bool) -> None:
        self.directory, self.manifest, self.resumed = directory, manifest, resumed
        self.finished = False
        self._missing = np.ones(manifest.pages.chunk_count, np.bool_)
        self._wrong: set[int] = set()  # chunks that hold something else, so zeros must be written too

    def missing(self) -> list[int]:
        return [int(chunk) for chunk in np.flatnonzero(self._missing)]

    def lacks(self, chunk: int) -> bool:
        return 0 <= chunk < len(self._missing) and bool(self._missing[chunk])

    def done_bytes(self) -> int:
        done = len(self._missing) - int(np.count_nonzero(self._missing))
        return self.manifest.header.size_bytes * done // max(len(self._missing), 1)

    def open_files(self) -> PageFiles:
        return PageFiles(self.directory.root, self.manifest.pages, writable=True)

    def prepare(self, check_cancelled: Callable[[], None]) -> None:
        """Make every entry, with holes for content, and find the chunks that need no transfer."""

        def find_arrived(chunks: Iterator[int]) -> None:
            with self.open_files() as files:
                for chunk in chunks:
                    check_cancelled()
                    data, found = files.read_chunk(chunk)
                    if found == self.manifest.hash_of(chunk):
                        self._missing[chunk] = False
                        if found != ZERO_CHUNK_HASH:
                            self.directory.write_hints(chunk, hints_of(data))
                    elif found != ZERO_CHUNK_HASH:
                        self._wrong.add(chunk)

        self.directory.hints.touch()
        for entry in self.manifest.entries:
            check_cancelled()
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
            self._missing[:] = [
                self.manifest.hash_of(n) != ZERO_CHUNK_HASH for n in range(len(self._missing))
            ]

    def accept(self, files: PageFiles, chunk: int, data: memoryview, hints: Hints) -> bool:
        """Write a chunk if it matches the manifest. A page whose hint is 0 must be zeros in `data`."""
        if blake3(data).digest() != self.manifest.hash_of(chunk):
            return False
        files.write_chunk(chunk, data, (hints != 0) | (chunk in self._wrong))
        self.directory.write_hints(chunk, hints)
        self._missing[chunk] = False
        return True

    def finish(self, check_cancelled: Callable[[], None]) -> None:
        """Set the metadata, check it, and sync everything."""
        if self._missing.any():
            raise RuntimeError("a copy cannot be finished while chunks are missing")
        self.set_metadata(check_cancelled)
        disk.sync_tree(self.directory.root, self.manifest.entries)
        disk.sync(self.directory.hints)
        disk.sync(self.directory.path)
        self.finished = True

    def set_metadata(self, check_cancelled: Callable[[], None]) -> None:
        """Set the owners, modes, attributes and times, and check the tree."""
        root, entries = self.directory.root, self.manifest.entries
        # Children first, so that a directory's mode cannot bar the way to them.
        for entry in reversed(entries):
            check_cancelled()
            if not entry.link:
                tree.set_metadata(root + b"/" + entry.path, entry)
        tree.compare(root, entries)
