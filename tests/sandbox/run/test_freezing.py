"""Nothing runs between a snapshot's moment and the kill or thaw, nor before a restore is allowed."""

import asyncio
import os
import resource
import signal
import subprocess
import threading
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from tests.sandbox.actors import RESTLESS, Actor, eventually
from unpin.sandbox.criu.engine import CriuEngine
from unpin.sandbox.engine import LaunchFailed, WorkerUnusable
from unpin.sandbox.linux.process import Process
from unpin.sandbox.run.lifecycle import init_of

each_freezer = pytest.mark.parametrize("paths", ["v1", "v2"], indirect=True)


@pytest.fixture
async def clock(engine, worker, tmp_path):
    """Another actor. By the time that it has ticked, one that could run would have."""
    return await Actor(engine, tmp_path, "clock").start(worker(), *RESTLESS)


@contextmanager
def signalled(pod, number=signal.SIGCONT):
    """Every process of the pod's actors gets the signal without rest."""
    done = threading.Event()

    def send():
        while not done.wait(0.001):
            for pid in pod.pids(""):
                with suppress(OSError):
                    if len((process := Process(int(pid))).status["NSpid"]) > 2:
                        process.send(number)

    (thread := threading.Thread(target=send)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def state(process):
    return Process(process.pid).status["State"][0]


def cgroups(run):
    return [process.lines("cgroup") for process in init_of(run.home).family()]


def frozen_cgroups(pod):
    return [
        path
        for top in ("", "*/")
        for path in Path("/sys/fs/cgroup").glob(f"{top}unpin-test-{pod.id}/**/unpin-frozen-*")
    ]


@each_freezer
async def test_no_signal_lets_an_actor_run_past_its_snapshot(actor, worker, clock, tmp_path):
    await (await actor.start(pod := worker(), *RESTLESS)).keeps_ticking()
    for round_ in range(5):
        with signalled(pod):
            await actor.engine.checkpoint(actor.run, snapshot := tmp_path / f"snapshot{round_}")
            frozen_at = actor.ticks()
            await clock.keeps_ticking()
            await actor.engine.kill(actor.run)
            assert actor.ticks() == frozen_at
            assert not frozen_cgroups(pod)
            await actor.resume(pod, snapshot)
        await actor.keeps_ticking()  # it ends if its files are ahead of its memory


async def test_a_timer_alone_does_not_let_an_actor_run_past_its_snapshot(actor, worker):
    await (await actor.start(pod := worker(restricted=True), *RESTLESS)).keeps_ticking()
    for _ in range(5):
        await actor.move(pod)
        await actor.keeps_ticking()


@each_freezer
async def test_only_that_actor_is_frozen_and_it_keeps_its_slot(engine, worker, tmp_path):
    pod = worker()
    alice, bob = [await Actor(engine, tmp_path, slot=n, slots=2).start(pod, *RESTLESS) for n in range(2)]
    await alice.keeps_ticking()
    before = cgroups(alice.run)

    await engine.checkpoint(alice.run, tmp_path / "snapshot")
    frozen_at = alice.ticks()
    await bob.move(pod)  # which needs the idle process to reap it
    await bob.keeps_ticking()
    assert (await engine.execute(bob.run, ["true"], 10)).status == 0
    with pytest.raises(WorkerUnusable, match="taken"):
        await Actor(engine, tmp_path, slot=0, slots=2).start(pod)
    assert alice.ticks() == frozen_at

    await engine.thaw(alice.run)
    await alice.keeps_ticking()
    assert (cgroups(alice.run), frozen_cgroups(pod)) == (before, [])


@each_freezer
async def test_a_worker_can_be_killed_with_a_frozen_actor_and_no_agent(actor, worker, tmp_path):
    await (await actor.start(pod := worker(), *RESTLESS)).keeps_ticking()
    await actor.engine.checkpoint(actor.run, tmp_path / "snapshot")
    frozen_at = actor.ticks()

    await asyncio.to_thread(pod.remove)

    assert (await actor.engine.wait(actor.run)).worker_lost
    assert actor.ticks() == frozen_at


@each_freezer
async def test_a_frozen_actor_ends_whole_when_its_init_is_killed(actor, worker, tmp_path):
    await (await actor.start(pod := worker(), *RESTLESS)).keeps_ticking()
    await actor.engine.checkpoint(actor.run, tmp_path / "snapshot")
    frozen_at = actor.ticks()

    init_of(actor.run.home).send(signal.SIGKILL)

    await asyncio.wait_for(actor.engine.wait(actor.run), 20)
    assert actor.ticks() == frozen_at
    await (await actor.start(pod)).pause()
    assert not frozen_cgroups(pod)


@each_freezer
@pytest.mark.parametrize("victim", [0, 1])
async def test_the_oom_killer_can_end_a_frozen_process(actor, worker, tmp_path, victim):
    await (await actor.start(pod := worker(memory=128 << 20), *RESTLESS)).keeps_ticking()
    await actor.engine.checkpoint(actor.run, tmp_path / "snapshot")
    frozen_at, family = actor.ticks(), list(init_of(actor.run.home).family())
    for process in (Process(pod.pid), *family):
        (process.proc / "oom_score_adj").write_text("0")
    (family[victim].proc / "oom_score_adj").write_text("1000")

    await asyncio.to_thread(pod.execute, "echo 0 >/proc/self/oom_score_adj; exec tail /dev/zero", check=False)

    assert await asyncio.to_thread(family[victim].ended, 20)
    await actor.engine.kill(actor.run)
    assert actor.ticks() == frozen_at


@each_freezer
async def test_a_job_that_the_actor_stopped_stays_stopped(actor, worker, tmp_path):
    await actor.start(pod := worker())
    await actor.ask("job = subprocess.Popen(['sleep', '600']); job.send_signal(19)\nos.waitpid(job.pid, 2)")

    async def stopped():
        return state(list(init_of(actor.run.home).family())[2]) == "T"

    await actor.engine.checkpoint(actor.run, tmp_path / "snapshot")
    await actor.engine.thaw(actor.run)
    await eventually(stopped)
    await actor.move(pod)
    await eventually(stopped)
    assert await actor.ask("job.send_signal(18); job.terminate()\njob.wait()") == -signal.SIGTERM


async def test_an_actor_that_the_first_release_left_stopped_is_thawed(actor, worker):
    await actor.start(worker())
    await actor.ask("0")
    for process in init_of(actor.run.home).family():
        process.send(signal.SIGSTOP)
        await eventually(lambda process=process: asyncio.sleep(0, state(process) == "T"))
    await actor.engine.thaw(actor.run)
    assert await actor.ask("6 * 7") == 42


@each_freezer
async def test_a_command_that_an_earlier_agent_left_behind_is_ended(actor, worker, tmp_path):
    await actor.start(pod := worker())
    await actor.ask("0")
    enter = ["nsenter", f"--target={init_of(actor.run.home).pid}", "--pid", "--mount"]
    command = await asyncio.create_subprocess_exec(
        *enter, "sh", "-c", "echo; exec sleep 600", stdout=subprocess.PIPE
    )
    await command.stdout.readline()
    (left,) = Process(command.pid).children()
    pod.cgroup("cgroup.procs").write_text(str(left))

    await actor.engine.checkpoint(actor.run, tmp_path / "snapshot")

    assert await asyncio.wait_for(command.wait(), 20) == -signal.SIGKILL


@pytest.mark.parametrize("outcome", ["allowed", "refused", "CRIU is killed"])
async def test_a_restored_actor_runs_only_once_it_is_allowed(engine, actor, worker, clock, outcome):
    await (await actor.start(pod := worker(), *RESTLESS)).keeps_ticking()
    snapshot, launch = await actor.pause(), actor.launch(pod)
    saved = actor.ticks()

    async def restored():
        with suppress(OSError):
            processes = [Process(int(pid)) for pid in pod.pids("")]
            return [each for each in processes if os.readlink(each.proc / "exe") == "/.unpin-init"]

    async def decide():
        (init,) = await eventually(restored)
        await clock.keeps_ticking(100)
        assert actor.ticks(launch.home) == saved
        if outcome == "refused":
            raise LaunchFailed("refused")
        if outcome == "CRIU is killed":
            Process(int(init.status["PPid"][0])).kill()

    with signalled(pod):
        restoring = engine.restore(launch, asyncio.sleep(0, snapshot), decide)
        if outcome == "allowed":
            actor.run = await restoring
            await actor.keeps_ticking()
            return
        with pytest.raises(LaunchFailed):
            await restoring
    assert (await restored(), actor.ticks(launch.home)) in [([], saved), (None, saved)]


@contextmanager
def few_descriptors(count):
    """Processes that start in this block may have only so many files open."""
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (count, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


@each_freezer
@pytest.mark.parametrize("paused", [False, True])
async def test_an_actor_with_more_processes_than_the_agent_has_descriptors(paths, worker, tmp_path, paused):
    async with AsyncExitStack() as stack:
        with few_descriptors(150):  # CRIU needs 128
            engine = await stack.enter_async_context(CriuEngine(paths))
        actor = await Actor(engine, tmp_path).start(pod := worker())
        await actor.ask("jobs = [os.posix_spawnp('sleep', ['sleep', '600'], {}) for _ in range(160)]\n0")
        if paused:
            await actor.move(pod)
            assert await actor.ask("import resource\nresource.getrlimit(resource.RLIMIT_NOFILE)") == [
                900,
                1000,
            ]

        await engine.kill(actor.run)

        assert not await engine.alive(actor.run)
        assert not frozen_cgroups(pod)
