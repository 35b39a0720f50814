"""A fetch's connections to one source."""

import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from unpin.transfer.meter import Meter
from unpin.transfer.wire import SERVER_NAME, Connection, Hello, PeerError, Sockets, Throttle, blaming_peer

CONNECT_SECONDS = 5.0
STALL_SECONDS = 20.0
_LONGEST_IDLE_SECONDS = 5.0  # far less than a source waits for a request


class _Idle(NamedTuple):
    connection: Connection
    closing: ExitStack
    since: float


class Source:
    """Lends connections to threads. One that is given back serves the next step, which saves a handshake."""

    def __init__(
        self, address: str, tls: ssl.SSLContext, hello: Hello, throttle: Throttle | None, meter: Meter
    ) -> None:
        self._address, self._tls, self._hello = address, tls, hello
        self._throttle, self._meter = throttle, meter
        self._sockets = Sockets()
        self._lock = threading.Lock()
        self._idle: list[_Idle] = []

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """The block must read the answer to all that it asks, or raise."""
        with ExitStack() as stack:
            with self._lock:
                idle = self._idle.pop() if self._idle else None
            if idle:
                stack.enter_context(idle.closing)
            is_usable = idle and time.monotonic() - idle.since < _LONGEST_IDLE_SECONDS
            connection = idle.connection if idle and is_usable else self._connect(stack)
            yield connection
            with self._lock:
                self._idle.append(_Idle(connection, stack.pop_all(), time.monotonic()))

    def hang_up(self) -> None:
        """Close the idle connections, since a deletion on the source waits for them."""
        with self._lock:
            while self._idle:
                self._idle.pop().closing.close()

    def cut(self) -> None:
        """End every connection, and refuse new ones. It is safe to call from any thread."""
        self._sockets.cut()

    def _connect(self, stack: ExitStack) -> Connection:
        host, _, port = self._address.rpartition(":")
        if not (host and port.isdecimal() and int(port) < 65536):
            raise PeerError("it is not of the form host:port")
        with (
            blaming_peer(),
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS) as plain,
        ):
            plain.settimeout(STALL_SECONDS)
            sock = self._tls.wrap_socket(plain, server_hostname=SERVER_NAME, do_handshake_on_connect=False)
        connection = stack.enter_context(
            self._sockets.connection(sock, self._throttle, self._meter, STALL_SECONDS)
        )
        connection.greet()
        connection.send(self._hello.model_dump_json().encode())
        return connection
