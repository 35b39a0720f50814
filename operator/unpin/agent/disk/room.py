"""What the disk could still take once every running actor had paused, kept current in the inventory."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import structlog

from unpin.agent.inventory import Inventory, Key
from unpin.agent.limits import MIB
from unpin.sandbox.engine import Engine, Run, SandboxError
from unpin.store import Store
from unpin.store.space import Reservation

log = structlog.get_logger(__name__)

MOST_REPORTED = 1 << 40
FIRST_MEASURE_SECONDS = 2.0  # how long an agent that is starting waits for its runs' footprints
TURN_SECONDS = 0.05  # how long one run's measurement holds up the next one's
EARLY_AGES = (1.0, 2.0, 4.0, 7.0)  # when a new run is measured again: most actors grow as they start


def rounded(room: int, reported: int | None) -> int:
    """Round the room down for the report.

    The result is never more than `room`. It rises only once that is well past a step, so that it does not
    flutter.
    """

    def step_below(size: int) -> int:
        step = max(1 << max(size.bit_length() - 4, 0), MIB)
        return min(size - size % step, MOST_REPORTED)

    room = max(room, 0)
    if reported is None or room < reported:
        return step_below(room)
    return max(step_below(room - room // 32), reported)


class Room:
    """Measures the runs' footprints, reports the room that they leave, and reserves space for their snapshots."""

    def __init__(self, store: Store, engine: Engine, inventory: Inventory) -> None:
        self.changed = asyncio.Event()  # something has happened that a refresh would show
        self.launched = asyncio.Event()  # a run has not been measured yet
        self._store, self._engine, self._inventory = store, engine, inventory
        self._runs: dict[Key, Run] = {}
        self._most_bytes: dict[Key, int] = {}
        self._footprints: dict[Key, int] = {}  # each at most its `_most_bytes`
        self._on_measured: dict[Key, Callable[[int], None]] = {}
        self._due: dict[Key, list[float]] = {}  # monotonic
        self._measuring: dict[Key, asyncio.Task[None]] = {}
        self._reserved: set[Key] = set()  # runs whose pause holds a reservation, which counts in their place
        self._refreshing = asyncio.Lock()

    def count(self, key: Key, run: Run, most_bytes: int, on_measured: Callable[[int], None]) -> None:
        """Keep room for a run's pause, but no more than `most_bytes`, which its limits allow it to have.

        A footprint counts a page once for each process that shares it. Without the cap, an actor that
        forks could take the room of every tenant on the node, and stay within its own limits.
        """
        self._runs[key] = run
        self._most_bytes[key] = most_bytes
        self._on_measured[key] = on_measured
        self._due[key] = [time.monotonic() + age for age in EARLY_AGES]
        self.launched.set()

    def forget(self, key: Key) -> None:
        self._runs.pop(key, None)
        self._most_bytes.pop(key, None)
        self._footprints.pop(key, None)
        self._on_measured.pop(key, None)
        self._due.pop(key, None)
        self.changed.set()

    @property
    def times_freed(self) -> int:
        return self._store.times_freed

    async def reserve(self, key: Key, run: Run, *, vital: bool) -> Reservation:
        """Set space aside for a run's snapshot: its whole footprint, since all of that is written."""
        size = await self._measure(key, run)
        return await asyncio.to_thread(self._store.reserve, size, vital=vital)

    @contextmanager
    def pausing(self, key: Key) -> Iterator[None]:
        """Leave a run's footprint out of the room while its pause has a reservation, which counts instead."""
        self._reserved.add(key)
        try:
            yield
        finally:
            self._reserved.discard(key)
            self.changed.set()

    async def make(self) -> None:
        """Empty the cache."""
        await asyncio.to_thread(self._store.make_room)

    async def require_floor(self) -> None:
        await asyncio.to_thread(self._store.require_floor)

    async def measure(self, *, everything: bool) -> None:
        """Read the footprints of new runs and those that are due, or of all. A slow one goes on in the background.

        They take turns, since all at once would fill the threads that launches and pauses need too.
        """
        for key, run in list(self._runs.items()):
            is_due = self._take_turn(key) or everything or key not in self._footprints
            if is_due and key in self._runs and key not in self._measuring:
                self._measuring[key] = asyncio.create_task(self._measure_in_background(key, run))
                await asyncio.wait([self._measuring[key]], timeout=TURN_SECONDS)

    async def measure_at_start(self) -> None:
        """Read every footprint for the first report, but wait only a short time. The rest count later."""
        with suppress(TimeoutError):
            async with asyncio.timeout(FIRST_MEASURE_SECONDS):
                await self.measure(everything=True)
                if self._measuring:
                    await asyncio.wait(self._measuring.values())

    async def close(self) -> None:
        """Cancel the measurements that are under way."""
        for task in self._measuring.values():
            task.cancel()
        await asyncio.gather(*self._measuring.values(), return_exceptions=True)

    async def refresh(self) -> None:
        """Put the disk's present state and room in the inventory."""
        async with self._refreshing:
            full, room = await asyncio.to_thread(lambda: (self._store.is_full(), self._store.room()))
            room -= sum(size for key, size in self._footprints.items() if key not in self._reserved)
            self._inventory.set_space(full, rounded(room, self._inventory.room_bytes))

    def _take_turn(self, key: Key) -> bool:
        """Say whether one of a run's early measurements is due, and strike it off."""
        due, now = self._due.get(key), time.monotonic()
        if not due or due[0] > now:
            return False
        self._due[key] = [at for at in due if at > now]
        return True

    async def _measure_in_background(self, key: Key, run: Run) -> None:
        try:
            with suppress(SandboxError, OSError):  # it has just ended
                await self._measure(key, run)
        except Exception:
            log.exception("cannot read a run's footprint", namespace=key[0], run=key[1])
        finally:
            del self._measuring[key]
            self.changed.set()

    async def _measure(self, key: Key, run: Run) -> int:
        size = await self._engine.footprint(run)
        if key in self._runs:
            self._footprints[key] = min(size, self._most_bytes[key])
            self._on_measured[key](size)
        return size
