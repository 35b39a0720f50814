"""Makes the system calls that Python lacks, and offers locks and deadlines for a single-threaded process."""

import ctypes
import fcntl
import os
import re
import signal
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntFlag
from pathlib import Path
from typing import BinaryIO

from unpin.sandbox.engine import SandboxError

# Python has this, and the pidfd calls, only if it was built on new kernel headers. Conda's was not.
CLONE_NEWCGROUP = 0x2000000
_SYS_PIDFD_SEND_SIGNAL, _SYS_PIDFD_OPEN = 424, 434
_SYS_OPENAT2, _F_OFD_SETLKW = 437, 38
_NS_GET_USERNS, _NS_GET_PARENT = 0xB701, 0xB702
AT_FDCWD = -100
_MFD_CLOEXEC = 1
_SYS_KEYCTL, _KEYCTL_JOIN_SESSION_KEYRING = {"x86_64": 250, "aarch64": 219}, 1


_libc = ctypes.CDLL(None, use_errno=True)


class Resolve(IntFlag):
    """The flags of openat2(2) that limit how a path is looked up."""

    NO_MAGIC_LINKS = 2
    NO_LINKS = 4
    BENEATH = 8


def call(function: str, *arguments: object, about: str | Path = "") -> int:
    """Call libc. Integers go as longs, and text and paths as C strings."""

    def convert(value: object) -> object:
        if isinstance(value, int):
            return ctypes.c_long(value)
        return os.fsencode(value) if isinstance(value, str | Path) else value

    result: int = getattr(_libc, function)(*map(convert, arguments))
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function} {about}".strip() + f": {os.strerror(number)}")
    return result


def kernel_release() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def pidfd_open(pid: int) -> int:
    return call("syscall", _SYS_PIDFD_OPEN, pid, 0, about="pidfd_open")


def pidfd_send_signal(pidfd: int, number: int) -> None:
    call("syscall", _SYS_PIDFD_SEND_SIGNAL, pidfd, number, None, 0, about="pidfd_send_signal")


def parent_namespace(fd: int) -> int:
    return fcntl.ioctl(fd, _NS_GET_PARENT)


def namespace_owner(fd: int) -> os.stat_result | None:
    """Return the user namespace that owns a namespace, or None if that is above this process's."""
    try:
        owner = fcntl.ioctl(fd, _NS_GET_USERNS)
    except PermissionError:
        return None
    try:
        return os.fstat(owner)
    finally:
        os.close(owner)


@contextmanager
def visiting(fd: int, kind: str) -> Iterator[None]:
    """Run the block in the namespace that a descriptor names, or in a pidfd's of that kind.

    Import nothing there.
    """
    flag = {"mnt": os.CLONE_NEWNS, "net": os.CLONE_NEWNET, "pid": os.CLONE_NEWPID, "uts": os.CLONE_NEWUTS}[
        kind
    ]
    with opened(f"/proc/thread-self/ns/{kind}", os.O_RDONLY) as ours:
        os.setns(fd, flag)
        try:
            yield
        finally:
            os.setns(ours, flag)


@contextmanager
def opened(path: str | Path, flags: int, dir_fd: int | None = None) -> Iterator[int]:
    fd = os.open(path, flags, 0o600, dir_fd=dir_fd)
    try:
        yield fd
    finally:
        os.close(fd)


@contextmanager
def found(directory: int | None, path: str | Path, how: Resolve = Resolve.NO_LINKS) -> Iterator[int]:
    """Open a path with O_PATH, following only the links that `how` allows: an untrusted process may have put any
    there.
    """
    request = struct.pack("3Q", os.O_PATH | os.O_CLOEXEC, 0, how)
    start = AT_FDCWD if directory is None else directory
    fd = call("syscall", _SYS_OPENAT2, start, path, request, len(request), about=path)
    try:
        yield fd
    finally:
        os.close(fd)


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    with opened(directory, os.O_RDONLY) as fd:
        fcntl.flock(fd, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(fd, fcntl.LOCK_UN)  # a fork that a tenant has stopped would keep it


@contextmanager
def locked_byte(file: Path, offset: int) -> Iterator[None]:
    def lock(kind: int) -> None:
        fcntl.fcntl(fd, _F_OFD_SETLKW, struct.pack("hhqqi4x", kind, os.SEEK_SET, offset, 1, 0))

    with opened(file, os.O_WRONLY | os.O_CREAT) as fd:
        lock(fcntl.F_WRLCK)
        try:
            yield
        finally:
            lock(fcntl.F_UNLCK)


@contextmanager
def deadline(seconds: float, error: SandboxError) -> Iterator[None]:
    """Raise the error in a block that takes longer, even while it waits. Such blocks do not nest."""

    def expire(*_: object) -> None:
        raise error

    before = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def leave_keyring() -> None:
    """Swap the agent's session keyring, which children would share, for an empty one."""
    with suppress(OSError):  # the kernel has no keyrings
        call("syscall", _SYS_KEYCTL[os.uname().machine], _KEYCTL_JOIN_SESSION_KEYRING, None)


def file_in_memory() -> BinaryIO:
    return open(call("memfd_create", "unpin", _MFD_CLOEXEC), "w+b")
