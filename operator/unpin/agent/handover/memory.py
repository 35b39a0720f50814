"""The node's memory as a place for snapshots: how much may be used, whose turn it is, and the mounts."""

import asyncio
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from unpin.agent.limits import MIB
from unpin.sandbox.linux import mounting, syscalls
from unpin.store import disk

KEPT_BYTES = 256 * MIB  # by default the kubelet evicts pods at 100 MiB

_BYTES_PER_INODE = 2048  # an inode takes memory too, which a tmpfs does not count in its size
_MNT_DETACH = 2


class NoMemory(Exception):
    """The node has too little memory for a snapshot."""


@dataclass(eq=False)
class Claim:
    """The memory for one snapshot. It is a tmpfs of its own, so that the kernel enforces its size."""

    path: Path
    size_bytes: int
    is_all: bool  # no more could be had

    def mount(self) -> None:
        self.path.mkdir(0o700, parents=True)
        options = f"mode=700,size={self.size_bytes},nr_inodes={self.size_bytes // _BYTES_PER_INODE}"
        mounting.mount("tmpfs", self.path, mounting.Flag.INERT, options)

    def used_bytes(self) -> int:
        with suppress(FileNotFoundError):
            if self.path.is_mount():
                found = os.statvfs(self.path)
                return (found.f_blocks - found.f_bfree) * found.f_frsize
        return 0


class Memory:
    """Shares out half of the memory that the node can spare, in the order in which it was asked for."""

    def __init__(self, directory: Path, available: Callable[[], int]) -> None:
        self._directory, self._available = directory, available
        self._claims: set[Claim] = set()
        self._line = asyncio.Lock()
        self._released = asyncio.Event()

    def clear(self) -> None:
        """Remove what an earlier agent left. In a pod, its mounts have gone with its container."""
        for path in self._directory.glob("*"):
            _remove(path)

    async def claim(self, least: int, wanted: int | None) -> Claim:
        """Wait for `wanted` bytes, or for all that may be used if that is less or none are named."""
        self._allowance(least)  # one that can never fit need not wait to hear it
        async with self._line:
            while True:
                allowance = self._allowance(least)
                size = min(wanted or allowance, allowance)
                if size + sum(claim.size_bytes for claim in self._claims) <= allowance:
                    claim = Claim(self._directory / uuid.uuid4().hex, size, size == allowance)
                    self._claims.add(claim)
                    return claim
                self._released.clear()
                await self._released.wait()

    def shrink(self, claim: Claim) -> None:
        """Shrink a claim to what it uses, once nothing more will be written, so that others can have the rest."""
        claim.size_bytes = claim.used_bytes()
        self._released.set()

    async def release(self, claim: Claim) -> None:
        try:
            await asyncio.to_thread(_remove, claim.path)
        finally:
            self._claims.discard(claim)
            self._released.set()

    def _allowance(self, least: int) -> int:
        """Return the bytes that all claims together may use. Raise NoMemory if that is less than `least`."""
        available = self._available() + sum(claim.used_bytes() for claim in self._claims)
        allowance = max(available - KEPT_BYTES, 0) // 2
        if allowance < least:
            raise NoMemory(
                f"the node has too little memory: the snapshot needs {least:,} bytes, "
                f"and {allowance:,} of the {available:,} available may be used"
            )
        return allowance


def _remove(path: Path) -> None:
    try:
        if path.is_mount():
            for child in path.iterdir():  # or a copy of the mount in another namespace would keep the memory
                disk.remove(child)
    finally:
        if path.is_mount():
            syscalls.call("umount2", path, _MNT_DETACH, about=path)
    disk.remove(path)


def available_bytes(proc: Path = Path("/proc"), cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the node's available memory, or what the agent's own limit leaves if that is less."""
    return min([_numbers(proc / "meminfo")["MemAvailable:"] << 10, *_left_by_limits(proc, cgroups)])


def _left_by_limits(proc: Path, cgroups: Path) -> Iterator[int]:
    for line in (proc / "self/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers:
            top, limit, usage, prefix = cgroups, "memory.max", "memory.current", ""
        elif "memory" in controllers.split(","):
            top, prefix = cgroups / "memory", "total_"
            limit, usage = "memory.limit_in_bytes", "memory.usage_in_bytes"
        else:
            continue
        own = Path(name.lstrip("/"))
        for directory in (top / each for each in (own, *own.parents)):
            with suppress(OSError, ValueError, KeyError):  # it is out of sight, or has no limit
                counts = _numbers(directory / "memory.stat")
                cache = counts[f"{prefix}active_file"] + counts[f"{prefix}inactive_file"]
                yield int((directory / limit).read_text()) - int((directory / usage).read_text()) + cache


def _numbers(path: Path) -> dict[str, int]:
    return {fields[0]: int(fields[1]) for fields in map(str.split, path.read_text().splitlines())}
