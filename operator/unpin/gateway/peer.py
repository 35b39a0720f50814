"""Reads and writes one end of a TCP connection.

It works on a bare socket, for two things that a transport does not give: a held request's body stays in the
kernel, and an answer can still be read after a write has failed.
"""

import asyncio
import socket
import time
from collections.abc import Callable
from contextlib import suppress

_READ_BYTES = 64 << 10
_READ_AHEAD_BYTES = 16 << 10
_LINGER_SECONDS = 2.0
_TCP_OPTIONS = {socket.TCP_NODELAY: 1, socket.TCP_KEEPINTVL: 10, socket.TCP_KEEPCNT: 3}


class Broken(Exception):
    """A connection has ended too soon, or has carried something that is not HTTP."""

    def __init__(self, peer: "Peer", cause: str, *, malformed: bool = False) -> None:
        super().__init__(cause)
        self.peer = peer
        self.malformed = malformed


class Peer:
    """The gateway's connection to a caller or to an actor.

    It reads a little ahead, so that a hang-up is seen while nobody reads. One behind much data is not.
    """

    def __init__(self, sock: socket.socket) -> None:
        self.opened_at = time.monotonic()
        self.ended = False  # nothing more will arrive
        self.on_end: Callable[[], None] | None = None
        self._socket = sock
        self._descriptor = sock.fileno()
        self._loop = asyncio.get_running_loop()
        self._received = b""
        self._unsent = bytearray()
        self._read_error = self._write_error = ""
        self._reading = False
        self._arrival: asyncio.Future[None] | None = None
        self._drained: asyncio.Event | None = None  # while something is unsent
        sock.setblocking(False)
        # A peer that has vanished must not keep an actor awake.
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)
        for option, value in _TCP_OPTIONS.items():
            sock.setsockopt(socket.IPPROTO_TCP, option, value)

    @classmethod
    async def connect(cls, host: str, port: int) -> "Peer":
        sock = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        try:
            peer = cls(sock)
            await peer._loop.sock_connect(sock, (host, port))
        except BaseException:
            sock.close()
            raise
        return peer

    @property
    def is_at_rest(self) -> bool:
        """Tell whether the connection is open, with nothing left to read or to send."""
        return not (self.ended or self._received or self._unsent or self._write_error)

    async def read(self) -> bytes:
        """Return what has arrived, or nothing at the end. It can be cancelled without losing data."""
        while not (self._received or self.ended):
            self._read_on()
            self._arrival = self._loop.create_future()
            try:
                await self._arrival
            finally:
                self._arrival = None
        data, self._received = self._received, b""
        if self._read_error and not data:
            raise Broken(self, self._read_error)
        self._read_on()
        return data

    def unread(self, data: bytes) -> None:
        """Put back the end of what was read."""
        self._received = data + self._received

    def send(self, data: bytes) -> None:
        """Send the bytes, now or later. `write` does that and waits, and is the one to report a failure."""
        if self._unsent:
            self._unsent += data
        elif data and (sent := self._send(data)) < len(data):
            self._unsent += data[sent:]
            self._drained = asyncio.Event()
            self._loop.add_writer(self._descriptor, self._on_writable)

    async def write(self, data: bytes) -> None:
        self.send(data)
        if self._drained:
            await self._drained.wait()
        if self._write_error:
            raise Broken(self, self._write_error)

    def end_reading(self) -> None:
        """Go on as if the other end had sent its last byte."""
        if not self.ended:
            self.ended = True
            self._stop_reading()
            self._wake_reader()
            if self.on_end:
                self.on_end()

    def end_writing(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    async def linger(self) -> None:
        """Wait a little for the other end to close. Closing on unread data would reset the connection."""
        with suppress(Broken, TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while await self.read():
                    pass

    def close(self) -> None:
        self._write_error = self._write_error or "the connection was closed"
        self._stop_writing()
        self.end_reading()
        self._socket.close()

    def _read_on(self) -> None:
        if not (self._reading or self.ended):
            self._reading = True
            self._loop.add_reader(self._descriptor, self._on_readable)

    def _stop_reading(self) -> None:
        if self._reading:
            self._reading = False
            self._loop.remove_reader(self._descriptor)

    def _on_readable(self) -> None:
        if (room := (_READ_BYTES if self._arrival else _READ_AHEAD_BYTES) - len(self._received)) <= 0:
            self._stop_reading()
            return
        try:
            data = self._socket.recv(room)
        except BlockingIOError:
            return
        except OSError as error:
            data, self._read_error = b"", error.strerror or str(error)
        if data:
            self._received += data
            self._wake_reader()
        else:
            self.end_reading()

    def _wake_reader(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    def _send(self, data: bytes | bytearray) -> int:
        """Return how many bytes are done with, which after a failure is all."""
        try:
            return len(data) if self._write_error else self._socket.send(data)
        except BlockingIOError:
            return 0
        except OSError as error:
            self._write_error = error.strerror or str(error)
            return len(data)

    def _on_writable(self) -> None:
        del self._unsent[: self._send(self._unsent)]
        if not self._unsent:
            self._stop_writing()

    def _stop_writing(self) -> None:
        if self._drained:
            self._loop.remove_writer(self._descriptor)
            self._unsent.clear()
            self._drained.set()
            self._drained = None
