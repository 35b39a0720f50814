"""The wire format: a greeting from each side, then frames. Requests are answered in order."""

import socket
import ssl
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
import zstandard

from unpin.api.agent import Addressed
from unpin.store.pages import CHUNK_PAGES, Mask
from unpin.transfer.meter import Counted, Meter, unmetered

SERVER_NAME = "unpin-agent"
VERSION = 1
MAX_TEXT_BYTES = 4096

_MAGIC = b"unpin-transfer"
_GREETING = struct.Struct(f"!{len(_MAGIC)}sH")
_FRAME = struct.Struct("!BII")
_REQUEST = struct.Struct(f"!B?I{CHUNK_PAGES // 8}s")
_TLS_RECORD = 16 << 10
_SLICE = 128 << 10  # so that a throttled connection keeps moving

type Throttle = Callable[[int], None]
"""Called on a transfer's threads with a count of bytes on the wire. It limits the rate by blocking."""


class TransferError(Exception):
    """A copy could not be fetched. The message names each source and what went wrong with it."""


class PeerError(TransferError):
    """The fault lies with the peer or the way to it, so another source may do."""


class Hello(Addressed):
    digest: str


class Ask(IntEnum):
    MANIFEST = 1
    HINTS = 2
    PAGES = 3
    CHUNK = 4  # all of it, which the server checks first


class Request(NamedTuple):
    ask: Ask
    chunk: int = 0
    wanted: Mask = np.zeros(0, np.bool_)
    compress: bool = False

    def encode(self) -> bytes:
        return _REQUEST.pack(self.ask, self.compress, self.chunk, np.packbits(self.wanted).tobytes())

    @classmethod
    def decode(cls, raw: bytes | memoryview) -> Self:
        ask, compress, chunk, bits = _REQUEST.unpack(raw)
        if ask not in Ask:
            raise PeerError(f"request {ask} is unknown")
        return cls(Ask(ask), chunk, np.unpackbits(np.frombuffer(bits, np.uint8)).view(np.bool_), compress)


class _Kind(IntEnum):
    PLAIN = 1
    ZSTD = 2
    ERROR = 3


class Frame(NamedTuple):
    data: bytes | memoryview
    wire_bytes: int
    wire_seconds: float  # from its first byte to its last
    zstd_seconds: float | None  # to compress it and to expand it; None if the sender did not try


@contextmanager
def blaming_peer() -> Iterator[None]:
    """Raise the network's errors as PeerError, to keep them apart from the disk's, which are OSErrors too."""
    try:
        yield
    except TimeoutError as error:
        raise PeerError("it did not answer in time") from error
    except ssl.SSLError as error:
        raise PeerError(f"TLS failed: {getattr(error, 'verify_message', None) or error}") from error
    except OSError as error:
        raise PeerError(f"the connection failed: {error.strerror or error}") from error


