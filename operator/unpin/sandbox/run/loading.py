"""The note in a run's home that says that its memory is not all in yet.

Whoever loads keeps the note locked, and removes it at the end. So a note with no lock means a load that failed.
It is rewritten in place, which takes no room on the disk.
"""

import fcntl
import os
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from unpin.sandbox.engine import Loading
from unpin.sandbox.linux import syscalls
from unpin.sandbox.run import first_pages
from unpin.sandbox.run.first_pages import Page

FAILED = "the actor's memory could not be loaded"
ABANDONED = f"{FAILED}: the processes that load it were killed"

_NAME = "loading"
_SIZE, _READS = 4096, 100
_MOST_URGENT, _LONGEST_FAILURE = 256, 300


class _Content(msgspec.Struct):
    loading: Loading
    version: int = 1


class LoadingNote:
    """The writer's end. The lock lasts for as long as any process has `descriptors`."""

    def __init__(self, home: Path) -> None:
        self._home, self._directory = home, os.open(home, os.O_PATH)
        unlocked = home / f"{_NAME}.partial"
        self._fd = os.open(unlocked, os.O_WRONLY | os.O_CREAT, 0o600)
        fcntl.flock(self._fd, fcntl.LOCK_EX)
        self.write(Loading(0))
        unlocked.rename(home / _NAME)
        self.descriptors = self._fd, self._directory

    def write(self, loading: Loading) -> None:
        content = msgspec.json.encode(_Content(replace(loading, urgent=loading.urgent[:_MOST_URGENT])))
        os.pwrite(self._fd, (b"%d %b" % (zlib.crc32(content), content)).ljust(_SIZE), 0)

    def fail(self, failure: str) -> None:
        self.write(Loading(0, failure=failure[:_LONGEST_FAILURE]))

    def finish(self, asked_for: list[Page]) -> None:
        first_pages.write(self._home, asked_for)
        with suppress(FileNotFoundError):  # the home has been discarded
            os.unlink(_NAME, dir_fd=self._directory)


def read(home: Path) -> Loading | None:
    """Say how far the load is, or return None if all of the run's memory is in."""
    with suppress(FileNotFoundError), syscalls.opened(home / _NAME, os.O_RDONLY) as fd:
        try:
            fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return _parse(fd)
        if os.fstat(fd).st_nlink:
            return Loading(0, failure=_parse(fd).failure or ABANDONED)
    return None


def _parse(fd: int) -> Loading:
    for _ in range(_READS):
        checksum, _space, content = os.pread(fd, _SIZE, 0).rstrip().partition(b" ")
        if checksum == b"%d" % zlib.crc32(content):  # or else it is being written just now
            return msgspec.json.decode(content, type=_Content).loading
    return Loading(0)
