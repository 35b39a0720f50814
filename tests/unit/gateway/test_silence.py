"""Streams that carry no data are reported, and do not stand in the way of a pause."""

import asyncio
import random

import aiohttp
import pytest
from aiohttp import WSMsgType, web
from wsproto.frame_protocol import FrameProtocol

from tests.unit.gateway.rig import echo_socket, until
from unpin.gateway.http1.tunnel import Frames


@pytest.fixture
async def rig(start):
    rig = await start()
    rig.pool(silent_for="100ms")
    rig.backend.handler = echo_socket
    return rig


def stream_of(content_type):
    async def stream(request):
        response = web.StreamResponse(headers={"Content-Type": content_type})
        await response.prepare(request)
        await asyncio.Future()

    return stream


async def parked_socket(rig):
    socket = await rig.http.ws_connect(rig.url, autoping=False)
    await until(lambda: rig.traffic().silent)
    await rig.seen("Pausing", attempt=1)
    await until(lambda: rig.traffic().in_flight == 0)
    await rig.seen("Paused")
    return socket


async def test_pings_leave_a_websocket_silent_and_data_is_reported_at_once(rig, monkeypatch):
    socket, tracker = await rig.http.ws_connect(rig.url, autoping=False), rig.gateway.tracker
    await until(lambda: rig.traffic().silent)
    monkeypatch.setattr(tracker, "find_silent_streams", lambda: None)  # or it could fall silent again
    sequence = tracker.sequence
    await socket.ping(b"there?")
    assert (await socket.receive()).type is WSMsgType.PONG
    assert (rig.traffic().in_flight, rig.traffic().silent, tracker.sequence) == (1, 1, sequence)

    news = asyncio.create_task(tracker.wait_for_new_report(sequence, 60))
    await socket.send_str("work")
    await news
    assert rig.traffic().silent == 0


async def test_only_an_answered_request_in_a_pool_that_asks_for_it_is_silent(rig):
    await rig.enter_async_context(rig.http.ws_connect(rig.url))
    rig.backend.handler = lambda _: asyncio.Future()
    unanswered = rig.call()
    await until(lambda: len(rig.backend.requests) == 2)
    await asyncio.sleep(0.1)
    await until(lambda: rig.traffic().silent)
    rig.gateway.tracker.find_silent_streams()
    assert (rig.traffic().in_flight, rig.traffic().silent) == (2, 1)
    rig.pool()
    await until(lambda: not rig.traffic().silent)
    unanswered.cancel()


async def test_a_pause_closes_a_silent_stream_at_once(rig):
    rig.backend.handler = stream_of("text/plain")
    stream = rig.call()
    await until(lambda: rig.traffic() and rig.traffic().silent)
    rig.actor("Pausing", attempt=1)
    with pytest.raises(aiohttp.ClientPayloadError):
        await asyncio.wait_for(stream, 10)
    assert (rig.traffic().in_flight, rig.traffic().idle_seconds) == (0, None)


@pytest.mark.parametrize("event", ["data", "resume", "deletion", "new token", "shutdown"])
async def test_a_tab_keeps_its_websocket_until_reopening_it_would_wake_nothing_in_vain(rig, event):
    socket = await parked_socket(rig)
    await socket.ping(b"there?")
    assert (await socket.receive())[:2] == (WSMsgType.PONG, b"there?")
    assert rig.traffic() is None

    match event:
        case "data":
            await socket.send_str("work")
        case "resume":
            rig.actor("Running", run=2)
        case "deletion":
            rig.kube.delete("PausedActor", "home", "alice")
        case "new token":
            rig.actor("Paused", token="new")
        case "shutdown":
            rig.stopping.set()
    assert (await socket.receive(10))[:2] == (WSMsgType.CLOSE, 1012)


async def test_so_does_an_event_stream(rig):
    rig.backend.handler = stream_of("text/event-stream")
    stream = rig.call("GET")
    await until(lambda: rig.traffic() and rig.traffic().silent)
    await rig.seen("Pausing", attempt=1)
    await until(lambda: rig.traffic().in_flight == 0)
    await rig.seen("Paused")
    assert not stream.done()
    rig.actor("Running", run=2)
    with pytest.raises(aiohttp.ClientPayloadError):
        await stream


@pytest.mark.parametrize("seed", range(20))
def test_frames_are_told_apart_however_they_are_cut(seed):
    chance, frames = random.Random(seed), Frames()
    protocol = FrameProtocol(client=bool(seed % 2), extensions=[])
    stream, is_data, starts = b"", [], {0}
    for _ in range(30):
        if data := chance.random() < 0.3:
            frame = protocol.send_data(chance.randbytes(chance.choice([0, 125, 126, 65535, 65536])))
        else:
            frame = chance.choice([protocol.ping, protocol.pong])(
                chance.randbytes(chance.choice([0, 5, 125]))
            )
        stream += frame
        is_data += [data] * len(frame)
        starts.add(len(stream))
    at = 0
    while at < len(stream):
        end = min(len(stream), at + chance.choice([1, 1, 2, 7, 200, 5000]))
        assert frames.has_data(stream[at:end]) == any(is_data[at:end])
        assert frames.is_between_frames == (end in starts)
        at = end
