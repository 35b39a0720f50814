"""Finds and enters cgroups, v1 or v2, and gives each slot of a shared worker a memory cgroup of its own."""

import errno
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from unpin.sandbox.engine import LaunchFailed
from unpin.sandbox.linux import forking, syscalls

# Under v2 a cgroup that limits its children may hold no process, so the container's own go here.
_LEAF = "unpin-worker"
_SLOT = "unpin-slot-"
_CHECKPOINTS = "unpin-checkpoints"
_POD = re.compile(r"pod[-_0-9a-f]{36}")
_V1_UNLIMITED = 1 << 62
_ATTEMPTS = 10


def directories(memberships: list[str], root: Path) -> list[Path]:
    """Return the directories that the lines of /proc/PID/cgroup name, under cgroup v1, v2 or both."""
    unified = root if (root / "cgroup.controllers").exists() else root / "unified"
    found = []
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        hierarchy = root / controllers.removeprefix("name=") if controllers else unified
        if hierarchy.is_dir():
            found.append(hierarchy / path.removesuffix(f"/{_LEAF}").lstrip("/"))
    return found


def spawn(cgroups: list[Path], function: Callable[[], object]) -> int:
    """Do as `forking.spawn` does, with the child in these cgroups.

    It does not write to cgroup.procs, which would wait for a lock over the whole node, for many milliseconds.
    """
    unified = next((each for each in cgroups if not os.path.exists(f"{each}/tasks")), None)

    def join() -> None:
        for directory in cgroups:
            if directory is not unified:
                with syscalls.opened(f"{directory}/tasks", os.O_WRONLY) as tasks:
                    os.write(tasks, b"0")
        function()

    return forking.spawn(join, unified)


def _pod_above(cgroup: Path) -> Path | None:
    """Return the cgroup of a container's pod.

    It may be two levels up: crun puts a container deeper than runc does.
    """
    return next((each for each in cgroup.parents[:2] if _POD.search(each.name)), None)


def leave_pod(cgroups: list[Path]) -> None:
    """Move this process from its container's cgroups to beside its pod's, where the end of either spares it."""
    for above in (pod.parent for pod in map(_pod_above, cgroups) if pod):
        if (above / "tasks").exists():
            (above / "tasks").write_text("0")
        else:
            (above / _CHECKPOINTS).mkdir(exist_ok=True)
            (above / _CHECKPOINTS / "cgroup.procs").write_text("0")


def _pids(cgroup: Path) -> set[int]:
    return set(map(int, (cgroup / "cgroup.procs").read_text().split()))


@dataclass(frozen=True)
class Memory:
    """A cgroup that has the memory controller."""

    directory: Path
    v1: bool

    @classmethod
    def among(cls, cgroups: list[Path]) -> Self | None:
        """Pick the memory cgroup from the cgroups of a process."""
        for name, v1 in (("memory.limit_in_bytes", True), ("memory.max", False)):
            for directory in cgroups:
                if os.path.exists(f"{directory}/{name}"):
                    return cls(directory, v1)
        return None

    @property
    def events(self) -> Path:
        """The file that counts the kills for lack of memory."""
        return self.directory / ("memory.oom_control" if self.v1 else "memory.events")

    @property
    def pod_events(self) -> Path | None:
        """The pod's `events`, which include its containers' kills.

        It is None unless this is a container under v2.
        """
        pod = None if self.v1 or self.directory.name.startswith(_SLOT) else _pod_above(self.directory)
        return pod and pod / self.events.name

    def limit(self) -> int | None:
        text = (self.directory / ("memory.limit_in_bytes" if self.v1 else "memory.max")).read_text().strip()
        return None if text == "max" or int(text) >= _V1_UNLIMITED else int(text)

    def slot(self, number: int) -> "Memory":
        """Return a slot's cgroup inside this one, and make it if it is missing.

        It stays for the slot's later runs, and the runtime removes it with the container's.
        """
        child = Memory(self.directory / f"{_SLOT}{number}", self.v1)
        if not self.v1 and "memory" not in (self.directory / "cgroup.subtree_control").read_text().split():
            self._delegate()
        child.directory.mkdir(exist_ok=True)
        return child

    def _delegate(self) -> None:
        """Turn on the memory controller for this v2 cgroup's children, after moving its processes to a leaf."""
        levels = [self.directory]
        if _pod_above(self.directory) == self.directory.parent.parent:
            levels.append(self.directory.parent)
        for level in levels:
            (level / "memory.oom.group").write_text("0")  # the kubelet's 1 would end all the actors
        (leaf := self.directory / _LEAF).mkdir(exist_ok=True)
        for _ in range(_ATTEMPTS):
            for pid in _pids(self.directory):
                with suppress(ProcessLookupError):
                    (leaf / "cgroup.procs").write_text(str(pid))
            try:
                (self.directory / "cgroup.subtree_control").write_text("+memory")
                return
            except OSError as error:
                if error.errno != errno.EBUSY:  # a process came meanwhile
                    raise
        raise LaunchFailed("new processes keep arriving in the worker's cgroup, so it cannot be divided")

    def pids(self) -> set[int]:
        """Return the processes in this cgroup and in those inside it, where a frozen actor is."""
        found = set()
        for directory, _, _ in self.directory.walk():
            with suppress(OSError):  # it has just been removed
                found |= _pids(directory)
        return found

    def set_limit(self, size: int | None) -> None:
        if not self.v1:
            (self.directory / "memory.max").write_text(str(size or "max"))
            (self.directory / "memory.oom.group").write_text("1")  # as the kubelet does for a container
        elif self.limit() != size:
            with_swap = self.directory / "memory.memsw.limit_in_bytes"  # may never be the lower of the two
            if counts_swap := with_swap.exists():
                with_swap.write_text("-1")
            (self.directory / "memory.limit_in_bytes").write_text(str(size or -1))
            if counts_swap:
                with_swap.write_text(str(size or -1))


def oom_kills(events: Path) -> int:
    with suppress(OSError):  # it went with the container
        return int(dict(line.split() for line in events.read_text().splitlines())["oom_kill"])
    return 0
