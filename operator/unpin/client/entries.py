"""Writes and reads the stream in which files go to and from native/files.c.

An entry is a header, a name and a link's target. A regular file's content follows it in chunks, each after its
length, and an empty chunk ends it. In a tree, a directory's entries follow it, and an UP ends them. So a name is
never more than one part of a path. Numbers are little-endian.
"""

import os
import struct
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Literal

from unpin.client.errors import UnpinError

type Kind = Literal["file", "directory", "link", "other"]

ANY_MODE = 0xFFFFFFFF  # that of the file that is replaced, or else the default
CHUNK_BYTES = 256 << 10
MAX_DEPTH = 100

_HEADER = struct.Struct("<cIqQII")  # kind, mode, time of change, size, and the lengths of name and target
_LENGTH = struct.Struct("<I")
_KINDS: dict[bytes, Kind] = {b"f": "file", b"d": "directory", b"l": "link", b"o": "other"}
_LETTERS = {kind: letter for letter, kind in _KINDS.items()}
_MAX_TEXT_BYTES = 4096

UP = _HEADER.pack(b"u", 0, 0, 0, 0, 0)


@dataclass(frozen=True)
class Entry:
    """A file of any kind. A name that is not UTF-8 is as `os.listdir` would give it, and can be passed back."""

    name: str
    kind: Kind  # "other" is a pipe, a socket or a device
    size: int
    mode: int  # the permission bits
    modified: int  # in seconds since 1970
    target: str = ""  # of a link


class Up:
    """The end of a directory."""


@dataclass(frozen=True)
class Total:
    """The bytes in all the files that follow."""

    size: int


type Event = Entry | Up | Total | bytes  # empty bytes end a file


def header(kind: Kind, name: str = "", mode: int = ANY_MODE, target: str = "") -> bytes:
    texts = os.fsencode(name), os.fsencode(target)
    return _HEADER.pack(_LETTERS[kind], mode, 0, 0, *map(len, texts)) + b"".join(texts)


def chunk(content: bytes) -> bytes:
    return _LENGTH.pack(len(content)) + content


def malformed() -> UnpinError:
    return UnpinError("the actor's node sent a malformed stream of files")


class Parser:
    """Turns a stream's bytes into events. Without `has_content`, no chunks follow a file's entry."""

    def __init__(self, has_content: bool) -> None:
        self._steps = _steps(has_content)
        self._step = next(self._steps)
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Event]:
        self._buffer += data
        while not isinstance(step := self._step, int) or step <= len(self._buffer):
            if isinstance(step, int):
                taken = bytes(memoryview(self._buffer)[:step])
                del self._buffer[:step]
                self._step = self._steps.send(taken)
            else:
                self._step = next(self._steps)
                yield step


def _steps(has_content: bool) -> Generator[int | Event, bytes]:
    """Yield each event, and before it the numbers of bytes that it needs, which are then sent in."""
    while True:
        letter, mode, modified, size, name_length, target_length = _HEADER.unpack((yield _HEADER.size))
        if letter in (b"u", b"t"):
            yield Up() if letter == b"u" else Total(size)
            continue
        if letter not in _KINDS or max(name_length, target_length) > _MAX_TEXT_BYTES:
            raise malformed()
        name, target = os.fsdecode((yield name_length)), os.fsdecode((yield target_length))
        yield Entry(name, _KINDS[letter], size, mode, modified, target)
        length = has_content and letter == b"f"
        while length:
            if (length := _LENGTH.unpack((yield _LENGTH.size))[0]) > CHUNK_BYTES:
                raise malformed()
            yield (yield length)
