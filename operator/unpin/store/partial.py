"""A copy that is being put together from a manifest and its chunks, from whatever source."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
from blake3 import blake3

from unpin.store import disk, tree
from unpin.store.directory import CopyDirectory, share_chunks
from unpin.store.manifest import Manifest
from unpin.store.pages import ZERO_CHUNK_HASH, Hints, PageFiles, hints_of
from unpin.store.tree import Entry


class Partial:
    """The files are their own record of progress: a chunk has arrived if it matches its hash.

    `check_cancelled` is called often in long steps, which it ends by raising.
    """

    def __init__(self, directory: CopyDirectory, manifest: Manifest, *, resumed: bool) -> None:
        self.directory, self.manifest, self.resumed = directory, manifest, resumed
        self.finished = False
        self._missing = np.ones(manifest.pages.chunk_count, np.bool_)
        self._soiled: set[int] = set()  # chunks that hold something else, so zeros must be written too

    def missing(self) -> list[int]:
        return [int(chunk) for chunk in np.flatnonzero(self._missing)]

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
                        self._soiled.add(chunk)

        self.directory.hints.touch()
        for entry in self.manifest.entries:
            check_cancelled()
            with suppress(FileExistsError):  # from an earlier attempt; `finish` checks what it is
                _make(self.directory.root, entry)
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
        files.write_chunk(chunk, data, (hints != 0) | (chunk in self._soiled))
        self.directory.write_hints(chunk, hints)
        self._missing[chunk] = False
        return True

    def finish(self, check_cancelled: Callable[[], None]) -> None:
        """Set the metadata, check it, and sync everything."""
        if self._missing.any():
            raise RuntimeError("a copy cannot be finished while chunks are missing")
        root, entries = self.directory.root, self.manifest.entries
        # Children first, so that a directory's mode cannot bar the way to them.
        for entry in reversed(entries):
            check_cancelled()
            if not entry.link:
                _set_metadata(root + b"/" + entry.path, entry)
        tree.compare(root, entries)
        disk.sync_tree(root, entries)
        disk.sync(self.directory.hints)
        disk.sync(self.directory.path)
        self.finished = True


def _make(root: bytes, entry: Entry) -> None:
    # tree.check has shown that each parent is a directory made here, so no symlink is on the way.
    path = root + b"/" + entry.path
    if entry.link:
        os.link(root + b"/" + entry.link, path, follow_symlinks=False)
    elif stat.S_ISDIR(entry.mode):
        os.mkdir(path, 0o700)
    elif stat.S_ISLNK(entry.mode):
        os.symlink(entry.target, path)
    elif stat.S_ISREG(entry.mode):
        with disk.opened(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK) as fd:
            os.ftruncate(fd, entry.size)
    else:
        os.mknod(path, stat.S_IFMT(entry.mode) | 0o600, entry.device)


def _set_metadata(path: bytes, entry: Entry) -> None:
    # The owner comes first, since changing it clears setuid bits and file capabilities.
    os.lchown(path, entry.uid, entry.gid)
    for name, value in entry.xattrs:
        os.setxattr(path, name, value, follow_symlinks=False)
    if not stat.S_ISLNK(entry.mode):
        os.chmod(path, stat.S_IMODE(entry.mode))
    atime, mtime = (seconds * 10**9 + nanoseconds for seconds, nanoseconds in (entry.atime, entry.mtime))
    os.utime(path, ns=(atime, mtime), follow_symlinks=False)
