import asyncio
import os
import signal
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from tests.sandbox.actors import Actor, eventually
from unpin.sandbox.criu.engine import CriuEngine
from unpin.sandbox.engine import CheckpointFailed, LaunchFailed, SandboxError, WorkerUnusable
from unpin.sandbox.linux.process import Process
from unpin.sandbox.run.lifecycle import init_of


async def test_the_self_test_passes_and_cleans_up(engine, tmp_path):
    await engine.self_test(tmp_path / "scratch")
    assert not (tmp_path / "scratch").exists()


async def test_a_restored_process_without_groups_gets_none_of_the_agents(paths, tmp_path):
    own = os.getgroups()
    os.setgroups([0, 4])
    try:
        async with CriuEngine(paths) as engine:
            await engine.self_test(tmp_path / "scratch")  # which checks each restored thread's groups
    finally:
        os.setgroups(own)


@pytest.mark.parametrize("program", ["/bin/true", "/bin/false", "/missing"])
async def test_the_self_test_fails_without_a_working_criu(paths, tmp_path, program):
    async with CriuEngine(replace(paths, criu=Path(program))) as engine:
        with pytest.raises(SandboxError, match=r"CRIU|cannot run /missing"):
            await engine.self_test(tmp_path / "scratch")


async def test_a_missing_command_is_named_and_frees_the_worker(actor, worker):
    with pytest.raises(LaunchFailed, match='cannot run "pyhton": No such file'):
        await actor.start(pod := worker(), "pyhton")
    await actor.start(pod)
    assert await actor.ask("os.getcwd()") == "/srv/app"


async def test_a_command_that_dies_as_the_checkpoint_begins_leaves_no_snapshot(actor, worker, tmp_path):
    await actor.start(worker(), "sleep", "600")
    init, command = init_of(actor.run.home).family()
    init.send(signal.SIGSTOP)  # as CRIU stops it, before it has seen the death
    await eventually(lambda: asyncio.to_thread(lambda: "State:\tT" in (init.proc / "status").read_text()))
    command.kill()

    with pytest.raises(CheckpointFailed, match="has ended"):
        await actor.engine.checkpoint(actor.run, tmp_path / "snapshot")

    assert not (tmp_path / "snapshot").exists()
    assert (await actor.engine.wait(actor.run)).status == -signal.SIGKILL


async def test_an_exit_is_reported_with_its_status_and_output(actor, worker):
    await actor.start(worker(), "sh", "-c", "echo '$(GREETING) $(UNSET) $$(GREETING)' >&2; exit 3")
    ending = await actor.engine.wait(actor.run)
    assert (ending.worker_lost, ending.status) == (False, 3)
    assert ending.message.endswith("status 3; its last output: hello $(UNSET) $(GREETING)")


async def test_a_lost_worker_is_told_from_an_exit(actor, worker):
    await actor.start(pod := worker(), "sleep", "600")
    waiting = asyncio.create_task(actor.engine.wait(actor.run))
    await asyncio.to_thread(pod.remove)
    assert (await waiting).worker_lost
    with pytest.raises(WorkerUnusable, match="not running"):
        await actor.start(pod)


async def test_only_one_of_two_launches_gets_the_slot(engine, worker, tmp_path):
    pod = worker()
    launches = [Actor(engine, tmp_path).start(pod, "sleep", "600") for _ in range(2)]
    results = await asyncio.gather(*launches, return_exceptions=True)
    assert {type(result) for result in results} == {Actor, WorkerUnusable}


async def test_a_new_agent_finds_the_run(paths, engine, worker, tmp_path):
    async with CriuEngine(paths) as earlier:
        actor = await Actor(earlier, tmp_path).start(worker())
        await actor.ask("word = 'kept'\n0")
    actor.engine = engine
    assert await engine.find(actor.run.home) == actor.run
    assert await engine.find(tmp_path / "unknown") is None
    await actor.move(worker())
    assert await actor.ask("word") == "kept"
    await engine.discard(actor.run.home)
    assert not await engine.alive(actor.run)


