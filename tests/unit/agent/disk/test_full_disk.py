"""An agent's own records and start-up, on a disk with no block or no inode left."""

import errno
import json
import shutil
from pathlib import Path

import pytest

from tests.support.agents import NAMESPACE, delete_copy, eventually, start_run
from tests.unit.agent.disks import empty, fill, kept_full, use_up_inodes
from tests.unit.store.trees import MIB, noise
from unpin.agent import service, upkeep
from unpin.agentclient import Deposed
from unpin.api.agent import CancelRun, StopRun
from unpin.sandbox.engine import SandboxError


@pytest.fixture(params=["tmpfs", "ext4"])
async def small(request, on_small_disk, monkeypatch):
    monkeypatch.setattr(upkeep, "RESERVE_SECONDS", 0.05)
    return await on_small_disk(request.param).up(floor_bytes=MIB)


def spares(node):
    return sorted(path.stat().st_size for path in (node.root / "reserve").iterdir())


def recorded(node, id):
    return json.loads((node.root / "runs" / f"team.{id}.json").read_bytes())["report"]


async def test_any_number_of_epochs_is_kept(small):
    with kept_full(small.root):
        for small.epoch in range(2, 60):
            await small.send(delete_copy())
        small.epoch -= 1
        with pytest.raises(Deposed):
            await small.restart()


@pytest.mark.parametrize("use_up", [fill, use_up_inodes])
async def test_it_starts_takes_over_records_serves_and_deletes(small, other, use_up):
    copy = await small.snapshot(noise(MIB), "old")
    process = await small.running()
    await small.down()
    use_up(small.root)
    await small.up()
    assert (small.runs["one"].state, small.report.room_bytes, process.ending) == ("Running", 0, None)
    await small.pause()
    await small.run_is("one", lacks_room=True)
    await eventually(lambda: recorded(small, "one")["lacksRoom"])
    await other.fetched(copy, small)
    await small.send(StopRun(namespace=NAMESPACE, id="one", actor="alice"))
    assert recorded(small, "one")["cause"] == "Stopped"
    await small.send(delete_copy("old"))
    assert small.on_disk() == []


async def test_a_large_record_can_grow_and_the_reserve_returns_with_the_room(small):
    usual = spares(small)
    await small.running(start_run(container={"command": ["count"], "args": ["x" * 100_000]}))
    await eventually(lambda: len(spares(small)) == len(usual) + 2)
    whole = spares(small)
    with kept_full(small.root):
        for number in range(40):  # which must not use up what the run needs
            await small.send(CancelRun(namespace=NAMESPACE, id=f"never-{number}", actor="bob"))
        for attempt in range(1, 5):
            await small.pause(attempt=attempt)
            await small.run_is("one", state="Running", pause_attempt=attempt)
        await eventually(lambda: recorded(small, "one")["pauseAttempt"] == 4)
    assert spares(small) != whole
    for number in range(40):
        await small.forget(f"never-{number}")
    empty(small.root)
    await eventually(lambda: spares(small) == whole)


async def test_an_upgrade_onto_a_full_disk_needs_no_reserve_for_small_records(small):
    await small.running()
    await small.down()
    shutil.rmtree(small.root / "reserve")
    with kept_full(small.root):
        await small.up()
        await small.pause(hand_over="moved")
        await small.copy_is("moved", state="InMemory")
        assert recorded(small, "one")["state"] == "Pausing"


async def test_a_copy_is_deleted_when_even_a_rename_needs_room(node, monkeypatch):
    def full(path, _):
        path.lstat()
        raise OSError(errno.ENOSPC, "No space left on device")

    await node.snapshot()
    monkeypatch.setattr(Path, "rename", full)
    await node.send(delete_copy())
    assert (node.copies, node.on_disk()) == ({}, [])


async def test_a_self_test_that_lacked_room_is_repeated_when_there_is_some(small, monkeypatch):
    monkeypatch.setattr(service, "FIRST_SELF_TEST_RETRY_SECONDS", 600)
    small.self_test_retry_seconds = 600
    fill(small.root)
    small.engine.failing["self_test"] = SandboxError("No space left on device")
    await small.restart()
    assert "No space" in small.report.unfit
    empty(small.root)
    await small.until(lambda: not small.report.unfit)


async def test_a_wiped_disk_has_a_new_identity_and_a_new_reserve(small):
    await small.snapshot()
    disk, whole = small.report.disk, spares(small)
    await small.down()
    for path in small.root.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    await small.up()
    assert small.report.disk != disk and (small.runs, small.copies, spares(small)) == ({}, {}, whole)
    await small.snapshot(id="two")
