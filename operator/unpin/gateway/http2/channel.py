"""Speaks HTTP/2 on one connection, with h2, and gives each stream its own queue and flow control."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from h2 import events
from h2.config import H2Configuration
from h2.connection import ConnectionInputs, H2Connection, H2ConnectionStateMachine
from h2.errors import ErrorCodes
from h2.exceptions import H2Error
from h2.settings import SettingCodes, Settings

from unpin.gateway.peer import Broken, Peer
from unpin.gateway.refusal import Field

PREFACE = b"PRI * HTTP/2.0\r\n"
MAX_STREAMS = 1000
_MAX_HEAD_BYTES = 64 << 10
# Each stream's own window bounds the memory. This one is wide, so that a held stream stalls no other.
_CONNECTION_WINDOW = 1 << 30
_ANY_STREAM = (1 << 31) - 1
_MOST_QUEUED = 8


class Headers(NamedTuple):
    """A head, an interim head or trailers."""

    fields: list[Field]
    is_last: bool


class Reset(NamedTuple):
    code: int


class End:
    """The end of a stream, with no trailers."""


type Part = Headers | bytearray | End | Reset


class _GracefulStates(H2ConnectionStateMachine):
    """Lets streams finish after a GOAWAY, as RFC 9113 does. By itself, h2 refuses every later frame."""

    def process_input(self, input_: ConnectionInputs) -> list[events.Event]:
        is_goaway = input_ in (ConnectionInputs.SEND_GOAWAY, ConnectionInputs.RECV_GOAWAY)
        return [] if is_goaway else super().process_input(input_)


class _Connection(H2Connection):
    def __init__(self, *, client_side: bool) -> None:
        super().__init__(H2Configuration(client_side=client_side))
        self.state_machine = _GracefulStates()
        settings = {
            SettingCodes.MAX_CONCURRENT_STREAMS: MAX_STREAMS,
            SettingCodes.MAX_HEADER_LIST_SIZE: _MAX_HEAD_BYTES,
            SettingCodes.ENABLE_PUSH: 0,
        }
        self.local_settings = Settings(client=client_side, initial_values=settings)

    def clear_outbound_data_buffer(self) -> None:
        """Keep what is to be sent, which h2 would drop on a GOAWAY."""


class Channel:
    """An HTTP/2 connection to a caller or to an actor."""

    def __init__(self, peer: Peer, on_request: Callable[["Stream", Headers], None] | None) -> None:
        self.peer = peer
        self.h2 = _Connection(client_side=on_request is None)
        self.streams: dict[int, Stream] = {}
        self.failure = ""  # why it has ended
        self._on_request = on_request
        self._has_settings = False
        self._is_going_away = False
        self._reading: asyncio.Task[None] | None = None
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(_CONNECTION_WINDOW)

    @classmethod
    def to_actor(cls, peer: Peer) -> "Channel":
        channel = cls(peer, None)
        channel._reading = asyncio.create_task(channel.run())
        return channel

    @property
    def is_at_rest(self) -> bool:
        has_ids = self.h2.highest_outbound_stream_id < _ANY_STREAM // 2
        return has_ids and not (self.streams or self.failure or self._is_going_away or self.peer.ended)

    async def run(self) -> None:
        """Hand what arrives to the streams, until the connection ends."""
        cause = "the connection was closed"
        try:
            await self.peer.write(self.h2.data_to_send())
            while data := await self.peer.read():
                for event in self.h2.receive_data(data):
                    self._take(event)
                with suppress(Broken):  # what has already arrived is still delivered
                    await self.peer.write(self.h2.data_to_send())
        except Broken as error:
            cause = str(error)
        except H2Error as error:
            cause = f"it broke the rules of HTTP/2 ({type(error).__name__})"
            self.flush()
        finally:
            self.failure = cause if self._has_settings else "it does not speak HTTP/2 without TLS"
            for stream in self.streams.values():
                stream.note_break()

    def open_stream(self) -> "Stream":
        return Stream(self, self.h2.get_next_available_stream_id())

    def go_away(self, *, finally_: bool = False) -> None:
        """Ask for no more streams. Unless this is the last word, those that are on their way are still taken."""
        if finally_ or not self._is_going_away:
            self._is_going_away = True
            self.h2.close_connection(last_stream_id=None if finally_ else _ANY_STREAM)
            self.flush()

    def flush(self) -> None:
        self.peer.send(self.h2.data_to_send())

    def close(self) -> None:
        self.go_away(finally_=True)
        self.peer.close()

    def _take(self, event: events.Event) -> None:
        match event:
            case events.RequestReceived() if self._on_request:
                stream = Stream(self, event.stream_id)
                self._on_request(stream, Headers(list(event.headers), bool(event.stream_ended)))
            case events.RemoteSettingsChanged():
                self._has_settings = True
                for stream in self.streams.values():
                    stream.note_room()
            case events.WindowUpdated(stream_id=0):
                for stream in self.streams.values():
                    stream.note_room()
            case events.ConnectionTerminated(last_stream_id=last):
                self._is_going_away = True
                for stream in self.streams.values():
                    if not self._on_request and stream.id > (last or 0):
                        stream.put(Reset(ErrorCodes.REFUSED_STREAM))
            case _ if found := self.streams.get(getattr(event, "stream_id", 0)):
                found.take(event)
            case events.DataReceived():
                self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)


class Stream:
    """One request and its answer, on one connection."""

    def __init__(self, channel: Channel, id_: int) -> None:
        self.channel = channel
        self.id = id_
        self.on_break: Callable[[], None] | None = None  # the other end has reset it, or gone
        self.is_broken = False
        self._h2 = channel.h2
        self._parts = deque[Part]()
        self._owed = 0  # bytes that have arrived, and that the other end has not been given back as window
        self._arrival, self._room = asyncio.Event(), asyncio.Event()
        channel.streams[id_] = self

    async def receive(self) -> Part:
        """Return the next part. Call `make_room` when its bytes have been passed on."""
        while not self._parts:
            if self.channel.failure:
                raise Broken(self.channel.peer, self.channel.failure)
            self._arrival.clear()
            await self._arrival.wait()
        return self._parts.popleft()

    def make_room(self, size: int) -> None:
        self._owed -= size
        self._h2.acknowledge_received_data(size, self.id)
        self.channel.flush()

    def send_headers(self, fields: list[Field], *, is_last: bool) -> None:
        with self._sending():
            self._h2.send_headers(self.id, fields, end_stream=is_last)

    async def send_data(self, data: bytes | bytearray) -> None:
        """Send the bytes as fast as the other end makes room for them."""
        rest = memoryview(data)
        while rest:
            with self._sending():
                while size := min(len(rest), self._window(), self._h2.max_outbound_frame_size):
                    self._h2.send_data(self.id, bytes(rest[:size]))
                    rest = rest[size:]
            self._room.clear()
            await self.channel.peer.write(b"")
            if rest:
                await self._room.wait()

    def send_end(self) -> None:
        with self._sending():
            self._h2.end_stream(self.id)

    def close(self, code: int) -> None:
        """Forget the stream, and reset it with this code unless both sides have ended it."""
        del self.channel.streams[self.id]
        with suppress(H2Error, KeyError):
            if not self._h2.streams[self.id].closed:
                self._h2.reset_stream(self.id, code)
        with suppress(H2Error):
            self.make_room(self._owed)

    def take(self, event: events.Event) -> None:
        match event:
            case events.ResponseReceived() | events.TrailersReceived():
                self.put(Headers(list(event.headers), bool(event.stream_ended)))
            case events.InformationalResponseReceived() if len(self._parts) < _MOST_QUEUED:
                self.put(Headers(list(event.headers), False))
            case events.DataReceived():
                self._owed += len(event.data)
                self._h2.acknowledge_received_data(event.flow_controlled_length - len(event.data), self.id)
                if self._parts and isinstance(last := self._parts[-1], bytearray):
                    last += event.data
                elif event.data:
                    self.put(bytearray(event.data))
            case events.StreamEnded():
                self.put(End())
            case events.StreamReset():
                self.put(Reset(event.error_code))
                self.note_break()
            case events.WindowUpdated():
                self.note_room()

    def put(self, part: Part) -> None:
        self._parts.append(part)
        self._arrival.set()

    def note_room(self) -> None:
        self._room.set()

    def note_break(self) -> None:
        self.is_broken = True
        self._arrival.set()
        self._room.set()
        if self.on_break:
            self.on_break()

    def _window(self) -> int:
        return max(0, self._h2.local_flow_control_window(self.id))

    @contextmanager
    def _sending(self) -> Iterator[None]:
        if self.is_broken or self.channel.failure:
            raise Broken(self.channel.peer, self.channel.failure or "the stream was reset")
        try:
            yield
        except H2Error as error:
            raise Broken(self.channel.peer, f"HTTP/2 does not allow it ({type(error).__name__})") from None
        self.channel.flush()
