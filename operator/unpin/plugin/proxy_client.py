"""Speaks HTTP and WebSocket to `kubectl proxy` on plain sockets, with libraries that are quick to import."""

import json
import socket
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus
from typing import Any, Self

import h11
from wsproto import ConnectionType, WSConnection, events
from wsproto.utilities import ProtocolError

from unpin.plugin.answers import ANSWER_SECONDS, answer_of
from unpin.plugin.errors import Failure, Unreachable

_READ_BYTES = 1 << 18


def _connect(proxy: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(ANSWER_SECONDS)
    connection.connect(proxy)
    return connection


def call(proxy: str, method: str, path: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
    """Make one request, and return its JSON answer. Any other outcome raises a Failure."""
    content = json.dumps(body).encode() if body else b""
    headers = [
        ("Host", "localhost"),
        ("Content-Type", "application/json"),
        ("Content-Length", str(len(content))),
    ]
    http, status, answer = h11.Connection(h11.CLIENT), 0, b""
    try:
        with _connect(proxy) as connection:
            request = http.send(h11.Request(method=method, target=path, headers=headers))
            connection.sendall(request + http.send(h11.Data(content)) + http.send(h11.EndOfMessage()))
            while not isinstance(event := http.next_event(), h11.EndOfMessage):
                if event is h11.NEED_DATA:
                    http.receive_data(connection.recv(_READ_BYTES))
                elif isinstance(event, h11.Response):
                    status = event.status_code
                elif isinstance(event, h11.Data):
                    answer += event.data
    except (OSError, h11.ProtocolError) as error:
        raise Unreachable(f"no answer from the API server: {error}") from None
    return answer_of(status, answer.decode(errors="replace"), path)


class WebSocket:
    """A WebSocket to the console, for a loop around `select`. Only the opening blocks."""

    def __init__(self, proxy: str, path: str, headers: dict[str, str]) -> None:
        self.is_closed = False
        self._protocol = WSConnection(ConnectionType.CLIENT)
        self._unsent = bytearray()
        self._message = bytearray()
        extra = [(name.encode(), value.encode()) for name, value in headers.items()]
        try:
            self._socket = _connect(proxy)
            self._socket.sendall(self._protocol.send(events.Request("localhost", path, extra_headers=extra)))
            while not (answer := next(self._protocol.events(), None)):
                self._protocol.receive_data(self._socket.recv(_READ_BYTES))
        except (OSError, ProtocolError) as error:
            raise _no_console(str(error)) from None
        if isinstance(answer, events.RejectConnection):
            raise _no_console(HTTPStatus(answer.status_code).phrase)
        self._socket.setblocking(False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def is_sending(self) -> bool:
        return bool(self._unsent)

    def send(self, message: bytes) -> None:
        self._unsent += self._protocol.send(events.BytesMessage(message))

    def exchange(self) -> None:
        """Send and receive what can be without waiting."""
        try:
            with suppress(BlockingIOError):
                del self._unsent[: self._socket.send(self._unsent)]
        except OSError:  # the last messages may still be on their way
            self._unsent.clear()
        try:
            with suppress(BlockingIOError):
                self._protocol.receive_data(self._socket.recv(_READ_BYTES) or None)
        except OSError:
            self.is_closed = True

    def messages(self) -> Iterator[bytes]:
        """Yield the messages that have arrived whole."""
        for event in self._protocol.events():
            if isinstance(event, events.BytesMessage):
                self._message += event.data
                if event.message_finished:
                    yield bytes(self._message)
                    self._message.clear()
            elif isinstance(event, events.Ping):
                self._unsent += self._protocol.send(event.response())
            elif isinstance(event, events.CloseConnection):
                self.is_closed = True


def _no_console(cause: str) -> Failure:
    return Failure(f"cannot reach the operator's console ({cause}). See: kubectl unpin doctor")
