"""A process that is killed at the wrong moment leaves CRIU waiting for ever. A stand-in hits it for any process."""

import asyncio
import signal
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from unpin.sandbox.criu.engine import CriuEngine
from unpin.sandbox.engine import CheckpointFailed
from unpin.sandbox.run.lifecycle import init_of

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


UNLINKED = """kept = open('/dev/shm/first', 'w')
    os.link('/dev/shm/first', '/dev/shm/second')
    os.unlink('/dev/shm/first')"""


async def test_criu_undoes_its_work_when_a_child_is_killed_while_its_memory_is_saved(actor, worker):
    await actor.start(pod := worker())
    large = f"memory = b'x' * (400 << 20); {THREADED}"
    child = await actor.ask(f"""{UNLINKED}
        listener = socket.create_server(("127.0.0.1", 0))
        near, far = socket.create_connection(listener.getsockname()), listener.accept()[0]
        far.settimeout(10)
        child = subprocess.Popen(["python", "-uc", {large!r}], stdout=-1)
        child.stdout.readline()
        child.pid""")
    victim = next(each for each in init_of(actor.run.home).family() if each.status["NSpid"][-1] == str(child))
    snapshot = actor.directory / "snapshot"
    dumping = asyncio.create_task(actor.engine.checkpoint(actor.run, snapshot))
    while not (snapshot / f"images/pagemap-{child}.img").exists() and not dumping.done():  # noqa: ASYNC110
        await asyncio.sleep(0)
    victim.send(signal.SIGKILL)
    with pytest.raises(CheckpointFailed):
        await asyncio.wait_for(dumping, 60)

    for _ in range(2):
        assert await actor.ask("near.send(b'x') and far.recv(1).decode()") == "x"
        assert await actor.ask("os.listdir('/dev/shm')") == ["second"]
        await actor.move(pod)


async def test_links_that_a_killed_criu_left_do_not_fail_the_next_dump(actor, worker):
    await actor.start(pod := worker())
    await actor.ask(f"{UNLINKED}\n[Path(f'/dev/shm/link_remap.{{n}}').touch() for n in range(500)]")
    await actor.move(pod)
    assert await actor.ask("os.fstat(kept.fileno()).st_ino == os.stat('/dev/shm/second').st_ino")


async def test_a_dump_that_is_only_slow_is_left_alone(actor, worker, paths):
    await (await actor.start(worker())).ask("1")
    assert "it ended with 7" in await failure_of_dump(actor, paths, 0)
