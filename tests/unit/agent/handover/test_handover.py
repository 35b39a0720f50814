"""A node whose disk is full to the last block pauses an actor onto a peer."""

import asyncio
import os

import pytest

from tests.support.agents import (
    NAMESPACE,
    delete_copy,
    eventually,
    fetch_copy,
    origin,
    restore_run,
    start_run,
)
from tests.unit.agent.disks import empty, fill, kept_full
from tests.unit.store.trees import MIB, noise
from unpin.agent.handover import handover
from unpin.agent.handover.memory import KEPT_BYTES, Claim, available_bytes
from unpin.agent.runs.records import Records
from unpin.api.agent import CloneCopy, FinishHandover, Priority, StopRun
from unpin.sandbox.engine import CheckpointFailed, SandboxError

MEMORY = noise(2 * MIB)
FINISH = FinishHandover(namespace=NAMESPACE, id="one", snapshot="moved")


@pytest.fixture
async def full(on_small_disk):
    node = await on_small_disk().up(floor_bytes=MIB)
    for id, actor in (("one", "alice"), ("bobs", "bob")):
        (await node.running(start_run(id, actor))).memory = MEMORY
    fill(node.root)
    return node


@pytest.fixture
def process(full):
    return full.engine.processes["one"]


async def offered(node, id="one", snapshot="moved", attempt=1):
    await node.pause(id, attempt, hand_over=snapshot)
    return await node.copy_is(snapshot, state="InMemory")


async def memory_is_freed(node):
    await node.until(lambda: not node.copies)
    await eventually(lambda: not list(node.handovers.glob("*")))


async def runs_on(node, cause, attempt=1):
    run = await node.run_is("one", state="Running", pause_attempt=attempt, lacks_room=False, handed_over=None)
    process = node.engine.processes["one"]
    assert cause in run.pause_error
    assert (process.frozen, process.ending) == (False, None)
    await memory_is_freed(node)


def allow(node, mebibytes):
    """Claims are held to this."""
    node.available_memory = KEPT_BYTES + 2 * mebibytes * MIB


class TestFinishing:
    @pytest.mark.parametrize("kind", ["tmpfs", "ext4"])
    async def test_the_actor_moves_whole_while_another_process_takes_every_freed_block(
        self, on_small_disk, other, kind
    ):
        node = await on_small_disk(kind).up(floor_bytes=MIB)
        process = await node.running(start_run(container={"command": ["count"], "args": ["x" * 5000]}))
        process.memory = MEMORY
        with kept_full(node.root):
            await node.pause()
            await node.run_is("one", state="Running", lacks_room=True)
            copy = await offered(node, attempt=2)
            assert (copy.origin, copy.size_bytes, copy.path) == (origin(), len(MEMORY), "")
            await other.fetched(copy, node, vital=True)
            assert (node.runs["one"].state, process.frozen, process.ending) == ("Pausing", True, None)
            await node.send(FINISH)
            await node.run_is("one", state="Paused", handed_over="moved", pause_error="", lacks_room=False)
            assert process.frozen and process.ending
            await memory_is_freed(node)
            await node.restart()
            assert (node.runs["one"].state, node.runs["one"].handed_over) == ("Paused", "moved")
        assert (await other.running(restore_run(copy))).memory == MEMORY

    async def test_the_copy_stays_until_the_actor_is_dead_and_nothing_then_calls_it_off(self, full, process):
        await offered(full)
        killing = full.engine.hold("kill")
        await full.send(FINISH)
        await full.engine.reached("kill")
        await full.pause(attempt=2)
        deleting = asyncio.create_task(full.send(delete_copy("moved")))
        assert not (await asyncio.wait([deleting], timeout=0.2))[0]
        assert (full.runs["one"].state, full.copies["moved"].state) == ("Pausing", "InMemory")
        killing.set()
        await deleting
        assert (full.runs["one"].handed_over, full.copies, process.frozen) == ("moved", {}, True)

    async def test_a_kill_that_fails_is_tried_again_and_the_actor_never_thaws(self, full, process):
        await offered(full)
        full.engine.failing["kill"] = SandboxError("stuck in the kernel")
        await full.send(FINISH)
        await full.run_is("one", state="Paused", handed_over="moved")
        assert process.ending and "thaw" not in full.engine.calls

    async def test_an_actor_that_is_killed_while_it_waits_still_moves(self, full, process, other):
        copy = await offered(full)
        process.end("the worker's grace ended", worker_lost=True)
        await other.fetched(copy, full)
        await full.send(FINISH)
        await full.run_is("one", state="Paused", handed_over="moved")

    async def test_a_finish_that_is_early_late_or_for_another_snapshot_does_nothing(self, full):
        dumping = full.engine.hold("after checkpoint")
        await full.pause(hand_over="moved")
        await full.engine.reached("after checkpoint")
        await full.send(FINISH)
        dumping.set()
        await full.copy_is("moved", state="InMemory")
        await full.send(FINISH.but(snapshot="another"))
        await full.send(delete_copy("moved"))
        await full.send(FINISH)
        await runs_on(full, "deleted")

    async def test_nothing_is_restored_or_cloned_from_memory(self, full):
        copy = await offered(full)
        empty(full.root)
        await full.send(restore_run(copy, origin=origin("carol"), worker_uid="another"))
        await full.run_is("two", cause="CopyUnusable", ran=False)
        job = await full.job(CloneCopy(namespace=NAMESPACE, id="clone", original="moved", attempt=1))
        assert job.state == "Failed" and "no copy" in job.message
        assert (full.copies["moved"].state, full.on_disk()) == ("InMemory", [])


