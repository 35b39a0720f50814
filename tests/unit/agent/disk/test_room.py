"""What an agent says of its disk, and what it does as that fills."""

import asyncio
import errno
import os

import pytest

from tests.support.agents import NAMESPACE, delete_copy, eventually, fetch_copy, restore_run, start_run
from tests.unit.agent.disks import empty, fill, use_up_inodes
from tests.unit.store.trees import MIB, noise
from unpin import transfer
from unpin.agent import upkeep
from unpin.agent.disk.room import rounded
from unpin.api.agent import CloneCopy, Priority
from unpin.sandbox.engine import CheckpointFailed, NoRoom
from unpin.store import Store


@pytest.fixture
async def small(on_small_disk):
    """31.5 MiB are free, of which the floor keeps 1 and the watermark 16."""
    return await on_small_disk().up(keep_free_percent=50, floor_bytes=MIB, background_bandwidth=10_000)


async def room_is(node, *mebibytes):
    await node.until(lambda: node.report.room_bytes in [each * MIB for each in mebibytes])


class TestRounding:
    @pytest.mark.parametrize("room", [0, 5, MIB, 33 * MIB + 1, 1000 * MIB, (1 << 37) - 1, 1 << 40])
    def test_it_is_low_by_at_most_an_eighth_or_a_mebibyte(self, room):
        assert room - max(room // 8, MIB) <= rounded(room, None) <= room

    def test_it_is_never_negative_and_has_a_cap(self):
        assert (rounded(-5, 64 * MIB), rounded(1 << 50, 0)) == (0, 1 << 40)

    def test_it_falls_at_once_and_does_not_flutter_at_a_step(self):
        reported = [64 * MIB]
        for room in (64 * MIB - 1, 64 * MIB + 1, 64 * MIB - 1, 65 * MIB, 67 * MIB):
            reported.append(rounded(room, reported[-1]))
        assert [each // MIB for each in reported] == [64, 60, 60, 60, 60, 64]


class TestTheReport:
    async def test_it_follows_the_free_space_less_the_floor(self, small):
        assert small.report.room_bytes == 30 * MIB
        (small.root / "ballast").write_bytes(bytes(20 * MIB))
        await room_is(small, 10)
        fill(small.root)
        await room_is(small, 0)
        empty(small.root)
        await room_is(small, 28)

    async def test_there_is_none_without_inodes(self, small):
        use_up_inodes(small.root)
        await room_is(small, 0)

    async def test_a_running_actor_keeps_room_for_its_pause_also_across_a_restart(self, small):
        copy = await small.snapshot(noise(10 * MIB))
        await room_is(small, 20, 18)
        process = await small.running(restore_run(copy))
        await room_is(small, 10)
        await small.restart()
        assert small.report.room_bytes == 10 * MIB
        process.end()
        await room_is(small, 18)

    async def test_a_slow_footprint_holds_up_neither_the_agent_nor_the_others(self, small, monkeypatch):
        monkeypatch.setattr(upkeep, "FOOTPRINT_SECONDS", 0.05)
        for id in ("a-slow", "b-quick"):
            (await small.running(start_run(id, actor=id))).memory = bytes(10 * MIB)
        await small.down()
        go_on = small.engine.hold("footprint of a-slow")
        async with asyncio.timeout(10):
            await small.up()
        assert small.report.room_bytes == 20 * MIB
        (await small.running(start_run("new", actor="new"))).memory = bytes(5 * MIB)
        await room_is(small, 15)
        go_on.set()
        await room_is(small, 5)

    async def test_it_follows_an_actor_that_grows(self, on_small_disk, monkeypatch):
        monkeypatch.setattr(upkeep, "FOOTPRINT_SECONDS", 0.05)
        node = await on_small_disk().up(floor_bytes=MIB)
        process = await node.running()
        for size, room in ((20, 10), (40, 0)):
            process.memory = bytes(size * MIB)
            await room_is(node, room)

    @pytest.mark.parametrize(
        ("limits", "room"),
        [({"memory": "4Mi", "ephemeral-storage": "6Mi"}, 20), ({"memory": "4Mi"}, 24), ({}, 12)],
    )
    async def test_an_actor_counts_for_no_more_than_it_may_hold(self, small, monkeypatch, limits, room):
        monkeypatch.setattr("unpin.agent.runs.container.NODE_MEMORY_BYTES", 16 * MIB)
        await small.restart(default_storage_limit=2 * MIB)
        process = await small.running(
            start_run(container={"command": ["count"], "resources": {"limits": limits}})
        )
        process.memory, process.forks = bytes(2 * MIB), 500
        await small.restart()
        assert small.report.room_bytes == room * MIB

    async def test_the_cache_counts_as_room_unless_a_clone_shares_its_files(self, small):
        await small.snapshot(noise(10 * MIB))
        await small.job(CloneCopy(namespace=NAMESPACE, id="clone", original="one", attempt=1))
        await small.send(delete_copy(keep_cached=True))
        assert (small.copies["one"].state, small.report.room_bytes) == ("Cached", 20 * MIB)
        await small.send(delete_copy("clone"))
        assert (small.copies["one"].state, small.report.room_bytes) == ("Cached", 28 * MIB)

    async def test_a_copy_in_flight_has_taken_its_room(self, node, small):
        await small.send(fetch_copy(await node.snapshot(noise(10 * MIB)), node.source))
        await room_is(small, 20)
        assert small.copies["one"].state == "Transferring"


class TestStarting:
    @pytest.mark.parametrize("lacking", ["bytes", "inodes"])
    async def test_nothing_starts_below_the_floor(self, small, lacking):
        if lacking == "bytes":
            (small.root / "ballast").write_bytes(bytes(31 * MIB))
        else:
            use_up_inodes(small.root)
        await small.send(start_run())
        run = await small.run_is("one", cause="WorkerUnusable", ran=False)
        assert "disk is full" in run.message and lacking in run.message and not small.engine.launches
        empty(small.root)
        await small.running(start_run("two"))


class TestVitalFetches:
    @pytest.fixture
    async def command(self, node):
        return fetch_copy(await node.snapshot(noise(20 * MIB)), node.source, priority=Priority.RESUME)

    async def test_one_passes_the_watermark_and_not_the_floor(self, small, command):
        await small.send(command)
        assert "watermark" in (await small.copy_is("one", state="Failed")).message
        (small.root / "ballast").write_bytes(bytes(11 * MIB))
        await small.send(command.but(vital=True))
        assert f"keeps {MIB:,}" in (await small.copy_is("one", state="Failed")).message
        empty(small.root)
        await small.send(command.but(vital=True))
        await small.copy_is("one", state="Verified")

    async def test_a_repeat_raises_the_flag_of_an_attempt_under_way(self, small, command, monkeypatch):
        real, begun, go_on = transfer.fetch, asyncio.Event(), asyncio.Event()

        async def held(*args, **kwargs):
            begun.set()
            await go_on.wait()
            return await real(*args, **kwargs)

        monkeypatch.setattr(transfer, "fetch", held)
        await small.send(command)
        await begun.wait()
        await small.send(command.but(vital=True))
        go_on.set()
        await small.copy_is("one", state="Verified")


class TestAPauseThatLacksRoom:
    @pytest.mark.parametrize("use_up", [fill, use_up_inodes])
    async def test_it_says_so_until_the_next_attempt(self, small, use_up):
        process = await small.running()
        use_up(small.root)
        await small.pause()
        assert (await small.run_is("one", state="Running", lacks_room=True)).pause_error
        assert not process.frozen
        empty(small.root)
        go_on = small.engine.hold("checkpoint")
        await small.pause(attempt=2)
        assert not small.runs["one"].lacks_room
        go_on.set()
        await small.run_is("one", state="Paused", lacks_room=False)

    @pytest.mark.parametrize(
        ("error", "lacks_room"),
        [
            (NoRoom("the disk is full"), True),
            (OSError(errno.EDQUOT, "Disk quota exceeded"), True),
            (OSError(errno.EIO, "Input/output error"), False),
            (CheckpointFailed("an open device"), False),
        ],
    )
    @pytest.mark.parametrize("step", ["stage", "dump", "commit"])
    async def test_only_a_lack_of_space_counts(self, node, monkeypatch, step, error, lacks_room):
        def fail(*_, **__):
            raise error

        await node.running()
        if step == "dump":
            node.engine.failing["checkpoint"] = error
        else:
            monkeypatch.setattr(Store, step, fail)
        await node.pause()
        await node.run_is("one", state="Running", pause_error=str(error), lacks_room=lacks_room)

    async def test_after_a_failure_in_the_dump_it_empties_the_cache_and_tries_again(self, small):
        await small.snapshot(noise(10 * MIB), "old")
        await small.send(delete_copy("old", keep_cached=True))
        (await small.running()).files = noise(25 * MIB)
        await small.pause()
        await small.run_is("one", state="Paused", pause_attempt=1)
        assert small.on_disk() == ["copies/team.one"]

    async def test_one_that_would_not_fit_even_without_the_cache_leaves_the_cache(self, small):
        await small.snapshot(noise(10 * MIB), "old")
        await small.send(delete_copy("old", keep_cached=True))
        process = await small.running()
        process.memory, process.forks = bytes(2 * MIB), 500
        await small.pause()
        await small.run_is("one", state="Running", lacks_room=True)
        assert small.on_disk() == ["copies/team.old"]

    async def test_one_that_fits_only_without_a_cached_copy_and_its_clone_goes_ahead(self, small):
        await small.snapshot(noise(10 * MIB), "old")
        await small.job(CloneCopy(namespace=NAMESPACE, id="clone", original="old", attempt=1))
        for id in ("old", "clone"):
            await small.send(delete_copy(id, keep_cached=True))
        await small.snapshot(noise(25 * MIB))
        assert small.on_disk() == ["copies/team.one"]

    async def test_with_nothing_to_free_it_dumps_only_once(self, small):
        (await small.running()).files = noise(33 * MIB)
        await small.pause()
        await small.run_is("one", state="Running", lacks_room=True)
        assert small.engine.calls.count("checkpoint") == 1
        await eventually(lambda: os.statvfs(small.root).f_bavail * 4096 > 31 * MIB)
