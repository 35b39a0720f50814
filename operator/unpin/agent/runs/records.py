"""Runs on disk: NAMESPACE.ID.json is a run's record, and NAMESPACE.ID/ is its home in the engine."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Literal

import structlog
from pydantic import ValidationError

from unpin.agent.disk import durable
from unpin.agent.disk.reserve import SPARE_BYTES, Reserve
from unpin.agent.inventory import Key
from unpin.api.agent import RunReport, RunState, StartRun
from unpin.api.model import Model

log = structlog.get_logger(__name__)


class Record(Model):
    version: Literal[1] = 1
    report: RunReport
    command: StartRun | None = None  # None if the run never arrived, or its record was unreadable
    boot: str = ""  # the kernel's boot id when the run was accepted
    key_id: str = ""  # of the install key at that time
    launched_at: float = 0.0  # seconds since 1970
    pause_when_launched: bool = False
    may_be_frozen: bool = False  # by a checkpoint that is no pause
    killed_because: str = ""  # by the self-fence of an agent that never took the run over
    handed_over: str = ""  # this snapshot is on another node, so the actor must never run again

    @property
    def key(self) -> Key:
        return self.report.namespace, self.report.id


class Records:
    def __init__(self, directory: Path, reserve: Reserve) -> None:
        self._directory, self._reserve = directory, reserve
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        durable.sync_directory(directory.parent)

    def home(self, key: Key) -> Path:
        return self._directory / ".".join(key)

    async def save(self, record: Record) -> None:
        await asyncio.to_thread(durable.write, self._path(record.key), _without_env(record), self._reserve)

    async def create_unsynced(self, record: Record) -> None:
        await asyncio.to_thread(durable.create_unsynced, self._path(record.key), _without_env(record))

    async def sync(self, key: Key) -> None:
        await asyncio.to_thread(durable.sync, self._path(key))

    async def try_to_save(self, record: Record) -> None:
        """Save a record, and only log a failure.

        Use it for what recovery can find out by itself: a full disk must not keep a run from ending.
        """
        try:
            await self.save(record)
        except OSError as error:
            log.warning("cannot save a run's record", path=str(self._path(record.key)), error=str(error))

    async def remove(self, key: Key) -> None:
        await asyncio.to_thread(self._path(key).unlink, missing_ok=True)

    async def keep_reserve(self) -> None:
        """Set aside what it takes to rewrite each record on a full disk."""

        def keep() -> None:
            sizes = []
            for path in self._directory.glob("*.json"):
                with suppress(FileNotFoundError):
                    sizes.append(_unpadded_size(path))
            self._reserve.restore(sizes)

        await asyncio.to_thread(keep)

    def load(self) -> list[Record]:
        """Return a record for each run that left anything here."""
        keys = set()
        for path in self._directory.iterdir():
            if path.suffix == durable.UNFINISHED and path.is_file():
                path.unlink()
            else:
                namespace, _, rest = path.name.partition(".")
                keys.add((namespace, rest.partition(".")[0]))
        return [record for key in sorted(keys) if (record := self._read(key))]

    def _read(self, key: Key) -> Record | None:
        """Read a run's record. If it is unreadable, make one up that has no command."""
        try:
            return Record.model_validate_json(self._path(key).read_bytes())
        except (OSError, ValidationError) as error:
            log.warning("a run's record is unreadable", path=str(self._path(key)), error=str(error))
        try:
            # An unreported process could be started a second time, so it is reported until it is dead.
            return Record(
                report=RunReport(
                    namespace=key[0], id=key[1], actor="unknown", state=RunState.RUNNING, ran=True
                )
            )
        except ValidationError:
            return None  # not a run's file

    def _path(self, key: Key) -> Path:
        return self._directory / f"{'.'.join(key)}.json"


def _without_env(record: Record) -> Record:
    """Only the launch needs the actor's variables, and a record outlives the run and is rewritten on a full disk."""
    return record.but(command=record.command.but(env={})) if record.command else record


def _unpadded_size(path: Path) -> int:
    size = path.stat().st_size
    return size if size < SPARE_BYTES else len(path.read_bytes().rstrip())