class TestCallingOff:
    async def test_a_deletion_has_ended_it_on_return_and_the_copy_is_served_no_more(self, full, other):
        copy = await offered(full)
        await full.send(delete_copy("moved", keep_cached=True))
        assert (full.runs["one"].state, full.copies) == ("Running", {})
        await runs_on(full, "deleted")
        await other.send(fetch_copy(copy, full.source))
        assert "no such copy" in (await other.copy_is("moved", state="Failed")).message

    async def test_a_stop_kills_the_actor_without_a_thaw(self, full, process):
        await offered(full)
        await full.send(StopRun(namespace=NAMESPACE, id="one", actor="alice"))
        run = full.runs["one"]
        assert (run.cause, run.handed_over, process.frozen) == ("Stopped", None, True)
        assert "stopped" in run.pause_error and process.ending
        await memory_is_freed(full)

    async def test_the_self_fence_does_not_wait_for_it(self, full, process):
        await offered(full)
        await full.agent.runs.fence("the Node was deleted", 600)
        run = await full.run_is("one", cause="WorkerLost", handed_over=None)
        assert "Node was deleted" in run.message and process.ending
        await memory_is_freed(full)

    async def test_an_agent_that_leaves_lets_the_actor_run_on(self, full, process):
        await offered(full)
        await full.down()
        assert not process.frozen
        await full.up()
        await runs_on(full, "shut down")

    async def test_it_ends_when_no_peer_reads(self, full, monkeypatch):
        monkeypatch.setattr(handover, "HANDOVER_IDLE_SECONDS", 0.05)
        await full.pause(hand_over="moved")
        await runs_on(full, "no other node read")

    async def test_a_peer_that_reads_puts_that_off(self, full, other):
        copy = await offered(full)
        [waiting] = full.agent.runs._find((NAMESPACE, "one")).handovers
        began = waiting._last_read
        await other.fetched(copy, full, priority=Priority.RESUME)
        assert waiting._last_read > began

    async def test_a_dump_that_fails_names_its_cause(self, full):
        full.engine.failing["checkpoint"] = CheckpointFailed("an open device")
        await full.pause(hand_over="moved")
        await runs_on(full, "an open device")

    async def test_a_newer_attempt_replaces_it(self, full):
        await offered(full)
        await offered(full, snapshot="again", attempt=2)
        await full.send(FINISH)
        assert (list(full.copies), full.runs["one"].pause_error) == (["again"], "")
        empty(full.root)
        await full.pause(attempt=3)
        await full.run_is("one", state="Paused", handed_over=None)
        assert list(full.copies) == ["one"]

    async def test_it_is_not_answered_by_the_failure_of_an_older_attempt(self, full):
        empty(full.root)
        dumping = full.engine.hold("checkpoint")
        await full.pause()
        await full.engine.reached("checkpoint")
        await full.pause(attempt=2, hand_over="moved")
        full.engine.failing["checkpoint"] = CheckpointFailed("an open device")
        dumping.set()
        await full.copy_is("moved", state="InMemory")


