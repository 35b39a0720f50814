"""A snapshot's content as one row of pages: its regular files in order, each padded to a whole page.

Pages are grouped in chunks, which are the unit of hashing and of transfer.
"""

import errno
import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Self

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from unpin.store.disk import start_writeback
from unpin.store.errors import DamagedError
from unpin.store.tree import Entry, shown

PAGE = 4096
CHUNK_PAGES = 256
CHUNK = PAGE * CHUNK_PAGES
ZEROS = memoryview(bytes(CHUNK))
ZERO_CHUNK_HASH = blake3(ZEROS).digest()
HINT = np.dtype("<u8")

_WRITEBACK_BYTES = 2 << 20
_MAX_SINGLE_READS = 6  # more cost more than reading the pages between them too

type Mask = NDArray[np.bool_]
type Hints = NDArray[np.uint64]
"""A weak hash for each page, and 0 for a page of zeros. Hints choose what to send, and prove nothing."""


def rows(data: bytes | memoryview) -> NDArray[np.uint64]:
    """View the same memory with one row for each page."""
    return np.frombuffer(data, np.uint64).reshape(-1, PAGE // 8)


def hints_of(data: memoryview) -> Hints:
    used = np.flatnonzero(np.bitwise_or.reduce(rows(data), axis=1))
    hints = np.zeros(len(data) // PAGE, HINT)
    hints[used] = [xxh3_64_intdigest(data[start : start + PAGE]) or 1 for start in (used * PAGE).tolist()]
    return hints


def runs(mask: Mask) -> list[list[int]]:
    """Return the start and end of each run of true values."""
    bounded = np.zeros(len(mask) + 2, np.bool_)
    bounded[1:-1] = mask
    edges = (bounded[1:] != bounded[:-1]).nonzero()[0]
    pairs: list[list[int]] = edges.reshape(-1, 2).tolist()
    return pairs


class PageMap:
    """Says which file each page belongs to."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._files = [entry for entry in entries if entry.size]
        self._starts = list(accumulate((-(-file.size // PAGE) * PAGE for file in self._files), initial=0))
        self.page_count = self._starts[-1] // PAGE
        self.chunk_count = -(-self.page_count // CHUNK_PAGES)

    def starts(self) -> Iterator[tuple[Entry, int]]:
        """Yield each file that has content, and its first byte's place in the row."""
        return zip(self._files, self._starts, strict=False)

    def pages_in(self, chunk: int) -> int:
        return min(CHUNK_PAGES, self.page_count - chunk * CHUNK_PAGES)

    def spans(self, page: int, length: int) -> Iterator[tuple[Entry, int, int, int]]:
        """Yield each file in these bytes, the offset in it, and the lengths of its content and its padding."""
        position, end = page * PAGE, page * PAGE + length
        index = bisect_right(self._starts, position) - 1
        while position < end:
            file, offset = self._files[index], position - self._starts[index]
            padded = min(end, self._starts[index + 1]) - position
            content = min(padded, file.size - offset)
            yield file, offset, content, padded - content
            position, index = position + padded, index + 1

    def describe(self, chunk: int) -> str:
        (file, offset, *_), *others = self.spans(chunk * CHUNK_PAGES, self.pages_in(chunk) * PAGE)
        if others:
            return (
                f"one of the {len(others) + 1} files from {shown(file.path)} to {shown(others[-1][0].path)}"
            )
        return f"{shown(file.path)} in the MiB from byte {offset}"


class PageFiles:
    """Reads and writes pages in the files under a root. Each thread needs its own."""

    def __init__(self, root: bytes, pages: PageMap, *, writable: bool = False) -> None:
        self._root, self._pages = root, pages
        self._flags = (os.O_RDWR if writable else os.O_RDONLY) | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOATIME
        self._file: Entry | None = None
        self._fd = -1
        self._unflushed = 0
        self._buffer = memoryview(np.empty(CHUNK, np.uint8).data)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def read_into(self, page: int, into: memoryview) -> None:
        at = 0
        for file, offset, content, padding in self._pages.spans(page, len(into)):
            if os.preadv(self._open(file), [into[at : at + content]], offset) != content:
                raise DamagedError(f"{shown(file.path)} is shorter than the manifest says")
            at += content + padding
            into[at - padding : at] = ZEROS[:padding]

    def read_chunk(self, chunk: int) -> tuple[memoryview, bytes]:
        """Return a chunk's bytes, which are good until the next read, and their hash."""
        if self._is_hole(chunk):
            return ZEROS, ZERO_CHUNK_HASH
        data = self._buffer[: self._pages.pages_in(chunk) * PAGE]
        self.read_into(chunk * CHUNK_PAGES, data)
        return data, blake3(data).digest()

    def read_some(self, chunk: int, wanted: Mask) -> memoryview:
        """Return some of a chunk's pages, end to end. They are good until the next read."""
        found, at = runs(wanted), 0
        if len(found) > _MAX_SINGLE_READS:
            start, end = found[0][0], found[-1][1]
            span = self._buffer[: (end - start) * PAGE]
            self.read_into(chunk * CHUNK_PAGES + start, span)
            return rows(span)[wanted[start:end]].data.cast("B")
        for start, end in found:
            length = (end - start) * PAGE
            self.read_into(chunk * CHUNK_PAGES + start, self._buffer[at : at + length])
            at += length
        return self._buffer[:at]

    def write_chunk(self, chunk: int, data: memoryview, used: Mask) -> None:
        """Write the pages marked as used. The others stay holes."""
        for start, end in runs(used):
            at = start * PAGE
            for file, offset, content, padding in self._pages.spans(
                chunk * CHUNK_PAGES + start, (end - start) * PAGE
            ):
                fd, done = self._open(file), 0
                while done < content:
                    done += os.pwrite(fd, data[at + done : at + content], offset + done)
                at += content + padding
            self._unflushed += (end - start) * PAGE
        if self._unflushed >= _WRITEBACK_BYTES and self._file and self._file.size > CHUNK:
            start_writeback(self._fd)
            self._unflushed = 0

    def _is_hole(self, chunk: int) -> bool:
        length = self._pages.pages_in(chunk) * PAGE
        file, offset, content, _ = next(self._pages.spans(chunk * CHUNK_PAGES, length))
        if content < CHUNK:
            return False
        fd = self._open(file)
        try:
            return os.lseek(fd, offset, os.SEEK_DATA) >= offset + CHUNK
        except OSError as error:
            if error.errno != errno.ENXIO:  # which means that no data follows
                raise
            return os.fstat(fd).st_size >= offset + CHUNK

    def _open(self, file: Entry) -> int:
        if file is not self._file:
            self._close()
            self._fd = os.open(self._root + b"/" + file.path, self._flags)
            self._file = file
        return self._fd

    def _close(self) -> None:
        if self._file:
            self._file = None
            os.close(self._fd)
