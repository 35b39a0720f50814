"""One copy's directory: its parts, and checking them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

from unpin.store import disk, tree
from unpin.store.deferring import Deferred, chunks_outside
from unpin.store.errors import DamagedError
from unpin.store.manifest import MAX_MANIFEST_BYTES, Manifest
from unpin.store.pages import (
    CHUNK_PAGES,
    HINT,
    Hints,
    PageFiles,
)

_THREADS = min(8, len(os.sched_getaffinity(0)))


def share_chunks(count: int, work: Callable[[Iterator[int]], None], most_threads: int | None = None) -> None:
    """Run `work` on several threads, which draw from one iterator. The first error stops them all."""
    chunks = iter(range(count))

    def run() -> None:
        try:
            work(chunks)
        finally:
            deque(chunks, maxlen=0)

    with ThreadPoolExecutor(_THREADS, "unpin-hash") as pool:
        for future in [pool.submit(run) for _ in range(min(most_threads or _THREADS, count))]:
            future.result()


class CopyDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = path / "files"
        self.manifest = path / "manifest"
        self.hints = path / "hints"
        self.root = os.fsencode(self.files)

    def read_manifest(self) -> bytes:
        with self.manifest.open("rb") as stream:
            return stream.read(min(os.fstat(stream.fileno()).st_size, MAX_MANIFEST_BYTES + 1))

    def read_hints(self, first_page: int, count: int) -> Hints:
        """Read the hints of some pages. Lost ones read as zeros, which only makes a transfer slower."""
        hints = np.zeros(count, HINT)
        with suppress(FileNotFoundError), disk.opened(self.hints) as fd:
            os.preadv(fd, [hints.data], first_page * HINT.itemsize)
        return hints

    def write_hints(self, chunk: int, hints: Hints) -> None:
        with disk.opened(self.hints, os.O_WRONLY) as fd:
            os.pwrite(fd, hints.data, chunk * CHUNK_PAGES * HINT.itemsize)

    def verify(
        self, manifest: Manifest, deferred: Iterable[Deferred] = (), *, is_fresh: bool = False
    ) -> None:
        """Check the tree, and every chunk that is not deferred. A fresh copy's are read only if a file has changed."""
        chunks = chunks_outside(manifest, deferred)

        def check_chunks(indexes: Iterator[int]) -> None:
            with PageFiles(self.root, manifest.pages) as files:
                for index in indexes:
                    read_verified(files, manifest, chunks[index])

        # First, so that only regular files under real directories are opened.
        tree.compare(self.root, manifest.entries)
        if not (is_fresh and tree.is_unwritten(self.root, manifest.entries)):
            share_chunks(len(chunks), check_chunks)


def read_verified(files: PageFiles, manifest: Manifest, chunk: int) -> memoryview:
    """Read a chunk, and raise DamagedError unless it matches the manifest."""
    data, found = files.read_chunk(chunk)
    if found != manifest.hash_of(chunk):
        raise DamagedError(f"the content of {manifest.pages.describe(chunk)} does not match the manifest")
    return data