class Connection:
    def __init__(
        self, sock: socket.socket, throttle: Throttle | None = None, meter: Meter = unmetered
    ) -> None:
        self._sock, self._meter = sock, meter
        self._throttle = throttle or (lambda _: None)
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._decompressor = zstandard.ZstdDecompressor()

    def greet(self) -> None:
        self._write(_GREETING.pack(_MAGIC, VERSION))
        magic, version = _GREETING.unpack(self._read(_GREETING.size))
        if magic != _MAGIC:
            raise PeerError("it does not speak unpin's transfer protocol")
        if version != VERSION:
            raise PeerError(f"it speaks wire version {version}, and this release speaks version {VERSION}")

    def ask(self, *requests: Request) -> None:
        self._write(b"".join(request.encode() for request in requests))

    def next_request(self) -> Request:
        return Request.decode(self._read(_REQUEST.size))

    def send(self, data: bytes | memoryview, *, compress: bool = False) -> None:
        kind, microseconds = _Kind.PLAIN, 0
        if compress:
            started = time.perf_counter_ns()
            packed = self._compressor.compress(data)
            microseconds = max(1, min((time.perf_counter_ns() - started) // 1000, 2**32 - 1))
            if len(packed) < len(data):
                kind, data = _Kind.ZSTD, packed
        # The header shares a TLS record, and so a packet, with the start of the payload.
        view, start = memoryview(data), _TLS_RECORD - _FRAME.size
        self._write(_FRAME.pack(kind, len(data), microseconds) + view[:start])
        self._write(view[start:])

    def refuse(self, message: str) -> None:
        """Send an error, and read on until the peer leaves: a close with requests unread would lose it."""
        text = message.encode(errors="replace")[:MAX_TEXT_BYTES]
        with suppress(PeerError):
            self._write(_FRAME.pack(_Kind.ERROR, len(text), 0) + text)
            self._read(64 << 10)

    def receive(self, limit: int, *, exact: bool = False) -> Frame:
        """Read a frame that is at most `limit` bytes, on the wire and expanded."""
        kind, length, microseconds = _FRAME.unpack(self._read(_FRAME.size))
        if kind not in _Kind:
            raise PeerError(f"it sent a frame of the unknown kind {kind}")
        if length > (MAX_TEXT_BYTES if kind == _Kind.ERROR else limit):
            raise PeerError(f"it sent a frame of {length:,} bytes, which is past the limit")
        started = time.perf_counter()
        data: bytes | memoryview = self._read(length)
        arrived = time.perf_counter()
        if kind == _Kind.ERROR:
            raise PeerError(str(data, "utf-8", "replace"))
        if kind == _Kind.ZSTD:
            data = self._expand(data, limit)
        if exact and len(data) != limit:
            raise PeerError(f"it sent {len(data):,} bytes in place of {limit:,}")
        zstd_seconds = microseconds / 1e6 + time.perf_counter() - arrived if microseconds else None
        return Frame(data, length, arrived - started, zstd_seconds)

    def _expand(self, packed: bytes | memoryview, limit: int) -> bytes:
        try:
            if not 0 <= zstandard.frame_content_size(packed) <= limit:
                raise PeerError(f"it sent a frame that may expand past the limit of {limit:,} bytes")
            return self._decompressor.decompress(packed, allow_extra_data=False)
        except zstandard.ZstdError as error:
            raise PeerError(f"it sent a frame that cannot be expanded: {error}") from error

    def _write(self, data: bytes | memoryview) -> None:
        view = memoryview(data)
        for start in range(0, len(view), _SLICE):
            part = view[start : start + _SLICE]
            self._throttle(len(part))
            with blaming_peer():
                self._sock.sendall(part)
            self._meter(Counted.SENT, len(part))

    def _read(self, length: int) -> memoryview:
        buffer = np.empty(length, np.uint8).data
        for start in range(0, length, _SLICE):
            rest = buffer[start : start + _SLICE]
            self._throttle(len(rest))
            with blaming_peer():
                while rest:
                    if not (count := self._sock.recv_into(rest)):
                        raise PeerError("it closed the connection")
                    rest = rest[count:]
        self._meter(Counted.RECEIVED, length)
        return buffer


class Sockets:
    """The sockets that threads are blocked on, so that another thread can cut them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: set[socket.socket] = set()
        self.are_cut = False

    @contextmanager
    def connection(
        self, sock: ssl.SSLSocket, throttle: Throttle | None, meter: Meter, stall_seconds: float
    ) -> Iterator[Connection]:
        """Shake hands within the socket's present timeout, and close it afterwards."""
        try:
            with self._lock:
                if self.are_cut:
                    raise PeerError("the transfer was stopped")
                self._open.add(sock)
            with blaming_peer():
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                sock.do_handshake()
                sock.settimeout(stall_seconds)
            yield Connection(sock, throttle, meter)
        finally:
            with self._lock:
                self._open.discard(sock)
                sock.close()

    def cut(self) -> None:
        with self._lock:
            self.are_cut = True
            for sock in self._open:
                with suppress(OSError):
                    # SSLSocket's own shutdown would drop TLS under the thread that is using it.
                    socket.socket.shutdown(sock, socket.SHUT_RDWR)
