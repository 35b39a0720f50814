"""Preallocated files, with which the agent's own records can be rewritten on a disk that is full.

A record is written into a spare file, and the two then swap names. No block is freed on the way, so no other
process can take one.
"""

import ctypes
import errno
import os
import threading
import uuid
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from unpin.store import disk
from unpin.store.errors import is_lack_of_room

SPARE_BYTES = 16 << 10
SPARES = 16  # and one for each record, in lots of this many
GROWTH_BYTES = 8 << 10  # a record gains no more than its messages

_PAGE = 4096
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_libc = ctypes.CDLL(None, use_errno=True)


class Reserve:
    """A directory of spare files. It is safe to call from any thread."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock = threading.Lock()

    def replace(self, path: Path, json: bytes) -> bool:
        """Write a file durably, with trailing spaces, without new space. Returns whether it could."""
        with self._lock:
            spares = {spare: _capacity(spare) for spare in self._directory.glob("*")}
            exists = path.exists()
            fitting = [spare for spare, capacity in spares.items() if capacity >= len(json)]
            # A new file gives no spare back, and runs that are refused can make any number of those.
            if fitting and (exists or len(spares) > SPARES):
                spare = min(fitting, key=spares.__getitem__)
                disk.sync(self._directory)  # or after a power cut the spare could be a record again
                _overwrite(spare, json)
                if not (exists and _exchange(spare, path)):
                    spare.replace(path)
                disk.sync(path.parent)
                return True
            # One page is written whole even if the agent is killed, and a power cut ends the run anyway.
            if exists and max(len(json), path.stat().st_size) <= min(_capacity(path), _PAGE):
                _overwrite(path, json)
                return True
            return False

    def restore(self, record_sizes: Collection[int]) -> None:
        """Keep spares for records of these sizes, as far as there is room."""
        wanted = Counter({SPARE_BYTES: SPARES * (2 + len(record_sizes) // SPARES)})
        for size in record_sizes:
            if size + GROWTH_BYTES > SPARE_BYTES:
                wanted[1 << (size + GROWTH_BYTES).bit_length()] += 2  # one to grow into, and one to swap with
        with self._lock:
            surplus = []
            for spare in self._directory.glob("*"):
                if wanted[size := spare.stat().st_size]:
                    wanted[size] -= 1
                else:
                    surplus.append(spare)
            try:
                for size in sorted(wanted.elements()):
                    self._add(size)
            except OSError as error:
                if is_lack_of_room(error):
                    return  # and spares of other sizes are better than none
                raise
            for spare in surplus:
                spare.unlink()

    def _add(self, size: int) -> None:
        self._directory.mkdir(0o700, exist_ok=True)
        spare = self._directory / uuid.uuid4().hex
        with disk.opened(spare, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as fd:
            try:
                os.posix_fallocate(fd, 0, size)
            except OSError:
                spare.unlink()
                raise


def _capacity(path: Path) -> int:
    status = path.stat()
    return min(status.st_blocks * 512, -(-status.st_size // _PAGE) * _PAGE)


def _overwrite(path: Path, json: bytes) -> None:
    with path.open("r+b") as file:
        file.write(json.ljust(os.fstat(file.fileno()).st_size))
        file.flush()
        os.fsync(file.fileno())


def _exchange(one: Path, other: Path) -> bool:
    """Swap two names at once. Returns False if the file system cannot."""
    if _libc.renameat2(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0:
        return True
    if (number := ctypes.get_errno()) in (errno.EINVAL, errno.ENOSYS):
        return False
    raise OSError(number, os.strerror(number), str(other))
