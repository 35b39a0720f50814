"""Measures the memory that a checkpoint would write."""

import os
from contextlib import suppress

from unpin.sandbox.linux import mounting, syscalls
from unpin.sandbox.linux.process import Process, private_bytes


def private_memory(init: Process) -> int:
    """Return the bytes of private memory in all of the actor's processes. A checkpoint writes each one's whole."""
    size = 0
    for process in init.family():
        with suppress(OSError, KeyError):  # it has ended
            size += private_bytes(process.status)
    return size


def in_dev_shm(init: Process) -> int:
    """Return the bytes in the actor's /dev/shm."""
    with (
        suppress(OSError),
        syscalls.opened(init.proc / "root", os.O_PATH) as root,
        syscalls.found(root, "dev/shm") as shm,
    ):
        if mounting.file_system(shm) == mounting.TMPFS:
            usage = os.fstatvfs(shm)
            return (usage.f_blocks - usage.f_bfree) * usage.f_frsize
    return 0
