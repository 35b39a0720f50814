import os
import subprocess
from contextlib import suppress

import pytest

from tests.support.agents import (
    NAMESPACE,
    delete_copy,
    eventually,
    fetch_copy,
    restore_run,
    start_run,
)
from tests.unit.store.trees import MIB, noise
from unpin.agent import upkeep
from unpin.agent.limits import BESIDE_A_KUBELET
from unpin.api.agent import CheckpointRun, Priority
from unpin.store import Space, Store, disk


class TestWatermarks:
    """A disk of 10 MiB that keeps 4 MiB free, and 1 MiB even from a pause."""

    @pytest.fixture
    async def small(self, new_node, monkeypatch):
        node, real = new_node(), Store.space
        node.taken_by_others = 0

        def space(store):
            if not store.imports.is_relative_to(node.root):
                return real(store)
            used = 0
            with suppress(FileNotFoundError):
                used = disk.usage(node.root / "store")
            return Space(10 * MIB, 10 * MIB - used - node.taken_by_others)

        monkeypatch.setattr(Store, "space", space)
        monkeypatch.setattr(upkeep, "SPACE_CHECK_SECONDS", 0.05)
        return await node.up(keep_free_percent=40, floor_bytes=MIB, background_bandwidth=10_000)

    async def test_only_a_pause_may_pass_the_watermark(self, node, small):
        memory = noise(7 * MIB)
        await small.send(fetch_copy(await node.snapshot(memory, "big"), node.source, priority=Priority.DRAIN))
        assert "watermark" in (await small.copy_is("big", state="Failed")).message
        (await small.running()).memory = memory
        job = await small.job(CheckpointRun(namespace=NAMESPACE, id="golden", run="one", attempt=1))
        assert job.state == "Failed" and "watermark" in job.message
        assert small.on_disk() == [] and not small.report.disk_full
        await small.pause()
        await small.run_is("one", state="Paused")
        await small.until(lambda: small.report.disk_full)
        await small.send(delete_copy())
        await small.until(lambda: not small.report.disk_full)

    async def test_a_pause_that_cannot_fit_never_stops_the_actor(self, small):
        process = await small.running()
        process.memory = bytes(9 * MIB + 1)
        await small.pause()
        assert "disk is full" in (await small.run_is("one", state="Running", ready=True)).pause_error
        assert "checkpoint" not in small.engine.calls and not process.ending

    async def test_a_copy_in_flight_keeps_its_space_from_other_copies_but_not_from_a_pause(self, node, small):
        first, second = [await node.snapshot(noise(4 * MIB, seed), f"s{seed}") for seed in range(2)]
        await small.send(fetch_copy(first, node.source))
        await eventually(small.on_disk)
        await small.send(fetch_copy(second, node.source, priority=Priority.RESUME))
        assert "reserved for others" in (await small.copy_is("s1", state="Failed")).message
        await small.snapshot(noise(6 * MIB))
        for id in ("one", "s0"):
            await small.send(delete_copy(id))
        await small.fetched(second, node, priority=Priority.RESUME)

    async def test_the_cache_gives_way_and_no_other_copy(self, node, small):
        for id in ("live", "old"):
            await small.snapshot(noise(2 * MIB), id)
        await small.send(delete_copy("old", keep_cached=True))
        await small.fetched(await node.snapshot(noise(3 * MIB, 1)), node, priority=Priority.RESUME)
        assert set(small.copies) == {"live", "one"}
        await small.send(delete_copy(keep_cached=True))
        assert small.copies["one"].state == "Cached"
        small.taken_by_others = 7 * MIB
        await small.until(lambda: small.report.disk_full)
        assert (list(small.copies), small.on_disk()) == (["live"], ["copies/team.live"])


