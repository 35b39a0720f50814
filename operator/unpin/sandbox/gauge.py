"""The measurements of a run that are slow to take, kept so that the storage limit and the footprint share them."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from unpin.sandbox import footprint, storage
from unpin.sandbox.engine import DEFAULT_STORAGE_LIMIT
from unpin.sandbox.process import Process


@dataclass(frozen=True)
class Reading:
    files: int  # bytes
    shared_memory: int
    took: float  # seconds
    at: float

    @classmethod
    def take(cls, home: Path, init: Process) -> Self:
        began = time.monotonic()
        files, shared = storage.used(home, init), footprint.shared_memory(init)
        return cls(files, shared, (now := time.monotonic()) - began, now)

    @property
    def overdue(self) -> bool:
        """Nothing watches the storage limit, or there would be a newer one."""
        return time.monotonic() - self.at > 2 * storage.seconds_to_next_look(DEFAULT_STORAGE_LIMIT, self.took)
