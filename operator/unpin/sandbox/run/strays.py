"""Finds strays: processes in an actor's PID namespace that do not descend from its init, such as a command left
behind.

CRIU would neither stop nor save them, so they would run on past the snapshot.
"""

import os
from collections.abc import Iterator
from contextlib import suppress

from unpin.sandbox.linux import syscalls
from unpin.sandbox.linux.cgroups import Memory
from unpin.sandbox.linux.process import Process
from unpin.sandbox.paths import NodePaths
from unpin.sandbox.worker.container import cgroups_of


def _is_inside(process: Process, namespace: os.stat_result) -> bool:
    fd = os.open(process.proc / "ns/pid", os.O_RDONLY)
    try:
        for _ in process.status["NSpid"][2:]:
            if os.path.samestat(os.fstat(fd), namespace):
                return True
            inner, fd = fd, syscalls.parent_namespace(fd)
            os.close(inner)
        return False
    finally:
        os.close(fd)


def find(init: Process, paths: NodePaths) -> Iterator[Process]:
    """Yield the strays whose parent is outside the actor. When they end, the init adopts their children."""
    namespace = (init.proc / "ns/pid").stat()
    memory = Memory.among(cgroups_of(init, paths))
    for pid in (memory.pids() if memory else set()) - {process.pid for process in init.family()}:
        with suppress(ProcessLookupError, FileNotFoundError):
            process = Process(pid)
            if (
                _is_inside(process, namespace)
                and not _is_inside(Process(int(process.status["PPid"][0])), namespace)
                and not process.ended()
            ):
                yield process
