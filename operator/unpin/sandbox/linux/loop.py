"""Makes a file into a block device. Such a device ends by itself once nothing has it open or mounted."""

import errno
import fcntl
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from unpin.sandbox.linux import mounting, syscalls

_CONTROL = os.makedev(10, 237)
_GET_STATUS, _CONFIGURE, _GET_FREE = 0x4C05, 0x4C0A, 0x4C82
_STATUS_BYTES, _AUTOCLEAR = 232, 4
_CONFIGURATION = struct.Struct("II52xI176x64x")  # the file's descriptor, the block size, and the flags


@dataclass(frozen=True)
class Device:
    number: int
    path: Path  # good until the block that gave it ends


@contextmanager
def _own_devices() -> Iterator[Path]:
    """Give a directory for device files. A container's /dev lacks the devices that came after its start."""
    with mounting.detached("tmpfs") as directory:
        yield Path(f"/proc/self/fd/{directory}")


def _make_node(directory: Path, number: int) -> Device:
    major, minor = map(int, Path(f"/sys/block/loop{number}/dev").read_text().split(":"))
    device = Device(number, directory / f"loop{number}")
    device.path.unlink(missing_ok=True)
    os.mknod(device.path, stat.S_IFBLK | 0o600, os.makedev(major, minor))
    return device


@contextmanager
def attached(file: Path, block_size: int) -> Iterator[Device]:
    """Attach a file to a free device."""
    with _own_devices() as directory, syscalls.opened(file, os.O_RDWR) as backing:
        os.mknod(directory / "loop-control", stat.S_IFCHR | 0o600, _CONTROL)
        # The file system on the device reads ahead by itself, and pages read here would pass for data.
        os.posix_fadvise(backing, 0, 0, os.POSIX_FADV_RANDOM)
        with syscalls.opened(directory / "loop-control", os.O_RDWR) as control:
            while True:
                device = _make_node(directory, fcntl.ioctl(control, _GET_FREE))
                with syscalls.opened(device.path, os.O_RDWR) as fd:
                    try:
                        fcntl.ioctl(fd, _CONFIGURE, _CONFIGURATION.pack(backing, block_size, _AUTOCLEAR))
                    except OSError as error:
                        if error.errno != errno.EBUSY:  # another process was quicker
                            raise
                    else:
                        yield device
                        return


@contextmanager
def found(file: Path, number: int) -> Iterator[Device | None]:
    """Give the device of that number and keep it from ending, or None if it no longer has this file."""
    with _own_devices() as directory, ExitStack() as stack:
        try:
            device = _make_node(directory, number)
            fd = stack.enter_context(syscalls.opened(device.path, os.O_RDONLY))
            backing = struct.unpack_from("QQ", fcntl.ioctl(fd, _GET_STATUS, bytes(_STATUS_BYTES)))
        except OSError as error:
            if error.errno not in (errno.ENXIO, errno.ENOENT):
                raise
            backing = ()
        info = file.stat()
        yield device if backing == (info.st_dev, info.st_ino) else None
