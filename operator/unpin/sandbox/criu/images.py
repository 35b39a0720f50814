"""Edits to CRIU's image files, which make them fit any pod.

A file is two magic numbers, then protobuf messages, each after its length. Field numbers are from
CRIU's images/*.proto. Fields that are not edited pass through untouched, so no schema is needed.
"""

import ipaddress
import os
import socket
import struct
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Self

from unpin.sandbox.engine import CheckpointFailed

_VARINT, _BYTES, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}
_HEADER_SIZE = 8

_FILE_REGULAR, _FILE_INET, _FILE_INOTIFY = 3, 4, 13
_REGULAR_NAME, _REGULAR_SIZE, _REGULAR_EXTERNAL, _REGULAR_MODE, _REGULAR_BUILD_ID = 6, 8, 9, 10, 11
_INET_TYPE, _INET_PORT, _INET_PEER_PORT, _INET_ADDRESS = 4, 7, 8, 11
_INOTIFY_WATCH, _WATCH_HANDLE, _HANDLE_PATH = 5, 7, 4
_MOUNT_PATH, _MOUNT_OPTIONS = 7, 9


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte = data[at]
        value, shift, at = value | (byte & 0x7F) << shift, shift + 7, at + 1
        if byte < 0x80:
            return value, at


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


@dataclass
class Message:
    fields: list[tuple[int, int, bytes]] = field(default_factory=list)  # number, wire type, payload

    @classmethod
    def parse(cls, data: bytes) -> Self:
        message, at = cls(), 0
        while at < len(data):
            tag, at = _read_varint(data, at)
            if (wire := tag & 7) == _VARINT:
                size = _read_varint(data, at)[1] - at
            elif wire == _BYTES:
                size, at = _read_varint(data, at)
            else:
                size = _FIXED_SIZES[wire]
            message.fields.append((tag >> 3, wire, data[at : at + size]))
            at += size
        return message

    def __bytes__(self) -> bytes:
        return b"".join(
            _varint(number << 3 | wire) + (_varint(len(payload)) if wire == _BYTES else b"") + payload
            for number, wire, payload in self.fields
        )

    def integers(self, number: int) -> list[int]:
        return [_read_varint(payload, 0)[0] for each, _, payload in self.fields if each == number]

    def text(self, number: int) -> str:
        return next((os.fsdecode(payload) for each, _, payload in self.fields if each == number), "")

    def put(self, number: int, *values: int | str) -> None:
        self.fields = [each for each in self.fields if each[0] != number] + [
            (number, _VARINT, _varint(value))
            if isinstance(value, int)
            else (number, _BYTES, os.fsencode(value))
            for value in values
        ]

    def edit(self, number: int) -> Iterator["Message"]:
        """The messages in a field. Changes are kept once the iteration has moved on."""
        for index, (each, wire, payload) in enumerate(self.fields):
            if each == number:
                yield (inner := Message.parse(payload))
                self.fields[index] = (each, wire, bytes(inner))


@dataclass
class Image:
    header: bytes
    entries: list[Message]

    @classmethod
    def parse(cls, data: bytes) -> Self:
        entries, at = [], _HEADER_SIZE
        while at < len(data):
            (size,) = struct.unpack_from("=I", data, at)
            entries.append(Message.parse(data[at + 4 : at + 4 + size]))
            at += 4 + size
        return cls(data[:_HEADER_SIZE], entries)

    def __bytes__(self) -> bytes:
        return self.header + b"".join(
            struct.pack("=I", len(data)) + data for data in map(bytes, self.entries)
        )

    def edit(self, number: int) -> Iterator[Message]:
        for entry in self.entries:
            yield from entry.edit(number)


def unbind_pod_addresses(files: Image) -> None:
    """Move sockets from this pod's addresses to the wildcard address, which any pod has."""
    bound: Counter[tuple[int, int]] = Counter()
    moved = {}
    for entry in files.edit(_FILE_INET):
        words = entry.integers(_INET_ADDRESS)
        address = ipaddress.ip_address(struct.pack(f"={len(words)}I", *words))
        address = getattr(address, "ipv4_mapped", None) or address
        kind, port = entry.integers(_INET_TYPE)[0], entry.integers(_INET_PORT)[0]
        serves = port != 0 and entry.integers(_INET_PEER_PORT) == [0]
        bound[kind, port] += serves
        if not (address.is_unspecified or address.is_loopback or address.is_multicast):
            entry.put(_INET_ADDRESS, *[0] * len(words))
            if serves:
                moved[kind, port] = address
    for (kind, port), address in moved.items():
        if bound[kind, port] > 1:
            raise CheckpointFailed(
                f"{'TCP' if kind == socket.SOCK_STREAM else 'UDP'} port {port} is bound more than once, and "
                f"once to the pod's own address {address}, which no other pod has; bind it to 0.0.0.0 instead"
            )


def has_watches(files: bytes) -> bool:
    return any(
        number == _FILE_INOTIFY for entry in Image.parse(files).entries for number, _, _ in entry.fields
    )


def move_watches(files: Image, move: Callable[[str], str]) -> None:
    """Change the path of every inotify watch."""
    for inotify in files.edit(_FILE_INOTIFY):
        for watch in inotify.edit(_INOTIFY_WATCH):
            for handle in watch.edit(_WATCH_HANDLE):
                if not (path := handle.text(_HANDLE_PATH)):
                    raise CheckpointFailed("an inotify watch is on a file whose path cannot be found")
                handle.put(_HANDLE_PATH, move("/" + path.removeprefix("./").lstrip("/")))


def place_external_files(files: Image, keys: Collection[str], paths: dict[str, str]) -> None:
    """Have CRIU take these external files as they are, and open those in `paths` by path instead.

    Its checks would refuse a file under /sys, whose size is not its length, or one that changed on the node
    between the dump and the copy.
    """
    for entry in files.edit(_FILE_REGULAR):
        if (key := entry.text(_REGULAR_NAME)) in keys:
            for check in (_REGULAR_SIZE, _REGULAR_MODE, _REGULAR_BUILD_ID):
                entry.put(check)
            if key in paths:
                entry.put(_REGULAR_NAME, paths[key])
                entry.put(_REGULAR_EXTERNAL)


def change_mount_options(mounts: Image, paths: Collection[str], change: Callable[[str], str]) -> None:
    for entry in mounts.entries:
        if entry.text(_MOUNT_PATH) in paths:
            entry.put(_MOUNT_OPTIONS, change(entry.text(_MOUNT_OPTIONS)))


def drop_mounts(mounts: Image, paths: Collection[str]) -> None:
    mounts.entries = [entry for entry in mounts.entries if entry.text(_MOUNT_PATH) not in paths]