class TestAnAgentThatIsKilled:
    @pytest.mark.parametrize("step", ["checkpoint", "after checkpoint"])
    async def test_in_the_dump_it_thaws_the_actor(self, full, step):
        full.engine.hold(step)
        await full.pause(hand_over="moved")
        await full.engine.reached(step)
        await full.crash()
        await full.up()
        await runs_on(full, "interrupted")

    @pytest.mark.parametrize("told_to_finish", [False, True])
    async def test_before_the_intent_is_recorded_it_thaws_the_actor(
        self, full, process, other, monkeypatch, told_to_finish
    ):
        await other.fetched(await offered(full), full)
        with monkeypatch.context() as patch:
            if told_to_finish:
                patch.setattr(Records, "save", lambda *_: asyncio.Event().wait())
                await full.send(FINISH)
            await full.crash()
        assert (process.frozen, process.ending) == (True, None)
        await full.up()
        await full.send(FINISH)
        await runs_on(full, "interrupted")

    @pytest.mark.parametrize("step", ["kill", "after kill"])
    @pytest.mark.parametrize("comes_back", ["up", "reboot"])
    async def test_after_that_it_finishes(self, full, process, step, comes_back):
        await offered(full)
        full.engine.hold(step)
        await full.send(FINISH)
        await full.engine.reached(step)
        await full.crash()
        fill(full.root)
        await getattr(full, comes_back)()
        assert (full.runs["one"].state, full.runs["one"].handed_over, full.copies) == ("Paused", "moved", {})
        assert process.frozen and (process.ending or comes_back == "reboot")

    async def test_the_next_one_frees_the_memory_that_it_left(self, full):
        await full.down()
        full.handovers.mkdir()
        Claim(full.handovers / "left", MIB, is_all=False).mount()
        (full.handovers / "left" / "pages.img").write_bytes(b"secret")
        await full.up()
        assert not list(full.handovers.iterdir())


class TestMemory:
    async def test_an_actor_that_cannot_fit_is_refused_and_never_frozen(self, full):
        allow(full, 5)
        await full.pause(hand_over="moved")
        await runs_on(full, "too little memory")
        assert "checkpoint" not in full.engine.calls

    async def test_one_with_large_files_gets_more_at_a_second_try(self, full, process, monkeypatch):
        monkeypatch.setattr(handover, "USUAL_EXTRA_BYTES", 4 * MIB)
        process.files = noise(10 * MIB)
        assert (await offered(full)).size_bytes == 12 * MIB

    async def test_one_whose_files_cannot_fit_is_held_to_the_bound(self, full, process):
        allow(full, 10)
        process.files = noise(10 * MIB)
        await full.pause(hand_over="moved")
        await runs_on(full, "too little memory")

    async def test_those_that_fit_together_do_not_wait(self, full):
        await offered(full)
        await offered(full, "bobs", "second")
        assert full.copies["moved"].state == "InMemory"

    @pytest.mark.parametrize("called_off", [False, True])
    async def test_others_wait_their_turn_unfrozen_and_hold_up_no_pause(self, full, called_off):
        empty(full.root)
        await full.restart(concurrent_checkpoints=1)
        allow(full, 7)
        await offered(full, "bobs", "first")
        await full.pause(hand_over="moved")
        await full.running(start_run("carols", "carol"))
        await full.pause("carols")
        await full.run_is("carols", state="Paused")
        assert (full.runs["one"].state, full.engine.processes["one"].frozen) == ("Pausing", False)
        if called_off:
            await full.send(delete_copy("moved"))
            assert full.runs["one"].state == "Running" and "deleted" in full.runs["one"].pause_error
        else:
            await full.send(FINISH.but(id="bobs", snapshot="first"))
            await full.copy_is("moved", state="InMemory")

    @pytest.mark.parametrize(
        ("membership", "files", "expected"),
        [
            ("0::/", {"memory.max": "max", "memory.current": "9"}, 1000 << 10),
            ("0::/", {"memory.max": "500", "memory.current": "300"}, 230),
            ("0::/pod/agent", {"pod/memory.max": "500", "pod/memory.current": "300"}, 230),
            (
                "4:memory:/pod/agent\n3:cpu:/",
                {"memory/memory.limit_in_bytes": "500", "memory/memory.usage_in_bytes": "300"},
                203,
            ),
        ],
    )
    def test_the_agents_own_limit_counts_too(self, tmp_path, membership, files, expected):
        stat = "active_file 10\ninactive_file 20\ntotal_active_file 1\ntotal_inactive_file 2\n"
        files = {"meminfo": "MemAvailable: 1000 kB\n", "self/cgroup": membership} | files
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
            (tmp_path / name).with_name("memory.stat").write_text(stat)
        assert available_bytes(tmp_path, tmp_path) == expected

    def test_this_machine_has_some(self):
        assert 0 < available_bytes() <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
