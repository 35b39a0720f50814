"""At most one replica leads, and each new leader has a higher epoch."""

import asyncio

import pytest

from unpin.kube.errors import NotFound
from unpin.kube.lease import EPOCH_ANNOTATION, Leadership

SHORT = 2.0
NEVER_EXPIRES = 3600.0
FUTURE_EPOCH = 10**15  # as left by a leader whose clock was far ahead

pytestmark = pytest.mark.timeout(60, func_only=True)


@pytest.fixture
async def replica(kube, namespace):
    metadata = {"name": "lock", "annotations": {EPOCH_ANNOTATION: str(FUTURE_EPOCH)}}
    await kube.create("Lease", namespace, {"metadata": metadata})
    return lambda identity, duration, via=kube: Leadership(via, namespace, "lock", identity, duration)


async def test_one_of_many_wins_and_a_release_hands_over_without_expiry(replica):
    # One identity for all, as after a restart of the container.
    bids = {asyncio.create_task(r.acquire()): r for r in (replica("a", NEVER_EXPIRES) for _ in range(3))}
    replicas, epochs = list(bids.values()), [FUTURE_EPOCH]
    while bids:
        (won,), _ = await asyncio.wait(bids, return_when=asyncio.FIRST_COMPLETED)
        leader = bids.pop(won)
        assert [r for r in replicas if r.leading] == [leader]
        assert won.result() > epochs[-1]
        epochs.append(won.result())
        holding = asyncio.create_task(leader.hold())
        await asyncio.sleep(0)
        await leader.release()
        await holding


async def test_a_leader_outlasts_one_stalled_connection_and_a_rival_that_releases(replica, relayed):
    via, relay = relayed
    leader, rival = replica("a", 3.0, via), replica("b", 0.5)
    await leader.acquire()
    relay.stall_open_connections()
    await rival.release()
    tasks = [asyncio.create_task(leader.hold()), asyncio.create_task(rival.acquire())]
    done, _ = await asyncio.wait(tasks, timeout=3.5)
    assert (done, leader.leading, rival.leading) == (set(), True, False)
    for task in tasks:
        task.cancel()


async def test_a_leader_that_is_cut_off_stops_before_its_rival_starts(replica, relayed):
    via, relay = relayed
    leader = replica("a", SHORT, via)
    epoch = await leader.acquire()
    holding = asyncio.create_task(leader.hold())
    relay.stall_all_connections()
    assert await replica("b", SHORT).acquire() > epoch
    assert holding.done()
    assert not leader.leading


async def test_deleting_the_lease_gives_neither_two_leaders_nor_a_lower_epoch(replica, kube, namespace):
    leader, rival = replica("a", SHORT), replica("b", SHORT)
    epoch = await leader.acquire()
    await rival.release()  # it reads the Lease, as a waiting replica does
    await kube.delete("Lease", namespace, "lock")
    assert await rival.acquire() > epoch
    assert not leader.leading


async def test_the_clock_orders_epochs_when_the_lease_was_never_seen(kube, namespace):
    first = await Leadership(kube, namespace, "lock", "a", 1.0).acquire()
    await kube.delete("Lease", namespace, "lock")
    assert await Leadership(kube, namespace, "lock", "b", 1.0).acquire() > first


async def test_a_leader_stops_when_its_lease_is_taken(replica, kube, namespace):
    leader = replica("a", SHORT)
    await leader.acquire()
    await kube.patch("Lease", namespace, "lock", {"spec": {"holderIdentity": "b"}})
    await leader.hold()
    await leader.release()
    assert (await kube.get("Lease", namespace, "lock"))["spec"]["holderIdentity"] == "b"


async def test_a_missing_namespace_is_reported(kube):
    with pytest.raises(NotFound, match='namespaces "absent" not found'):
        await Leadership(kube, "absent", "lock", "a", 1.0).acquire()
