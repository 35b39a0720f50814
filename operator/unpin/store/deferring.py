"""Picks the chunks that a lazy restore can do without at first, and that it checks by itself."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from unpin.store.manifest import Manifest
from unpin.store.pages import CHUNK


class Deferred(NamedTuple):
    """The chunks that lie wholly in one file."""

    path: str
    start: int  # of the first, in the file
    chunks: range


@dataclass(frozen=True)
class Deferring:
    """`files` is a glob. A snapshot with less than `least_bytes` in those is small, and has nothing deferred."""

    files: str
    least_bytes: int

    def parts_of(self, manifest: Manifest) -> list[Deferred]:
        parts, glob = [], os.fsencode(self.files)
        for file, start in manifest.pages.starts() if manifest.header.kind == "actor" else ():
            chunks = range(-(-start // CHUNK), (start + file.size) // CHUNK)
            if chunks and fnmatchcase(file.path, glob):
                parts.append(Deferred(os.fsdecode(file.path), chunks.start * CHUNK - start, chunks))
        return parts if sum(len(part.chunks) for part in parts) * CHUNK >= self.least_bytes else []


def chunks_outside(manifest: Manifest, parts: Iterable[Deferred]) -> list[int]:
    chunks: list[int] = []
    at = 0
    for part in parts:
        chunks += range(at, part.chunks.start)
        at = part.chunks.stop
    return [*chunks, *range(at, manifest.pages.chunk_count)]
