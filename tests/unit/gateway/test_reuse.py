"""Connections to a busy actor are reused, but only where that harms no request."""

import asyncio

import pytest

from tests.unit.gateway.rig import until

ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


class Server:
    """Counts the requests on each connection."""

    def __init__(self):
        self.counts, self.heads, self.open, self.kept_open = [], [], 0, 0

    async def serve(self, reader, writer, answer=ANSWER):
        self.counts.append(count := [0])
        self.open += 1
        while head := await read_head(reader):
            self.heads.append(head)
            count[0] += 1
            writer.write(answer)
            if b"Connection: close" in head:
                break
            self.kept_open += 1
        self.open -= 1

    @property
    def reused(self):
        return any(count > 1 for [count] in self.counts)


async def read_head(reader):
    try:
        return await reader.readuntil(b"\r\n\r\n")
    except (asyncio.IncompleteReadError, ConnectionError):
        return b""


async def keep_busy(rig, until_):
    async with asyncio.timeout(30):
        while not until_():
            assert (await rig.call("GET")).body == b"ok"


async def install(rig, serve):
    async def handle(reader, writer):
        await serve(reader, writer)
        writer.close()

    await rig.raw_backend(handle)


async def test_a_busy_actors_connections_are_reused_and_closed_before_its_pause(rig, monkeypatch):
    monkeypatch.setattr("unpin.gateway.spares.SPARE_SECONDS", 600)
    server = Server()
    await install(rig, server.serve)
    await keep_busy(rig, lambda: server.reused)
    assert server.open
    await rig.seen("Pausing", attempt=1)
    await until(lambda: not server.open)


async def test_a_spare_connection_is_soon_closed(rig):
    server = Server()
    await install(rig, server.serve)
    await keep_busy(rig, lambda: server.reused)
    await until(lambda: not server.open)


@pytest.mark.parametrize("habit", ["closes unannounced", "one at a time", "sends too much"])
async def test_a_server_that_would_not_bear_it_has_a_connection_for_each_request(rig, habit):
    server, turn, writers = Server(), asyncio.Lock(), []

    async def serve(reader, writer):
        if habit == "closes unannounced":  # and late: only when the next connection comes
            while writers:
                writers.pop().close()
            writers.append(writer)
            await server.serve(reader, writer)
        elif habit == "one at a time":
            async with turn:
                await server.serve(reader, writer)
        else:
            await server.serve(reader, writer, answer=ANSWER + ANSWER.replace(b"ok", b"no"))

    await install(rig, serve)
    await keep_busy(rig, lambda: server.kept_open >= 2)  # so a trial has come and gone
    assert not server.reused


@pytest.mark.parametrize("chunked", [None, True])
async def test_a_body_that_the_actor_does_not_read_never_begins_the_next_request(rig, chunked):
    server = Server()
    await install(rig, server.serve)
    await keep_busy(rig, lambda: server.reused)
    for _ in range(3):
        await rig.call(data=b"unread", chunked=chunked)
        await rig.call("GET")
    assert {head.partition(b" ")[0] for head in server.heads} == {b"GET", b"POST"}
