import socket
import struct
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.store.trees import MIB, noise, put
from unpin.transfer import SERVER_NAME
from unpin.transfer.compression import CompressionChoice
from unpin.transfer.wire import Ask, Connection, Frame, Hello, PeerError, Request

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


@contextmanager
def fed(data):
    near, far = socket.socketpair()
    with near, far:
        far.sendall(data)
        far.shutdown(socket.SHUT_WR)
        yield Connection(near)


@contextmanager
def connected(source, identity, copy):
    plain = socket.create_connection(source.address.split(":"), 10)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with identity.client.wrap_socket(plain, server_hostname=SERVER_NAME) as sock:
        connection = Connection(sock)
        connection.greet()
        hello = Hello.model_construct(namespace=copy.namespace, id=copy.id, digest=copy.digest)
        connection.send(hello.model_dump_json().encode())
        yield connection


def frame(kind, payload):
    return struct.pack("!BII", kind, len(payload), 0) + payload


def test_version_1_keeps_its_bytes_for_agents_of_other_releases():
    greeting = b"unpin-transfer\0\1"
    near, far = socket.socketpair()
    with near, far:
        far.sendall(greeting)
        connection = Connection(near)
        connection.greet()
        connection.send(b"hello")
        connection.ask(Request(Ask.PAGES, 258, np.array([True, False, True]), compress=True))
        sent = far.recv(1000)
    plain_frame = bytes.fromhex("01 00000005 00000000") + b"hello"
    assert sent == greeting + plain_frame + bytes.fromhex("03 01 00000102 a0") + bytes(31)


@seeded
@given(st.binary(max_size=200), st.integers(1, 50), st.booleans())
def test_a_frame_arrives_as_it_was_sent(piece, repeats, compress):
    near, far = socket.socketpair()
    with near, far:
        Connection(far).send(piece * repeats, compress=compress)
        received = Connection(near).receive(len(piece) * repeats, exact=True)
    assert bytes(received.data) == piece * repeats


@seeded
@given(st.sampled_from(Ask), st.integers(0, 2**32 - 1), st.lists(st.booleans(), max_size=256), st.booleans())
def test_a_request_arrives_as_it_was_sent(ask, chunk, wanted, compress):
    request = Request.decode(Request(ask, chunk, np.array(wanted, bool), compress).encode())
    assert (request.ask, request.chunk, request.compress) == (ask, chunk, compress)
    assert request.wanted.tolist() == wanted + [False] * (256 - len(wanted))


@seeded
@given(
    st.binary(max_size=60)
    | st.builds(frame, st.integers(0, 4), st.binary(max_size=60))
    | st.binary(max_size=30).map(lambda rest: frame(2, zstandard.FRAME_HEADER + rest))
)
def test_any_bytes_give_a_frame_within_the_limit_or_a_peer_error(data):
    with fed(data) as connection, suppress(PeerError):
        assert len(connection.receive(40).data) <= 40


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (struct.pack("!BII", 1, 2**32 - 1, 0), "past the limit"),
        (frame(2, zstandard.compress(bytes(8 * MIB))), "expand past the limit"),
        (
            frame(2, zstandard.ZstdCompressor(write_content_size=False).compress(b"a")),
            "expand past the limit",
        ),
        (frame(1, b"short"), "5 bytes in place of 4,096"),
        (frame(1, bytes(4096))[:-1], "closed the connection"),
    ],
    ids=["long", "expanding", "unsized", "short", "cut"],
)
def test_a_bad_frame_is_refused(data, message):
    with fed(data) as connection, pytest.raises(PeerError, match=message):
        connection.receive(4096, exact=True)


@pytest.mark.parametrize(
    ("greeting", "message"), [(b"unpin-transfer\0\2", "wire version 2"), (b"HTTP/1.1 200 OK\r\n", "protocol")]
)
def test_an_unknown_version_is_refused_by_name(greeting, message):
    with fed(greeting) as connection, pytest.raises(PeerError, match=message):
        connection.greet()


@pytest.mark.parametrize(
    ("id", "request_", "message"),
    [
        ("../s1", Request(Ask.HINTS), "no valid"),
        ("s1", Request(Ask.PAGES, 1), "no chunk 1"),
        ("s1", Request(9), "unknown"),
    ],
)
def test_the_server_refuses_a_bad_request(source, identity, id, request_, message):
    copy = put(source.store, {"a": b"a"})
    with connected(source, identity, replace(copy, id=id)) as connection:
        connection.ask(request_)
        with pytest.raises(PeerError, match=message):
            connection.receive(MIB)
    assert source.store.copies() == [copy]


def test_any_requests_get_answers_or_a_refusal_and_mark_no_copy(source, identity):
    copy = put(source.store, {"a": noise(MIB + 5000)})
    padded = (copy.path / "a").read_bytes().ljust(258 * 4096, b"\0")
    chunks = [np.frombuffer(each, "V4096") for each in (padded[:MIB], padded[MIB:])]
    masks = st.binary(min_size=32, max_size=32).map(lambda bits: np.unpackbits(bytearray(bits)).view(bool))

    @settings(seeded, max_examples=40)
    @given(
        st.lists(st.builds(Request, st.integers(0, 5), st.integers(0, 2), masks, st.booleans()), max_size=4)
    )
    def converse(requests):
        with connected(source, identity, copy) as connection:
            connection.ask(*requests)
            for ask, chunk, wanted, _ in requests:
                if ask not in Ask or (ask != Ask.MANIFEST and chunk == 2):
                    with pytest.raises(PeerError, match=r"unknown|no chunk 2"):
                        connection.receive(MIB)
                    return
                answer = bytes(connection.receive(MIB).data)
                if ask == Ask.MANIFEST:
                    assert answer == source.store.export_manifest(copy)
                elif ask == Ask.HINTS:
                    assert len(answer) == 8 * len(chunks[chunk])
                else:
                    pages = chunks[chunk]
                    assert answer == pages[wanted[: len(pages)] | (ask == Ask.CHUNK)].tobytes()

    converse()
    assert source.store.copies() == [copy]


def test_compression_follows_the_link_and_the_data():
    choice = CompressionChoice()

    def share_compressed(link_bytes_per_second, ratio):
        chosen = []
        for _ in range(400):
            chosen.append(choice.should_compress(256))
            size = int(MIB * ratio) if chosen[-1] else MIB
            choice.observe(Frame(data, size, size / link_bytes_per_second, 0.002 if chosen[-1] else None))
        return sum(chosen[-100:]) / 100

    data = bytes(MIB)
    assert share_compressed(25e6, 0.5) == 1
    assert share_compressed(2e9, 0.5) < 0.1
    assert share_compressed(25e6, 0.5) == 1
    # On a slow link, one chunk sent plain in error costs more than many vain attempts.
    assert share_compressed(25e6, 1.0) == 1