class TestTheKubeletsThresholds:
    """The default watermark, on a real file system of 40 MiB and 1,000 inodes."""

    @pytest.fixture
    async def shared(self, new_node):
        node = new_node()
        node.root.mkdir()
        mount = ["mount", "-t", "tmpfs", "-o", "size=40m,nr_inodes=1000", "tmpfs", node.root]
        if subprocess.run(mount).returncode:  # noqa: ASYNC221
            pytest.skip("mounting a small file system needs root")
        try:
            yield await node.up(**BESIDE_A_KUBELET, floor_bytes=MIB)
        finally:
            await node.down()
            subprocess.run(["umount", "--lazy", node.root], check=True)  # noqa: ASYNC221

    async def test_copies_stop_short_of_eviction_and_a_pause_does_not(self, node, shared):
        (shared.root / "ballast").write_bytes(bytes(31 * MIB))
        await shared.fetched(await node.snapshot(noise(MIB), "fits"), node)
        await shared.send(fetch_copy(await node.snapshot(noise(3 * MIB, 1), "big"), node.source))
        assert "watermark" in (await shared.copy_is("big", state="Failed")).message
        await shared.send(delete_copy("fits", keep_cached=True))
        assert shared.copies["fits"].state == "Cached"
        await shared.snapshot(noise(3 * MIB, 2))
        assert shared.on_disk() == ["copies/team.one"]

    async def test_copies_leave_inodes_free_and_a_pause_need_not(self, node, shared):
        for number in range(os.statvfs(shared.root).f_ffree - 71):
            (shared.root / f"ballast-{number}").touch()
        await shared.send(fetch_copy(await node.snapshot(noise(MIB), "other"), node.source))
        assert "inodes" in (await shared.copy_is("other", state="Failed")).message
        assert not shared.report.disk_full
        await shared.snapshot(noise(MIB))
        await shared.send(delete_copy("other"))
        assert shared.report.disk_full


class TestADiskThatIsReallyFull:
    @pytest.fixture
    async def tiny(self, new_node):
        node = new_node()
        node.root.mkdir()
        if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", node.root]).returncode:  # noqa: ASYNC221
            pytest.skip("mounting a small file system needs root")
        try:
            yield await node.up(keep_free_percent=0, floor_bytes=0, background_bandwidth=10_000)
        finally:
            node.engine.release_all()
            await node.down()
            subprocess.run(["umount", "--lazy", node.root], check=True)  # noqa: ASYNC221

    def fill(self, node):
        with (node.root / "ballast").open("ab", buffering=0) as file, suppress(OSError):
            while True:
                file.write(bytes(4096))
        assert os.statvfs(node.root).f_bavail == 0

    @pytest.mark.parametrize("step", ["checkpoint", "after checkpoint"])
    async def test_a_pause_fails_cleanly_and_works_once_there_is_room(self, tiny, step):
        process = await tiny.running()
        process.memory, go_on = noise(MIB), tiny.engine.hold(step)
        await tiny.pause()
        await tiny.engine.reached(step)
        self.fill(tiny)
        go_on.set()
        assert "No space left" in (await tiny.run_is("one", state="Running", ready=True)).pause_error
        assert (process.frozen, process.ending, tiny.copies, tiny.on_disk()) == (False, None, {}, [])
        (tiny.root / "ballast").unlink()
        await tiny.pause(attempt=2)
        await tiny.run_is("one", state="Paused")

    async def test_a_fetch_fails_by_name_and_frees_what_it_took(self, node, tiny):
        command = fetch_copy(await node.snapshot(noise(4 * MIB)), node.source)
        await tiny.send(command)
        await eventually(lambda: list(tiny.root.rglob("pages.img")))
        self.fill(tiny)
        await tiny.send(command.but(priority=Priority.RESUME))
        assert "No space left" in (await tiny.copy_is("one", state="Failed")).message
        assert tiny.on_disk() == []

    async def test_an_agent_restarts_serves_its_copies_and_deletes_them(self, tiny, other):
        copy = await tiny.snapshot(noise(MIB))
        process = await tiny.running(start_run("bobs", "bob"))
        self.fill(tiny)
        tiny.epoch += 1
        await tiny.restart(floor_bytes=4096)
        assert tiny.report.disk_full and not process.ending
        await tiny.run_is("bobs", state="Running")
        await other.fetched(copy, tiny)
        await tiny.send(delete_copy(keep_cached=True))
        assert not tiny.report.disk_full
        await tiny.snapshot(noise(MIB // 2), "next")
        assert tiny.on_disk() == ["copies/team.next"]


async def test_two_hundred_pauses_and_resumes_leave_no_more_on_disk_than_ten(node, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # or the disk's speed would set this test's
    copy, use = await node.snapshot(noise(64 << 10), "run-000"), {}
    for number in range(1, 201):
        await node.forget(copy.id)
        await node.running(restore_run(copy, id := f"run-{number:03}"))
        await node.pause(id)
        await node.run_is(id, state="Paused")
        await node.send(delete_copy(copy.id, keep_cached=True))
        copy = node.copies[id]
        if number in (10, 200):
            await node.forget(id)
            use[number] = len(list(node.root.rglob("*"))), disk.usage(node.root)
    assert use[200] == use[10]
    states = {id: copy.state for id, copy in node.copies.items()}
    assert (states, node.runs) == ({"run-198": "Cached", "run-199": "Cached", "run-200": "Verified"}, {})
