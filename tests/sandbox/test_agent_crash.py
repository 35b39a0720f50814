"""When the agent's container ends, the runtime kills all that is in its cgroup."""

import asyncio
import os
import signal
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from tests.sandbox.actors import eventually
from unpin.sandbox import cgroups
from unpin.sandbox.criu_engine import CriuEngine
from unpin.sandbox.runs import init_of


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


async def test_a_checkpoint_outlives_the_agents_container(
    actor, worker, paths, own_cgroup, container, tmp_path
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

        for pid in (container / "cgroup.procs").read_text().split():
            os.kill(int(pid), signal.SIGKILL)

        await checkpoint

    assert (tmp_path / "snapshot/sandbox.json").exists()
    await actor.engine.thaw(actor.run)
    await actor.move(pod)
    assert await actor.ask("len(ballast)") == 32 << 20
