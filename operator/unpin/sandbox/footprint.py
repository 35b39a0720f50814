"""How much a checkpoint will write, judged before it is taken."""

import os
from contextlib import suppress

from unpin.sandbox import linux
from unpin.sandbox.process import Process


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
        linux.opened(init.proc / "root", os.O_PATH) as root,
        linux.found(root, "dev/shm") as shm,
    ):
        if linux.file_system(shm) == linux.TMPFS:
            usage = os.fstatvfs(shm)
            return (usage.f_blocks - usage.f_bfree) * usage.f_frsize
    return 0
