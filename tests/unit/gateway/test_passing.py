"""What goes in comes out."""

import asyncio
import gzip
import random

import aiohttp
import pytest
from aiohttp import web

from tests.unit.gateway.rig import CLIENT, until

GET = b"GET / HTTP/1.1\r\nHost: alice.home\r\n\r\n"


async def test_a_large_body_passes_both_ways(rig):
    body = random.Random(1).randbytes(1 << 20) * 8

    async def chunks():
        yield body

    assert (await rig.call(data=chunks())).body == body


@pytest.mark.parametrize("host", ["alice.home", "ALICE.Home:80", "alice.home.example.com", "alice.home."])
async def test_the_host_need_only_begin_with_the_actor(rig, host):
    assert (await rig.call(host=host)).status == 200


async def test_the_target_the_headers_and_an_encoded_body_are_unchanged(rig):
    packed, heads = gzip.compress(b"hello"), []
    answer = b"HTTP/1.1 418 Teapot\r\nset-COOKIE: a\r\nset-COOKIE: b\r\nContent-Encoding: gzip\r\n"
    answer += b"Content-Length: %d\r\n\r\n%s" % (len(packed), packed)

    async def actor(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(answer)
        writer.close()

    await rig.raw_backend(actor)
    head = b"PURGE //a/../%2e%2F%zz?q=%20+&q HTTP/1.1\r\nHost: alice.home\r\nx-ODD: \xe9\r\nx-ODD: 2\r\n"
    reader, _ = await rig.connect(
        head + b"Connection: x-hop\r\nX-Hop: 1\r\nX-Forwarded-For: 192.0.2.1\r\n\r\n"
    )

    assert await reader.readexactly(len(answer)) == answer
    assert heads == [head + b"Connection: close\r\nX-Forwarded-For: 192.0.2.1, %s\r\n\r\n" % CLIENT.encode()]


async def test_a_request_and_its_answer_stream_at_the_same_time(rig):
    async def shout(request):
        response = web.StreamResponse()
        await response.prepare(request)
        async for chunk in request.content.iter_any():
            await response.write(chunk.upper())
        return response

    rig.backend.handler = shout
    reader, writer = await rig.connect(
        b"POST / HTTP/1.1\r\nHost: alice.home\r\nTransfer-Encoding: chunked\r\n\r\n"
    )
    for word in (b"one", b"two"):
        writer.write(b"3\r\n%s\r\n" % word)
        await reader.readuntil(word.upper())
    writer.write(b"0\r\n\r\n")
    await reader.readuntil(b"0\r\n\r\n")
    await until(lambda: rig.traffic().in_flight == 0)


async def test_a_websocket_is_in_flight_until_it_is_closed(rig):
    async def echo(request):
        socket = web.WebSocketResponse(protocols=["chat"])
        await socket.prepare(request)
        await socket.send_str("welcome")
        async for message in socket:
            await socket.send_bytes(message.data)
        return socket

    rig.backend.handler = echo
    async with rig.http.ws_connect(rig.url, protocols=["chat"]) as socket:
        assert (socket.protocol, await socket.receive_str()) == ("chat", "welcome")
        await socket.send_bytes(b"x" * 500_000)
        assert await socket.receive_bytes() == b"x" * 500_000
        assert rig.traffic().in_flight == 1
    await until(lambda: rig.traffic().in_flight == 0)


async def test_an_upgrade_that_is_declined_opens_no_tunnel(rig):
    bob = await rig.new_backend()
    await rig.seen("Running", name="bob", port=bob.port)
    upgrade = b"GET / HTTP/1.1\r\nHost: alice.home\r\nConnection: upgrade\r\nUpgrade: other\r\n\r\n"
    reader, _ = await rig.connect(upgrade + GET.replace(b"alice", b"bob"))
    for _ in range(2):
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
    assert (len(rig.backend.requests), len(bob.requests)) == (1, 1)


async def test_the_actor_decides_on_100_continue(rig):
    assert (await rig.call(data=b"body", expect100=True)).body == b"body"


async def test_an_answer_that_comes_before_the_body_is_read_is_delivered(rig):
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    await rig.raw_backend(refuse)
    head = b"POST / HTTP/1.1\r\nHost: alice.home\r\nContent-Length: 50000000\r\n\r\n"
    reader, _ = await rig.connect(head + bytes(5_000_000))
    assert (await reader.readline()).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("version, ending", [(b"1.0", b"\r\n\r\nold"), (b"1.1", b"3\r\nold\r\n0\r\n\r\n")])
async def test_an_answer_that_ends_with_its_connection_is_whole(rig, version, ending):
    async def actor(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\n\r\nold")
        writer.close()

    await rig.raw_backend(actor)
    reader, _ = await rig.connect(b"GET / HTTP/%s\r\nHost: alice.home\r\nConnection: close\r\n\r\n" % version)
    assert (await reader.read()).endswith(ending)


@pytest.mark.parametrize(
    "rest", [b"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n", b"Content-Length: 8\r\n\r\nhalf"]
)
async def test_an_answer_that_breaks_off_does_not_look_whole(rig, rest):
    async def actor(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\n" + rest)
        writer.close()

    await rig.raw_backend(actor)
    with pytest.raises(aiohttp.ClientPayloadError):
        await rig.call()


@pytest.mark.parametrize(
    "method, answer",
    [
        (b"HEAD", b"200 OK\r\nContent-Length: 5\r\n\r\n"),
        (b"HEAD", b"200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"),
        (b"GET", b"304 Not Modified\r\nContent-Length: 5\r\n\r\n"),
        (b"GET", b"204 No Content\r\n\r\n"),
        (b"GET", b"200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nX-Sum: 1\r\n\r\n"),
    ],
)
async def test_an_answer_ends_where_it_should_and_the_next_follows(rig, method, answer):
    async def actor(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 " + answer)
        await reader.read()
        writer.close()

    await rig.raw_backend(actor)
    reader, _ = await rig.connect(GET.replace(b"GET", method) * 2)
    expected = (b"HTTP/1.1 " + answer) * 2
    assert await reader.readexactly(len(expected)) == expected


@pytest.mark.parametrize("answer", [b"", b"SSH-2.0\r\n\r\n"])
async def test_a_request_that_may_have_been_delivered_is_never_repeated(rig, answer):
    heads = []

    async def actor(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(answer)
        writer.close()

    await rig.raw_backend(actor)
    assert (await rig.call("GET")).status == 502
    assert len(heads) == 1


async def test_an_actors_answer_cannot_pass_for_the_gateways_own(rig):
    async def pass_on_a_refusal(_):
        return web.Response(status=503, headers={"unpin-gateway": "overloaded"})

    rig.backend.handler = pass_on_a_refusal
    response = await rig.call()
    assert response.status == 503 and "Unpin-Gateway" not in response.headers


async def test_a_caller_that_hangs_up_is_no_longer_in_flight(rig):
    rig.backend.handler = lambda _: asyncio.Future()
    _, writer = await rig.connect(GET)
    await until(lambda: rig.backend.requests)
    writer.close()
    await until(lambda: rig.traffic().in_flight == 0)


@pytest.mark.parametrize(
    "request_",
    [
        b"\x16\x03\x01 not HTTP\r\n\r\n",
        b"GET / HTTP/1.0\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: unpin-gateway\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: alice.home/../x\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: alice.home\r\nHost: bob.home\r\n\r\n",
        b"CONNECT alice.home:80 HTTP/1.1\r\nHost: alice.home\r\n\r\n",
        b"POST / HTTP/1.1\r\nHost: alice.home\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: alice.home\r\nX: " + b"x" * 200_000,
    ],
    ids=lambda request: repr(request[:60]),
)
async def test_a_bad_request_is_told_so(rig, request_):
    reader, _ = await rig.connect(request_)
    answer = await reader.read()
    assert answer.startswith(b"HTTP/1.1 400") and b'"reason":"BadRequest"' in answer
    assert not rig.backend.requests
