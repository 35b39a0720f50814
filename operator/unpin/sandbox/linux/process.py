"""Reads facts about a process from /proc, and sends it signals."""

import os
import re
import select
import signal
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

from unpin.sandbox.engine import SandboxError
from unpin.sandbox.linux import syscalls

KILL_SECONDS = 30
_PF_EXITING = 4
_ESCAPE = re.compile(r"\\([0-7]{3})")
_OPTION = re.compile(r'\w*context="[^"]*"|[^,]+')


def split_options(options: str) -> list[str]:
    """Split a mount's options. An SELinux context is in quotes, since it may have commas of its own."""
    return _OPTION.findall(options)


def private_bytes(status: dict[str, list[str]]) -> int:
    """Return the anonymous memory of the process that has this status, swapped or not."""
    return sum(int(status[field][0]) for field in ("RssAnon", "VmSwap")) << 10


def _is_pending(number: int, status: dict[str, list[str]]) -> bool:
    return bool(int(status["ShdPnd"][0], 16) >> (number - 1) & 1)


class Identity(NamedTuple):
    """Names one process for ever, whatever becomes of its pid."""

    boot: str
    pid: int
    born: int


@dataclass(frozen=True)
class Mount:
    """One line of /proc/PID/mountinfo."""

    id: int
    parent: int
    device: str  # names its file system
    root: str  # within its file system
    path: str
    flags: tuple[str, ...]
    kind: str
    source: str
    options: tuple[str, ...]

    @classmethod
    def parse(cls, line: str) -> Self:
        def unescape(text: str) -> str:
            return _ESCAPE.sub(lambda match: chr(int(match[1], 8)), text) if "\\" in text else text

        fields = line.split(" ")
        kind, source, options = fields[-3:]
        root, path, flags = fields[3:6]
        return cls(
            int(fields[0]),
            int(fields[1]),
            fields[2],
            unescape(root),
            unescape(path),
            tuple(flags.split(",")),
            kind,
            unescape(source),
            tuple(map(unescape, split_options(options))),
        )


def topmost(mounts: Iterable[Mount]) -> dict[str, Mount]:
    """Return the topmost mount at each path, parents first."""
    return dict(sorted({mount.path: mount for mount in mounts}.items()))


class Process:
    """One process, kept by a pidfd so that no signal or setns reaches a recycled pid.

    The constructor raises OSError if the process is gone.
    """

    fd = -1

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.proc = Path(f"/proc/{pid}")
        self.fd = syscalls.pidfd_open(pid)

    def __del__(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)

    @classmethod
    def find(cls, identity: Identity | None) -> Self | None:
        """Return the process that has this identity, or None if it has ended."""
        with suppress(ProcessLookupError, FileNotFoundError):
            if identity and (process := cls(identity.pid)).identity == identity and not process.ended():
                return process
        return None

    def lines(self, name: str) -> list[str]:
        return os.fsdecode((self.proc / name).read_bytes()).removesuffix("\n").split("\n")

    def _stat(self) -> list[bytes]:
        return (self.proc / "stat").read_bytes().rpartition(b")")[2].split()

    @cached_property
    def identity(self) -> Identity:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return Identity(boot, self.pid, int(self._stat()[19]))

    @cached_property
    def status(self) -> dict[str, list[str]]:
        """The fields of /proc/PID/status, as they were when first asked for."""
        return self.status_now()

    def status_now(self, thread: str = "") -> dict[str, list[str]]:
        lines = self.lines(f"task/{thread}/status" if thread else "status")
        fields = (line.partition(":") for line in lines)
        return {key: value.split() for key, _, value in fields}

    def children(self) -> set[int]:
        found: set[int] = set()
        for thread in self.threads():
            with suppress(ProcessLookupError, FileNotFoundError):
                found.update(map(int, (thread / "children").read_bytes().split()))
        return found

    def parent_pid(self) -> int:
        return int(self._stat()[1])

    def ticks(self) -> int:
        """Return the clock ticks that it has run for, with those of the children that it has waited for."""
        return sum(map(int, self._stat()[11:15]))

    def family(self) -> Iterator["Process"]:
        """Yield this process and all of its descendants, parents first.

        Keep none for longer than it is needed: each has a descriptor, and an actor may have thousands.
        """
        waiting, seen = deque(self.children()), {self.pid}
        yield self
        while waiting:
            try:
                process = Process(waiting.popleft())
                if process.pid in seen or process.parent_pid() not in seen:  # its pid has been recycled
                    continue
            except (ProcessLookupError, FileNotFoundError):
                continue
            seen.add(process.pid)
            waiting.extend(process.children())  # first, since the caller may kill it
            yield process

    def links(self) -> Iterator[Path]:
        """Yield a link in /proc to each file that the process has open, mapped, or as its program or directory."""
        with suppress(ProcessLookupError, FileNotFoundError):
            yield from (self.proc / name for name in ("cwd", "root", "exe"))
            with os.scandir(self.proc / "fd") as entries:  # not all at once: there may be a million
                yield from (Path(entry.path) for entry in entries)
            mapped = {}
            for fields in (line.split(maxsplit=5) for line in self.lines("maps") if line):
                if fields[4] != "0":
                    mapped[tuple(fields[3:])] = "-".join(f"{int(end, 16):x}" for end in fields[0].split("-"))
            yield from (self.proc / "map_files" / span for span in mapped.values())

    def threads(self) -> list[Path]:
        try:
            return list((self.proc / "task").iterdir())
        except (ProcessLookupError, FileNotFoundError):
            return []

    def ended(self, within: float = 0) -> bool:
        """Say whether the process has ended, after waiting up to `within` seconds for that."""
        poll = select.poll()
        poll.register(self.fd, select.POLLIN)
        return bool(poll.poll(within * 1000))

    def is_zombie(self) -> bool:
        return self.status["State"][0] == "Z" and self.status["Threads"] == ["1"]

    def dying(self) -> bool:
        """Say whether the process has been killed, is exiting or is gone."""
        try:
            killed = _is_pending(signal.SIGKILL, self.status_now())
            return killed or bool(int(self._stat()[6]) & _PF_EXITING)
        except (ProcessLookupError, FileNotFoundError):
            return True

    def stopped(self) -> bool:
        """Say whether a signal has stopped the process, or is about to."""
        try:
            status = self.status_now()
            return _is_pending(signal.SIGSTOP, status) or status["State"][0] == "T"
        except (ProcessLookupError, FileNotFoundError):
            return False

    def ignores(self, number: int) -> bool:
        """Say whether the process has set this signal to be ignored."""
        return bool(int(self.status["SigIgn"][0], 16) >> number - 1 & 1)

    def send(self, number: int) -> None:
        with suppress(ProcessLookupError):
            syscalls.pidfd_send_signal(self.fd, number)

    def kill(self) -> None:
        """Send SIGKILL and wait for the end of the process. Raise SandboxError if it will not die."""
        self.send(signal.SIGKILL)
        if not self.ended(KILL_SECONDS):
            raise SandboxError(f"process {self.pid} is still there {KILL_SECONDS} s after SIGKILL")

    def continue_family(self) -> None:
        """Send SIGCONT to this process and all of its descendants."""
        identities = []
        for member in self.family():
            with suppress(ProcessLookupError, FileNotFoundError):
                identities.append(member.identity)
        for identity in reversed(identities):  # children first, so that no parent finds one stopped
            if process := Process.find(identity):
                process.send(signal.SIGCONT)
