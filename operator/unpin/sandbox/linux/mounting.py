"""Makes, clones and attaches mounts."""

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntFlag
from pathlib import Path

from unpin.sandbox.linux.syscalls import AT_FDCWD, call, opened

_SYS_OPEN_TREE, _SYS_MOVE_MOUNT = 428, 429
_SYS_FSOPEN, _SYS_FSCONFIG, _SYS_FSMOUNT, _FS_CLOEXEC = 430, 431, 432, 1
_FSCONFIG_FLAG, _FSCONFIG_STRING, _FSCONFIG_CREATE = 0, 1, 6
TMPFS, OVERLAYFS, DEVPTS = 0x01021994, 0x794C7630, 0x1CD1
_AT_EMPTY_PATH, _OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH, _MNT_DETACH = 0x1000, 1, 4, 2


class Flag(IntFlag):
    """The flags of mount(2)."""

    NONE = 0
    RDONLY = 1
    NOSUID = 2
    NODEV = 4
    NOEXEC = 8
    REMOUNT = 0x20
    NOSYMFOLLOW = 0x100
    BIND = 0x1000
    REC = 0x4000
    PRIVATE = 0x40000
    INERT = NOSUID | NODEV | NOEXEC


def mount(kind: str, target: str | Path, flags: Flag, options: str = "", source: str = "") -> None:
    call("mount", source or kind, target, kind, flags, options, about=f"{kind} on {target}")


def restrict(target: str | Path, flags: Flag) -> None:
    """Set the flags of one mount, leaving its file system alone."""
    call("mount", None, target, None, Flag.REMOUNT | Flag.BIND | flags, None, about=target)


def bind(source: str | Path, target: str | Path, flags: Flag) -> None:
    call("mount", source, target, None, Flag.BIND, None, about=target)
    restrict(target, flags)


def clone_mount(source: Path | int) -> int:
    """Make a bind mount that is attached nowhere, and so can be taken into another namespace."""
    flags = _OPEN_TREE_CLONE | os.O_CLOEXEC
    if isinstance(source, int):
        return call("syscall", _SYS_OPEN_TREE, source, "", flags | _AT_EMPTY_PATH, about="open_tree")
    return call("syscall", _SYS_OPEN_TREE, AT_FDCWD, source, flags, about=source)


def mount_id(fd: int) -> int:
    with opened(f"/proc/self/fdinfo/{fd}", os.O_RDONLY) as info:
        return int(os.read(info, 4096).partition(b"mnt_id:")[2].split()[0])


def attach(tree: int, target: str | Path) -> None:
    """Attach a cloned mount, making the mount point if it is missing."""
    if not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        (os.mkdir if os.path.isdir(tree) else os.mknod)(target)
    _move_mount(tree, os.path.realpath(target))


def attach_new(tree: int, target: Path) -> None:
    """Attach a cloned mount at a new name in a directory of the agent's own."""
    (os.mkdir if os.path.isdir(tree) else os.mknod)(target)
    _move_mount(tree, str(target))


def _move_mount(tree: int, place: str) -> None:
    call("syscall", _SYS_MOVE_MOUNT, tree, "", AT_FDCWD, place, _MOVE_MOUNT_F_EMPTY_PATH, about=place)
    call("mount", None, place, None, Flag.PRIVATE, None, about=place)


@contextmanager
def detached(kind: str, *options: str) -> Iterator[int]:
    """Give a descriptor of a new mount that is attached nowhere. An option is a flag, or NAME=VALUE."""
    context = call("syscall", _SYS_FSOPEN, kind, _FS_CLOEXEC, about=f"fsopen {kind}")
    try:
        for name, _, value in (option.partition("=") for option in options):
            command = _FSCONFIG_STRING if value else _FSCONFIG_FLAG
            call("syscall", _SYS_FSCONFIG, context, command, name, value or None, 0, about=f"{kind} {name}")
        call("syscall", _SYS_FSCONFIG, context, _FSCONFIG_CREATE, None, None, 0, about=f"mount {kind}")
        root = call("syscall", _SYS_FSMOUNT, context, _FS_CLOEXEC, 0, about="fsmount")
    finally:
        os.close(context)
    try:
        yield root
    finally:
        os.close(root)


def memory_directory() -> Path:
    """Make an empty tmpfs that is mounted nowhere and lasts as long as this process, and return its path."""
    with detached("tmpfs") as root:
        return Path(f"/proc/{os.getpid()}/fd/{os.dup(root)}")


def file_system(fd: int) -> int:
    """Return the magic number of the file system that a descriptor's file is on."""
    answer = ctypes.create_string_buffer(256)
    call("fstatfs", fd, answer)
    return int(struct.unpack_from("l", answer)[0])


def private_mounts() -> None:
    """Move this process to a mount namespace of its own, whose changes reach no other."""
    os.unshare(os.CLONE_NEWNS)
    call("mount", None, "/", None, Flag.REC | Flag.PRIVATE, None)


def pivot_root(root: Path) -> None:
    """Make `root` this process's root directory.

    From then on links resolve inside it, and nothing may be imported: it is the user's image.
    """
    os.chdir(root)
    call("pivot_root", ".", ".")
    call("umount2", ".", _MNT_DETACH)
    os.chdir("/")
