import os
import time
from pathlib import Path

import pytest

from tests.support.agents import delete_copy, eventually, fetch_copy, flip_a_byte, restore_run, start_run
from tests.unit.store.trees import MIB, flip, noise
from unpin.api.agent import Priority

RECEIVED, SAVED = "unpin_transfer_received_bytes_total", "unpin_transfer_saved_bytes_total"


class TestCache:
    async def test_a_superseded_snapshot_makes_the_next_one_a_delta(self, node, other):
        memory = noise(2 * MIB)
        await other.fetched(await node.snapshot(memory), node)
        first = other.metric(RECEIVED, source="peer")
        assert first > 2 * MIB and other.metric(SAVED) == 0
        await other.send(delete_copy(keep_cached=True))
        await other.fetched(await node.snapshot(noise(4096, 1) + memory, "two"), node)
        delta = other.metric(RECEIVED, source="peer") - first
        assert 4096 < delta < 20_000 and other.metric(SAVED) == 2 * MIB + 4096 - delta
        await eventually(lambda: node.metric("unpin_transfer_sent_bytes_total") == first + delta)
        sizes = {state: other.metric("unpin_store_bytes", state=state) for state in ("cached", "verified")}
        assert sizes == {"cached": 2 * MIB, "verified": 2 * MIB + 4096}

    async def test_it_keeps_the_newest_that_fit_and_reports_evictions(self, new_node):
        node = await new_node().up(cache_bytes=2500)
        for age, (id, size) in enumerate([("a", 1000), ("b", 1000), ("c", 1000), ("huge", 2501)]):
            (await node.running(start_run(id, actor=id))).memory = noise(size)
            await node.pause(id)
            await node.run_is(id, state="Paused")
            await node.send(delete_copy(id, keep_cached=True))
            for marker in node.root.glob(f"store/copies/team.{id}/cached"):
                os.utime(marker, (age, age))
        assert (sorted(node.copies), node.on_disk()) == (["b", "c"], ["copies/team.b", "copies/team.c"])

    async def test_a_lower_limit_holds_from_the_next_start(self, node):
        await node.snapshot()
        await node.send(delete_copy(keep_cached=True))
        await node.restart(cache_bytes=0)
        await node.until(lambda: not node.copies)
        await eventually(lambda: node.on_disk() == [])


class TestANodeThatWasAway:
    @pytest.fixture
    async def away(self, node, new_node):
        """It went down with a whole copy, a part of another, and a checkpoint that was being written."""
        away = await new_node().up(background_bandwidth=10_000)
        await away.fetched(await node.snapshot(), node, priority=Priority.DRAIN)
        await away.send(fetch_copy(await node.snapshot(noise(MIB), "part"), node.source))
        await eventually(lambda: "partial/team.part" in away.on_disk())
        await away.down()
        for path in ("staging/team.golden/files", "trash/half-removed", "copies/lost+found"):
            (away.root / "store" / path).mkdir(parents=True)
        return away

    async def test_it_collects_what_is_unfinished_and_keeps_what_nobody_speaks_of(self, away):
        a_year_ago = time.time() - 365 * 86400
        for name in away.on_disk():
            os.utime(away.root / "store" / name, (a_year_ago, a_year_ago))
        await away.up()
        await eventually(lambda: away.on_disk() == ["copies/lost+found", "copies/team.one"])
        assert {id: copy.state for id, copy in away.copies.items()} == {"one": "Verified", "part": "Failed"}

    async def test_recent_parts_stay_until_they_are_deleted(self, away):
        await away.up()
        await eventually(
            lambda: away.on_disk() == ["copies/lost+found", "copies/team.one", "partial/team.part"]
        )
        for id in ("one", "part", "golden"):
            await away.send(delete_copy(id))
        assert (away.copies, away.on_disk()) == ({}, ["copies/lost+found"])


class TestScrub:
    async def test_it_finds_damage_that_nothing_reads_and_a_good_copy_mends_it(self, node, new_node):
        scrubbed = await new_node().up(scrub_interval=0.05, scrub_rate=1024 * MIB)
        copy = await node.snapshot(noise(4 * MIB))
        await scrubbed.fetched(await node.snapshot(id="whole"), node)
        flip_a_byte(Path((await scrubbed.fetched(copy, node)).path, "pages.img"))
        assert "pages.img" in (await scrubbed.copy_is("one", state="Damaged")).message
        assert scrubbed.metric("unpin_copies_damaged_total") == 1
        assert scrubbed.metric("unpin_store_bytes", state="damaged") == 4 * MIB
        await scrubbed.restart()
        assert (scrubbed.copies["one"].state, scrubbed.copies["whole"].state) == ("Damaged", "Verified")
        await scrubbed.fetched(copy, node)
        assert scrubbed.metric(RECEIVED, source="peer") < 1.1 * MIB
        assert (await scrubbed.running(restore_run(copy))).memory == noise(4 * MIB)

    async def test_it_keeps_to_its_rate_and_zeros_cost_little(self, node):
        copy = await node.snapshot(bytes(96 * MIB) + noise(4 * MIB))
        flip(Path(copy.path, "pages.img"), 100 * MIB - 1)
        await node.down()
        began = time.monotonic()
        await node.up(scrub_interval=0.01, scrub_rate=8 * MIB)
        await node.copy_is("one", state="Damaged")
        assert time.monotonic() - began > 3 / 8

    async def test_a_failed_repair_leaves_the_damaged_copy_on_disk(self, node):
        copy = await node.snapshot()
        flip_a_byte(Path(copy.path, "pages.img"))
        await node.restart(scrub_interval=0.01)
        await node.copy_is("one", state="Damaged")
        await node.send(fetch_copy(copy))
        await node.copy_is("one", state="Failed")
        assert node.on_disk() == ["copies/team.one"]
