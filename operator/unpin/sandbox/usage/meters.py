"""Measures each actor's files and shared memory, for both its storage limit and its footprint."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from unpin.sandbox.engine import DEFAULT_STORAGE_LIMIT
from unpin.sandbox.layer import layer
from unpin.sandbox.linux.process import Process
from unpin.sandbox.usage import memory, storage
from unpin.sandbox.usage.unnamed import UnnamedFiles

BUDGET_SECONDS = 0.1  # of CPU, that one reading may spend on the actor's descriptors
_TURNS, _TURN_SECONDS = 2, 0.25
_MAX_THREADS = 4096  # more than a node has actors; one is started only when all the others are busy


@dataclass(frozen=True)
class Reading:
    """One measurement of an actor."""

    files: int  # bytes
    shared_memory: int
    complete: bool  # if not, the budget ran out, and the next reading goes on with the other descriptors
    took: float  # seconds
    at: float

    @property
    def overdue(self) -> bool:
        """Say whether it is so old that nothing can be watching the storage limit."""
        return time.monotonic() - self.at > 2 * storage.seconds_to_next_reading(
            DEFAULT_STORAGE_LIMIT, self.took
        )


class Meter:
    """Takes the readings of one run, and keeps the last."""

    def __init__(self, home: Path, init: Process, limit: int) -> None:
        self._home, self._init, self._limit, self._unnamed = home, init, limit, UnnamedFiles(init)
        self.last: Reading | None = None
        self.under_way: asyncio.Task[Reading] | None = None

    def read(self) -> Reading:
        """Take a reading. It blocks, and always measures the whole layer, whatever the descriptors cost."""
        began = time.monotonic()
        complete = self._unnamed.search(BUDGET_SECONDS)
        files = storage.used(self._home, self._limit, self._unnamed.deleted_bytes)
        shared = self._unnamed.memory_bytes + memory.in_dev_shm(self._init)
        self.last = Reading(files, shared, complete, (now := time.monotonic()) - began, now)
        return self.last


class Meters:
    """Takes the readings of all runs, two at a time.

    A slow reading gives up its turn and goes on in its own thread, so that no actor can hold up another's.
    """

    def __init__(self) -> None:
        self._by_home: dict[Path, Meter] = {}
        self._turns = asyncio.Semaphore(_TURNS)
        self._threads = ThreadPoolExecutor(_MAX_THREADS, "storage")

    def last(self, home: Path) -> Reading | None:
        return meter.last if (meter := self._by_home.get(home)) else None

    async def measure(self, home: Path, init: Process, limit: int) -> Reading:
        """Take a reading, or wait for the one that is under way. It goes on if the caller is cancelled."""
        meter = self._by_home.get(home) or Meter(home, init, limit)
        if not init.ended():  # or it may have been forgotten already
            self._by_home[home] = meter
        if not meter.under_way or meter.under_way.done():
            meter.under_way = asyncio.create_task(self._read_in_turn(meter))
        return await asyncio.shield(meter.under_way)

    async def _read_in_turn(self, meter: Meter) -> Reading:
        async with self._turns:
            reading = asyncio.get_running_loop().run_in_executor(self._threads, meter.read)
            await asyncio.wait([reading], timeout=_TURN_SECONDS)
        try:
            return await reading
        finally:
            meter.under_way = None  # a cycle would keep the meter's descriptors open

    async def tend(self, home: Path, limit: int) -> None:
        """Look after an image. That is quick, and so takes no turn."""
        await asyncio.get_running_loop().run_in_executor(self._threads, layer.tend, home, limit)

    def forget(self, home: Path) -> None:
        self._by_home.pop(home, None)

    def close(self) -> None:
        for meter in self._by_home.values():
            if meter.under_way:
                meter.under_way.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)
