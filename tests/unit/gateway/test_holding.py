"""Requests wait for their actor, within bounds, and reach no other."""

import asyncio
import json

import aiohttp
import pytest
from aiohttp import web

from tests.support.ports import unused_port
from tests.unit.gateway.rig import NOW, STRANGER, WORKER, until
from unpin.gateway.peer import Peer


def refusal(response):
    assert (response.status, response.headers["Retry-After"]) == (503, "5")
    body = json.loads(response.body)
    return body["outcome"], body["reason"], body["message"]


async def test_held_requests_go_through_when_the_actor_is_ready(rig):
    await rig.seen("Paused")
    bodies = [b"%d" % number * 30_000 for number in range(20)]
    calls = [rig.call(data=body) for body in bodies]
    await rig.held(20)
    await rig.seen("Running", "Restoring")
    assert (rig.traffic().held, rig.backend.requests) == (20, [])

    rig.actor("Running")

    assert [response.body for response in await asyncio.gather(*calls)] == bodies
    assert rig.traffic().held == 0 and rig.traffic().idle_seconds < 1
    await rig.seen("Paused")
    assert rig.traffic() is None


async def test_a_request_that_was_not_delivered_is_held_and_tried_again(rig):
    port = unused_port(WORKER)
    await rig.seen("Running", port=port)
    call = rig.call(data=b"once")
    await rig.held(1)
    backend = await rig.new_backend(port)
    assert (await call).body == b"once"
    assert len(backend.requests) == 1


async def test_a_hold_ends_with_the_latest_reason(start):
    rig = await start(hold_timeout=0.4)
    await rig.seen("Paused")
    call = rig.call()
    await rig.held(1)
    rig.actor("Pending", "NoCapacity")
    assert refusal(await call) == ("timed_out", "NoCapacity", "Because of NoCapacity.")
    assert rig.traffic() is None


async def test_holds_are_bounded_for_each_actor_and_in_all(start):
    rig = await start(max_held_per_actor=2, max_held=3)
    await rig.seen("Paused")
    await rig.seen("Pending", "NoCapacity", name="bob")
    await rig.seen("Running", name="carol")
    calls = [rig.call(), rig.call()]
    await rig.held(2)
    assert refusal(await rig.call())[:2] == ("overloaded", "Paused")
    calls.append(rig.call(host="bob.home"))
    await rig.held(3)
    assert refusal(await rig.call(host="bob.home"))[:2] == ("overloaded", "NoCapacity")
    assert (await rig.call(host="carol.home")).status == 200

    rig.actor("Running")
    rig.actor("Running", name="bob")
    assert {response.status for response in await asyncio.gather(*calls)} == {200}


@pytest.mark.parametrize("phase, reason", [("Failed", "RestoreFailed"), ("Lost", "SnapshotLost")])
async def test_a_hopeless_wait_ends_at_once(rig, phase, reason):
    await rig.seen("Paused")
    call = rig.call()
    await rig.held(1)
    rig.actor(phase, reason)
    assert refusal(await call)[:2] == ("unavailable", reason)


async def test_a_missing_pool_is_named(rig):
    rig.kube.delete("WorkerPool", "home", "pool")
    await rig.seen("Paused")
    assert refusal(await rig.call())[:2] == ("unavailable", "PoolNotFound")


async def test_a_hold_ends_when_the_actor_is_deleted(rig):
    await rig.seen("Paused")
    call = rig.call()
    await rig.held(1)
    rig.kube.delete("PausedActor", "home", "alice")
    assert (await call).status == 404


async def test_a_caller_that_hangs_up_wakes_nothing(rig):
    await rig.seen("Paused")
    _, writer = await rig.connect(b"POST / HTTP/1.1\r\nHost: alice.home\r\nContent-Length: 2\r\n\r\nhi")
    await rig.held(1)
    writer.close()
    await rig.held(0)
    assert rig.traffic() is None


@pytest.mark.parametrize("fault", ["lag", "cut_off"])
async def test_a_replica_with_a_stale_view_sends_nothing_to_the_slots_next_actor(start, fault):
    rig = await start(trust_for=2.2)
    assert (await rig.call()).status == 200
    setattr(rig.kube, fault, True)
    rig.actor("Paused")
    await asyncio.sleep(2.2)  # as the operator waits, before it gives the slot away
    await rig.backend.stop()
    bob = await rig.new_backend(rig.backend.port)
    rig.actor("Running", name="bob")

    call = rig.call()
    await asyncio.sleep(0.2)
    alice = await rig.new_backend()
    rig.actor("Running", run=2, port=alice.port)
    setattr(rig.kube, fault, False)

    assert (await call).status == 200
    assert (len(alice.requests), bob.requests) == (1, [])


