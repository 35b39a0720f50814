"""Sends requests to the kernel's network code. They are on the resume path, so no program is started for them."""

import os
import socket
import struct
from collections.abc import Iterator
from typing import Self

ROUTE, SOCKET_DIAG, NETFILTER = 0, 4, 12
CREATE, DUMP = 0x600, 0x300

_HEADER = struct.Struct("IHHII")
_REQUEST, _ACKNOWLEDGE = 1, 4
_ERROR, _DONE = 2, 3


def attribute(kind: int, value: bytes | str | int) -> bytes:
    if isinstance(value, int):
        value = struct.pack("I", value)
    elif isinstance(value, str):
        value = value.encode() + b"\0"
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


class Netlink:
    """A netlink socket. It speaks to the network namespace that it was made in, wherever the process goes later."""

    def __init__(self, protocol: int) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def ask(self, about: str, kind: int, *parts: bytes, flags: int = 0) -> list[bytes]:
        """Send one request and return the answers. An OSError says "cannot", followed by `about`."""
        body, answers = b"".join(parts), list[bytes]()
        flags |= _REQUEST if flags == DUMP else _REQUEST | _ACKNOWLEDGE
        self._socket.send(_HEADER.pack(_HEADER.size + len(body), kind, flags, 0, 0) + body)
        while True:
            for answer_kind, answer in _messages(self._socket.recv(1 << 16)):
                if answer_kind not in (_ERROR, _DONE):
                    answers.append(answer)
                elif number := -struct.unpack_from("i", answer)[0]:
                    raise OSError(number, f"cannot {about}: {os.strerror(number)}")
                else:
                    return answers


def _messages(data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(data):
        size, kind, *_ = _HEADER.unpack_from(data, at)
        yield kind, data[at + _HEADER.size : at + size]
        at += size + -size % 4
