"""A process that is killed at the wrong moment leaves CRIU waiting for ever. A stand-in always hits that moment."""

import asyncio
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from unpin.sandbox.criu.engine import CriuEngine
from unpin.sandbox.engine import CheckpointFailed

TRACER = Path(__file__).parents[1] / "programs/tracer.py"
THREADED = "import threading, time; threading.Thread(target=time.sleep, args=[999]).start(); print()"


async def failure_of_dump(actor, paths, victim):
    stand_in = actor.directory / "criu"
    stand_in.write_text(f'#!/bin/sh\nexec {sys.executable} {TRACER} {victim} "$@"\n')
    stand_in.chmod(0o755)
    async with CriuEngine(replace(paths, criu=stand_in)) as engine:
        with pytest.raises(CheckpointFailed) as failure:
            await asyncio.wait_for(engine.checkpoint(actor.run, actor.directory / "snapshot"), 60)
    return str(failure.value)


@pytest.mark.parametrize("victim", [1, 2], ids=["init", "command"])
async def test_the_dump_of_an_actor_that_is_killed_ends(actor, worker, paths, victim):
    await (await actor.start(worker())).ask(f"exec({THREADED!r})")
    await failure_of_dump(actor, paths, victim)
    await asyncio.wait_for(actor.engine.wait(actor.run), 20)


async def test_an_actor_runs_on_when_one_of_its_children_is_killed_during_a_dump(actor, worker, paths):
    await actor.start(pod := worker())
    child = await actor.ask(f"""child = subprocess.Popen(["python", "-uc", {THREADED!r}], stdout=-1)
        child.stdout.readline()
        child.pid""")
    assert "a process of the actor was killed" in await failure_of_dump(actor, paths, child)
    await actor.move(pod)
    assert await actor.ask("child.wait()") == -9


async def test_a_dump_that_is_only_slow_is_left_alone(actor, worker, paths):
    await (await actor.start(worker())).ask("1")
    assert "it ended with 7" in await failure_of_dump(actor, paths, 0)
