import asyncio
import threading

import pytest

from tests.sandbox.actors import Actor
from unpin.sandbox.engine import LaunchFailed
from unpin.sandbox.linux.process import Process
from unpin.sandbox.run.lifecycle import init_of
from unpin.sandbox.usage import meters

MIB = 1 << 20
OVER = "over its ephemeral-storage limit of 8 MiB"


@pytest.mark.parametrize(
    "then",
    ["f.close()", "os.unlink('/big')", "m = mmap.mmap(f.fileno(), 4096); os.unlink('/big'); f.close()"],
)
async def test_a_write_past_the_limit_fails_and_the_actor_still_moves(actor, worker, then):
    actor.settings["storage_limit"] = 8 * MIB
    await actor.start(pod := worker())
    await actor.ask(f"f = open('/big', 'w+b'); f.write(b'x' * {7 * MIB}); f.flush()\n{then}\n0")
    for _ in range(3):
        assert (
            await actor.ask("[more.write(bytes(4096)) for more in [open('/more', 'wb', 0)] * 512]")
            == "ENOSPC"
        )
        assert 0 < await actor.ask("os.path.getsize('/more')") < 1.5 * MIB
        await actor.move(pod)
        await actor.ask("os.unlink('/more')")


async def test_holes_and_memory_do_not_count_and_a_lower_limit_refuses_a_restore(actor, worker):
    actor.settings["storage_limit"] = 8 * MIB
    await actor.start(pod := worker())
    await actor.ask(f"""
        Path('/data').write_bytes(b'x' * {6 * MIB}); os.link('/data', '/same')
        open('/sparse', 'w').truncate({100 * MIB})
        Path('/dev/shm/more').write_bytes(b'x' * {10 * MIB})
    """)
    snapshot = await actor.pause()
    await actor.resume(pod, snapshot)
    await actor.engine.discard(actor.run.home)
    actor.settings["storage_limit"] = 4 * MIB
    with pytest.raises(LaunchFailed, match="limit of 4 MiB"):
        await actor.resume(pod, snapshot)


@pytest.fixture(params=["endless", "stuck"])
async def unmeasurable(request, engine, worker, tmp_path, monkeypatch):
    """Two actors whose descriptors cannot all be visited. Each has a limit of 8 MiB."""
    actors = [await Actor(engine, tmp_path, storage_limit=8 * MIB).start(worker()) for _ in range(2)]
    inits, links, over = {init_of(each.run.home).pid for each in actors}, Process.links, threading.Event()

    def without_end(process):
        while process.pid in inits and not over.wait(None if request.param == "stuck" else 0):
            yield process.proc / "fd/0"
        yield from links(process)

    monkeypatch.setattr(Process, "links", without_end)
    yield actors
    over.set()


async def test_actors_that_cannot_be_measured_hold_up_no_pause_and_no_other_actor(
    unmeasurable, actor, worker
):
    engine = actor.engine
    sizes = await asyncio.wait_for(asyncio.gather(*(engine.footprint(each.run) for each in unmeasurable)), 20)
    assert min(sizes) > MIB

    await actor.start(worker())
    await actor.ask(f"Path('/big').write_bytes(bytes({40 * MIB}))")
    assert await asyncio.wait_for(engine.footprint(actor.run), 20) > 40 * MIB


@pytest.mark.parametrize("unmeasurable", ["endless"], indirect=True)
async def test_endless_descriptors_do_not_lift_the_limit_on_output(unmeasurable):
    actor = unmeasurable[0]
    with actor.run.log.open("ab") as log:  # as an actor could that has taken over its init
        log.write(bytes(12 * MIB))
    assert OVER in (await asyncio.wait_for(actor.engine.wait(actor.run), 20)).message


async def test_shared_memory_beyond_the_budget_is_counted_by_a_later_reading(actor, worker, monkeypatch):
    monkeypatch.setattr(meters, "BUDGET_SECONDS", 0)  # one descriptor for each reading
    await actor.start(worker())
    await actor.ask(f"f = ctypes.CDLL(None).memfd_create(b'big', 0); os.write(f, bytes({10 * MIB}))\n0")
    meter = meters.Meter(actor.run.home, init_of(actor.run.home), 100 * MIB)

    readings = [meter.read()]
    while not readings[-1].complete:
        readings.append(meter.read())
    assert readings[0].shared_memory < 8 * MIB < readings[-1].shared_memory
    assert meter.read().shared_memory > 8 * MIB  # while the next pass has yet to reach it

    await actor.ask("os.close(f)")
    assert meter.read().shared_memory < 8 * MIB
