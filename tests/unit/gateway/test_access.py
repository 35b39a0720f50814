"""Who may call."""

import asyncio

import pytest

from tests.unit.gateway.rig import CLIENT, NOW, STRANGER

NEWCOMER = "127.0.0.5"


@pytest.mark.parametrize("allowed, status", [((), 403), (("other",), 403), (("abroad",), 200), (("*",), 200)])
async def test_another_namespace_needs_the_pools_word(rig, allowed, status):
    rig.pool(*allowed)
    assert (await rig.call(http=rig.session(STRANGER), headers={"X-Forwarded-For": CLIENT})).status == status


async def test_a_refused_caller_learns_nothing_and_wakes_nothing(rig):
    stranger = rig.session(STRANGER)

    async def attempt():
        before = rig.kube.reads
        response = await rig.call(http=stranger)
        return response.status, dict(response.headers), response.body, rig.kube.reads - before

    await rig.seen("Paused")
    answers = [await attempt()]
    await rig.seen("Running", state="Running")
    answers.append(await attempt())
    rig.kube.delete("PausedActor", "home", "alice")
    assert answers == [await attempt()] * 2
    assert rig.gateway.tracker.sequence == 0


async def test_permission_is_checked_for_each_request_and_through_a_hold(rig):
    stranger = rig.session(STRANGER)
    rig.pool("abroad")
    assert (await rig.call(http=stranger)).status == 200
    await rig.seen("Paused")
    call = rig.call(http=stranger)
    await rig.held(1)
    rig.pool()
    await rig.seen("Resuming")
    rig.actor("Running")
    assert (await call).status == 403


async def test_the_own_namespace_is_told_what_is_wrong(rig):
    await rig.seen("Running", state="Running")
    assert (await rig.call()).status == 409
    assert (await rig.call(host="nobody.home")).status == 404
    assert (await rig.call("HEAD", host="nobody.home")).status == 404


async def test_an_actor_that_the_watch_has_not_brought_yet_is_served(rig):
    rig.kube.lag = True
    rig.actor("Running", name="bob")
    call = rig.call(host="bob.home")
    await asyncio.sleep(0.1)
    rig.kube.lag = False
    assert (await call).status == 200


async def test_a_known_caller_and_actor_cost_no_read(rig):
    assert (await rig.call()).status == 200
    assert rig.kube.reads == 0


@pytest.mark.parametrize("last_owner", [None, {"phase": "Succeeded"}, {"deletionTimestamp": NOW}])
async def test_a_new_pod_may_call_before_its_address_is_published(rig, last_owner):
    if last_owner:
        rig.pod("abroad", "old", NEWCOMER, **last_owner)
    await rig.seen("Running")
    call = rig.call(http=rig.session(NEWCOMER))
    await asyncio.sleep(0.1)
    rig.pod("home", "new", NEWCOMER)
    assert (await call).status == 200


@pytest.mark.parametrize("last_owner", [{"phase": "Succeeded"}, {"deletionTimestamp": NOW}, {}])
async def test_an_address_does_not_carry_its_last_owners_rights(rig, last_owner):
    rig.pod("home", "old", NEWCOMER, **last_owner)
    rig.pod("abroad", "new", NEWCOMER)
    await rig.seen("Running")
    assert (await rig.call(http=rig.session(NEWCOMER))).status == 403


async def test_a_terminating_pod_may_still_call(rig):
    rig.pod("home", "client", CLIENT, deletionTimestamp=NOW)
    await rig.seen("Running")
    assert (await rig.call()).status == 200


@pytest.mark.parametrize("on_a_node", [True, False])
async def test_an_address_that_is_no_pods_own_needs_a_star(rig, on_a_node):
    if on_a_node:
        rig.pod("home", "daemon", NEWCOMER, host_network=True)
    await rig.seen("Running")
    assert (await rig.call(http=rig.session(NEWCOMER))).status == 403
    rig.pool("*")
    assert (await rig.call(http=rig.session(NEWCOMER))).status == 200
