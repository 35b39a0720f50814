"""Small real file systems, and ways to fill them."""

import os
import subprocess
import threading
from contextlib import contextmanager, suppress
from itertools import count

import pytest


@contextmanager
def mounted(directory, kind, mebibytes):
    directory.mkdir()
    if kind == "tmpfs":
        commands = [["mount", "-t", "tmpfs", "-o", f"size={mebibytes}m,nr_inodes=1000", "tmpfs", directory]]
    else:
        image = directory.with_suffix(".img")
        commands = [
            ["mkfs.ext4", "-qF", "-m0", "-b4096", "-N1000", image, f"{mebibytes}M"],
            ["mount", "-o", "loop", image, directory],
        ]
    try:
        for command in commands:
            subprocess.run(command, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"mounting a small {kind} needs root")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def fill(root):
    """To the last block, also for root."""
    for name in ("ballast", *(f"ballast-more-{number}" for number in range(20))):
        # A large file may need more blocks to grow than are left, where a new one needs only one.
        with suppress(OSError), (root / name).open("ab", buffering=0) as file:
            for size in (1 << 20, 4096):
                with suppress(OSError):
                    while True:
                        file.write(bytes(size))
        # ext4 gives back what it had set aside, and the blocks of deleted files, only at a sync.
        subprocess.run(["sync", "--file-system", root], check=True)
        if os.statvfs(root).f_bavail == 0:
            return
    pytest.fail(f"{os.statvfs(root).f_bavail} blocks of {root} cannot be filled")


def use_up_inodes(root):
    with suppress(OSError):
        for number in count():
            (root / f"ballast-{number}").touch()
    assert os.statvfs(root).f_ffree == 0


def empty(root):
    for path in root.glob("ballast*"):
        path.unlink()


@contextmanager
def kept_full(root):
    """As by a process that takes every block as soon as it is freed."""
    fill(root)
    over = threading.Event()

    def grab():
        with (root / "ballast").open("ab", buffering=0) as file:
            while not over.wait(0.0005):
                with suppress(OSError):
                    while True:
                        file.write(bytes(4096))

    thread = threading.Thread(target=grab)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
