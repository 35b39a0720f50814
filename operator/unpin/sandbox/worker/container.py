"""Finds a worker's container by its id alone: no container runtime is asked."""

import os
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Self

from unpin.sandbox.engine import LaunchFailed, WorkerRefused, WorkerUnusable
from unpin.sandbox.linux import cgroups, labels, syscalls
from unpin.sandbox.linux.namespaces import ForeignNamespace, Namespaces
from unpin.sandbox.linux.process import Identity, Process
from unpin.sandbox.paths import NodePaths
from unpin.sandbox.worker.mounts import WorkerMounts

# The source of an actor's root mount is this and the run's id, so that any agent can tell whose it is.
ROOT_SOURCE = "unpin:"

_CONTAINER_ID = re.compile(rb"(?<!conmon)[/:-]([0-9a-f]{64})")
_LOCKS_FOR_EACH = 128  # one for each slot, and one for the worker


def _run_of(process: Process) -> str | None:
    """Return the id of the run whose init this process is, or None if it is no init."""
    if process.status["NSpid"][-1] != "1":
        return None
    try:
        Namespaces(process, "pid")
    except ForeignNamespace:  # any process can pose as an init in that way, under any name
        return None
    try:
        source = Namespaces(process, "mnt").mounts["/"].source
    except ForeignNamespace:  # it is an actor, whatever it calls itself now
        return "(unknown)"
    return source.removeprefix(ROOT_SOURCE) if source.startswith(ROOT_SOURCE) else None


def actors_among(children: Iterable[int]) -> dict[str, Process]:
    """Pick those of the idle process's children that are a run's init, by run id."""
    found = {}
    for pid in children:
        with suppress(OSError, KeyError):  # it is exiting
            if run_id := _run_of(process := Process(pid)):
                found[run_id] = process
    return found


def _see_whole_cgroup_paths(paths: NodePaths) -> None:
    with syscalls.opened(paths.cgroup_namespace, os.O_RDONLY) as namespace:
        os.setns(namespace, syscalls.CLONE_NEWCGROUP)


def memberships(process: Process, paths: NodePaths) -> list[str]:
    """Return the lines of a process's /proc/PID/cgroup. This moves the caller to the node's cgroup namespace."""
    _see_whole_cgroup_paths(paths)
    return process.lines("cgroup")


def cgroups_of(process: Process, paths: NodePaths) -> list[Path]:
    return cgroups.directories(memberships(process, paths), paths.cgroups)


def _first_process(container_id: str, paths: NodePaths) -> Process:
    """Search /proc for PID 1 of a container."""
    bare_id = container_id.rpartition("/")[2].encode()
    if not re.fullmatch(b"[0-9a-f]{64}", bare_id):
        raise WorkerUnusable(f"{container_id!r} is not a container id")
    _see_whole_cgroup_paths(paths)
    # The node may be a container itself.
    the_nodes = set(_CONTAINER_ID.findall((paths.cgroup_namespace.parents[1] / "cgroup").read_bytes()))

    def inside(pid: int) -> bool:
        """Say whether a process is in the container.

        Only the outermost id counts: a container can give any name to a cgroup inside its own.
        """
        with open(f"/proc/{pid}/cgroup", "rb", buffering=0) as file:
            if bare_id not in (text := file.read()):
                return False
        ids = (
            [each for each in _CONTAINER_ID.findall(line) if each not in the_nodes]
            for line in text.split(b"\n")
        )
        return {each[0] for each in ids if each} == {bare_id}

    for pid in sorted(map(int, filter(str.isdigit, os.listdir("/proc"))), reverse=True):  # newest first
        with suppress(ProcessLookupError, FileNotFoundError):
            # A PID namespace that is made inside the container lies deeper.
            if inside(pid) and (process := Process(pid)).status["NSpid"][1:] == ["1"] and inside(pid):
                return process
    raise WorkerUnusable("the worker's container is not running on this node")


def refusal_for(namespace: ForeignNamespace) -> WorkerRefused:
    return WorkerRefused(f"the worker's first process has moved to {namespace}")


class Worker:
    """A worker's container, with its cgroups, namespaces and mounts checked and kept open."""

    def __init__(self, idle: Process, paths: NodePaths) -> None:
        self.idle, self.paths = idle, paths
        self.cgroups = cgroups_of(idle, paths)
        if not self.cgroups:
            raise WorkerUnusable(f"the node's cgroups are not mounted at {paths.cgroups}")
        try:
            Namespaces(idle, "pid")  # the one that no process can leave
        except ForeignNamespace:
            raise LaunchFailed(
                "the worker has its own user namespace (hostUsers: false), which is unsupported"
            ) from None
        try:
            self.namespaces = Namespaces(idle, "pid", "mnt", "net", "cgroup")
        except ForeignNamespace as namespace:
            raise refusal_for(namespace) from None
        if os.path.samestat(
            os.fstat(self.namespaces.fds["net"]), paths.cgroup_namespace.with_name("net").stat()
        ):
            raise LaunchFailed("the worker is in the node's network (hostNetwork), which is unsupported")
        self.mounts = WorkerMounts(idle, self.namespaces)

    @classmethod
    def find(cls, container_id: str, known: Identity | None, paths: NodePaths) -> Self:
        """Find and check a worker. `known` is its idle process as last seen, which saves a search of /proc."""
        idle = Process.find(known) or _first_process(container_id, paths)
        try:
            return cls(idle, paths)
        except (OSError, LookupError, WorkerRefused):
            if idle.ended(0.05) or idle.dying():
                raise WorkerUnusable("the worker's container ended during the launch") from None
            raise

    @property
    def file_context(self) -> str:
        """The SELinux context that files need if the worker's actors are to use them, or ""."""
        return labels.file_context(self.mounts.by_path["/"])

    def locked(self, slot: int | None = None) -> AbstractContextManager[None]:
        """Lock one slot or, with no slot, what all the slots share, against other launches."""
        offset = self.idle.pid * _LOCKS_FOR_EACH + (0 if slot is None else slot + 1)
        return syscalls.locked_byte(self.paths.locks, offset)
