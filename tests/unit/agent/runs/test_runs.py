import asyncio
import errno
from pathlib import Path

import pytest

from tests.support.agents import MACHINE, NAMESPACE, flip_a_byte, origin, restore_run, start_run
from unpin.agent.runs.supervisor import Supervisor
from unpin.agentclient import AgentRefused
from unpin.api.agent import CancelRun, DeleteCopy, ForgetRun, StopRun
from unpin.sandbox.engine import CheckpointFailed, LaunchFailed, SandboxError, WorkerUnusable
from unpin.store import Store

STOP = StopRun(namespace=NAMESPACE, id="one", actor="alice")
CANCEL = CancelRun(namespace=NAMESPACE, id="one", actor="alice")
FORGET = ForgetRun(namespace=NAMESPACE, id="one")


class TestStarting:
    async def test_a_repeated_start_launches_once(self, node):
        await node.running()
        await node.send(start_run())
        await node.run_is("one", ready=True, was_ready=True, ran=True)
        assert node.engine.calls.count("start") == 1

    @pytest.mark.parametrize(
        ("rival", "message"),
        [
            (start_run("two", "bob", worker_uid="worker-of-alice"), "slot 0"),
            (start_run("two", worker_uid="elsewhere"), "already on this node"),
        ],
    )
    async def test_a_slot_and_an_actor_each_have_one_run(self, node, rival, message):
        node.engine.hold("start")
        await node.send(start_run())
        await node.send(rival)
        assert (node.runs["two"].cause, node.runs["two"].ran) == ("WorkerUnusable", False)
        assert message in node.runs["two"].message

    @pytest.mark.parametrize(
        ("limits", "memory", "storage"),
        [
            ({"cpu": "100m"}, None, 10 << 30),
            ({"memory": "1.5Gi", "ephemeral-storage": "20M"}, 3 << 29, 20_000_000),
            ({"memory": 1000, "ephemeral-storage": "12e6"}, 1000, 12_000_000),
            ({"memory": "1500m", "ephemeral-storage": "0"}, 2, 10 << 30),
        ],
    )
    async def test_the_engine_gets_the_slots_and_the_limits(self, node, limits, memory, storage):
        await node.running(start_run(slots=4, container={"command": ["c"], "resources": {"limits": limits}}))
        [launch] = node.engine.launches
        assert (launch.slots, launch.memory_limit, launch.storage_limit) == (4, memory, storage)

    async def test_the_engine_gets_the_actors_variables_and_its_record_does_not(self, node):
        await node.running(start_run(env={"KEY": "hunter2"}))
        assert [launch.env for launch in node.engine.launches] == [{"KEY": "hunter2"}]
        assert "hunter2" not in (node.root / "runs" / f"{NAMESPACE}.one.json").read_text()

    @pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
    async def test_a_command_that_is_refused_is_not_quoted(self, node):
        with pytest.raises(AgentRefused, match="KEY") as refusal:
            await node.send(start_run(env={"KEY": ["hunter2"]}))
        assert "hunter2" not in str(refusal.value)

    async def test_a_limit_that_is_no_size_is_named(self, node):
        await node.send(start_run(container={"resources": {"limits": {"memory": "1GB"}}}))
        assert "memory: Value error, '1GB'" in (await node.run_is("one", cause="LaunchFailed")).message

    async def test_nothing_runs_before_its_record_is_on_disk(self, node):
        (node.root / "runs").rmdir()
        await node.send(start_run())
        assert "cannot record" in (await node.run_is("one", cause="WorkerUnusable", ran=False)).message
        assert node.engine.launches == []

    async def test_each_stage_is_timed(self, node):
        await node.running()
        assert set((await node.run_is("one", ready=True)).timings) == {"start", "ready"}
        await node.pause()
        await node.run_is("one", state="Paused")
        await node.send(restore_run(node.copies["one"]))
        assert set((await node.run_is("two", ready=True)).timings) == {"verify", "restore", "ready"}

    async def test_a_worker_has_several_slots(self, node):
        first = await node.running()
        second = await node.running(start_run("two", "bob", worker_uid="worker-of-alice", slot=1))
        assert (first.ending, second.ending) == (None, None)

    @pytest.mark.parametrize(
        ("error", "cause"), [(WorkerUnusable, "WorkerUnusable"), (LaunchFailed, "LaunchFailed")]
    )
    async def test_a_failed_launch_names_its_cause_and_frees_the_slot(self, node, error, cause):
        node.engine.failing["start"] = error("no such file")
        await node.send(start_run())
        await node.run_is("one", state="Ended", cause=cause, message="no such file", ran=False)
        await node.running(start_run("two"))

    async def test_an_unfit_node_starts_nothing_until_its_self_test_passes(self, new_node):
        node = new_node()
        node.engine.failing["self_test"] = SandboxError("old kernel")
        first_try = node.engine.hold("self_test")
        starting = asyncio.create_task(node.up())
        await node.engine.reached("self_test")
        second_try = node.engine.hold("self_test")
        first_try.set()
        await starting
        await node.send(start_run())
        assert node.runs["one"].cause == "WorkerUnusable"
        assert "old kernel" in node.report.unfit
        second_try.set()
        await node.until(lambda: not node.report.unfit)
        await node.running(start_run("two"))


