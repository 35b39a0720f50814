"""When the agent's container ends, the runtime kills all that is in its cgroup, and the kubelet all in its pod's."""

import asyncio
import itertools
import os
import shutil
import signal
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from tests.sandbox.actors import RESTLESS, eventually, layer_of
from unpin.sandbox.criu.engine import CriuEngine
from unpin.sandbox.engine import SandboxError
from unpin.sandbox.linux import cgroups
from unpin.sandbox.run.lifecycle import init_of


@pytest.fixture
def own_cgroup(paths):
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    [directory] = cgroups.directories([line for line in lines if ":pids:" in line], paths.cgroups)
    return directory


@pytest.fixture
async def container(own_cgroup):
    (container := own_cgroup / f"pod{uuid.uuid4()}/agent").mkdir(parents=True)
    yield container

    async def removed():
        with suppress(OSError):
            for directory in filter(Path.exists, (container, container.parent)):
                directory.rmdir()
            return True

    await eventually(removed)


@pytest.mark.parametrize("whole_pod", [False, True])
async def test_a_checkpoint_outlives_the_agents_container(
    actor, worker, paths, own_cgroup, container, tmp_path, whole_pod
):
    await actor.start(pod := worker())
    await actor.ask("ballast = os.urandom(32 << 20)\nNone")
    init = init_of(actor.run.home)
    (container / "cgroup.procs").write_text("0")
    async with CriuEngine(paths) as doomed:
        (own_cgroup / "cgroup.procs").write_text("0")
        checkpoint = asyncio.create_task(doomed.checkpoint(actor.run, tmp_path / "snapshot"))
        while "TracerPid:\t0\n" in (init.proc / "status").read_text():
            assert not checkpoint.done()
            await asyncio.sleep(0.001)

        for cgroup in (container, container.parent)[: 1 + whole_pod]:
            for pid in (cgroup / "cgroup.procs").read_text().split():
                os.kill(int(pid), signal.SIGKILL)

        await checkpoint

    assert (tmp_path / "snapshot/sandbox.json").exists()
    await actor.engine.thaw(actor.run)
    await actor.move(pod)
    assert await actor.ask("len(ballast)") == 32 << 20


# The freezer, and how many lines lie between two kills.
SWEEPS = [("v2", 7), *(pytest.param(freezer, 1, marks=pytest.mark.slow) for freezer in ("v1", "v2"))]
DOOMED = Path(__file__).parents[1] / "programs/doomed.py"


async def killed_at(point, operation, paths, *arguments):
    """Whether the operation got as far as that line. Returns once its CRIU has ended too."""
    reader, writer = os.pipe()
    words = map(str, (point, operation, paths.criu, paths.init, paths.cgroups, *arguments))
    process = await asyncio.create_subprocess_exec(sys.executable, DOOMED, *words, pass_fds=[writer])
    os.close(writer)
    await asyncio.to_thread(os.read, reader, 1)
    os.close(reader)
    assert await process.wait() in (0, -signal.SIGKILL)
    return process.returncode != 0


@pytest.mark.parametrize(("paths", "step"), SWEEPS, indirect=["paths"])
async def test_the_next_agent_thaws_an_actor_whatever_line_of_a_checkpoint_was_the_last(
    actor, worker, paths, step, tmp_path
):
    await actor.start(pod := worker(), *RESTLESS)
    await actor.keeps_ticking()
    for point in itertools.count(step=step):
        killed = await killed_at(point, "checkpoint", paths, actor.run.home, tmp_path / f"snapshot{point}")
        await actor.engine.thaw(actor.run)
        await actor.keeps_ticking(2)
        shutil.rmtree(tmp_path / f"snapshot{point}", ignore_errors=True)  # they would add up to gigabytes
        if not killed:
            break
    assert point > 50
    await actor.move(pod)
    await actor.keeps_ticking()


@pytest.mark.parametrize(("paths", "step"), SWEEPS, indirect=["paths"])
async def test_the_next_agent_finishes_a_thaw_whatever_line_was_the_last(
    actor, worker, paths, step, tmp_path
):
    await actor.start(worker(), *RESTLESS)
    await actor.keeps_ticking()
    for point in itertools.count(step=step):
        await actor.engine.checkpoint(actor.run, tmp_path / f"snapshot{point}")
        killed = await killed_at(point, "thaw", paths, actor.run.home)
        await actor.engine.thaw(actor.run)
        await actor.keeps_ticking(2)
        if not killed:
            break
    assert point > 15


@pytest.mark.parametrize(("paths", "step"), SWEEPS, indirect=["paths"])
async def test_the_next_agent_finishes_a_kill_whatever_line_was_the_last(
    actor, worker, paths, step, tmp_path
):
    pod = worker()
    for point in itertools.count(step=step):
        await (await actor.start(pod, *RESTLESS)).keeps_ticking(1)
        await actor.engine.checkpoint(actor.run, tmp_path / f"snapshot{point}")
        frozen_at = actor.ticks()
        killed = await killed_at(point, "kill", paths, actor.run.home)
        await actor.engine.kill(actor.run)
        assert (await actor.engine.alive(actor.run), actor.ticks()) == (False, frozen_at)
        if not killed:
            break
    assert point > 15


@pytest.mark.parametrize("paths", ["v1", "v2"], indirect=True)
async def test_an_actor_stays_frozen_for_the_next_agent_which_runs_no_command_in_it(
    actor, worker, paths, tmp_path
):
    await (await actor.start(pod := worker(), *RESTLESS)).keeps_ticking()
    async with CriuEngine(paths) as earlier:
        await earlier.checkpoint(actor.run, tmp_path / "snapshot")
    frozen_at = actor.ticks()

    assert await actor.engine.find(actor.run.home) == actor.run
    with pytest.raises(SandboxError, match="being checkpointed"):
        await actor.engine.execute(actor.run, ["touch", "/late"], 10)
    await actor.engine.kill(actor.run)

    assert (actor.ticks(), (layer_of(actor.run.home) / "late").exists()) == (frozen_at, False)
    await actor.resume(pod, tmp_path / "snapshot")
    await actor.keeps_ticking()
