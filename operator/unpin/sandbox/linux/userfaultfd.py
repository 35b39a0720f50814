"""Receives another process's page faults, and fills its pages. The numbers are from linux/userfaultfd.h."""

import ctypes
import errno
import os
import struct
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

from unpin.sandbox.linux import syscalls

PAGE = os.sysconf("SC_PAGE_SIZE")

_SYS_USERFAULTFD = {"x86_64": 323, "aarch64": 282}
_API, _REGISTER, _WAKE, _COPY, _ZEROPAGE = 0xC018AA3F, 0xC020AA00, 0x8010AA02, 0xC028AA03, 0xC020AA04
_VERSION, _MODE_MISSING = 0xAA, 1
_EVENTS_WANTED = 2 | 4 | 8 | 64  # fork, remap, remove and unmap
_MESSAGE = struct.Struct("B7x3Q")
_UNMAPPED = 0x100000  # in this process


class Kind(IntEnum):
    FAULT = 0x12
    FORK = 0x13
    MOVE = 0x14
    DISCARD = 0x15
    UNMAP = 0x16


class Event(NamedTuple):
    """Something that a thread of the process waits to have read. All but a fault go on once it is."""

    kind: Kind
    start: int = 0
    end: int = 0
    target: int = 0  # of a move, the new start. Of a fork, the child's descriptor


class Changing(Exception):
    """The process is changing its mappings, or is short of memory. Read its events, and try again."""


def _control(fd: int, request: int, *fields: int) -> tuple[int, int]:
    """Return the errno or 0, and the last field, which the kernel may have set even if it failed."""
    argument = (ctypes.c_int64 * len(fields))(*fields)
    try:
        syscalls.call("ioctl", fd, request, argument)
    except OSError as error:
        return error.errno or errno.EIO, argument[-1]
    return 0, argument[-1]


def _raise_for(number: int) -> None:
    if number in (errno.EAGAIN, errno.ENOMEM):
        raise Changing
    if number:
        raise OSError(number, f"userfaultfd: {os.strerror(number)}")


def is_available() -> bool:
    """Say whether this kernel can report all that a process does to its mappings."""
    if syscalls.kernel_release() < (5, 15):  # it takes the end of one change for the end of all
        return False
    with suppress(OSError):
        fd = syscalls.call("syscall", _SYS_USERFAULTFD[os.uname().machine], os.O_CLOEXEC)
        try:
            return _control(fd, _API, _VERSION, _EVENTS_WANTED, 0)[0] == 0
        finally:
            os.close(fd)
    return False


class Faults:
    """The userfaultfd of one address space. Once it is closed, every page that is still missing reads as zeros.

    The methods raise ProcessLookupError once the address space is gone.
    """

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def register(self, start: int, end: int) -> None:
        _raise_for(_control(self.fd, _REGISTER, start, end - start, _MODE_MISSING, 0)[0])

    def read(self) -> Event | None:
        try:
            number, first, second, third = _MESSAGE.unpack(os.read(self.fd, _MESSAGE.size))
        except BlockingIOError:
            return None
        match kind := Kind(number):
            case Kind.FAULT:
                return Event(kind, second - second % PAGE)
            case Kind.FORK:
                return Event(kind, target=first & 0xFFFFFFFF)
            case Kind.MOVE:
                return Event(kind, first, first + third, second)
        return Event(kind, first, second)

    def is_settled(self) -> bool:
        """Say whether every change to the mappings has been read, by trying a copy that cannot succeed."""
        number, _ = _control(self.fd, _COPY, _UNMAPPED, _UNMAPPED, PAGE, 0, 0)
        if number == errno.ESRCH:
            _raise_for(number)
        return number != errno.EAGAIN

    def fill(self, start: int, source: int, size: int) -> int:
        """Copy some or all of these bytes from this process's memory, and return how many.

        Raises FileNotFoundError unless they all lie in one registered mapping.
        """
        number, copied = _control(self.fd, _COPY, start, source, size, 0, 0)
        if copied <= 0:
            _raise_for(number)
        return copied

    def fill_with_zeros(self, start: int) -> None:
        """Answer a fault with a page of zeros, or just let its thread try again if the page is there or gone."""
        number, _ = _control(self.fd, _ZEROPAGE, start, PAGE, 0, 0)
        if number in (errno.EEXIST, errno.ENOENT):
            number, _ = _control(self.fd, _WAKE, start, PAGE)
        _raise_for(number)
