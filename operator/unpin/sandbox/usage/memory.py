"""How much a checkpoint will write, judged before it is taken."""

import os
from contextlib import suppress

from unpin.sandbox.linux import mounting, syscalls
from unpin.sandbox.linux.process import Process


def private_memory(init: Process) -> int:
    """It is written whole, for each process."""
    kibibytes = 0
    for process in init.family():
        with suppress(OSError, KeyError):  # it has ended
            kibibytes += sum(int(process.status[field][0]) for field in ("RssAnon", "VmSwap"))
    return kibibytes << 10


def in_dev_shm(init: Process) -> int:
    with (
        suppress(OSError),
        syscalls.opened(init.proc / "root", os.O_PATH) as root,
        syscalls.found(root, "dev/shm") as shm,
    ):
        if mounting.file_system(shm) == mounting.TMPFS:
            usage = os.fstatvfs(shm)
            return (usage.f_blocks - usage.f_bfree) * usage.f_frsize
    return 0
