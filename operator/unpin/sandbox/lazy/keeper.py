"""Runs a loader so that the actor ends if it fails.

A page that is still missing reads as zeros once its userfaultfd is closed. So the loader shares its descriptors
with a keeper, and whichever of the two finds a failure ends the actor before it lets go of them.
"""

import gc
import os
import resource
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from unpin.sandbox.engine import SandboxError
from unpin.sandbox.lazy.loader import Loader
from unpin.sandbox.linux import cgroups, forking
from unpin.sandbox.linux.process import KILL_SECONDS, Process
from unpin.sandbox.paths import NodePaths
from unpin.sandbox.run import freezer
from unpin.sandbox.run.loading import FAILED, LoadingNote
from unpin.sandbox.worker.container import cgroups_of


def outlive_the_agent(paths: NodePaths) -> None:
    """Make a process from `forking.in_background` fit to load."""
    gc.freeze()  # or an inherited object could close a descriptor whose number is now another's
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):  # it ends by itself when the actor does
        signal.signal(number, signal.SIG_IGN)
    cgroups.leave_pod(cgroups_of(Process(os.getpid()), paths))
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def keep(
    paths: NodePaths, loader: Loader, note: LoadingNote, init: Process, on_kept: Callable[[], object]
) -> None:
    """Load all pages in a child, and wait for it. The actor may run from the call of `on_kept`."""

    def load() -> None:
        forking.name_this_process("unpin-loader")
        try:
            loader.write_note()  # a quick restore has had none yet, and the agent counts on its bytes from now
            on_kept()
            loader.load_all(_Freezing(paths, init))
        except Exception as error:
            _end_actor(paths, note, init, str(error) or repr(error))
        else:
            note.finish(list(loader.asked_for))

    forking.name_this_process("unpin-keeper")
    if status := forking.exit_status(forking.sharing_descriptors(load)):
        _end_actor(paths, note, init, f"the process that loads it ended with status {status}")


@dataclass(frozen=True)
class _Freezing:
    """Implements `Brake`."""

    paths: NodePaths
    init: Process

    def freeze(self) -> None:
        try:
            freezer.freeze(self.init, self.paths)
        except (OSError, SandboxError) as error:
            if not self.init.dying():
                raise SandboxError(f"it could not be frozen: {error}") from None

    def thaw(self) -> None:
        freezer.thaw(self.init, self.paths)


def _end_actor(paths: NodePaths, note: LoadingNote, init: Process, cause: str) -> None:
    """Return only once the actor is dead, however long that takes."""
    with suppress(OSError):
        note.fail("the actor has ended" if init.dying() else f"{FAILED}: {cause}")
    while not init.ended():
        try:
            freezer.kill(init, paths)
        except (OSError, SandboxError):
            init.ended(KILL_SECONDS)
