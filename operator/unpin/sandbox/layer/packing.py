"""Puts the blocks that an image has in use end to end in a snapshot, and makes the image again from them.

A snapshot is then as large as its files, whatever their limit, and has none of the holes.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from unpin.sandbox.changes import maps
from unpin.sandbox.changes.saver import Saver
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


def spans_in_use(image: Path) -> list[Span]:
    with syscalls.opened(image, os.O_RDONLY) as fd:
        return list(_spans_in_use(fd))


def write_blocks(image: Path, spans: list[Span], snapshot: Path, saver: Saver | None) -> None:
    """Write these parts of an image to BLOCKS, or give them to the saver if they are large."""
    if saver and sum(end - start for start, end in spans) >= saver.least_bytes:
        saver.save_layer(image, spans)
        return
    with (
        syscalls.opened(image, os.O_RDONLY) as source,
        syscalls.opened(snapshot / BLOCKS, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as target,
    ):
        for start, end in spans:
            _copy(source, start, end - start, target)


def pack(image: Path, snapshot: Path, saver: Saver | None = None) -> None:
    write_blocks(image, spans := spans_in_use(image), snapshot, saver)
    write_record(snapshot / MAP, LayerRecord(image.stat().st_size, spans))


def unpack(snapshot: Path, image: Path) -> None:
    record = read_record(snapshot / MAP, LayerRecord)
    with syscalls.opened(image, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as target:
        os.ftruncate(target, record.size)
        if not (found := maps.read(snapshot, maps.LAYER)):
            offsets = accumulate((end - start for start, end in record.spans), initial=0)
            _place(snapshot / BLOCKS, ((*span, next(offsets)) for span in record.spans), target)
            return
        for each in found:
            _place(snapshot / each.file, each.extents(), target)
        _fill_holes(target, record.spans)


def _place(file: Path, extents: Iterable[tuple[int, int, int]], image: int) -> None:
    with syscalls.opened(file, os.O_RDONLY) as source:
        for start, end, offset in extents:
            os.lseek(image, start, os.SEEK_SET)
            _copy(source, offset, end - start, image)


def _fill_holes(image: int, spans: list[Span]) -> None:
    """Write the blocks of zeros, which no map has. Room on the node is set aside by what the image has written."""
    zeros = memoryview(bytes(1 << 20))
    for start, end in spans:
        for first, last in [*written_spans(image, start, end), (end, end)]:
            while start < first:
                start += os.pwrite(image, zeros[: first - start], start)
            start = last