class TestPausing:
    async def test_the_process_dies_only_after_its_snapshot_is_verified(self, node):
        process = await node.running()
        await node.run_is("one", ready=True)
        killing = node.engine.hold("kill")
        await node.pause()
        assert (node.runs["one"].state, node.runs["one"].ready) == ("Pausing", False)
        await node.copy_is("one", state="Verified", origin=origin())
        assert process.ending is None
        killing.set()
        await node.run_is("one", state="Paused", pause_attempt=1)
        assert process.ending

    async def test_a_failed_pause_leaves_it_running_and_needs_a_new_attempt(self, node):
        process = await node.running()
        node.engine.failing["checkpoint"] = CheckpointFailed("an open device")
        await node.pause()
        await node.run_is("one", state="Running", pause_error="an open device", ready=True)
        await node.pause()
        assert (node.runs["one"].state, process.ending) == ("Running", None)
        await node.pause(attempt=2)
        await node.run_is("one", state="Paused", pause_error="", pause_attempt=2)

    async def test_a_snapshot_that_cannot_be_synced_thaws_the_actor(self, node, monkeypatch):
        def full(*_, **__):
            raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(Store, "commit", full)
        process = await node.running()
        await node.pause()
        assert "No space" in (await node.run_is("one", state="Running")).pause_error
        assert (process.frozen, process.ending, node.copies) == (False, None, {})
        assert not list(node.root.rglob("pages.img"))

    async def test_a_pause_during_the_launch_follows_it(self, node):
        launching = node.engine.hold("start")
        await node.send(start_run())
        await node.pause()
        launching.set()
        await node.run_is("one", state="Paused", pause_attempt=1, was_ready=False)

    async def test_a_kill_that_fails_is_tried_again(self, node):
        process = await node.running()
        node.engine.failing["kill"] = SandboxError("stuck in the kernel")
        await node.pause()
        await node.run_is("one", state="Paused")
        assert process.ending

    async def test_a_step_that_keeps_failing_waits_longer_each_time(self, node, monkeypatch):
        rests, kill = [], node.engine.kill

        async def rest(_, seconds):
            rests.append(seconds)

        async def stuck(run):
            if len(rests) < 7:
                raise SandboxError("stuck in the kernel")
            await kill(run)

        monkeypatch.setattr(Supervisor, "_rest", rest)
        await node.running()
        node.engine.kill = stuck
        await node.send(STOP)
        assert rests == [1, 2, 4, 8, 16, 30, 30]


