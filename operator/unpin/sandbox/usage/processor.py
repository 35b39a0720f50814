"""Measures the processor time that an actor has used."""

import os
from contextlib import suppress
from typing import Protocol, runtime_checkable

from unpin.sandbox.engine import Run
from unpin.sandbox.linux.process import Process

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


@runtime_checkable
class MeteredEngine(Protocol):
    """What an `Engine` has besides, if it can tell how much an actor computes."""

    async def processor_seconds(self, run: Run) -> float:
        """A total that grows by the processor time that the run uses. It may drop when a process ends."""


def seconds_used(init: Process) -> float:
    """Return the time of all of the actor's processes, and of those that they have waited for.

    The cgroup cannot tell: the actors of a shared worker have one in common.
    """
    ticks = 0
    for process in init.family():
        with suppress(ProcessLookupError, FileNotFoundError):
            ticks += process.ticks()
    return ticks / _TICKS_PER_SECOND
