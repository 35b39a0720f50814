"""Keeps the node's disk and an image in step, so that a full disk shows in the actor as ENOSPC and loses nothing.

The image is sparse, and ext4 takes a write long before it reaches the image. If the disk had no block for it by
then, it would be lost. So the blocks that ext4 will use next are set aside, and it is told how few are left.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from unpin.sandbox.layer import ext4
from unpin.sandbox.layer.ext4 import GROUP
from unpin.sandbox.layer.geometry import Geometry, Span, written_spans
from unpin.sandbox.linux import syscalls
from unpin.sandbox.linux.loop import Device

FREE_OF_CHARGE = 1 << 20  # for the init, which is in the layer too
_INODES_AHEAD = 8192
_GRAIN = 1 << 20
_WORTH_TRIMMING = 64 << 20
_KERNELS_RESERVE = 16 << 20


def used(mount: int) -> int:
    """Return the bytes of the image's files. Those that are deleted but still open count too."""
    space = os.fstatvfs(mount)
    return (space.f_blocks - space.f_bfree) * space.f_frsize


def _written(image: int) -> int:
    return sum(end - start for start, end in written_spans(image, 0, os.fstat(image).st_size, _GRAIN))


def _free_on_node(image: int) -> int:
    space = os.fstatvfs(image)
    return space.f_bavail * space.f_frsize


def _next_to_be_used(image: int, mount: int, on_its_way: int) -> Iterator[Span]:
    """Yield the bitmaps, the next inodes, the journal, each group that is in use, and the group after it."""
    geometry, space = Geometry(image), os.fstatvfs(mount)
    inodes = space.f_files - space.f_ffree + _INODES_AHEAD
    yield 0, geometry.inodes_start + inodes * ext4.INODE_BYTES
    start, end = geometry.journal
    groups = [(start, end + -end % GROUP), *written_spans(image, end + -end % GROUP, geometry.size, GROUP)]
    for start, end in groups:
        yield start, min(end + GROUP + (on_its_way if end == groups[-1][1] else 0), geometry.size)


def _set_aside(image: int, mount: int, on_its_way: int = 0) -> None:
    for start, end in list(_next_to_be_used(image, mount, on_its_way)):
        os.posix_fallocate(image, start, end - start)


def begin(image: Path, mount: int) -> None:
    """Set blocks aside for an image that has just been mounted."""
    with syscalls.opened(image, os.O_RDWR) as fd:
        *_, (_, end) = written_spans(fd, 0, os.fstat(fd).st_size, GROUP)
        ext4.load_groups(mount, end)
        _set_aside(fd, mount)


def _allow(device: Device, mount: int, size: int) -> None:
    space = os.fstatvfs(mount)
    ext4.withhold(device, max(space.f_blocks * space.f_frsize - size, _KERNELS_RESERVE))


def _keep_ahead(image: int, mount: int, on_its_way: int) -> bool:
    """Set more blocks aside. False if the node's disk is too full for that."""
    if _free_on_node(image) > on_its_way + 2 * GROUP:
        with suppress(OSError):  # the disk has just filled
            _set_aside(image, mount, on_its_way)
            return True
    return False


def tend(image: Path, device: Device, mount: int, limit: int) -> None:
    """Free what the actor has deleted, set blocks aside, and allow it no more than the node's disk could take."""
    in_use = used(mount)
    with syscalls.opened(image, os.O_RDWR) as fd:
        if (written := _written(fd)) > in_use + in_use // 8 + _WORTH_TRIMMING:
            ext4.trim(mount)
            written = _written(fd)
        if _keep_ahead(fd, mount, max(in_use - written, 0)):
            # Half, because other actors write too.
            _allow(device, mount, min(limit, in_use + _free_on_node(fd) // 2) + FREE_OF_CHARGE)
        else:  # not even what it frees: ext4 puts a file that replaces another in new blocks
            _allow(device, mount, 0)
