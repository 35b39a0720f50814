"""Puts the blocks that an image has in use end to end in a snapshot, and makes the image again from them.

A snapshot is then as large as its files, whatever their limit, and has none of the holes.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from unpin.sandbox.engine import FilesDamaged, SandboxError
from unpin.sandbox.layer.ext4 import BLOCK
from unpin.sandbox.layer.geometry import Geometry, Span, written_spans
from unpin.sandbox.linux import syscalls
from unpin.sandbox.record_files import read_record, write_record

BLOCKS, MAP = "layer.blocks", "layer.json"
DAMAGED = "the actor's files are damaged, because the node's disk failed or was full as they were written"


@dataclass(frozen=True)
class LayerRecord:
    """The content of layer.json."""

    size: int  # of the image
    spans: list[tuple[int, int]]  # where the blocks belong in it


def _spans_in_use(image: int) -> Iterator[Span]:
    """Yield all that is written, except free blocks and the body of the journal, which is empty."""
    if not (geometry := Geometry(image)).is_clean:
        raise FilesDamaged(DAMAGED)
    start, (first, last) = 0, geometry.journal
    needless = sorted([(min(first + BLOCK, last), last), *geometry.free_spans()])
    for end, following in [*needless, (geometry.size, geometry.size)]:
        yield from written_spans(image, start, end)
        start = following


def _copy(source: int, start: int, size: int, target: int) -> None:
    while size:
        if not (sent := os.sendfile(target, source, start, size)):
            raise SandboxError("the layer's blocks end too soon")
        start, size = start + sent, size - sent


def pack(image: Path, snapshot: Path) -> None:
    with (
        syscalls.opened(image, os.O_RDONLY) as source,
        syscalls.opened(snapshot / BLOCKS, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as target,
    ):
        size = os.fstat(source).st_size
        spans = list(_spans_in_use(source))
        for start, end in spans:
            _copy(source, start, end - start, target)
    write_record(snapshot / MAP, LayerRecord(size, spans))


def unpack(snapshot: Path, image: Path) -> None:
    record, at = read_record(snapshot / MAP, LayerRecord), 0
    with (
        syscalls.opened(snapshot / BLOCKS, os.O_RDONLY) as source,
        syscalls.opened(image, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as target,
    ):
        os.ftruncate(target, record.size)
        for start, end in record.spans:
            os.lseek(target, start, os.SEEK_SET)
            _copy(source, at, end - start, target)
            at += end - start
