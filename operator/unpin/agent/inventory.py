"""What the agent reports, with a log of changes so that a delta costs only as much as it holds."""

import asyncio
import uuid
from collections import OrderedDict
from contextlib import suppress

from unpin.api.agent import CopyReport, JobReport, Machine, Report, RunReport

type Key = tuple[str, str]  # namespace and id

REMEMBERED_REMOVALS = 10_000


class _Table[T]:
    """The reports of one kind, each with the sequence number of its last change."""

    def __init__(self) -> None:
        # Both are in the order of their last change.
        self._present: OrderedDict[Key, tuple[int, T]] = OrderedDict()
        self._removed: OrderedDict[Key, int] = OrderedDict()
        self.complete_since = 0

    def set(self, key: Key, item: T | None, sequence: int) -> bool:
        """Put an item, or with None remove it, and say whether that is a change."""
        _, current = self._present.get(key, (0, None))
        if item == current:
            return False
        self._present.pop(key, None)
        self._removed.pop(key, None)
        if item is not None:
            self._present[key] = sequence, item
        else:
            self._removed[key] = sequence
            if len(self._removed) > REMEMBERED_REMOVALS:
                _, self.complete_since = self._removed.popitem(last=False)
        return True

    def changed(self, since: int | None) -> tuple[T, ...]:
        items = []
        for sequence, item in reversed(self._present.values()):
            if since is not None and sequence <= since:
                break
            items.append(item)
        return tuple(reversed(items))

    def removed(self, since: int | None) -> tuple[Key, ...]:
        keys = []
        for key, sequence in reversed(self._removed.items()):
            if since is None or sequence <= since:
                break
            keys.append(key)
        return tuple(keys)


class Inventory:
    """The agent's report of its runs, copies, jobs and disk. Each change raises its sequence number."""

    def __init__(self, node: str, disk: str, machine: Machine, *, has_gates: bool = False) -> None:
        self.session = uuid.uuid4().hex
        self._header = Report(
            node=node,
            disk=disk,
            session=self.session,
            sequence=0,
            machine=machine,
            passes_env=True,
            has_gates=has_gates,
        )
        self._sequence = 0
        self._runs = _Table[RunReport]()
        self._copies = _Table[CopyReport]()
        self._jobs = _Table[JobReport]()
        self._next_change = asyncio.Event()

    @property
    def unfit(self) -> str:
        return self._header.unfit

    @property
    def disk_full(self) -> bool:
        return self._header.disk_full

    @property
    def room_bytes(self) -> int | None:
        return self._header.room_bytes

    def set_unfit(self, reason: str) -> None:
        self._set_header(self._header.but(unfit=reason))

    def set_space(self, full: bool, room_bytes: int) -> None:
        self._set_header(self._header.but(disk_full=full, room_bytes=room_bytes))

    def set_run(self, key: Key, run: RunReport | None) -> None:
        if self._runs.set(key, run, self._sequence + 1):
            self._advance()

    def set_copy(self, key: Key, copy: CopyReport | None) -> None:
        if self._copies.set(key, copy, self._sequence + 1):
            self._advance()

    def set_job(self, key: Key, job: JobReport | None) -> None:
        if self._jobs.set(key, job, self._sequence + 1):
            self._advance()

    def report(self, since: int | None) -> Report:
        """Return the changes after `since`, or everything if they are not all known."""
        oldest = max(self._runs.complete_since, self._copies.complete_since, self._jobs.complete_since)
        if since is not None and not oldest <= since <= self._sequence:
            since = None
        return self._header.but(
            sequence=self._sequence,
            since=since,
            runs=self._runs.changed(since),
            copies=self._copies.changed(since),
            jobs=self._jobs.changed(since),
            removed_jobs=self._jobs.removed(since),
            removed_runs=self._runs.removed(since),
            removed_copies=self._copies.removed(since),
        )

    async def wait_for_change(self, since: int | None, timeout: float) -> None:
        if since == self._sequence:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._next_change.wait(), timeout)

    async def until_more_room_than(self, size_bytes: int) -> None:
        while (self.room_bytes or 0) <= size_bytes:
            await self._next_change.wait()

    def wake_watchers(self) -> None:
        self._next_change.set()
        self._next_change = asyncio.Event()

    def _set_header(self, header: Report) -> None:
        if header != self._header:
            self._header = header
            self._advance()

    def _advance(self) -> None:
        self._sequence += 1
        self.wake_watchers()
