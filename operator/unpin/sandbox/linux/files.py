"""Copies and removes files that an untrusted process owns, and may be changing."""

import errno
import os
import stat
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from unpin.sandbox.engine import SandboxError
from unpin.sandbox.linux import forking, mounting, syscalls
from unpin.sandbox.linux.mounting import Flag

# It keeps whiteouts, holes, hard links, owners and extended attributes.
_COPY = ("cp", "--archive", "--preserve=xattr", "--reflink=auto", "-T", "--")
_CHUNK, _DEPTH = 1 << 20, 64
_LAST_BYTES, _LAST_INODES = 1 << 20, 8
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


def disk_is_full(directory: Path) -> bool:
    """Say whether the directory's disk has almost no bytes or no inodes left."""
    with suppress(OSError):  # the directory was never made
        disk = os.statvfs(directory)
        # Not f_bfree: ext4 counts in it up to 16 MiB that not even root may use. A total of 0 means no limit.
        no_bytes = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _LAST_BYTES
        return no_bytes or (disk.f_files > 0 and disk.f_favail < _LAST_INODES)
    return False


def run(*command: str | Path) -> None:
    """Run a program, and raise its complaint if it fails."""
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise SandboxError(done.stderr[:500].strip() or f"{command[0]} ended with {done.returncode}")


def copy_live(source: Path, target: Path) -> None:
    """Copy a tree that an actor may be changing."""

    def copy() -> None:
        mounting.private_mounts()
        # The kernel follows no link and opens no device there, even one swapped in under cp.
        mounting.bind(source, source, Flag.RDONLY | Flag.INERT | Flag.NOSYMFOLLOW)
        run(*_COPY, source, target)

    forking.in_child(copy)


def copy_sealed(source: Path, target: Path) -> None:
    """Copy a tree in a snapshot, which nothing changes."""
    run(*_COPY, source, target)


def remove(directory: Path) -> None:
    """Remove a directory and all that is in it. A mount point is only emptied."""
    doomed = list(directory.iterdir()) if os.path.ismount(directory) else [directory]
    run("rm", "-rf", "--one-file-system", "--", *doomed)  # unlike rmtree, at any depth


@dataclass
class Allowance:
    """Counts what `mirror` may still copy, because a file or a directory can grow as fast as it is read."""

    size: int
    entries: int = 10_000


def _copy_bytes(source: str, target: Path, allowance: Allowance) -> None:
    # A lease on the file would hold up the open, and some files under /sys the read.
    with syscalls.opened(source, os.O_RDONLY | os.O_NONBLOCK) as fd, target.open("xb") as copy:
        while chunk := os.read(fd, _CHUNK):
            allowance.size -= len(chunk)
            if allowance.size < 0:
                raise OSError(errno.EFBIG, "it is too large")
            copy.write(chunk)


def mirror(source: int, target: Path, allowance: Allowance, *, devices: bool = False, depth: int = 0) -> None:
    """Copy what an O_PATH descriptor names, following no link.

    With `devices`, character devices are copied and the contents of files are not.
    """
    allowance.entries -= 1
    if allowance.entries < 0 or depth > _DEPTH:
        raise OSError(errno.EMLINK, "it has too many files")
    info = os.fstat(source)
    itself = f"/proc/self/fd/{source}"
    if stat.S_ISDIR(info.st_mode):
        target.mkdir()
        with os.scandir(itself) as entries:
            for name in (each.name for each in entries):
                with syscalls.opened(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=source) as entry:
                    mirror(entry, target / name, allowance, devices=devices, depth=depth + 1)
    elif stat.S_ISLNK(info.st_mode):
        target.symlink_to(os.readlink("", dir_fd=source))
        return
    elif stat.S_ISREG(info.st_mode) and not devices:
        _copy_bytes(itself, target, allowance)
    elif devices and (stat.S_ISREG(info.st_mode) or stat.S_ISCHR(info.st_mode)):
        os.mknod(target, info.st_mode, info.st_rdev)
    else:
        return
    os.chown(target, info.st_uid, info.st_gid)
    os.chmod(target, stat.S_IMODE(info.st_mode))
    os.utime(target, ns=(info.st_atime_ns, info.st_mtime_ns))
