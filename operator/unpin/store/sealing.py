"""Works out what a manifest records of a staged tree. Files that are links to a base's are not hashed again."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from unpin.store import disk, tree
from unpin.store.copy import Copy
from unpin.store.directory import CopyDirectory, share_chunks
from unpin.store.errors import DamagedError, StoreError, is_damage
from unpin.store.manifest import Contents, Manifest
from unpin.store.neighbours import Neighbours
from unpin.store.pages import (
    CHUNK,
    CHUNK_PAGES,
    HINT,
    PAGE,
    ZERO_CHUNK_HASH,
    Hints,
    PageFiles,
    PageMap,
    hints_of,
)
from unpin.store.sharing import Shareable, shareable, shareable_in

_CHUNKS_AT_ONCE = 1024

type Spans = Sequence[tuple[int, int]]


class Reused(NamedTuple):
    """What the engine took from a base."""

    base: Copy
    unconfirmed: Mapping[str, Spans]  # for each linked file, the bytes that it did not find to be right


def seal(
    store: Neighbours,
    staged: CopyDirectory,
    reused: Reused | None,
    check_cancelled: Callable[[], None],
    *,
    outside_links: bool,
    sync: bool,
) -> Contents:
    """Describe and hash a staged tree, and mark the copies that this shows to be damaged."""
    sealing, base = _Sealing(staged, outside_links=outside_links), None
    with suppress(StoreError, OSError):  # if the base has gone, everything is hashed
        base = store.read_manifest(reused.base) if reused else None
    try:
        return sealing.run(reused, base, check_cancelled, sync=sync)
    except (OSError, DamagedError) as error:
        why = tree.explained(error) if isinstance(error, OSError) else str(error)
        for copy in store.copies() if reused else ():
            linked = {path for path in copy.inodes if _share(CopyDirectory(copy.path.parent), staged, path)}
            # After a failed sync, a draft's pages may be in memory alone, and the next sync would not say so.
            if linked & sealing.unreadable or (linked and copy.is_draft):
                store.mark(copy, f"a file cannot be read or synced: {why}")
        raise
    finally:
        if reused and sealing.base_damage:
            store.mark(reused.base, sealing.base_damage)


class _Sealing:
    """One pass over a staged tree. Afterwards, also after an error, it says what it learnt of the base."""

    def __init__(self, staged: CopyDirectory, *, outside_links: bool) -> None:
        self.base_damage = ""  # how the base differs from its manifest
        self.unreadable: set[bytes] = set()  # the paths of files that could not be read
        self._staged = staged
        self._entries = tree.scan(staged.root, outside_links=outside_links)
        self._pages = PageMap(self._entries)
        self._hashes = [ZERO_CHUNK_HASH] * self._pages.chunk_count
        self._used_pages = [0] * self._pages.chunk_count
        self._to_hash = np.ones(self._pages.chunk_count, np.bool_)
        self._inherited: set[int] = set()

    def run(
        self, reused: Reused | None, base: Manifest | None, check_cancelled: Callable[[], None], *, sync: bool
    ) -> Contents:
        """Hash the files while they go to disk. Without `sync`, do not wait for them to get there."""
        self._staged.hints.write_bytes(b"")
        with ThreadPoolExecutor(1, "unpin-sync") as pool:
            flush = disk.sync_tree if sync else disk.start_writeback_of_tree
            flushed = pool.submit(flush, self._staged.root, self._entries)
            if reused and base:
                self._inherit(reused, base, check_cancelled)
            self._hash(np.flatnonzero(self._to_hash).tolist(), check_cancelled)
            flushed.result()
        return Contents(self._entries, b"".join(self._hashes), sum(self._used_pages) * PAGE)

    def _inherit(self, reused: Reused, base: Manifest, check_cancelled: Callable[[], None]) -> None:
        """Take the hashes and hints of linked files from the base, and leave only doubtful chunks to hash."""
        directory, theirs = CopyDirectory(reused.base.path.parent), shareable(base)
        for path, file in shareable_in(self._pages).items():
            spans, old = reused.unconfirmed.get(os.fsdecode(path)), theirs.get(path)
            if spans is None or old is None or old.entry.size != file.entry.size:
                continue
            if not _share(directory, self._staged, path):
                continue
            for first in range(0, len(file.chunks), _CHUNKS_AT_ONCE):
                check_cancelled()
                part = slice(first, first + _CHUNKS_AT_ONCE)
                self._inherit_chunks(file.chunks[part], old.chunks[part], directory, base)
            with self._reading(file.chunks.start):
                self._to_hash[self._changed_chunks(file, spans)] = True

    def _inherit_chunks(self, ours: range, theirs: range, directory: CopyDirectory, base: Manifest) -> None:
        hints = np.zeros(len(ours) * CHUNK_PAGES, HINT)
        with suppress(OSError):
            hints = directory.read_hints(theirs.start * CHUNK_PAGES, len(hints))
        self._staged.write_hints(ours.start, hints)
        used = np.count_nonzero(hints.reshape(-1, CHUNK_PAGES), axis=1)
        self._hashes[ours.start : ours.stop] = map(base.hash_of, theirs)
        self._used_pages[ours.start : ours.stop] = used.tolist()
        self._to_hash[ours.start : ours.stop] = used < CHUNK_PAGES  # padding, or hints that were lost
        self._inherited.update(ours)

    def _changed_chunks(self, file: Shareable, spans: Spans) -> list[int]:
        """Return the chunks in which a page of these spans no longer has its hint."""
        pages: list[int] = []
        found: list[int] = []
        with disk.opened(self._staged.root + b"/" + file.entry.path, os.O_RDONLY | os.O_NOATIME) as fd:
            for start, end in spans:
                if end - start == PAGE:  # by far the most common
                    pages.append(start // PAGE)
                    found.append(xxh3_64_intdigest(os.pread(fd, PAGE, start)))
                    continue
                pages += range(start // PAGE, end // PAGE)
                for at in range(start, end, CHUNK):
                    data = memoryview(os.pread(fd, length := min(CHUNK, end - at), at))
                    found += [xxh3_64_intdigest(data[n : n + PAGE]) for n in range(0, length, PAGE)]
        if not pages:
            return []
        numbers = np.array(pages)
        hints: Hints = self._staged.read_hints(file.pages.start, len(file.pages))
        changed = numbers[hints[numbers] != np.array(found, HINT)]
        chunks: list[int] = (np.unique(changed // CHUNK_PAGES) + file.chunks.start).tolist()
        return chunks

    def _hash(self, chunks: Sequence[int], check_cancelled: Callable[[], None]) -> None:
        def hash_some(indexes: Iterator[int]) -> None:
            with PageFiles(self._staged.root, self._pages) as files:
                for index in indexes:
                    check_cancelled()
                    self._hash_one(files, chunks[index])

        share_chunks(len(chunks), hash_some)

    def _hash_one(self, files: PageFiles, chunk: int) -> None:
        with self._reading(chunk):
            data, found = files.read_chunk(chunk)
        is_inherited = chunk in self._inherited
        if is_inherited and found != self._hashes[chunk]:
            self.base_damage = f"the content of {self._pages.describe(chunk)} does not match the manifest"
        if is_inherited or found != ZERO_CHUNK_HASH:
            hints = hints_of(data)
            self._staged.write_hints(chunk, hints)
            self._hashes[chunk], self._used_pages[chunk] = found, int(np.count_nonzero(hints))

    @contextmanager
    def _reading(self, chunk: int) -> Iterator[None]:
        try:
            yield
        except (OSError, DamagedError) as error:
            if is_damage(error):
                self.unreadable.add(next(self._pages.spans(chunk * CHUNK_PAGES, PAGE))[0].path)
            raise


def _share(one: CopyDirectory, other: CopyDirectory, path: bytes) -> bool:
    with suppress(OSError):  # either may have been deleted
        return os.path.samestat(os.lstat(one.root + b"/" + path), os.lstat(other.root + b"/" + path))
    return False
