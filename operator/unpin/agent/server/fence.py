"""Keeps a late command, or one from a deposed leader, from undoing a newer one."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Hashable
from pathlib import Path
from typing import Literal

import structlog
from pydantic import ValidationError

from unpin.agent.disk import durable
from unpin.agent.disk.reserve import Reserve
from unpin.api.model import Model

log = structlog.get_logger(__name__)

# Longer than TCP goes on retransmitting, so no request is later than this.
SERIAL_MEMORY_SECONDS = 3600.0


class Stale(Exception):
    """A newer command for the same run or copy has been accepted, or the session is over."""


class StaleEpoch(Stale):
    """A newer leader has been heard from."""


class _Leader(Model):
    version: Literal[1] = 1
    authority: str = ""  # epochs of different installs cannot be compared
    epoch: int = 0


class Fence:
    """Refuses commands from an older epoch, or with an older serial than the last for their run or copy.

    The epoch is kept on disk. Serials need not be: a restart ends the session that they belong to.
    """

    def __init__(self, path: Path, reserve: Reserve | None = None) -> None:
        self._path, self._reserve = path, reserve
        self._saving = asyncio.Lock()
        self._serials: OrderedDict[Hashable, tuple[int, float]] = OrderedDict()
        self._leader = _Leader()
        try:
            self._leader = _Leader.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            pass
        except ValidationError as error:
            log.warning("the saved epoch is unreadable", path=str(path), error=str(error))
        self._saved = self._leader

    async def raise_to(self, authority: str, epoch: int) -> None:
        """Accept a leader's epoch and save it, or raise StaleEpoch if a newer one is known."""
        if authority != self._leader.authority or epoch > self._leader.epoch:
            self._leader = _Leader(authority=authority, epoch=epoch)
            self._serials.clear()
        self.check(epoch)
        async with self._saving:
            if (leader := self._leader) is self._saved:
                return
            try:
                await asyncio.to_thread(durable.write, self._path, leader, self._reserve)
                self._saved = leader
            except OSError as error:
                # A full disk must not lock out the commands that would free it.
                log.warning("cannot save the epoch", error=str(error))

    def check(self, epoch: int) -> None:
        if epoch < self._leader.epoch:
            raise StaleEpoch(f"epoch {epoch} is over: the leader has epoch {self._leader.epoch}")

    def admit(self, subject: Hashable, epoch: int, serial: int) -> None:
        """Accept a command's serial, or raise Stale if a later command for its subject has been accepted."""
        self.check(epoch)
        now = time.monotonic()
        highest, _ = self._serials.get(subject, (serial, now))
        if serial < highest:
            raise Stale(f"command {serial} is late: command {highest} has been accepted")
        self._serials[subject] = serial, now
        self._serials.move_to_end(subject)
        while next(iter(self._serials.values()))[1] < now - SERIAL_MEMORY_SECONDS:
            self._serials.popitem(last=False)
