"""gRPC, between a real client and a real server, and what else goes by HTTP/2."""

import asyncio
import json
import random
from types import SimpleNamespace

import grpc
import pytest
from grpc import StatusCode
from h2 import events
from h2.connection import H2Connection

from tests.unit.gateway.rig import GATEWAY, WORKER, until


class Service:
    def __init__(self):
        self.calls, self.cancelled, self.sent = [], 0, 0
        self.go_on = asyncio.Event()

    async def start(self, rig):
        handlers = {
            "Echo": grpc.unary_unary_rpc_method_handler(self.echo),
            "Fail": grpc.unary_unary_rpc_method_handler(self.fail),
            "Wait": grpc.unary_unary_rpc_method_handler(self.wait),
            "Join": grpc.stream_unary_rpc_method_handler(self.join),
            "Flood": grpc.unary_stream_rpc_method_handler(self.flood),
            "Shout": grpc.stream_stream_rpc_method_handler(self.shout),
        }
        self.server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Test", handlers)])
        self.port = self.server.add_insecure_port(f"{WORKER}:0")
        await self.server.start()
        rig.push_async_callback(self.server.stop, None)
        return self

    async def echo(self, request, context):
        self.calls.append(SimpleNamespace(metadata=dict(context.invocation_metadata()), peer=context.peer()))
        await context.send_initial_metadata([("first", "1")])
        context.set_trailing_metadata([("last-bin", b"\0\xff"), ("unpin-gateway", "forged")])
        return request

    async def fail(self, request, context):
        await context.abort(StatusCode.OUT_OF_RANGE, "too far: \u00e9")

    async def wait(self, request, context):
        self.calls.append(request)
        try:
            await self.go_on.wait()
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        return request

    async def join(self, requests, context):
        return b"".join([each async for each in requests])

    async def flood(self, request, context):
        for self.sent in range(int(request)):
            yield bytes([self.sent % 256]) * 50_000

    async def shout(self, requests, context):
        async for each in requests:
            yield each.upper()


def channel_to(rig, host="alice.home"):
    options = [("grpc.default_authority", host), ("grpc.enable_http_proxy", 0)]
    channel = grpc.aio.insecure_channel(f"{GATEWAY}:{rig.port}", options)
    rig.push_async_callback(channel.close)
    return channel


@pytest.fixture
async def rig(start):
    rig = await start()
    rig.pod("home", "grpc-client", GATEWAY)  # a channel cannot choose its source address
    rig.service = await Service().start(rig)
    rig.channel = channel_to(rig)
    rig.echo = rig.channel.unary_unary("/Test/Echo")
    await rig.seen("Running", port=rig.service.port)
    return rig


async def status_of(call):
    return await call.code(), (await call.details()).partition(":")[0]


async def test_a_call_has_its_metadata_and_its_trailers_but_not_the_token(rig):
    await rig.seen("Running", port=rig.service.port, token="s3cret")
    call = rig.echo(b"hello", metadata=[("unpin-token", "s3cret"), ("mine", "1")])
    assert await call == b"hello"
    assert dict(await call.initial_metadata()) == {"first": "1"}
    assert dict(await call.trailing_metadata()) == {"last-bin": b"\0\xff"}
    seen = rig.service.calls[0].metadata
    assert (seen["mine"], seen["x-forwarded-for"], "s3cret" in repr(seen)) == ("1", GATEWAY, False)


async def test_the_actors_own_status_passes(rig):
    call = rig.channel.unary_unary("/Test/Fail")(b"")
    assert (await call.code(), await call.details()) == (StatusCode.OUT_OF_RANGE, "too far: \u00e9")


async def test_a_client_streams_more_than_any_window(rig):
    parts = [random.Random(seed).randbytes(300_000) for seed in range(8)]
    assert await rig.channel.stream_unary("/Test/Join")(iter(parts)) == b"".join(parts)


async def test_both_stream_at_the_same_time(rig):
    call = rig.channel.stream_stream("/Test/Shout")()
    for word in (b"one", b"two"):
        await call.write(word)
        assert await call.read() == word.upper()
    assert rig.traffic().in_flight == 1
    await call.done_writing()
    assert await call.code() is StatusCode.OK
    await until(lambda: rig.traffic().in_flight == 0)


async def test_a_server_streams_and_a_caller_that_does_not_read_slows_only_that_stream(rig):
    flood = rig.channel.unary_stream("/Test/Flood")
    stalled = flood(b"1000000")
    await stalled.read()
    assert [message[0] async for message in flood(b"200")] == list(range(200))
    assert await rig.echo(b"still") == b"still"
    stalled.cancel()


async def test_a_call_wakes_its_actor_and_many_wait_on_one_connection(rig):
    await rig.seen("Paused")
    bodies = [bytes([number]) * 100_000 for number in range(20)]
    calls = [rig.echo(body) for body in bodies]
    await rig.held(20)
    calls.pop().cancel()
    await rig.held(19)
    rig.actor("Running", port=rig.service.port, run=2)
    assert await asyncio.gather(*calls) == bodies[:19]


async def test_a_cancelled_call_is_cancelled_at_the_actor(rig):
    call = rig.channel.unary_unary("/Test/Wait")(b"")
    await until(lambda: rig.service.calls)
    call.cancel()
    await until(lambda: rig.service.cancelled and rig.traffic().in_flight == 0)


