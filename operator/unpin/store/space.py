"""Disk space: the watermarks, and what has been promised to snapshots that are being written."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

from unpin.store.errors import DiskFullError

FREE_INODES_PERCENT = 7  # by default the kubelet evicts pods at 5
LEAST_INODES = 32  # no actor's snapshot has fewer files


class Space(NamedTuple):
    total_bytes: int
    free_bytes: int
    total_inodes: int = 0  # 0 where the file system has no fixed number
    free_inodes: int = 0

    @property
    def is_out_of_inodes(self) -> bool:
        return bool(self.total_inodes) and self.free_inodes < LEAST_INODES


@dataclass(frozen=True)
class Watermarks:
    """How much of the disk is kept free.

    The high watermark leaves free the smaller of a share and a size. Only vital writes may pass it.
    """

    free_percent: float = 10
    free_bytes: int = 10 << 30
    floor_bytes: int = 16 << 20  # what even they leave, for records and actors' files

    def keep_free(self, space: Space, *, vital: bool = False) -> int:
        high = min(int(space.total_bytes * self.free_percent / 100), self.free_bytes)
        return self.floor_bytes if vital else max(high, self.floor_bytes)

    def keep_free_inodes(self, space: Space, *, vital: bool = False) -> int:
        if vital or not self.free_bytes:
            return 0
        return int(space.total_inodes * min(self.free_percent, FREE_INODES_PERCENT) / 100)


NO_WATERMARKS = Watermarks(0, 0, 0)


@dataclass(eq=False)
class Reservation:
    """Disk space that is set aside until the end of its `with` block."""

    _ledger: "Reservations"
    size_bytes: int
    vital: bool
    share_written: Callable[[], float] = lambda: 0.0  # that much already shows in the disk's free space
    files: int = 0

    @property
    def unwritten_bytes(self) -> int:
        return round(self.size_bytes * (1 - self.share_written()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ledger.release(self)


class Reservations:
    def __init__(self, space: Callable[[], Space], watermarks: Watermarks) -> None:
        self._space, self._watermarks = space, watermarks
        self._lock = threading.Lock()
        self._active: set[Reservation] = set()

    def take(self, size_bytes: int, *, vital: bool, files: int = 0) -> Reservation:
        """Reserve space, or raise DiskFullError. A vital write need leave room only for other vital writes."""
        with self._lock:
            space = self._space()
            kept = self._watermarks.keep_free(space, vital=vital)
            promised = self._promised(vital=vital)
            if size_bytes + promised + kept > space.free_bytes:
                raise DiskFullError(
                    f"the disk is full: the snapshot needs {size_bytes:,} bytes of {space.free_bytes:,} free"
                    + (f", and {promised:,} are reserved for others" if promised else "")
                    + (f", and its watermark keeps {kept:,}" if kept else "")
                )
            if kept_inodes := self._watermarks.keep_free_inodes(space, vital=vital):
                self._require_inodes(files, space.free_inodes, kept_inodes)
            reservation = Reservation(self, size_bytes, vital, files=files)
            self._active.add(reservation)
            return reservation

    def lacking_bytes(self, size_bytes: int, *, vital: bool) -> int:
        """Return how much more would have to be free for `take` to find the bytes."""
        with self._lock:
            space = self._space()
            needed = size_bytes + self._promised(vital=vital) + self._watermarks.keep_free(space, vital=vital)
        return max(needed - space.free_bytes, 0)

    def release(self, reservation: Reservation) -> None:
        with self._lock:
            self._active.discard(reservation)

    def room(self, evictable_bytes: int) -> int:
        """Return the bytes that vital writes could still take, if `evictable_bytes` were freed."""
        with self._lock:
            space, promised = self._space(), sum(each.unwritten_bytes for each in self._active)
        room = space.free_bytes + evictable_bytes - self._watermarks.floor_bytes - promised
        return 0 if space.is_out_of_inodes else max(room, 0)

    def require_floor(self) -> None:
        space, floor = self._space(), self._watermarks.floor_bytes
        if space.free_bytes < max(floor, 1):
            raise DiskFullError(
                f"the node's disk is full: {space.free_bytes:,} bytes are free, and its floor is {floor:,}"
            )
        if space.is_out_of_inodes:
            raise DiskFullError(f"the node's disk is full: {space.free_inodes} inodes are free")

    def is_above_watermark(self, after_bytes: int = 0) -> bool:
        space, marks = self._space(), self._watermarks
        short_of_inodes = space.free_inodes < marks.keep_free_inodes(space)
        return short_of_inodes or space.free_bytes - after_bytes < marks.keep_free(space)

    def _promised(self, *, vital: bool) -> int:
        return sum(each.unwritten_bytes for each in self._active if each.vital or not vital)

    def _require_inodes(self, files: int, free: int, kept: int) -> None:
        promised = sum(round(each.files * (1 - each.share_written())) for each in self._active)
        if files + promised + kept > free:
            raise DiskFullError(
                f"the disk is full: the snapshot needs {files:,} inodes of {free:,} free"
                + (f", and {promised:,} are reserved for others" if promised else "")
                + f", and its watermark keeps {kept:,}"
            )
