"""A worker container, known by its id alone: no container runtime is asked."""

import os
import re
import stat
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Self

from unpin.sandbox import cgroups, labels, linux
from unpin.sandbox.engine import WorkerUnusable
from unpin.sandbox.node import NodePaths
from unpin.sandbox.process import Identity, Process

# The source of an actor's root mount is this and the run's id, so that any agent can tell whose it is.
ROOT_SOURCE = "unpin:"


def run_of(process: Process) -> str | None:
    """The id of the run whose init this child of the idle process is."""
    source = process.mounts["/"].source if process.status["NSpid"][-1] == "1" else ""
    return source.removeprefix(ROOT_SOURCE) if source.startswith(ROOT_SOURCE) else None


def _see_whole_cgroup_paths(paths: NodePaths) -> None:
    with linux.opened(paths.cgroup_namespace, os.O_RDONLY) as namespace:
        os.setns(namespace, linux.CLONE_NEWCGROUP)


def memberships(process: Process, paths: NodePaths) -> list[str]:
    _see_whole_cgroup_paths(paths)
    return process.lines("cgroup")


def cgroups_of(process: Process, paths: NodePaths) -> list[Path]:
    return cgroups.directories(memberships(process, paths), paths.cgroups)


class Worker:
    def __init__(self, idle: Process, paths: NodePaths) -> None:
        self.idle = idle
        self.cgroups = cgroups_of(idle, paths)
        if not self.cgroups:
            raise WorkerUnusable(f"the node's cgroups are not mounted at {paths.cgroups}")

    @classmethod
    def find(cls, container_id: str, known: Identity | None, paths: NodePaths) -> Self:
        if idle := Process.find(known):
            return cls(idle, paths)
        bare_id = container_id.rpartition("/")[2]
        if not re.fullmatch("[0-9a-f]{64}", bare_id):
            raise WorkerUnusable(f"{container_id!r} is not a container id")
        _see_whole_cgroup_paths(paths)
        pattern = re.compile(rf"(?<!conmon)[/:-]{bare_id}".encode())

        def inside(pid: int | str) -> bool:
            with open(f"/proc/{pid}/cgroup", "rb", buffering=0) as file:
                return bool(pattern.search(file.read()))

        for pid in sorted(map(int, filter(str.isdigit, os.listdir("/proc"))), reverse=True):  # newest first
            with suppress(ProcessLookupError, FileNotFoundError):
                if inside(pid):
                    process = Process(pid)
                    if process.status["NSpid"][-1] == "1" and not inside(process.status["PPid"][0]):
                        return cls(process, paths)
        raise WorkerUnusable("the worker's container is not running on this node")

    @property
    def file_context(self) -> str:
        """The SELinux context that files need if the worker's actors are to use them, or ""."""
        return labels.file_context(self.idle.mounts["/"])

    def actor(self, run_id: str) -> Process | None:
        for pid in self.idle.children():
            with suppress(OSError, KeyError):  # it is exiting
                if run_of(process := Process(pid)) == run_id:
                    return process
        return None

    def locked(self, slot: int | None = None) -> AbstractContextManager[None]:
        """One launch at a time has a slot, and one at a time changes what the slots share."""
        return linux.locked_byte(self.cgroups[0] / "cgroup.procs", 0 if slot is None else slot + 1)

    def output(self) -> int:
        """A pipe into the container's log, or into nothing if it has a terminal instead."""
        with linux.opened(self.idle.proc / "fd/1", os.O_PATH) as target:
            if stat.S_ISFIFO(os.fstat(target).st_mode):
                name = os.readlink(f"/proc/self/fd/{target}")
                if name.startswith("pipe:"):
                    return os.open(f"/proc/self/fd/{target}", os.O_WRONLY)
        reader, writer = os.pipe()
        os.close(reader)
        return writer

    def image_layers(self) -> list[int]:
        """Cloned mounts of the image, top layer first.

        CRIU cannot dump an overlay that is stacked on the container's, so these are the runtime's own.
        """
        root = self.idle.mounts["/"]
        if root.kind != "overlay":
            with linux.visiting(self.idle.fd, "mnt"):
                return [linux.clone_mount("/")]
        options = [option.partition("=")[::2] for option in root.options]
        base = Path(dict(options)["upperdir"]).parent.parent  # long lists of layers are relative to this
        layers = [
            base / layer
            for name, value in options
            if name in ("lowerdir", "lowerdir+")
            for layer in value.split(":")
        ]
        runtime = Process(int(self.idle.status["PPid"][0]))
        with linux.visiting(runtime.fd, "mnt"):
            return [linux.clone_mount(layer) for layer in layers]
