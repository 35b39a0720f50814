"""Reads and writes one end of an HTTP/1.1 connection.

It works on a bare socket, for two things that a transport does not give: a held request's body stays in the
kernel, and an answer can still be read after a write has failed.
"""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import h11

MAX_HEAD_BYTES = 64 << 10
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
    """The gateway's connection to a caller or to an actor."""

    def __init__(self, sock: socket.socket, our_role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.http = h11.Connection(our_role, max_incomplete_event_size=MAX_HEAD_BYTES)
        self._socket = sock
        self._loop = asyncio.get_running_loop()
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
            peer = cls(sock, h11.CLIENT)
            await peer._loop.sock_connect(sock, (host, port))
        except BaseException:
            sock.close()
            raise
        return peer

    async def receive(self) -> h11.Event:
        with self._as_broken():
            while (event := self.http.next_event()) is h11.NEED_DATA:
                self.http.receive_data(await self.read())
        assert isinstance(event, h11.Event)  # nobody reads past the end of a message
        return event

    async def send(self, *events: h11.Event) -> None:
        with self._as_broken():
            data = b"".join(self.http.send(event) or b"" for event in events)
        if data:
            await self.write(data)

    async def read(self, size: int = _READ_BYTES) -> bytes:
        """Read bytes from the socket. Unlike `loop.sock_recv`, this can be cancelled without losing data."""
        await asyncio.sleep(0)  # a fast sender must not keep the loop to itself
        with self._as_broken():
            while True:
                try:
                    return self._socket.recv(size)
                except BlockingIOError:
                    await self._readable()

    async def write(self, data: bytes) -> None:
        with self._as_broken():
            await self._loop.sock_sendall(self._socket, data)

    async def watch_for_hang_up(self) -> None:
        """Raise Broken when the other end closes the connection. This never returns.

        What arrives meanwhile is kept for `receive`. If much arrives, a hang-up behind it is not seen.
        """
        while (room := _READ_AHEAD_BYTES - len(self.http.trailing_data[0])) > 0:
            if not (data := await self.read(room)):
                raise Broken(self, "the connection was closed")
            self.http.receive_data(data)
        await asyncio.Future()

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
        self._socket.close()

    async def _readable(self) -> None:
        readable = asyncio.Event()
        self._loop.add_reader(descriptor := self._socket.fileno(), readable.set)
        try:
            await readable.wait()
        finally:
            self._loop.remove_reader(descriptor)

    @contextmanager
    def _as_broken(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Broken(self, error.strerror or str(error)) from error
        except h11.ProtocolError as error:
            closed = self.http.trailing_data[1]
            raise Broken(
                self, "the connection was closed" if closed else str(error), malformed=not closed
            ) from error
