"""Reads one HTTP/1 message from a connection."""

from collections.abc import Callable
from http import HTTPStatus

import h11

from unpin.gateway.http1.heads import Head, head_bytes, read_plain
from unpin.gateway.peer import Broken, Peer
from unpin.gateway.refusal import Field

MAX_HEAD_BYTES = 64 << 10


class Message:
    """A request, or the answer to one with this method, as it arrives. What follows it is left with the peer."""

    __slots__ = ("_data", "_left", "_may_switch", "_parser", "_to_method", "is_whole", "peer")

    def __init__(self, peer: Peer, to_method: bytes = b"", *, may_switch: bool = False) -> None:
        self.peer = peer
        self.is_whole = False
        self._to_method = to_method
        self._may_switch = may_switch
        self._parser: h11.Connection | None = None  # unless the head is plain
        self._data, self._left = (
            b"",
            0,
        )  # behind a plain head: what has arrived, and the rest of the body's length

    async def head(self) -> Head:
        """Return the next head. An answer may have interim ones first."""
        if not self._parser:
            data = await self.peer.read()
            if self._to_method != b"HEAD" and (plain := read_plain(data, is_request=not self._to_method)):
                head, self._left, self._data = plain
                return head
            self._parser = self._new_parser()
            self._parser.receive_data(data)
        while (event := self._next_event()) is h11.NEED_DATA:
            await self.receive()
        if not isinstance(event, h11.Request | h11.Response | h11.InformationalResponse):
            raise Broken(self.peer, "the connection was closed")
        head = Head.of(event)
        if head.status == HTTPStatus.SWITCHING_PROTOCOLS:
            self._end(self._parser.trailing_data[0])
        return head

    async def receive(self) -> None:
        data = await self.peer.read()
        if self._parser:
            self._parser.receive_data(data)
        elif data:
            self._data += data
        else:
            raise Broken(self.peer, "the connection was closed")

    def body_so_far(self, chunked: bool, clean: Callable[[list[Field]], list[Field]]) -> bytes:
        """Return what has arrived of the body since the last call, framed to be sent. `clean` gets the trailers."""
        if not self._parser:
            body, rest, self._data = self._data[: self._left], self._data[self._left :], b""
            self._left -= len(body)
            if not self._left:
                self._end(rest)
            return body
        parts = []
        while type(event := self._next_event()) is h11.Data:
            parts.append(b"%x\r\n%s\r\n" % (len(event.data), event.data) if chunked else event.data)
        if type(event) is h11.EndOfMessage:
            self._end(self._parser.trailing_data[0])
            parts += [head_bytes(b"0", clean(event.headers.raw_items()))] * chunked
        return b"".join(parts)

    def _end(self, rest: bytes) -> None:
        self.is_whole, self._parser = True, None
        self.peer.unread(rest)

    def _new_parser(self) -> h11.Connection:
        parser = h11.Connection(h11.CLIENT if self._to_method else h11.SERVER, MAX_HEAD_BYTES)
        if self._to_method:  # all that h11 must know of a request, to read its answer
            fields = [("Host", "-"), *[("Upgrade", "-")] * self._may_switch]
            parser.send(h11.Request(method=self._to_method, target="/", headers=fields))
        return parser

    def _next_event(self) -> object:
        assert self._parser
        try:
            return self._parser.next_event()
        except h11.ProtocolError as error:
            closed = self._parser.trailing_data[1]
            cause = "the connection was closed" if closed else str(error)
            raise Broken(self.peer, cause, malformed=not closed) from None
