"""Incremental pauses and drafts, with real stores and transfers."""

import time

import pytest

from tests.support.agents import NAMESPACE, delete_copy, eventually, origin, restore_run, start_run
from tests.support.incremental_engine import PAGE, IncrementalFake, changed
from tests.unit.store.trees import MIB, noise
from unpin.agent.runs.largeness import large_bytes
from unpin.api.agent import CheckpointRun, FetchDraft, StopRun, TakeDraft
from unpin.store import Store

MEMORY = noise(6 * MIB)
NEXT = changed(MEMORY, 3, 700)


async def incremental(node, **limits):
    node.engine = IncrementalFake()
    return await node.up(**{"incremental_from": MIB} | limits)


@pytest.fixture
async def node(new_node):
    return await incremental(new_node(), cache_bytes=0)


@pytest.fixture
async def other(new_node):
    return await incremental(new_node(), cache_bytes=0)


@pytest.fixture
async def process(node):
    process = await node.running()
    process.memory = MEMORY
    return process


def take_draft(id="draft", run="one"):
    return TakeDraft(namespace=NAMESPACE, id=id, run=run, attempt=1)


def fetch_draft(taken, node, attempt=1):
    return FetchDraft(
        namespace=NAMESPACE, id=taken.id, digest=taken.digest, source=node.source, attempt=attempt
    )


async def test_a_fork_builds_on_its_origin_and_then_on_its_own_checkpoint(node):
    golden = await node.snapshot(MEMORY)
    (await node.running(restore_run(golden, origin=origin("bob"), worker_uid="w2"))).memory = NEXT
    await node.job(CheckpointRun(namespace=NAMESPACE, id="taken", run="two", attempt=1))
    await node.pause("two")
    await node.run_is("two", state="Paused")
    assert node.engine.bases == [None, "one", "taken"]
    assert node.metric("unpin_checkpoint_reused_bytes_total") == 2 * len(MEMORY) + 2 * PAGE
    for id in ("one", "taken"):
        await node.send(delete_copy(id))
    assert (await node.running(restore_run(node.copies["two"], "three"))).memory == NEXT


async def test_a_flag_of_zero_turns_it_all_off(node, process):
    await node.restart()
    await node.run_is("one", large_bytes=8 * MIB)
    await node.restart(incremental_from=0)
    await node.run_is("one", large_bytes=0)
    assert "takes no drafts" in (await node.job(take_draft())).message
    await node.pause()
    await node.run_is("one", state="Paused")
    assert node.engine.bases == []


async def test_an_actor_moves_in_rounds_and_each_carries_what_changed(node, other, process):
    for id, memory, changes in (("first", MEMORY, len(MEMORY)), ("second", NEXT, 2 * PAGE)):
        process.memory = memory
        taken = await node.job(take_draft(id))
        fetched = await other.job(fetch_draft(taken, node))
        assert (taken.state, fetched.state, process.frozen) == ("Done", "Done", False)
        assert changes < taken.new_bytes == fetched.new_bytes == fetched.done_bytes < changes + MIB // 4
        for each in (node, other):
            assert {id: copy.state for id, copy in each.copies.items()} == {id: "Cached"}
    received = other.metric("unpin_transfer_received_bytes_total", source="peer")
    process.memory = changed(NEXT, 9)
    await node.pause()
    await node.run_is("one", state="Paused")
    copy = await other.fetched(node.copies["one"], node)
    assert other.metric("unpin_transfer_received_bytes_total", source="peer") - received < 10 * PAGE
    assert node.on_disk() == other.on_disk() == ["copies/team.one"]
    assert (await other.running(restore_run(copy))).memory == process.memory
    assert other.metric("unpin_drafts_total", outcome="done") == 2


async def test_a_draft_is_never_restored_and_after_a_restart_is_not_served(node, other, process):
    await node.restart(cache_bytes=64 * MIB)
    taken = await node.job(take_draft())
    await other.job(fetch_draft(taken, node))
    await other.send(restore_run(other.copies["draft"]))
    await other.run_is("two", state="Ended", cause="CopyUnusable")
    await other.send(delete_copy("draft", keep_cached=True))
    await node.restart()
    assert node.copies["draft"].state == "Cached"
    assert "no such copy" in (await other.job(fetch_draft(taken, node))).message


