"""Defines the head of an HTTP/1 message, reads those of the plainest form, and writes any.

h11 judges every other head. It takes several times as long, and writing with it would check each head again.
"""

import re

import h11

from unpin.gateway.refusal import Field

FRAMING = frozenset({b"content-length", b"transfer-encoding"})
_HOP_BY_HOP = frozenset({b"connection", b"keep-alive", b"proxy-connection", b"upgrade"})

_FIELDS = rb"\r\n((?:[-0-9A-Za-z]++: [!-~][ -~]*+(?<! )\r\n)*+)\r\n"
_PLAIN_REQUEST = re.compile(rb"([A-Z]++) ([!-~]++) HTTP/1\.1" + _FIELDS)
_PLAIN_ANSWER = re.compile(rb"HTTP/1\.1 (?!204|304)([2-5][0-9][0-9]) ([ -~]*+)" + _FIELDS)
_FIELD = re.compile(rb"([^:]++): ([^\r]++)\r\n")
_MOST_DIGITS = 18


class Head:
    """A request's method and target, or an answer's status and reason, with the headers."""

    __slots__ = ("fields", "is_modern", "method", "named", "options", "reason", "status", "target")

    def __init__(self, fields: list[Field], is_modern: bool = True) -> None:
        self.method = self.target = self.reason = b""
        self.status = 0
        self.fields = fields
        self.named = {name.lower(): value for name, value in fields}
        self.is_modern = is_modern  # HTTP/1.1
        self.options = frozenset[bytes]()
        if b"connection" in self.named:
            values = b",".join(value for name, value in fields if name.lower() == b"connection")
            self.options = frozenset(option.strip() for option in values.lower().split(b","))

    @classmethod
    def of(cls, event: h11.Request | h11.Response | h11.InformationalResponse) -> "Head":
        head = cls(event.headers.raw_items(), event.http_version >= b"1.1")
        if isinstance(event, h11.Request):
            head.method, head.target = event.method, event.target
        else:
            head.status, head.reason = event.status_code, event.reason
        return head

    @property
    def keeps_alive(self) -> bool:
        return self.is_modern and b"close" not in self.options

    def end_to_end(self, fields: list[Field]) -> list[Field]:
        """Return these of its headers without those that apply to one connection only."""
        if _HOP_BY_HOP.isdisjoint(self.named):
            return fields
        dropped = (_HOP_BY_HOP | self.options) - FRAMING - {b"host"}
        return [field for field in fields if field[0].lower() not in dropped]

    def upgrades(self) -> list[bytes]:
        """Return the protocols that it offers, or switches to."""
        if b"upgrade" not in self.named:
            return []
        return [value for name, value in self.fields if name.lower() == b"upgrade" and value]


def read_plain(data: bytes, *, is_request: bool) -> tuple[Head, int, bytes] | None:
    """Return the head that the bytes begin with, its body's length and what follows it, if the head is plain.

    A plain head is whole, is ASCII in the strictest syntax, repeats no header, and leaves no doubt about the length.
    """
    if not (match := (_PLAIN_REQUEST if is_request else _PLAIN_ANSWER).match(data)):
        return None
    head = Head(_FIELD.findall(match[3]))
    named = head.named
    if is_request:
        head.method, head.target = match[1], match[2]
        length = named.get(b"content-length", b"0") if b"host" in named else b""
    else:
        head.status, head.reason = int(match[1]), match[2]
        length = named.get(b"content-length", b"")
    if len(named) < len(head.fields) or b"transfer-encoding" in named:
        return None
    return (
        (head, int(length), data[match.end() :]) if length.isdigit() and len(length) <= _MOST_DIGITS else None
    )


def upgrade_fields(protocols: list[bytes]) -> list[Field]:
    return [*((b"Upgrade", each) for each in protocols), (b"Connection", b"Upgrade")] if protocols else []


def head_bytes(first_line: bytes, fields: list[Field]) -> bytes:
    return b"\r\n".join([first_line, *map(b": ".join, fields), b"\r\n"])


def answer_bytes(status: int, reason: bytes, fields: list[Field]) -> bytes:
    return head_bytes(b"HTTP/1.1 %d %s" % (status, reason), fields)
