"""Whatever is taken for a plain head, h11 reads in the same way."""

import random

import h11
import pytest

from unpin.gateway.http1.heads import Head, read_plain

FIELDS = b"Host: a.b\r\nContent-Length: 2\r\nX-Two: a b\r\n\r\nokNEXT"
PIECES = [
    *(bytes([byte]) for byte in b"\r\n \t:,+-0049a\0\x0b\x7f\xe9"),
    b"\r\n",
    b"Host: c\r\n",
    b"content-length: 3\r\n",
    b"Transfer-Encoding: chunked\r\n",
    b"Upgrade: x\r\n",
    b"Connection: close\r\n",
    b"9" * 30,
]


def changed(data, chance):
    for _ in range(chance.randrange(3)):
        line_starts = [at + 1 for at, byte in enumerate(data) if byte == 10]
        at = chance.choice(line_starts) if chance.random() < 0.4 else chance.randrange(len(data))
        data = data[:at] + chance.choice([b"", *PIECES]) + data[at + chance.randrange(2) :]
    return data


def by_h11(data, is_request):
    parser = h11.Connection(h11.SERVER if is_request else h11.CLIENT)
    if not is_request:
        parser.send(h11.Request(method="GET", target="/", headers=[("Host", "-")]))
    parser.receive_data(data)
    head, body = Head.of(parser.next_event()), b""
    while isinstance(event := parser.next_event(), h11.Data):
        body += event.data
    return head, body, isinstance(event, h11.EndOfMessage)


@pytest.mark.parametrize("first_line", [b"POST /a?b HTTP/1.1", b"HTTP/1.1 200 OK", b"HTTP/1.1 300 "])
def test_a_plain_head_is_what_h11_makes_of_it(first_line):
    chance, is_request, plain = random.Random(1), first_line.startswith(b"POST"), 0
    for _ in range(4000):
        data = changed(first_line + b"\r\n" + FIELDS, chance)
        if found := read_plain(data, is_request=is_request):
            plain += 1
            (ours, length, rest), (theirs, body, is_whole) = found, by_h11(data, is_request)
            for name in Head.__slots__:
                assert getattr(ours, name) == getattr(theirs, name), data
            assert (rest[:length], len(rest) >= length) == (body, is_whole), data
    assert 1000 < plain < 3000