async def test_a_connection_to_the_actor_is_reused_but_not_for_its_next_run(rig, monkeypatch):
    monkeypatch.setattr("unpin.gateway.spares.SPARE_SECONDS", 600)
    for run in (1, 1, 2):
        await rig.seen("Running", port=rig.service.port, run=run)
        await rig.echo(b"")
    first, second, third = (call.peer for call in rig.service.calls)
    assert first == second != third


@pytest.mark.parametrize(
    "host, actor, expected",
    [
        ("alice.home", {"token": "s3cret"}, (StatusCode.UNAUTHENTICATED, "NoToken")),
        ("alice.home", {"state": "Paused"}, (StatusCode.FAILED_PRECONDITION, "NotAuto")),
        ("alice.home", {}, (StatusCode.UNAVAILABLE, "RestoreFailed")),
        ("nobody.home", {}, (StatusCode.NOT_FOUND, "ActorNotFound")),
        ("alice.abroad", {}, (StatusCode.PERMISSION_DENIED, "Forbidden")),
        ("gateway", {}, (StatusCode.INTERNAL, "BadRequest")),
    ],
)
async def test_a_refusal_is_a_status(rig, host, actor, expected):
    await rig.seen("Failed", "RestoreFailed", **actor)
    call = channel_to(rig, host).unary_unary("/Test/Echo")(bytes(200_000))
    assert await status_of(call) == expected
    assert "unpin-gateway" in dict(await call.trailing_metadata())


async def test_an_actor_that_speaks_only_http1_is_named_as_the_cause(rig):
    await rig.seen("Running")
    call = rig.echo(b"")
    assert await status_of(call) == (StatusCode.UNAVAILABLE, "NoAnswer")
    assert "does not speak HTTP/2" in await call.details()


async def test_a_call_finishes_although_its_actor_has_said_goaway(rig):
    call = rig.channel.unary_unary("/Test/Wait")(b"late")
    await until(lambda: rig.service.calls)
    stopping = asyncio.create_task(rig.service.server.stop(30))
    await asyncio.sleep(0.1)
    rig.service.go_on.set()
    assert await call == b"late"
    await stopping


async def test_a_stream_finishes_in_a_shutdown_and_an_idle_channel_does_not_hold_it(rig):
    call = rig.channel.stream_stream("/Test/Shout")()
    await call.write(b"one")
    await call.read()
    await channel_to(rig, "alice.home.example").unary_unary("/Test/Echo")(b"")
    rig.stopping.set()
    await until(lambda: not rig.gateway._proxy._listening)
    await call.write(b"two")
    assert await call.read() == b"TWO"
    await call.done_writing()
    assert await call.code() is StatusCode.OK
    await asyncio.wait_for(rig.task, 10)


async def test_a_silent_stream_ends_with_a_status_when_its_actor_is_paused(rig):
    rig.pool(silent_for="1ms")
    call = rig.channel.stream_stream("/Test/Shout")()
    await call.write(b"one")
    await call.read()
    await until(lambda: rig.traffic().silent)
    rig.actor("Pausing", attempt=1)
    assert await status_of(call) == (StatusCode.UNAVAILABLE, "Cut")


class Bare:
    """A client that does only what it is told, and makes no room for what it receives."""

    async def open(self, rig):
        self.h2, self.events = H2Connection(), []
        self.h2.initiate_connection()
        self._reader, self._writer = await rig.connect()
        return self

    def request(self, stream, host, path, *extra, body=b""):
        head = {":method": "POST", ":scheme": "http", ":authority": host, ":path": path}
        self.h2.send_headers(stream, [*head.items(), *extra])
        self.h2.send_data(stream, body, end_stream=True)

    async def until(self, kind):
        while not (found := [event for event in self.events if isinstance(event, kind)]):
            self._writer.write(self.h2.data_to_send())
            data = await self._reader.read(1 << 16)
            assert data
            self.events += self.h2.receive_data(data)
        self.events = [event for event in self.events if event is not found[0]]
        return found[0]


async def test_plain_http2_gets_the_usual_refusal_and_each_stream_its_own_route(rig):
    client = await Bare().open(rig)
    for stream, host, status in ((1, "nobody.home", b"404"), (3, "alice.abroad", b"403")):
        client.request(stream, host, "/")
        assert dict((await client.until(events.ResponseReceived)).headers)[b":status"] == status
        await client.until(events.StreamEnded)
    assert json.loads((await client.until(events.DataReceived)).data)["reason"] == "ActorNotFound"


async def test_a_full_window_stops_the_actor_and_pings_are_no_data(rig):
    rig.pool(silent_for="100ms")
    client = await Bare().open(rig)
    grpc_head = ("content-type", "application/grpc"), ("te", "trailers")
    client.request(1, "alice.home", "/Test/Flood", *grpc_head, body=b"\0\0\0\0\x06100000")
    await client.until(events.DataReceived)
    await until(lambda: rig.traffic().silent)
    client.h2.ping(b"12345678")
    await client.until(events.PingAckReceived)
    assert rig.traffic().silent == 1 and rig.service.sent < 100