@pytest.mark.parametrize("event", ["pause", "stop", "exit", "deletion"])
async def test_a_draft_that_hangs_is_cancelled_and_holds_up_nothing(node, process, event):
    await node.restart(concurrent_checkpoints=1)
    node.engine.hold("after draft")
    await node.send(take_draft())
    await node.engine.reached("after draft")
    match event:
        case "pause":
            await node.pause()
            await node.run_is("one", state="Paused")
        case "stop":
            await node.send(StopRun(namespace=NAMESPACE, id="one", actor="alice"))
        case "exit":
            process.end()
        case "deletion":
            await node.send(delete_copy("draft"))
    await node.job_is("draft", state="Failed")
    assert not [path for path in node.on_disk() if "draft" in path]


async def test_no_draft_is_taken_of_a_run_that_is_unknown_or_pausing(node, process):
    node.engine.hold("checkpoint_changes")
    await node.pause()
    for id in ("one", "unknown"):
        assert "is not running" in (await node.job(take_draft(f"of-{id}", id))).message


@pytest.mark.parametrize("step", ["checkpoint_changes", "after checkpoint_changes"])
async def test_a_base_that_is_deleted_in_mid_pause_only_costs_time(node, process, step):
    await node.job(take_draft())
    held = node.engine.hold(step)
    await node.pause()
    await node.engine.reached(step)
    await node.send(delete_copy("draft"))
    held.set()
    await node.run_is("one", state="Paused")
    assert (await node.running(restore_run(node.copies["one"]))).memory == MEMORY


async def test_a_draft_respects_the_watermark_and_gives_way_to_a_pause(on_small_disk):
    node = await incremental(on_small_disk(), keep_free_percent=50, floor_bytes=MIB)
    process = await node.running()
    process.memory = noise(20 * MIB)
    assert "disk is full" in (await node.job(take_draft("large"))).message
    process.memory = MEMORY
    assert (await node.job(take_draft())).state == "Done"
    process.memory = noise(27 * MIB, 1)
    await node.pause()
    await node.run_is("one", state="Paused")
    await eventually(lambda: node.on_disk() == ["copies/team.one"])


async def test_a_pause_waits_for_the_room_of_the_draft_that_it_cancels(on_small_disk, monkeypatch):
    def discard_slowly(store, namespace, id, discard=Store.discard):
        time.sleep(0.3 if id == "draft" else 0)
        discard(store, namespace, id)

    monkeypatch.setattr(Store, "discard", discard_slowly)
    node = await incremental(on_small_disk(), keep_free_percent=1, floor_bytes=MIB)
    (await node.running()).memory = noise(18 * MIB)
    node.engine.hold("after draft")
    await node.send(take_draft())
    await node.engine.reached("after draft")
    await node.pause()
    await node.run_is("one", state="Paused")


async def test_an_actor_that_grows_after_its_start_is_reported_before_the_regular_measurement(
    node, monkeypatch
):
    monkeypatch.setattr("unpin.agent.upkeep.FOOTPRINT_SECONDS", 3600)
    await node.restart()
    process = await node.running(start_run())
    await eventually(lambda: node.agent.runs._node.room._footprints)
    process.memory = MEMORY
    await node.run_is("one", large_bytes=8 * MIB)


def test_the_reported_size_rises_at_once_and_falls_only_well_below_a_step():
    reported, seen = 0, []
    for footprint in (63, 64, 63, 65, 63, 49, 47, 1025, 1000, 700):
        seen.append(reported := large_bytes(footprint, 64, reported))
    assert seen == [0, 64, 64, 128, 128, 128, 0, 2048, 2048, 1024]


async def test_a_run_from_before_an_upgrade_keeps_the_format_that_its_origin_names(
    node, process, monkeypatch
):
    upgraded = node.engine.machine().but(snapshot_format=3)
    monkeypatch.setattr(node.engine, "machine", lambda: upgraded)
    monkeypatch.setattr(node.engine, "checkpoint_changes", None)
    assert (await node.job(take_draft())).message == "this node takes no drafts"
    assert (
        await node.job(CheckpointRun(namespace=NAMESPACE, id="taken", run="one", attempt=1))
    ).state == "Done"
