"""Keeps an actor from running, whatever signals it gets, with the freezer of cgroup v1 or v2.

An actor is in a cgroup of its own only while it is frozen. Moving it there takes a lock over the whole node,
which a pause can afford and a resume cannot. And programs look for their limits in the cgroup that they are in.
"""

import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from unpin.sandbox.engine import SandboxError
from unpin.sandbox.linux import cgroups, forking
from unpin.sandbox.linux.process import Process
from unpin.sandbox.paths import NodePaths
from unpin.sandbox.worker.container import memberships

_PREFIX = "unpin-frozen-"  # and the pid of the actor's init
_WATCH_SECONDS = 0.2


def _place_of(process: Process, paths: NodePaths) -> tuple[Path, bool]:
    """Return the process's cgroup in a hierarchy that can freeze, and whether that is v1.

    Version 2 comes first, because there a frozen process can die.
    """
    lines = memberships(process, paths)
    for v1, controller in ((False, ""), (True, "freezer")):
        wanted = [line for line in lines if controller in line.split(":")[1].split(",")]
        if found := cgroups.directories(wanted, paths.cgroups):
            return found[0], v1
    raise SandboxError("the node has no freezer cgroup. Boot it with cgroup v2, or mount the v1 controller")


@dataclass(frozen=True)
class Freezer:
    """The cgroup in which one actor is frozen."""

    init: Process
    directory: Path
    v1: bool

    @classmethod
    def find(cls, init: Process, paths: NodePaths) -> Self | None:
        """Find the cgroup in which any of the actor's processes is frozen, without visiting them."""
        name = f"{_PREFIX}{init.pid}"
        # The init is in that cgroup or, if a freeze or a thaw was cut short, in the one above. Version 1 hides
        # the cgroup of a dying process, and then the init's parent, the idle process, shows the one above.
        for ask_parent in (False, True):
            with suppress(ProcessLookupError, FileNotFoundError, SandboxError):
                directory, v1 = _place_of(Process(init.parent_pid()) if ask_parent else init, paths)
                freezer = cls(init, directory if directory.name == name else directory / name, v1)
                if freezer._pids():
                    return freezer
        return None

    def _set(self, *, frozen: bool) -> None:
        if self.v1:
            (self.directory / "freezer.state").write_text("FROZEN" if frozen else "THAWED")
        else:
            (self.directory / "cgroup.freeze").write_text("1" if frozen else "0")

    def _pids(self) -> list[int]:
        with suppress(OSError):  # it has been removed
            return [int(pid) for pid in (self.directory / "cgroup.procs").read_text().split()]
        return []

    def _remove(self) -> None:
        with suppress(OSError):  # then a later freeze or the container's end removes it
            self.directory.rmdir()

    def fill(self) -> None:
        """Move all of the actor's processes into the cgroup, and freeze it."""
        self.directory.mkdir(exist_ok=True)
        is_watched = bool(self._pids())
        _move((process.pid for process in self.init.family()), self.directory)
        if self.v1 and not is_watched:
            forking.in_background(self._watch, keep=self.init.fd)
        self._set(frozen=True)

    def _watch(self) -> None:
        """Kill the frozen processes as soon as the init has been killed.

        Under v1 a frozen process cannot die, so a killed container would otherwise never end while the agent is
        away.
        """
        while self._pids():
            if self.init.ended(_WATCH_SECONDS) or self.init.dying():
                self.kill()
                return

    def empty(self) -> None:
        """Move the processes back out, which lets them run, and remove the cgroup."""
        # Each process runs again as it leaves. Until then it cannot fork, so none is missed.
        _move(self._pids(), self.directory.parent)
        with suppress(OSError):  # it went with the container
            self._set(frozen=False)
        self._remove()

    def kill(self) -> None:
        """Kill every process without letting any of them run, and remove the cgroup."""
        # An init passes its death on only once it runs, and by then the others would run too.
        for pid in self._pids():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        with suppress(OSError):  # it went with the container
            self._set(frozen=False)
        self.init.kill()
        self._remove()


def _move(pids: Iterable[int], directory: Path) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            (directory / "cgroup.procs").write_text(str(pid))


def freeze(init: Process, paths: NodePaths) -> None:
    """Freeze an actor.

    From the return on, a thread that is in the kernel or in a ptrace stop does not run again. This does not wait
    for the others.
    """
    parent, v1 = _place_of(init, paths)
    if parent.name == f"{_PREFIX}{init.pid}":  # it is frozen already
        parent = parent.parent
    for left in parent.glob(f"{_PREFIX}*"):
        if not os.path.exists(f"/proc/{left.name.removeprefix(_PREFIX)}"):
            with suppress(OSError):
                left.rmdir()
    Freezer(init, parent / f"{_PREFIX}{init.pid}", v1).fill()


def thaw(init: Process, paths: NodePaths) -> None:
    """Let an actor run again, if it is frozen. A job that the actor itself has stopped stays so."""
    if freezer := Freezer.find(init, paths):
        freezer.empty()
    if init.stopped():  # an agent of the first release stops an actor with SIGSTOP instead of freezing it
        init.continue_family()


def kill(init: Process, paths: NodePaths) -> None:
    """Kill an actor, frozen or not, and return when all its processes are dead."""
    freezer = None
    with suppress(OSError):  # nothing may keep the init from its signal
        freezer = Freezer.find(init, paths)
    if freezer:
        freezer.kill()
    else:
        init.kill()  # the init of a PID namespace is the last to go
