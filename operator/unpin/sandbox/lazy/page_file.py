"""Reads a snapshot's file of pages, and gives out nothing that has not been checked."""

import ctypes
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import TypeGuard

from blake3 import blake3

from unpin.sandbox.engine import CHUNK, LazySnapshot, SandboxError, Unchecked
from unpin.sandbox.linux import syscalls

_HASH_BYTES = 32
_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOATIME


@cache
def _buffer() -> ctypes.Array[ctypes.c_char]:
    return ctypes.create_string_buffer(CHUNK)


@cache
def _hash_of_zeros() -> bytes:
    return blake3(bytes(CHUNK)).digest()


class PageFile:
    """One file, in chunks that are numbered from its first unchecked one. Those at its ends may be short."""

    def __init__(self, directory: Path, name: str, snapshot: LazySnapshot) -> None:
        self._unchecked = snapshot.unchecked.get(name, Unchecked(0, 0, b""))
        self._count = len(self._unchecked.hashes) // _HASH_BYTES
        self._places = [place / name for place in snapshot.places]
        self._path = directory / name
        self.fd = os.open(self._path, _FLAGS)
        self.size = os.fstat(self.fd).st_size

    def chunk_at(self, offset: int) -> int:
        return (offset - self._unchecked.start) // CHUNK

    def span(self, chunk: int) -> tuple[int, int]:
        start = self._unchecked.start + chunk * CHUNK
        return max(start, 0), min(start + CHUNK, self.size)

    def is_unchecked(self, chunk: int | None) -> TypeGuard[int]:
        return chunk is not None and 0 <= chunk < self._count

    def number_in_snapshot(self, chunk: int) -> int:
        return self._unchecked.first + chunk

    def unchecked_within(self, spans: Iterable[tuple[int, int]]) -> list[int]:
        """Return the unchecked chunks that have a byte in these spans."""
        chunks: set[int] = set()
        for start, end in spans:
            if start < end:
                chunks.update(
                    range(max(self.chunk_at(start), 0), min(self.chunk_at(end - 1) + 1, self._count))
                )
        return sorted(chunks)

    def unchecked_outside(self, spans: Iterable[tuple[int, int]]) -> list[int]:
        """Return the unchecked chunks that have a byte outside these spans, which are in order."""
        edges = iter([0, *chain.from_iterable(spans), self.size])
        return self.unchecked_within(zip(edges, edges, strict=True))

    def reopen(self) -> None:
        """Take the file that has the name now. A transfer replaces a linked one that proves damaged."""
        with syscalls.opened(self._path, _FLAGS) as fd:
            os.dup2(fd, self.fd, inheritable=False)

    def is_right(self, chunk: int) -> bool:
        """Say whether an unchecked chunk is right in the file that was opened."""
        return self._read_if_right(self.fd, chunk)

    def read(self, chunk: int) -> int | None:
        """Return the address of a chunk's bytes, which are good until any file's next read.

        None means that the chunk has not arrived, or is damaged.
        """
        if not self.is_unchecked(chunk):
            start, end = self.span(chunk)
            if os.preadv(self.fd, [_buffer()], start) < end - start:
                raise SandboxError("a file of pages has become shorter")
        elif not (self.is_right(chunk) or any(self._read_from(place, chunk) for place in self._places)):
            return None
        return ctypes.addressof(_buffer())

    def _read_from(self, place: Path, chunk: int) -> bool:
        """Try a file that may have replaced the first, by a repair or by a new transfer."""
        with suppress(OSError), syscalls.opened(place, _FLAGS) as fd:
            return not os.path.sameopenfile(fd, self.fd) and self._read_if_right(fd, chunk)
        return False

    def _read_if_right(self, fd: int, chunk: int) -> bool:
        start, end = self.span(chunk)
        expected = self._unchecked.hashes[chunk * _HASH_BYTES : (chunk + 1) * _HASH_BYTES]
        with suppress(OSError):
            if expected != _hash_of_zeros() and os.lseek(fd, start, os.SEEK_DATA) >= end:
                return False  # it is still a hole, which is not worth a hash
            is_whole = os.preadv(fd, [_buffer()], start) == CHUNK
            return is_whole and blake3(memoryview(_buffer()).cast("B")).digest() == expected
        return False
