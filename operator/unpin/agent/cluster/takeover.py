"""Lets the self-fence stop the node's actors, even before this agent has taken them over from the last."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

import structlog

from unpin.agent.disk.reserve import Reserve
from unpin.agent.runs.records import Record, Records
from unpin.agent.runs.runs import Runs
from unpin.sandbox.engine import Engine

log = structlog.get_logger(__name__)

# Of the time for a pause, the part that an agent that is starting gets to read its Secret and its store.
STARTING_SHARE = 1 / 3


class Takeover:
    """Pauses the node's actors if the agent has loaded its runs, and otherwise kills them.

    Without the install key no snapshot can be signed, so until then an actor can only be killed.
    """

    def __init__(self, engine: Engine, directory: Path, reserve: Reserve) -> None:
        self._engine, self._directory, self._reserve = engine, directory, reserve
        self._runs: Runs | None = None
        self._taken_over = asyncio.Event()
        self._one_owner = asyncio.Lock()  # of the records
        self._fenced = ""

    async def load(self, runs: Runs) -> None:
        """Have `runs` take over the records on disk. From then on a fence pauses actors."""
        async with self._one_owner:
            await runs.load()
            runs.refuse_starts(self._fenced)
            self._runs = runs
        self._taken_over.set()

    async def fence(self, reason: str, pause_seconds: float) -> None:
        """Stop every actor, by a pause within `pause_seconds` if possible, and refuse to start others."""
        self._fenced, deadline = reason, time.monotonic() + pause_seconds
        with suppress(TimeoutError):
            await asyncio.wait_for(self._taken_over.wait(), pause_seconds * STARTING_SHARE)
        async with self._one_owner:
            if self._runs:
                await self._runs.fence(reason, deadline - time.monotonic())
            else:
                await self._kill_all(f"{reason}, and its agent could not start to pause the actor")

    def lift_fence(self) -> None:
        self._fenced = ""
        if self._runs:
            self._runs.refuse_starts("")

    async def _kill_all(self, reason: str) -> None:
        records = await asyncio.to_thread(Records, self._directory, self._reserve)

        async def kill(record: Record) -> None:
            if not record.report.is_over:
                if process := await self._engine.find(records.home(record.key)):
                    await self._engine.kill(process)
                await records.try_to_save(record.but(killed_because=reason))

        kills = map(kill, await asyncio.to_thread(records.load))
        for error in filter(None, await asyncio.gather(*kills, return_exceptions=True)):
            log.error("cannot kill an actor", error=str(error))