async def test_output_reaches_the_current_worker_and_a_bounded_log(actor, worker):
    await actor.start(worker(restricted=True))
    await actor.ask("0")
    await actor.move(pod := worker(restricted=True))
    await actor.ask("print('x' * 3_000_000, flush=True)\nPath('/dev/stderr').write_text('the end')")
    await actor.logged("the end")
    assert actor.run.log.stat().st_size <= 1 << 20

    async def shown():
        return pod.output().endswith("x" * 3_000_000 + "\nthe end")

    await eventually(shown)


async def test_commands_report_their_status_and_are_killed_when_late(actor, worker):
    await actor.start(worker(), "sleep", "600")
    execute = actor.engine.execute
    result = await execute(actor.run, ["sh", "-c", "echo $(GREETING) $PWD; exit 5"], 10)
    assert (result.status, result.output) == (5, "hello /srv/app\n")
    assert (await execute(actor.run, ["missing"], 10)).status == 127
    with pytest.raises(TimeoutError):
        await execute(actor.run, ["sh", "-c", "tail -f /dev/null & tail -f /dev/null"], 0.3)
    assert "tail" not in (await execute(actor.run, ["sh", "-c", "cat /proc/[0-9]*/comm"], 10)).output


async def test_a_checkpoint_ends_a_command_that_is_under_way(actor, worker):
    await actor.start(worker())
    command = asyncio.create_task(actor.engine.execute(actor.run, ["sh", "-c", "touch /in; sleep 600"], 600))
    await eventually(lambda: actor.ask("os.path.exists('/in')"))
    await actor.move(worker())
    with pytest.raises(SandboxError, match="being checkpointed"):
        await command


async def test_a_worker_outlives_sigterm_until_its_actor_is_gone(actor, worker):
    await actor.start(pod := worker())
    os.kill(pod.pid, signal.SIGTERM)
    assert await actor.ask("6 * 7") == 42
    await actor.pause()
    assert await asyncio.to_thread(pod.runtime.wait, 20) == 0


async def test_a_guard_ignores_signals(paths):
    guard = await asyncio.create_subprocess_exec(paths.init.with_name("unpin-idle"), "hold")

    async def waiting():
        return "sigtimedwait" in await asyncio.to_thread(Path(f"/proc/{guard.pid}/wchan").read_text)

    await eventually(waiting)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        guard.send_signal(number)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(guard.wait(), 0.2)
    guard.kill()
    assert await guard.wait() == -signal.SIGKILL


async def test_a_snapshot_that_fails_its_check_leaves_the_slot_free(engine, actor, worker):
    async def damaged():
        await eventually(lambda: asyncio.to_thread((launch.home / "run.json").exists))  # the worker is ready
        raise ValueError("a flipped byte")

    pod = worker()
    await (await actor.start(pod)).ask("kept = 7\nkept")
    snapshot, launch = await actor.pause(), actor.launch(pod)
    with pytest.raises(ValueError, match="a flipped byte"):
        await engine.restore(launch, damaged(), lambda: asyncio.sleep(0))
    assert await engine.find(launch.home) is None
    await actor.resume(pod, snapshot)
    assert await actor.ask("kept") == 7


async def test_a_restored_actor_stays_stopped_until_it_has_leave_to_run(engine, actor, worker):
    async def states():
        inside = [Process(int(pid)) for pid in pod.pids("")]
        return [each.status["State"][0] for each in inside if len(each.status["NSpid"]) > 2]

    async def stopped():
        with suppress(OSError):  # one of CRIU's helpers has just ended
            return await states() == ["t", "t"]

    async def refuse():
        await eventually(stopped)
        assert not (await asyncio.wait([restoring], timeout=0.2))[0]
        assert await stopped()
        raise ValueError("the disk is full")

    snapshot = await (await actor.start(pod := worker())).pause()
    launch = actor.launch(pod)
    restoring = asyncio.create_task(engine.restore(launch, asyncio.sleep(0, snapshot), refuse))
    with pytest.raises(ValueError, match="the disk is full"):
        await restoring
    assert await engine.find(launch.home) is None
    assert set(await states()) <= {"Z"}