async def test_a_replica_that_stays_cut_off_says_so(start):
    rig = await start(hold_timeout=0.2)
    rig.cut_off()
    assert refusal(await rig.call())[:2] == ("unavailable", "ViewStale")


async def test_nothing_is_sent_if_the_actor_leaves_while_the_connection_opens(rig, monkeypatch):
    connect = Peer.connect

    async def slowly(host, port):
        await rig.seen("Paused")
        return await connect(host, port)

    monkeypatch.setattr(Peer, "connect", slowly)
    call = rig.call()
    await rig.held(1)
    assert not rig.backend.requests
    call.cancel()


@pytest.mark.parametrize("change", ["forged", "finished", "taken over"])
async def test_only_the_address_of_the_actors_own_worker_is_called(start, change):
    rig = await start(hold_timeout=0.1)
    if change == "finished":
        rig.pod("home", "worker", WORKER, phase="Failed")
    if change == "taken over":
        rig.pod("home", "worker", WORKER, deletionTimestamp=NOW)
        rig.pod("abroad", "heir", WORKER)
    await rig.seen("Running", host=STRANGER if change == "forged" else WORKER)
    assert "not its worker's" in refusal(await rig.call())[2]


async def test_a_watch_that_expires_is_mended_by_a_list(rig):
    rig.kube.lag = True
    rig.kube.delete("PausedActor", "home", "alice")
    rig.actor("Running", name="bob")
    rig.actor("Running", name="broken", port="none")
    rig.kube.forget_history()
    rig.kube.lag = False
    await until(lambda: set(rig.gateway.view.actors.objects) == {("home", "bob")})


async def test_a_pause_holds_new_requests_and_lets_those_in_flight_end(rig):
    finish = asyncio.Event()

    async def slow(_):
        await finish.wait()
        return web.Response()

    rig.backend.handler = slow
    first = rig.call()
    await until(lambda: rig.backend.requests)
    await rig.seen("Pausing", attempt=3)
    second = rig.call()
    await rig.held(1)
    assert (rig.traffic().pausing, rig.traffic().in_flight) == ((1, 3), 1)

    finish.set()
    assert (await first).status == 200
    await until(lambda: rig.traffic().in_flight == 0)
    assert len(rig.backend.requests) == 1
    rig.actor("Running", run=2)
    assert (await second).status == 200


async def test_streams_are_closed_some_time_into_a_pause_unless_it_is_withdrawn(start):
    async def endless(request):
        await web.StreamResponse().prepare(request)
        await asyncio.Future()

    rig = await start(close_streams_after=0.3)
    rig.backend.handler = endless
    stream = rig.call()
    await until(lambda: rig.backend.requests)
    rig.backend.handler = lambda _: asyncio.Future()
    unanswered = rig.call()
    await until(lambda: len(rig.backend.requests) == 2)

    rig.actor("Pausing", attempt=1)
    rig.actor("Running", attempt=1)
    await asyncio.sleep(0.4)
    assert rig.traffic().in_flight == 2

    rig.actor("Pausing", attempt=2)
    with pytest.raises(aiohttp.ClientPayloadError):
        await stream
    assert (await unanswered).status == 504
    assert (rig.traffic().pausing, rig.traffic().in_flight) == ((1, 2), 0)


async def test_one_namespace_cannot_take_all_the_room(start):
    rig = await start(max_held_per_namespace=2, max_held=3)
    rig.kube.put("WorkerPool", "abroad", "pool", {"spec": {}})
    rig.kube.put("PausedActor", "abroad", "carol", {"spec": {"pool": "pool", "state": "Auto"}})
    await rig.seen("Paused")
    await rig.seen("Paused", name="bob")
    calls = [rig.call(), rig.call(host="bob.home")]
    await rig.held(2)
    assert refusal(await rig.call())[:2] == ("overloaded", "Paused")
    calls.append(rig.call(http=rig.session(STRANGER), host="carol.abroad"))
    await rig.held(3)

    calls[1].cancel()
    await rig.held(2)
    calls.append(rig.call())
    await rig.held(3)
    for call in calls:
        call.cancel()


async def test_the_pause_of_an_actor_that_has_left_state_auto_is_acknowledged(rig):
    await rig.seen("Running", state="Paused")
    await rig.seen("Pausing", state="Paused", attempt=1)
    assert rig.traffic().pausing == (1, 1)
    await rig.seen("Paused", state="Paused")
    assert rig.traffic() is None
