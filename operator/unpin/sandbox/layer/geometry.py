"""Reads from an image where its parts are. The offsets are from the kernel's Documentation/filesystems/ext4."""

import errno
import os
import re
import struct
from collections.abc import Iterator

from unpin.sandbox.layer.ext4 import BLOCK

type Span = tuple[int, int]  # its first byte, and the one after its last

_SUPERBLOCK = struct.Struct("<1028xI24xI22xH36xI")  # blocks, blocks in a group, state, incompatible features
_GROUP = struct.Struct("<I4xI6xH12x")  # its bitmap's block, its inode table's block, flags
_JOURNAL = struct.Struct(
    "<1832x6xH4x4xH2xI"
)  # in inode 8: its tree's depth, its first extent's length and start
_CLEAN, _NEEDS_RECOVERY, _NO_BITMAP = 1, 4, 2


def written_spans(fd: int, start: int, end: int, grain: int = BLOCK) -> Iterator[Span]:
    """Yield the parts of a file that are no holes, each widened to the grain."""
    while start < end:
        try:
            start = os.lseek(fd, start, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:  # which means that no data follows
                raise
            return
        if start < end:
            stop = min(-(-os.lseek(fd, start, os.SEEK_HOLE) // grain) * grain, end)
            yield start - start % grain, stop
            start = stop


class Geometry:
    """An image begins with its bitmaps, its inode tables and its journal, in that order. Files follow."""

    def __init__(self, image: int) -> None:
        self._image, self.size = image, os.fstat(image).st_size
        blocks, self._in_group, state, features = _SUPERBLOCK.unpack(os.pread(image, _SUPERBLOCK.size, 0))
        self.is_clean = state == _CLEAN and not features & _NEEDS_RECOVERY  # so it is frozen, or not mounted
        self._groups = os.pread(image, -(-blocks // self._in_group) * _GROUP.size, BLOCK)
        self.inodes_start: int = _GROUP.unpack_from(self._groups)[1] * BLOCK
        depth, length, start = _JOURNAL.unpack(os.pread(image, _JOURNAL.size, self.inodes_start))
        self.journal: Span = (start * BLOCK, (start + length) * BLOCK) if depth == 0 else (0, 0)

    def free_spans(self) -> Iterator[Span]:
        """Yield free blocks, of the groups that have been used. The image must be clean."""
        for index, (bitmap, _, flags) in enumerate(_GROUP.iter_unpack(self._groups)):
            if not flags & _NO_BITMAP:
                for free in re.finditer(rb"\0+", os.pread(self._image, self._in_group // 8, bitmap * BLOCK)):
                    first, last = ((index * self._in_group + 8 * byte) * BLOCK for byte in free.span())
                    yield first, last
