"""Without the API server, a request still reaches its own actor or none."""

import pytest
from aiohttp import web

from tests.unit.gateway.rig import AGENT, STRANGER, reason_of
from unpin.api.gateway import RUN_PATH

ALICES_RUN = RUN_PATH.format(namespace="home", id="uid-alice-1")
HER_PLACE = {"workerUid": "uid-worker", "slot": 0}


@pytest.fixture
async def rig(start):
    async def confirm(request):
        return web.json_response(HER_PLACE) if request.path in rig.runs else web.Response(status=404)

    rig = await start(hold_timeout=0.3)
    rig.runs, rig.agent = {ALICES_RUN}, await rig.new_backend(host=AGENT)
    rig.agent.handler = confirm
    rig.program("agent", AGENT, rig.agent.port)
    await rig.seen("Running")
    return rig


async def test_a_running_actor_is_served_on_its_agents_word_which_is_needed_only_then(rig):
    assert (await rig.call()).status == 200
    assert not rig.agent.requests
    rig.cut_off()
    assert (await rig.call(data=b"still")).body == b"still"
    assert len(rig.agent.requests) == 1


async def test_access_is_checked_as_it_was_last_known(rig):
    await rig.seen("Running", token="s3cret")
    await rig.seen("Paused", name="bob")
    rig.cut_off()
    token = {"Unpin-Token": "s3cret"}
    assert (await rig.call(headers=token)).status == 200
    assert reason_of(await rig.call()) == (401, "NoToken")
    assert reason_of(await rig.call(http=rig.session(STRANGER), headers=token)) == (503, "ViewStale")
    assert reason_of(await rig.call(host="bob.home")) == (503, "ViewStale")


async def test_nothing_is_sent_to_the_actor_that_has_the_slot_by_now(rig):
    rig.cut_off()
    rig.runs.clear()
    await rig.backend.stop()
    bob = await rig.new_backend(rig.backend.port)
    assert reason_of(await rig.call()) == (503, "ViewStale")
    assert rig.agent.requests and not bob.requests


async def test_nor_on_a_connection_that_outlives_the_actor_as_one_to_a_sidecar_does(rig, monkeypatch):
    monkeypatch.setattr("unpin.gateway.spares.SPARE_SECONDS", 600)
    requests = rig.backend.requests
    while len(requests) < 2 or requests[-1].protocol is not requests[-2].protocol:
        assert (await rig.call("GET")).status == 200
    rig.cut_off()
    assert (await rig.call("GET")).status == 200
    assert requests[-1].protocol is requests[-2].protocol

    rig.runs.clear()
    requests.clear()
    assert reason_of(await rig.call("GET")) == (503, "ViewStale")
    assert not requests


async def test_nor_if_the_slot_changes_hands_just_after_the_agents_word(rig):
    heirs = []

    async def confirm_and_replace(_):
        if heirs:
            return web.Response(status=404)
        await rig.backend.stop()
        heirs.append(await rig.new_backend(rig.backend.port))
        return web.json_response(HER_PLACE)

    rig.agent.handler = confirm_and_replace
    rig.cut_off()
    assert (await rig.call()).status == 502
    assert not heirs[0].requests


@pytest.mark.parametrize(
    "answer",
    [
        lambda request: web.Response(text="ok"),
        lambda request: web.json_response({"workerUid": request.path, "slot": 0}),
        lambda request: web.json_response(HER_PLACE | {"slot": 1}),
        None,
    ],
    ids=["any server", "an echo", "another slot", "nobody"],
)
async def test_only_the_agent_can_give_that_word_if_its_address_is_reused_too(rig, answer):
    async def handler(request):
        return answer(request)

    rig.agent.handler = handler
    if answer is None:
        await rig.agent.stop()
    rig.cut_off()
    assert reason_of(await rig.call()) == (503, "ViewStale")
    assert not rig.backend.requests
