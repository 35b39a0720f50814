"""Finds an actor's files that no directory lists: those that it has deleted, and its shared memory.

They show only among its descriptors and mappings, of which it may have millions.
"""

import heapq
import math
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from unpin.sandbox.linux import mounting, syscalls
from unpin.sandbox.linux.process import Process

_BLOCK = 512
_CHECKED_AGAIN = 1000

type _Inode = tuple[int, int]  # the device's number and its own


class _File(NamedTuple):
    size: int
    in_memory: bool
    link: Path  # in /proc


@cache
def _memory_device() -> int:
    """Return the one file system on which the kernel keeps all memory files and shared mappings."""
    with syscalls.file_in_memory() as sample:
        return os.fstat(sample.fileno()).st_dev


def _examine(link: Path) -> dict[_Inode, _File]:
    """Return the file that a link in /proc leads to, if it is one that counts."""
    with suppress(OSError), syscalls.opened(link, os.O_PATH) as fd:  # it may have been closed
        file = os.fstat(fd)
        if stat.S_ISREG(file.st_mode) and file.st_blocks:
            in_memory = file.st_dev == _memory_device()
            # The layer is known by its kind of file system, since a process can give itself other mounts of it.
            if in_memory or (not file.st_nlink and mounting.file_system(fd) == mounting.OVERLAYFS):
                return {(file.st_dev, file.st_ino): _File(file.st_blocks * _BLOCK, in_memory, link)}
    return {}


class UnnamedFiles:
    """A search of one actor's descriptors and mappings, which can be made a part at a time."""

    def __init__(self, init: Process) -> None:
        self._init = init
        self._remaining: Iterator[Path] | None = None  # of the pass that is under way
        self._files: dict[_Inode, _File] = {}
        self._unconfirmed: set[_Inode] = set()  # found by the last pass, and not yet by this one

    def search(self, budget: float = math.inf) -> bool:
        """Go on from where the last call stopped, for `budget` seconds of CPU. Say whether the pass is over."""
        end = time.thread_time() + budget
        remaining, self._remaining = self._remaining, None  # after an error, the pass begins anew
        if remaining is None:
            remaining = (link for process in self._init.family() for link in process.links())
            self._unconfirmed = set(self._files)
        for link in remaining:
            self._note(_examine(link))
            if time.thread_time() >= end:
                self._remaining = remaining
                self._check_again()
                return False
        for inode in self._unconfirmed:
            self._files.pop(inode, None)
        self._check_again()
        return True

    def _note(self, found: dict[_Inode, _File]) -> None:
        self._files |= found
        self._unconfirmed.difference_update(found)

    def _check_again(self) -> None:
        """Measure the largest files again, so that those that were closed during a long pass do not add up."""
        for inode, file in heapq.nlargest(_CHECKED_AGAIN, self._files.items(), key=lambda each: each[1].size):
            self._files.pop(inode)
            self._files |= _examine(file.link)

    @property
    def deleted_bytes(self) -> int:
        return sum(file.size for file in self._files.values() if not file.in_memory)

    @property
    def memory_bytes(self) -> int:
        return sum(file.size for file in self._files.values() if file.in_memory)
