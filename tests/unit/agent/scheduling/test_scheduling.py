import asyncio
import time
from types import SimpleNamespace

import pytest

from tests.support.agents import NAMESPACE, delete_copy, eventually, fetch_copy
from tests.unit.store.trees import MIB, noise
from unpin import transfer
from unpin.agent.limits import Limits
from unpin.agent.scheduling import bandwidth
from unpin.agent.scheduling.queue import Ticket
from unpin.api.agent import CopyReport, Priority

RESUME, DRAIN, BACKGROUND = Priority


class TestOrder:
    @pytest.fixture
    async def node(self, new_node):
        return await new_node().up(concurrent_resumes=2, concurrent_copies=3)

    @pytest.fixture
    def under_way(self, monkeypatch):
        """Transfers that stall after ten bytes, as their sources by id."""
        transfers = {}

        async def stall(store, tls, namespace, id, digest, sources, *, progress, **_):
            transfers[id] = sources
            try:
                progress(10)
                await asyncio.Future()
            finally:
                del transfers[id]

        monkeypatch.setattr(transfer, "fetch", stall)
        return transfers

    async def fetch(self, node, priority, ids, *sources):
        for id in ids.split():
            copy = CopyReport(id=id, namespace=NAMESPACE, state="Verified", digest="d", size_bytes=99)
            await node.send(fetch_copy(copy, *sources, priority=priority))

    async def test_a_resume_never_waits_and_a_drain_goes_before_background_copies(self, node, under_way):
        await self.fetch(node, DRAIN, "d1 d2 d3")
        await self.fetch(node, BACKGROUND, "idle wanted")
        await self.fetch(node, DRAIN, "late")
        await self.fetch(node, RESUME, "wanted")
        await node.copy_is("wanted", state="Transferring", done_bytes=10)
        assert set(under_way) == {"d1", "d2", "d3", "wanted"}
        await node.send(delete_copy("d1"))
        assert "d1" not in node.copies
        await eventually(lambda: set(under_way) == {"d2", "d3", "wanted", "late"})

    async def test_background_copies_leave_a_place_for_one_that_a_drain_comes_to_need(self, node, under_way):
        await self.fetch(node, BACKGROUND, "b1 b2 b3 b4")
        assert set(under_way) == {"b1", "b2"}
        assert node.metric("unpin_transfers", priority="background", state="queued") == 2
        await self.fetch(node, DRAIN, "b4")
        assert set(under_way) == {"b1", "b2", "b4"}
        assert node.metric("unpin_transfers", priority="drain", state="active") == 1

    async def test_resumes_are_bounded_and_take_turns(self, node, under_way):
        await self.fetch(node, RESUME, "r1 r2 r3 r4")
        assert set(under_way) == {"r1", "r2"}
        await node.send(delete_copy("r2"))
        await eventually(lambda: set(under_way) == {"r1", "r3"})

    async def test_the_bounds_hold_when_every_copy_of_a_drain_becomes_a_resume(self, node, under_way):
        ids = [f"d{n}" for n in range(12)]
        await self.fetch(node, DRAIN, " ".join(ids))
        await self.fetch(node, RESUME, " ".join(ids))
        assert set(under_way) == set(ids[:5])
        for done, id in enumerate(ids[:7], 1):
            await node.send(delete_copy(id))
            await eventually(lambda done=done: set(under_way) == set(ids[done : max(5, done + 2)]))

    async def test_a_transfer_leaves_a_source_that_is_no_longer_named(self, node, under_way):
        await self.fetch(node, RESUME, "one", "dead")
        await node.copy_is("one", done_bytes=10)
        await self.fetch(node, RESUME, "one", "live")
        await eventually(lambda: under_way == {"one": ("live",)})


class TestBandwidth:
    async def test_transfers_share_their_limit(self, node, new_node):
        copies = [await node.snapshot(noise(MIB, seed), f"s{seed}") for seed in range(2)]
        target, began = await new_node().up(drain_bandwidth=4 * MIB), time.monotonic()
        await asyncio.gather(*(target.fetched(copy, node, priority=DRAIN) for copy in copies))
        assert time.monotonic() - began > 0.4

    async def test_a_crawling_transfer_can_be_hurried_or_cancelled(self, node, new_node):
        wanted, unwanted = [await node.snapshot(noise(MIB, seed), f"s{seed}") for seed in range(2)]
        target = await new_node().up(background_bandwidth=10_000)
        for copy in (wanted, unwanted):
            await target.send(fetch_copy(copy, node.source))
        await eventually(lambda: len(target.on_disk()) == 2)
        async with asyncio.timeout(10):
            await target.fetched(wanted, node, priority=RESUME)
            await target.send(delete_copy(unwanted.id))
        assert target.on_disk() == ["copies/team.s0"]

    @pytest.mark.parametrize(
        ("mine", "theirs", "seconds"),
        [
            (RESUME, None, 0),
            (RESUME, DRAIN, 0),
            (DRAIN, None, 1),
            (DRAIN, BACKGROUND, 1),
            (DRAIN, RESUME, 10),
            (BACKGROUND, None, 2),
            (BACKGROUND, DRAIN, 10),
            (BACKGROUND, RESUME, 10),
        ],
    )
    def test_a_transfer_gives_way_only_to_more_urgent_bytes(self, monkeypatch, mine, theirs, seconds):
        limiter = bandwidth.Bandwidth(
            Limits(drain_bandwidth=10 * MIB, background_bandwidth=5 * MIB, yield_bandwidth=MIB)
        )
        clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)

        def sleep(length):
            clock.now += length
            if theirs is not None:
                limiter.throttle(Ticket(theirs), 1)

        clock.sleep = sleep
        monkeypatch.setattr(bandwidth, "time", clock)
        sleep(0)
        limiter.throttle(Ticket(mine), 10 * MIB)
        assert clock.now == pytest.approx(seconds, abs=0.1)