class TestRestoring:
    async def test_the_actor_has_its_memory(self, node):
        copy = await node.snapshot(b"three")
        mirrored = origin(image="mirror/img@sha256:1")
        assert (await node.running(restore_run(copy, origin=mirrored))).memory == b"three"

    async def test_it_does_not_run_if_its_record_cannot_be_synced(self, node, monkeypatch):
        def failing(_):
            raise OSError(errno.EIO, "Input/output error")

        copy = await node.snapshot()
        monkeypatch.setattr("unpin.agent.disk.durable.sync", failing)
        await node.send(restore_run(copy))
        assert "cannot record" in (await node.run_is("two", cause="WorkerUnusable", ran=False)).message
        assert "two" not in node.engine.processes

    async def test_a_flipped_byte_is_never_restored(self, node):
        copy = await node.snapshot()
        flip_a_byte(Path(copy.path, "pages.img"))
        await node.send(restore_run(copy))
        await node.run_is("two", cause="CopyUnusable", ran=False)
        assert node.copies["one"].state == "Damaged"
        assert "pages.img" in node.copies["one"].message

    @pytest.mark.parametrize("wrong", [{"digest": "other"}, {"digest": ""}, {"namespace": "rival"}])
    async def test_only_the_named_copy_is_restored(self, node, wrong):
        await node.send(restore_run(await node.snapshot(), **wrong))
        await node.run_is("two", cause="CopyUnusable", ran=False)
        assert node.copies["one"].state == "Verified"

    @pytest.mark.parametrize(
        ("taken_on", "named"),
        [
            ({"revision": "r0"}, "revision r0"),
            ({"image": "img@sha256:0"}, "image sha256:0"),
            ({"machine": MACHINE.but(architecture="arm64")}, "architecture arm64"),
            ({"machine": MACHINE.but(cpu_features="avx avx512f")}, "lacks: avx512f"),
        ],
    )
    async def test_a_snapshot_must_fit_the_worker(self, node, taken_on, named):
        await node.running(start_run(origin=origin(**taken_on)))
        await node.pause()
        await node.run_is("one", state="Paused")
        await node.send(restore_run(node.copies["one"]))
        assert named in (await node.run_is("two", cause="LaunchFailed", ran=False)).message

    async def test_adopted_files_are_never_restored(self, node):
        await node.down()
        store = Store(node.root, [node.secrets["unpin-agent"]["install.key"]])
        (store.stage(NAMESPACE, "vm") / "pages.img").write_bytes(b"anything")
        copy = store.commit(NAMESPACE, "vm", None)
        await node.up()
        await node.send(restore_run(copy))
        await node.run_is("two", cause="CopyUnusable", ran=False)

    async def test_a_copy_is_not_removed_under_a_restore(self, node):
        copy = await node.snapshot(b"three")
        reading = node.engine.hold("read snapshot")
        await node.send(restore_run(copy))
        await node.engine.reached("read snapshot")
        deleting = asyncio.create_task(node.send(DeleteCopy(namespace=NAMESPACE, id="one")))
        assert not (await asyncio.wait([deleting], timeout=0.2))[0]
        reading.set()
        await deleting
        assert (node.engine.processes["two"].memory, node.copies) == (b"three", {})


class TestEnding:
    @pytest.mark.parametrize(("worker_lost", "cause"), [(False, "Exited"), (True, "WorkerLost")])
    async def test_an_end_is_reported_with_its_cause(self, node, worker_lost, cause):
        (await node.running()).end("status 3", worker_lost)
        await node.run_is("one", state="Ended", cause=cause, message="status 3", ran=True)

    @pytest.mark.parametrize("command", [STOP, CANCEL])
    async def test_a_run_that_was_called_off_can_never_start(self, node, command):
        await node.send(command)
        await node.restart()
        await node.send(start_run())
        assert (node.runs["one"].cause, node.engine.processes) == ("Stopped", {})

    @pytest.mark.parametrize("command", [CANCEL, FORGET])
    async def test_a_running_actor_is_neither_cancelled_nor_forgotten(self, node, command):
        process = await node.running()
        await node.send(command)
        assert (node.runs["one"].state, process.ending) == ("Running", None)

    @pytest.mark.parametrize(("step", "state"), [("start", "Ended"), ("after checkpoint", "Paused")])
    async def test_a_stop_returns_only_when_the_process_is_dead(self, node, step, state):
        held = node.engine.hold(step)
        await node.send(start_run())
        await node.pause()
        await node.engine.reached(step)
        stopping = asyncio.create_task(node.send(STOP))
        assert not (await asyncio.wait([stopping], timeout=0.2))[0]
        held.set()
        await stopping
        assert node.runs["one"].state == state
        assert node.engine.processes["one"].ending

    async def test_forgetting_leaves_only_the_snapshot(self, node):
        await node.snapshot()
        await node.send(STOP)
        assert node.runs["one"].state == "Paused"
        await node.send(FORGET)
        assert (node.runs, list(node.copies), list((node.root / "runs").iterdir())) == ({}, ["one"], [])
