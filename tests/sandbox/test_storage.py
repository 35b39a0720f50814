import asyncio

import pytest

from unpin.sandbox.engine import CheckpointFailed, LaunchFailed

MIB = 1 << 20
OVER = "over its ephemeral-storage limit of 8 MiB"


@pytest.mark.parametrize(
    "then",
    ["f.close()", "os.unlink('/big')", "m = mmap.mmap(f.fileno(), 4096); os.unlink('/big'); f.close()"],
)
async def test_too_many_files_fail_a_pause_and_then_end_the_actor(actor, worker, tmp_path, then):
    actor.settings["storage_limit"] = 8 * MIB
    await actor.start(worker())
    await actor.ask(f"f = open('/big', 'w+b'); f.write(b'x' * {10 * MIB}); f.flush()\n{then}\n0")
    with pytest.raises(CheckpointFailed, match=OVER):
        await actor.engine.checkpoint(actor.run, tmp_path / "snapshot")
    assert not (tmp_path / "snapshot").exists()
    ending = await asyncio.wait_for(actor.engine.wait(actor.run), 20)
    assert not ending.worker_lost
    assert OVER in ending.message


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
