"""How much a checkpoint will write, judged before it is taken."""

import os
import stat
from contextlib import suppress

from unpin.sandbox import held, linux
from unpin.sandbox.process import Process

_BLOCK, _MFD_CLOEXEC = 512, 1


def private_memory(init: Process) -> int:
    """It is written whole, for each process."""
    kibibytes = 0
    for process in init.family():
        with suppress(OSError, KeyError):  # it has ended
            kibibytes += sum(int(process.status[field][0]) for field in ("RssAnon", "VmSwap"))
    return kibibytes << 10


def shared_memory(init: Process) -> int:
    """/dev/shm, and the memory files and shared mappings that any process has, each counted once."""
    with open(linux.call("memfd_create", "sample", _MFD_CLOEXEC)) as sample:
        device = os.fstat(sample.fileno()).st_dev  # the kernel keeps them all on one file system
    sizes = {}
    for link in (link for process in init.family() for link in held.links(process)):
        with suppress(OSError):  # it has been closed
            if stat.S_ISREG((file := link.stat()).st_mode) and file.st_dev == device:
                sizes[file.st_ino] = file.st_blocks * _BLOCK
    return sum(sizes.values()) + _in_dev_shm(init)


def _in_dev_shm(init: Process) -> int:
    with (
        suppress(OSError),
        linux.opened(init.proc / "root", os.O_PATH) as root,
        linux.found(root, "dev/shm") as shm,
    ):
        if linux.file_system(shm) == linux.TMPFS:
            usage = os.fstatvfs(shm)
            return (usage.f_blocks - usage.f_bfree) * usage.f_frsize
    return 0
