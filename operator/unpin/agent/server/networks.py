"""Keeps the rules in workers' networks current while their actors run."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import structlog

from unpin.agent.inventory import Key
from unpin.agent.runs import checks
from unpin.agent.runs.runs import Runs
from unpin.api.agent import RunState, StartRun
from unpin.sandbox.engine import (
    DEFAULT_STORAGE_LIMIT,
    Engine,
    NetworkEngine,
    SandboxError,
    WorkerUnusable,
)

log = structlog.get_logger(__name__)

RETRY_SECONDS = 2.0


class Networks:
    """A launch gives its worker the rules of that moment. This renews them when the gateway's pods change.

    It also renews, once, those that an earlier agent wrote. While the operator is away, all rules stay.
    """

    def __init__(self, engine: Engine, runs: Runs) -> None:
        self._engine, self._runs = engine, runs
        self._gateways: tuple[str, ...] | None = None
        self._news = asyncio.Event()
        self._written: dict[Key, StartRun] = {}  # by run: the command whose rules its worker last got for it
        for run in runs.live():
            if run.record.command:
                self.expect(run.record.command)
        self._inherited = set(self._written)

    def expect(self, command: StartRun) -> None:
        """Note a launch. Even one that fails may put older addresses into a worker that it shares."""
        if isinstance(self._engine, NetworkEngine) and (command.slots > 1 or command.gateways is not None):
            self._written.setdefault((command.namespace, command.id), command)

    def hear(self, gateways: Sequence[str] | None) -> None:
        """Take the addresses of the gateway's pods from one of the operator's polls, or None if it does not say."""
        if gateways is not None:
            self._gateways = tuple(gateways)
        self._news.set()

    async def keep_current(self) -> None:
        """Renew the outdated rules after each poll. A poll also follows the end of each launch."""
        while isinstance(self._engine, NetworkEngine):
            await self._news.wait()
            self._news.clear()
            renewals = [self._renew(self._engine, keys) for keys in self._outdated()]
            if not all(await asyncio.gather(*renewals)):
                await asyncio.sleep(RETRY_SECONDS)

    def _wanted(self, key: Key) -> StartRun:
        command = self._written[key]
        is_gated = command.gateways is not None and self._gateways is not None
        return command.but(gateways=self._gateways) if is_gated else command

    def _outdated(self) -> list[list[Key]]:
        """Return the runs whose rules are outdated, by worker. Forget those that are over and left none such."""
        states = {run.record.key: run.report.state for run in self._runs.live()}
        by_worker = defaultdict[str, list[Key]](list)
        for key, command in list(self._written.items()):
            if states.get(key) is RunState.STARTING:  # its launch may write after any renewal
                continue
            if key in self._inherited or self._wanted(key).gateways != command.gateways:
                by_worker[command.container_id].append(key)
            elif key not in states:
                del self._written[key]
        return list(by_worker.values())

    async def _renew(self, engine: NetworkEngine, keys: Sequence[Key]) -> bool:
        """Renew the rules of one worker, and say whether that is done."""
        wanted = {key: self._wanted(key) for key in keys}
        command = wanted[keys[0]]
        try:
            with suppress(WorkerUnusable, checks.CannotLaunch):  # no actor runs there
                await engine.renew_network(checks.plan(command, Path(), DEFAULT_STORAGE_LIMIT))
        except SandboxError as error:
            log.warning("cannot renew a worker's rules", worker=command.worker_uid, error=str(error))
            return False
        self._written |= wanted
        self._inherited -= wanted.keys()
        return True
