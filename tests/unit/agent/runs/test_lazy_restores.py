"""The agent's part in a lazy restore, with real stores and transfers. The engine reads what it is told to."""

import asyncio
from pathlib import Path

import pytest

from tests.support.agents import eventually, fetch_copy, flip_a_byte, restore_run, start_run
from tests.support.lazy_engine import LazyFake
from tests.unit.store.trees import MIB, noise
from unpin.agent.runs import lazy as lazy_step
from unpin.api.agent import Priority
from unpin.sandbox.engine import LaunchFailed, Loading

MEMORY = noise(24 * MIB + 5000)
LAST = 23


def pages_of(copy):
    return Path(copy.path, "pages.img")


@pytest.fixture
async def lazy(new_node):
    node = new_node()
    node.engine = LazyFake()
    return await node.up(lazy_restore_from=8 * MIB, background_bandwidth=4 * MIB)


async def test_a_large_actor_is_reported_as_loading_until_its_memory_is_in_also_after_a_restart(lazy):
    await lazy.running(restore_run(await lazy.snapshot(MEMORY)))
    assert all(map(lazy.engine.has, range(LAST + 1)))
    await lazy.restart()
    await lazy.run_is("two", state="Running", loading=True)
    lazy.engine.load = None
    await lazy.run_is("two", state="Running", loading=False)


@pytest.mark.parametrize(("size", "lazy_from"), [(7 * MIB, 8 * MIB), (len(MEMORY), 0)])
async def test_a_small_actor_is_restored_eagerly_and_so_is_any_if_the_flag_is_zero(lazy, size, lazy_from):
    await lazy.restart(lazy_restore_from=lazy_from)
    assert (await lazy.running(restore_run(await lazy.snapshot(MEMORY[:size])))).memory == MEMORY[:size]
    assert not lazy.runs["two"].loading


async def test_damage_outside_the_deferred_chunks_is_found_before_the_restore(lazy):
    copy = await lazy.snapshot(MEMORY)
    pages_of(copy).write_bytes(MEMORY[:-4] + b"four")
    await lazy.send(restore_run(copy))
    await lazy.run_is("two", state="Ended", cause="CopyUnusable", ran=False)
    assert (lazy.copies["one"].state, "restore_lazily" in lazy.engine.calls) == ("Damaged", False)


async def test_a_chunk_that_the_loader_cannot_use_has_the_copy_marked_and_a_repair_brings_it(lazy, node):
    copy = await lazy.snapshot(MEMORY)
    await node.fetched(copy, lazy)
    flip_a_byte(pages_of(copy))
    await lazy.running(restore_run(copy))
    assert not lazy.engine.has(12)
    lazy.engine.load = Loading(MIB, is_waiting=True)
    await lazy.copy_is("one", state="Damaged")
    await lazy.fetched(copy, node)
    assert lazy.engine.has(12)


async def test_a_copy_is_restorable_before_its_memory_has_come_and_what_is_wanted_comes_first(lazy, node):
    copy = await node.snapshot(MEMORY)
    await lazy.send(fetch_copy(copy, node.source))
    await lazy.copy_is("one", state="Transferring", is_restorable=True)
    await lazy.running(restore_run(copy))
    assert lazy.engine.snapshot.is_arriving
    assert (lazy.engine.snapshot.places[0] / "pages.img").read_bytes()[-5000:] == MEMORY[-5000:]

    lazy.engine.load = Loading(len(MEMORY), is_waiting=True, urgent=(LAST, 10**6))
    await eventually(lambda: lazy.engine.has(LAST))
    assert not lazy.engine.has(LAST - 1)
    await lazy.fetched(copy, node, priority=Priority.RESUME)
    assert pages_of(lazy.copies["one"]).read_bytes() == MEMORY


async def test_another_source_takes_over_in_mid_load(lazy, node, other):
    copy = await node.snapshot(MEMORY)
    await other.fetched(copy, node)
    await lazy.send(fetch_copy(copy, node.source, other.source))
    await lazy.copy_is("one", is_restorable=True)
    await lazy.running(restore_run(copy))
    await node.down()
    lazy.engine.load = Loading(len(MEMORY), is_waiting=True, urgent=(LAST,))
    await eventually(lambda: lazy.engine.has(LAST))


async def test_after_a_lazy_restore_has_failed_the_next_is_eager(lazy):
    copy = await lazy.snapshot(MEMORY)
    lazy.engine.failing["restore_lazily"] = LaunchFailed("no userfaultfd for you")
    await lazy.send(restore_run(copy))
    ended = await lazy.run_is("two", state="Ended", cause="CopyUnusable", ran=False)
    assert "no userfaultfd for you" in ended.message
    assert (await lazy.running(restore_run(copy, "three"))).memory == MEMORY
    assert lazy.metric("unpin_lazy_restore_failures_total") == 1


async def test_a_pause_that_waits_for_a_load_takes_no_other_actors_turn(lazy):
    await lazy.restart(concurrent_checkpoints=1)
    await lazy.running(restore_run(await lazy.snapshot(MEMORY)))
    await lazy.running(start_run("three", "bob"))
    await lazy.pause("two")
    await lazy.pause("three")
    await lazy.run_is("three", state="Paused")
    assert lazy.runs["two"].state == "Pausing"
    lazy.engine.load = None
    await lazy.run_is("two", state="Paused")


async def test_an_agent_that_is_leaving_fetches_on_for_a_pause_and_goes_once_the_load_stalls(
    lazy, node, monkeypatch
):
    copy = await node.snapshot(MEMORY)
    await lazy.send(fetch_copy(copy, node.source))
    await lazy.copy_is("one", is_restorable=True)
    process = await lazy.running(restore_run(copy))
    await lazy.pause("two")
    leaving = asyncio.create_task(lazy.down())
    await eventually(lambda: lazy.agent is None)
    lazy.engine.load = Loading(MIB, is_waiting=True, urgent=(LAST,))
    await eventually(lambda: lazy.engine.has(LAST))
    monkeypatch.setattr(lazy_step, "_STALLED_AFTER", 0)
    await asyncio.wait_for(leaving, 10)
    assert process.ending is None


async def test_a_fetch_that_a_running_actor_depends_on_does_not_queue(lazy, node):
    copy, other = await node.snapshot(MEMORY), await node.snapshot(MEMORY[::-1], "other")
    await lazy.restart(concurrent_copies=1, background_bandwidth=MIB)
    await lazy.send(fetch_copy(copy, node.source))
    await lazy.copy_is("one", is_restorable=True)
    await lazy.running(restore_run(copy))
    await lazy.restart()
    for each in (other, copy):
        await lazy.send(fetch_copy(each, node.source))
    await lazy.copy_is("one", state="Transferring", is_restorable=True)
    assert lazy.copies["other"].state == "Transferring"


@pytest.mark.parametrize("kind", ["livenessProbe", "startupProbe"])
async def test_no_probe_kills_an_actor_whose_memory_is_loading(lazy, kind):
    lazy.engine.exec_status["check"] = 1
    probe = {"exec": {"command": ["check"]}, "periodSeconds": 1, "failureThreshold": 1}
    copy = await lazy.snapshot(MEMORY)
    process = await lazy.running(restore_run(copy, container={"command": ["count"], kind: probe}))
    await asyncio.sleep(1.5)
    assert process.ending is None
    lazy.engine.load = None
    assert "probe failed" in (await lazy.run_is("two", state="Ended")).message
