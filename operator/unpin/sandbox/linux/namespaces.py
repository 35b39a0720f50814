"""Keeps the namespaces of a tenant's process open by descriptor, so that what was checked is what is used.

Any process can make a user namespace, and in that any other kind, filled as it likes. Without CAP_SYS_ADMIN it
can neither make nor enter one that the node's user namespace owns.
"""

import os
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path

from unpin.sandbox.engine import SandboxError
from unpin.sandbox.linux import syscalls
from unpin.sandbox.linux.process import Mount, Process, topmost

_NAMES = {"mnt": "mount", "net": "network", "pid": "PID", "ipc": "IPC", "uts": "UTS"}
ALL = tuple(
    kind
    for kind in ("pid", "net", "ipc", "uts", "cgroup", "time", "mnt")
    if Path("/proc/self/ns", kind).exists()
)


class ForeignNamespace(SandboxError):
    """A process is in a namespace that a tenant made.

    The text ends a sentence, as in "a mount namespace of its own making".
    """


def _require_the_nodes(user_namespace: os.stat_result, kind: str) -> None:
    if not os.path.samestat(user_namespace, os.stat("/proc/self/ns/user")):
        raise ForeignNamespace(f"a {_NAMES.get(kind, kind)} namespace of its own making")


def check_user(process: Process) -> None:
    """Raise ForeignNamespace unless the process is in the node's user namespace.

    No process can return to that namespace, so this vouches for all that was read of the process before.
    """
    _require_the_nodes((process.proc / "ns/user").stat(), "user")


class Namespaces:
    """Some namespaces of one process, each checked to be owned by the node's user namespace.

    It raises ForeignNamespace, or OSError if the process is gone. Only a single-threaded process may use it.
    """

    def __init__(self, process: Process, *kinds: str) -> None:
        self.fds: dict[str, int] = {}
        for kind in kinds:
            self.fds[kind] = os.open(process.proc / "ns" / kind, os.O_RDONLY)
            if owner := syscalls.namespace_owner(self.fds[kind]):
                _require_the_nodes(owner, kind)
        if process.ended():  # or its pid could be another's by now
            raise ProcessLookupError(f"process {process.pid} has ended")

    def __del__(self) -> None:
        for fd in self.fds.values():
            os.close(fd)

    def visiting(self, kind: str) -> AbstractContextManager[None]:
        return syscalls.visiting(self.fds[kind], kind)

    def enter(self) -> None:
        for fd in self.fds.values():
            os.setns(fd)

    @cached_property
    def table(self) -> list[Mount]:
        """All the mounts, as seen from the namespace's own root.

        The process's own view would be from wherever it has put its root.
        """
        with syscalls.opened("/proc/self", os.O_PATH) as own, self.visiting("mnt"):
            fd = os.open("mountinfo", os.O_RDONLY, dir_fd=own)
        with open(fd, "rb") as file:
            return [Mount.parse(line) for line in os.fsdecode(file.read()).split("\n") if line]

    @cached_property
    def mounts(self) -> dict[str, Mount]:
        """The topmost mount at each path."""
        return topmost(self.table)
