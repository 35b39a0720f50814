"""Disk space: the watermarks, and what has been promised to snapshots that are being written."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

from unpin.store.errors import DiskFullError


class Space(NamedTuple):
    total_bytes: int
    free_bytes: int


@dataclass(frozen=True)
class Watermarks:
    """The high watermark leaves free the smaller of a share and a size. Only vital writes may pass it."""

    free_percent: float = 10
    free_bytes: int = 10 << 30
    floor_bytes: int = 16 << 20  # what even they leave, for records and actors' files

    def keep_free(self, space: Space, *, vital: bool = False) -> int:
        high = min(int(space.total_bytes * self.free_percent / 100), self.free_bytes)
        return self.floor_bytes if vital else max(high, self.floor_bytes)


NO_WATERMARKS = Watermarks(0, 0, 0)


@dataclass(eq=False)
class Reservation:
    """Held until the end of its `with` block."""

    _ledger: "Reservations"
    size_bytes: int
    vital: bool
    share_written: Callable[[], float] = lambda: 0.0  # that much already shows in the disk's free space

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ledger.release(self)


class Reservations:
    def __init__(self, space: Callable[[], Space], watermarks: Watermarks) -> None:
        self._space, self._watermarks = space, watermarks
        self._lock = threading.Lock()
        self._held: set[Reservation] = set()

    def take(self, size_bytes: int, *, vital: bool) -> Reservation:
        """A vital write gives way only to others of its kind."""
        with self._lock:
            space = self._space()
            kept = self._watermarks.keep_free(space, vital=vital)
            promised = sum(
                round(held.size_bytes * (1 - held.share_written()))
                for held in self._held
                if held.vital or not vital
            )
            if size_bytes + promised + kept > space.free_bytes:
                raise DiskFullError(
                    f"the disk is full: the snapshot needs {size_bytes:,} bytes of {space.free_bytes:,} free"
                    + (f", and {promised:,} are reserved for others" if promised else "")
                    + (f", and its watermark keeps {kept:,}" if kept else "")
                )
            reservation = Reservation(self, size_bytes, vital)
            self._held.add(reservation)
            return reservation

    def release(self, reservation: Reservation) -> None:
        with self._lock:
            self._held.discard(reservation)

    def is_above_watermark(self) -> bool:
        space = self._space()
        return space.free_bytes < self._watermarks.keep_free(space)
