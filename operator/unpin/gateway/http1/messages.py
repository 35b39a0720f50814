"""Reads HTTP/1 messages with h11, and writes them out again.

Writing does without h11, which would check a second time all that it has parsed, at twice the cost.
"""

from collections.abc import Callable

import h11

from unpin.gateway.peer import Broken, Peer
from unpin.gateway.refusal import Field

MAX_HEAD_BYTES = 64 << 10
FRAMING = frozenset({b"content-length", b"transfer-encoding"})
_HOP_BY_HOP = frozenset({b"connection", b"keep-alive", b"proxy-connection", b"upgrade"})

# All that h11 must know of a request to read its answer: whether it is a HEAD, and whether it offers an upgrade.
_REQUESTS = {
    (head, upgrade): h11.Request(
        method="HEAD" if head else "GET", target="/", headers=[("Host", "-"), *[("Upgrade", "-")] * upgrade]
    )
    for head in (False, True)
    for upgrade in (False, True)
}


class Message:
    """One request or answer as it arrives. What arrives behind it is left with the peer."""

    def __init__(self, peer: Peer, our_role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.peer = peer
        self.is_whole = False
        self._parser = h11.Connection(our_role, MAX_HEAD_BYTES)

    @classmethod
    def answer(cls, peer: Peer, *, to_head: bool, to_upgrade: bool) -> "Message":
        message = cls(peer, h11.CLIENT)
        message._parser.send(_REQUESTS[to_head, to_upgrade])
        return message

    async def head(self) -> object:
        """Return h11's next event, which is a head unless the connection has ended."""
        while (event := self._next_event()) is h11.NEED_DATA:
            await self.receive()
        return event

    async def receive(self) -> None:
        self._parser.receive_data(await self.peer.read())

    def body_so_far(self, chunked: bool, clean: Callable[[list[Field]], list[Field]]) -> bytes:
        """Return what has arrived of the body since the last call, framed to be sent. `clean` gets the trailers."""
        parts = []
        while (event := self._next_event()) is not h11.NEED_DATA:
            if type(event) is h11.EndOfMessage:
                self.end()
                if chunked:
                    parts.append(head_bytes(b"0", clean(event.headers.raw_items())))
                break
            assert type(event) is h11.Data
            parts.append(b"%x\r\n%s\r\n" % (len(event.data), event.data) if chunked else event.data)
        return b"".join(parts)

    def end(self) -> None:
        self.is_whole = True
        self.peer.unread(self._parser.trailing_data[0])

    def _next_event(self) -> object:
        try:
            return self._parser.next_event()
        except h11.ProtocolError as error:
            closed = self._parser.trailing_data[1]
            cause = "the connection was closed" if closed else str(error)
            raise Broken(self.peer, cause, malformed=not closed) from None


class Head:
    """What a head says about its connection and its framing."""

    __slots__ = ("fields", "is_modern", "named", "options")

    def __init__(self, event: h11.Request | h11.Response | h11.InformationalResponse) -> None:
        self.fields = event.headers.raw_items()
        self.named = {name.lower(): value for name, value in self.fields}
        self.is_modern = event.http_version >= b"1.1"
        self.options = frozenset[bytes]()
        if b"connection" in self.named:
            values = b",".join(value for name, value in self.fields if name.lower() == b"connection")
            self.options = frozenset(option.strip() for option in values.lower().split(b","))

    @property
    def keeps_alive(self) -> bool:
        return self.is_modern and b"close" not in self.options

    def end_to_end(self, fields: list[Field]) -> list[Field]:
        """Return these of its headers without those that apply to one connection only."""
        dropped = (_HOP_BY_HOP | self.options) - FRAMING - {b"host"} if self.options else _HOP_BY_HOP
        return [field for field in fields if field[0].lower() not in dropped]

    def upgrades(self) -> list[bytes]:
        """Return the protocols that it offers, or switches to."""
        if b"upgrade" not in self.named:
            return []
        return [value for name, value in self.fields if name.lower() == b"upgrade" and value]


def upgrade_fields(protocols: list[bytes]) -> list[Field]:
    return [*((b"Upgrade", each) for each in protocols), (b"Connection", b"Upgrade")] if protocols else []


def head_bytes(first_line: bytes, fields: list[Field]) -> bytes:
    return b"\r\n".join([first_line, *map(b": ".join, fields), b"\r\n"])


def answer_bytes(status: int, reason: bytes, fields: list[Field]) -> bytes:
    return head_bytes(b"HTTP/1.1 %d %s" % (status, reason), fields)
