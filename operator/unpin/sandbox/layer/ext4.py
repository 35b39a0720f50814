"""Makes, grows and mounts the file system of a layer, and controls it while it is mounted."""

import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from unpin.sandbox.linux import files, mounting, syscalls
from unpin.sandbox.linux.loop import Device

BLOCK = 4096
GROUP = 16 << 20  # ext4 may put a file anywhere in the group that it is filling, so groups are small
_LARGEST = 256 << 30  # as a snapshot
_JOURNAL_MIB = 8
_SLACK = 32 << 20  # for the journal, the bitmaps and the kernel's own reserve
INODE_BYTES = 256

# Named one by one, so that any node's kernel mounts what any other made. Only with a journal does ext4 free the
# files that were deleted but still open at the pause.
_FEATURES = (
    "none,has_journal,ext_attr,dir_index,filetype,extent,flex_bg,sparse_super,sparse_super2,"
    "large_file,huge_file,dir_nlink,extra_isize,metadata_csum"
)
# All metadata is at the start and unwritten, and one flexible group makes ext4 fill the image from there on.
_LAYOUT = "packed_meta_blocks=1,num_backup_sb=0,lazy_itable_init=1,lazy_journal_init=1,nodiscard"
# A layer is not used after a power cut, so it needs no barriers. A write that fails stops the file system.
_OPTIONS = ("nobarrier", "noinit_itable", "errors=remount-ro", "data_err=abort")
_FREEZE, _THAW, _TRIM = 0xC0045877, 0xC0045878, 0xC0185879
_SHORTEST_TRIM = 64 << 10


def size_for(limit: int) -> int:
    """Return the size of an image that holds this many bytes of files, and has an inode for each block."""
    size = min(limit, _LARGEST) * BLOCK // (BLOCK - INODE_BYTES) + limit // 500 + _SLACK
    return min(-(-size // GROUP) * GROUP, 2 * _LARGEST)


def make(image: Path, size: int) -> None:
    with syscalls.opened(image, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as fd:
        os.ftruncate(fd, size)
    sizes = (
        f"-b{BLOCK}",
        f"-g{GROUP // BLOCK}",
        f"-i{BLOCK}",
        f"-I{INODE_BYTES}",
        f"-Jsize={_JOURNAL_MIB}",
        "-G65536",
        "-m0",
    )
    files.run("mke2fs", "-qF", *sizes, "-O", _FEATURES, "-E", _LAYOUT, image)


def grow(image: Path, size: int) -> None:
    """Grow an image that is not mounted. Its inodes keep their numbers."""
    files.run("env", "RESIZE2FS_FORCE_LAZY_ITABLE_INIT=1", "resize2fs", "-f", image, f"{size >> 10}K")
    os.truncate(image, size)  # it may have left the file shorter


@contextmanager
def mounted(device: Device) -> Iterator[int]:
    """Give a mount that is attached nowhere. If an actor has the device mounted, it is the same file system."""
    # Older kernels know no other order.
    in_order = ["mb_optimize_scan=0"] if syscalls.kernel_release() >= (5, 13) else []
    with mounting.detached("ext4", f"source={device.path}", *_OPTIONS, *in_order) as mount:
        yield mount


def _control(mount: int, request: int, argument: bytes = b"") -> None:
    with syscalls.opened(".", os.O_RDONLY, dir_fd=mount) as root:
        fcntl.ioctl(root, request, bytearray(argument or bytes(4)))


def flush(mount: int) -> None:
    with syscalls.opened(".", os.O_RDONLY, dir_fd=mount) as root:
        syscalls.call("syncfs", root)


@contextmanager
def frozen(mount: int) -> Iterator[None]:
    """Write everything out to the image, and keep it unchanged during the block."""
    _control(mount, _FREEZE)
    try:
        yield
    finally:
        thaw(mount)


def thaw(mount: int) -> None:
    try:
        _control(mount, _THAW)
    except OSError as error:
        if error.errno != errno.EINVAL:  # it is not frozen
            raise


def trim(mount: int) -> None:
    """Give the image's free blocks back to the node's disk."""
    _control(mount, _TRIM, struct.pack("3Q", 0, 2**64 - 1, _SHORTEST_TRIM))


def load_groups(mount: int, end: int) -> None:
    """Have ext4 read the bitmaps up to that byte, by a trim. It passes over groups that it has not read yet, and
    would begin a new one after every move.
    """
    _control(mount, _TRIM, struct.pack("3Q", 0, end, GROUP))


@cache
def _sysfs() -> int:
    """Mount a sysfs that can be written. Each network namespace has one, and a pod's may be read-only."""
    with syscalls.opened("/proc/thread-self/ns/net", os.O_RDONLY) as own:
        os.unshare(os.CLONE_NEWNET)
        try:
            with mounting.detached("sysfs") as mount:
                return os.dup(mount)
        finally:
            os.setns(own)


def _setting(device: Device, name: str) -> Path:
    return Path(f"/proc/self/fd/{_sysfs()}/fs/ext4/loop{device.number}/{name}")


def withhold(device: Device, size: int) -> None:
    """Keep this many bytes from everybody, root too. A write that would need them fails with ENOSPC."""
    _setting(device, "reserved_clusters").write_text(str(size // BLOCK))


def has_failed(device: Device) -> bool:
    try:
        return int(_setting(device, "errors_count").read_text()) > 0
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENODEV):  # it was unmounted before the open, or after it
            raise
        return False
