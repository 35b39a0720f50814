"""Edits CRIU's image files, so that they fit any pod.

A file is two magic numbers, and then protobuf messages, each after its length.
"""

import ipaddress
import os
import socket
import struct
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Self

from google.protobuf.message import DecodeError, Message

from unpin.sandbox.criu.messages import FileEntry
from unpin.sandbox.engine import CheckpointFailed, SandboxError

_HEADER_SIZE = 8
_LENGTH = struct.Struct("=I")


@dataclass
class Image:
    """One of CRIU's image files. `bytes` gives it back with the changes that were made to its entries."""

    header: bytes
    entries: list[Any]  # their classes are made at run time

    @classmethod
    def parse(cls, data: bytes, kind: type[Message]) -> Self:
        entries, at = [], _HEADER_SIZE
        try:
            while at < len(data):
                (size,) = _LENGTH.unpack_from(data, at)
                at += _LENGTH.size + size
                entries.append(kind.FromString(data[at - size : at]))
        except (DecodeError, struct.error) as error:
            raise SandboxError(f"one of CRIU's images cannot be read: {error}") from None
        return cls(data[:_HEADER_SIZE], entries)

    def __bytes__(self) -> bytes:
        encoded = (entry.SerializeToString() for entry in self.entries)
        return self.header + b"".join(_LENGTH.pack(len(data)) + data for data in encoded)

    def parts(self, field: str) -> list[Any]:
        """Return the inner messages of the entries that have this field."""
        return [getattr(entry, field) for entry in self.entries if entry.HasField(field)]


def unbind_pod_addresses(files: Image) -> None:
    """Move sockets from this pod's addresses to the wildcard address, which any pod has."""
    bound: Counter[tuple[int, int]] = Counter()
    moved = {}
    for entry in files.parts("inet"):
        words = entry.address
        address = ipaddress.ip_address(struct.pack(f"={len(words)}I", *words))
        address = getattr(address, "ipv4_mapped", None) or address
        kind, port = entry.type, entry.port
        serves = port != 0 and entry.peer_port == 0
        bound[kind, port] += serves
        if not (address.is_unspecified or address.is_loopback or address.is_multicast):
            entry.address[:] = [0] * len(words)
            if serves:
                moved[kind, port] = address
    for (kind, port), address in moved.items():
        if bound[kind, port] > 1:
            raise CheckpointFailed(
                f"{'TCP' if kind == socket.SOCK_STREAM else 'UDP'} port {port} is bound more than once, and "
                f"once to the pod's own address {address}, which no other pod has; bind it to 0.0.0.0 instead"
            )


def has_watches(files: bytes) -> bool:
    """Say whether the bytes of files.img list an inotify descriptor."""
    return bool(Image.parse(files, FileEntry).parts("inotify"))


def move_watches(files: Image, move: Callable[[str], str]) -> None:
    """Change the path of every inotify watch."""
    for inotify in files.parts("inotify"):
        for watch in inotify.watches:
            if not (path := os.fsdecode(watch.handle.path)):
                raise CheckpointFailed("an inotify watch is on a file whose path cannot be found")
            watch.handle.path = os.fsencode(move("/" + path.removeprefix("./").lstrip("/")))


def place_external_files(files: Image, keys: Collection[str], paths: dict[str, str]) -> None:
    """Have CRIU take these external files as they are, and open those in `paths` by path instead.

    Its checks would refuse a file under /sys, whose size is not its length, or one that changed on the node
    between the dump and the copy.
    """
    for entry in files.parts("regular"):
        if (key := os.fsdecode(entry.name)) in keys:
            for check in ("size", "mode", "build_id"):
                entry.ClearField(check)
            if key in paths:
                entry.name = os.fsencode(paths[key])
                entry.ClearField("external")


def change_mount_options(mounts: Image, paths: Collection[str], change: Callable[[str], str]) -> None:
    for entry in mounts.entries:
        if os.fsdecode(entry.path) in paths:
            entry.options = os.fsencode(change(os.fsdecode(entry.options)))


def drop_mounts(mounts: Image, paths: Collection[str]) -> None:
    mounts.entries = [entry for entry in mounts.entries if os.fsdecode(entry.path) not in paths]
