import asyncio
import os
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest

from tests.sandbox.actors import Actor, eventually
from tests.sandbox.lazy.snapshots import MIB
from unpin.sandbox.criu.engine import CriuEngine
from unpin.sandbox.engine import CheckpointFailed, CopyDamaged, LazySnapshot
from unpin.sandbox.run.lifecycle import init_of

SIZE = 48 * MIB
MARKER = b"the middle of the heap"
DIGEST = "zlib.crc32(heap)"


async def fill(actor, size=SIZE):
    """Give the actor a heap of random bytes, and return its digest. The marker is nowhere else in its memory."""
    return await actor.ask(f"""
        import zlib; heap = mmap.mmap(-1, {size}, mmap.MAP_PRIVATE)
        for _ in range({size // MIB}): heap.write(os.urandom({MIB}))
        for at, byte in enumerate({list(MARKER)}): heap[{size // 2} + at] = byte
        {DIGEST}""")


async def until_frozen(actor):
    """For longer than the moment in which the loader reads some events."""
    cgroups, seen = init_of(actor.run.home).proc / "cgroup", []

    async def stays_frozen():
        seen.append("unpin-frozen" in cgroups.read_text())
        return seen[-10:] == [True] * 10

    await eventually(stays_frozen)


@pytest.fixture
def actor(request, actor):
    """Its memory goes to shared files, as a large actor's does, unless the parameter says otherwise."""
    actor.incremental_from = getattr(request, "param", 16 * MIB)
    return actor


IN_BOTH_FORMATS = pytest.mark.parametrize("actor", [16 * MIB, 0], indirect=True, ids=["shared", "whole"])


@pytest.fixture
async def large(actor, worker):
    actor.pod = worker()
    await actor.start(actor.pod)
    actor.digest = await fill(actor)
    return actor


@IN_BOTH_FORMATS
async def test_an_actor_may_reserve_more_address_space_than_the_node_has_memory(large, held):
    """Chromium, Node.js and the JVM do."""
    await large.ask("reserved = mmap.mmap(-1, 1 << 40, mmap.MAP_PRIVATE, prot=0)\nlen(reserved)")
    copy = await (await held(large)).resume(large.pod)
    assert any(copy.whole.glob("data/pages-*")) == bool(large.incremental_from)
    assert (await copy.loading()).bytes_left > SIZE // 2
    assert await large.ask(DIGEST) == large.digest
    copy.give_all()
    await copy.until_loaded()

    await large.move(large.pod)
    assert await large.ask(DIGEST) == large.digest
    status = await large.ask("open('/proc/self/status').read()")
    assert int(status.partition("VmSize:")[2].split()[0]) << 10 > 1 << 40


@IN_BOTH_FORMATS
async def test_an_actor_answers_before_its_memory_is_in_and_then_gets_all_of_it(large, held):
    copy = await (await held(large)).resume(large.pod)
    assert await large.ask("6 * 7") == 42
    assert (await copy.loading()).bytes_left > SIZE - 4 * MIB
    assert await large.engine.footprint(large.run) > SIZE
    assert await large.ask(f"heap[{SIZE // 2}:{SIZE // 2 + len(MARKER)}].decode()") == MARKER.decode()
    processes = copy.processes()

    copy.give_all()
    await copy.until_loaded()
    (copy.path / "images").rename(copy.path / "gone")
    assert await large.ask("' um' in Path('/proc/self/smaps').read_text()") is False
    assert await large.ask(DIGEST) == large.digest

    async def have_ended():
        return not copy.processes()

    assert set(processes) == {"loader", "keeper"}
    await eventually(have_ended)


async def test_a_pause_in_mid_load_waits_for_the_last_page(large, held):
    copy = await (await held(large)).resume(large.pod)
    await large.ask("later = 'kept'\n0")
    pausing = asyncio.create_task(large.pause())
    assert not (await asyncio.wait([pausing], timeout=1))[0]
    copy.give_all()
    await large.resume(large.pod, await pausing)
    assert await large.ask(f"{DIGEST}, later") == [large.digest, "kept"]


async def test_the_pages_that_it_waited_for_come_first_the_next_time(large, held):
    copy = await (await held(large)).resume(large.pod)
    await large.ask(f"heap[{SIZE // 2}]")
    copy.give_all()
    for _ in range(2):  # also after a load in which it had no need to wait for them
        await copy.until_loaded()
        copy = await (await held(large)).resume(large.pod)
        await copy.until_given(copy.chunk_with(MARKER))
        assert len(copy.given) < len(copy.chunks) // 2
        copy.give_all()


@pytest.mark.parametrize("parent", ["stays", "has ended"])
async def test_a_fork_in_mid_load_has_the_memory_of_the_moment_of_the_fork(large, held, parent):
    copy = await (await held(large)).resume(large.pod)
    again = "os.fork() and os._exit(0); " if parent == "has ended" else ""
    await large.ask(f"""
        go, answer = os.pipe(), os.pipe()
        tell = lambda: os.read(go[0], 1) and os.write(answer[1], b'%d' % {DIGEST})
        if not os.fork(): {again}os.closerange(4, go[0]); tell(); os._exit(0)
        heap[:5] = b'later'; heap.madvise(mmap.MADV_DONTNEED, {8 * MIB}, {8 * MIB})
        subprocess.run(['true']).returncode""")
    assert (await copy.loading()).bytes_left > SIZE
    copy.give_all()
    await copy.until_loaded()
    assert await large.ask("os.write(go[1], b'.') and int(os.read(answer[0], 99))") == large.digest
    assert await large.ask(f"heap[:5] == b'later' and not any(heap[{8 * MIB}:{16 * MIB}])") is True


async def test_memory_with_other_rights_or_that_a_fork_must_not_have_is_as_it_was(actor, worker, held):
    await actor.start(pod := worker())
    digest = await fill(actor)
    await actor.ask(f"""
        libc, at = ctypes.CDLL(None), ctypes.addressof(ctypes.c_char.from_buffer(heap))
        protect = lambda start, how: libc.mprotect(ctypes.c_void_p(at + start), 40960, how)
        heap.madvise(18, {4 * MIB}, {2 * MIB})
        protect({10 * MIB}, 0)""")
    copy = await (await held(actor)).resume(pod)
    await actor.ask(f"heap.madvise(mmap.MADV_DONTFORK, {20 * MIB}, {MIB}), protect({30 * MIB}, 0)")
    child = f"os.fork() or os._exit(any(heap[{4 * MIB}:{6 * MIB}]) or not any(heap[{21 * MIB}:{22 * MIB}]))"
    assert await actor.ask(f"os.waitpid({child}, 0)[1]") == 0
    copy.give_all()
    await copy.until_loaded()
    assert await actor.ask(f"protect({10 * MIB}, 1) or protect({30 * MIB}, 1) or {DIGEST}") == digest


@pytest.fixture(scope="session")
def rearranger(tmp_path_factory):
    layer, source = tmp_path_factory.mktemp("rearranger"), Path(__file__).parents[1] / "programs/rearranger.c"
    subprocess.run(["cc", "-O1", "-static", "-pthread", "-o", layer / "rearranger", source], check=True)
    return [layer]


@pytest.mark.parametrize("paths", ["v1", "v2"], indirect=True)
async def test_threads_that_move_and_free_memory_in_mid_load_find_every_byte(actor, worker, held, rearranger):
    await actor.start(pod := worker(rearranger), "/rearranger")
    await actor.logged("ready")
    copy = await (await held(actor)).resume(pod)
    init_of(actor.run.home).send(signal.SIGUSR1)
    held_by = time.monotonic() + 4

    async def is_right():
        assert await actor.engine.alive(actor.run), await actor.engine.wait(actor.run)
        if (
            len(copy.given) > 20 or time.monotonic() > held_by
        ):  # it has begun to check, or waits for the whole load
            copy.give_all()
        return "right" in actor.run.log.read_text()

    await eventually(is_right)


async def test_an_actor_that_forks_without_end_stands_still_until_the_load_is_over(large, held):
    copy = await (await held(large)).resume(large.pod)
    forking = asyncio.create_task(
        large.ask("[os.waitpid(os.fork() or os._exit(0), 0) for _ in range(300)] and 1")
    )
    await until_frozen(large)
    await large.engine.thaw(large.run)  # as after a failed pause
    await until_frozen(large)
    copy.give_all()
    assert await forking == 1
    assert await large.ask(DIGEST) == large.digest


async def test_a_parent_and_its_child_share_their_pages_again(large, held):
    await large.ask("os.fork() or (os.closerange(3, 99), time.sleep(600))")
    copy = await (await held(large)).resume(large.pod)
    copy.give_all()
    await copy.until_loaded()
    shared = "int(Path('/proc/self/smaps_rollup').read_text().split('Shared_Dirty:')[1].split()[0]) << 10"
    assert await large.ask(shared) >= SIZE


async def test_forks_in_mid_load_take_no_more_memory_than_the_limit_leaves(actor, worker, held):
    await actor.start(pod := worker(memory=192 * MIB))
    digest = await fill(actor, 112 * MIB)
    copy = await (await held(actor)).resume(pod)
    assert 40 * MIB < (await copy.loading()).bytes_left <= 80 * MIB
    forking = asyncio.create_task(
        actor.ask("len([os.fork() or (os.closerange(3, 99), time.sleep(600)) for _ in range(4)])")
    )
    await until_frozen(actor)
    copy.give_all()
    assert await forking == 4
    await copy.until_loaded()
    assert await actor.ask(f"{DIGEST}, os.waitpid(-1, os.WNOHANG)[0]") == [digest, 0]


async def test_a_directory_that_has_replaced_the_checked_one_is_not_restored(large, held):
    copy = await held(large)
    other = LazySnapshot((copy.whole,), copy.path.stat().st_ino, copy.unchecked)
    with pytest.raises(CopyDamaged, match="gone"):
        await large.engine.restore_lazily(
            large.launch(large.pod), asyncio.sleep(0, other), lambda: asyncio.sleep(0)
        )


async def test_the_load_goes_on_without_the_engine_that_began_it(paths, worker, tmp_path, held):
    async with CriuEngine(paths) as first:
        actor = await Actor(first, tmp_path).start(pod := worker())
        digest = await fill(actor)
        copy = await (await held(actor)).resume(pod)
    async with CriuEngine(paths) as actor.engine:
        assert await actor.engine.find(actor.run.home) == actor.run
        assert (await copy.loading()).bytes_left
        copy.give_all()
        await actor.move(pod)
        assert await actor.ask(DIGEST) == digest


async def test_a_damaged_page_is_never_shown_and_a_repair_brings_the_right_one(large, held):
    copy = await held(large)
    copy.give_all()
    copy.damage(damaged := copy.chunk_with(MARKER))
    await copy.resume(large.pod, is_arriving=False)
    asking = asyncio.create_task(large.ask(DIGEST))

    async def waits_for_it():
        return damaged in (await copy.loading()).urgent

    await eventually(waits_for_it)
    assert not asking.done()
    copy.spare.symlink_to(copy.whole)
    assert await asking == large.digest


async def test_with_no_right_page_anywhere_the_actor_is_ended_and_keeps_its_files(
    paths, worker, tmp_path, held
):
    async with CriuEngine(replace(paths, page_patience=1)) as engine:
        actor = await Actor(engine, tmp_path).start(pod := worker())
        await fill(actor)
        copy = await held(actor)
        copy.give_all()
        copy.damage(copy.chunk_with(MARKER))
        await copy.resume(pod, is_arriving=False)
        with pytest.raises(CheckpointFailed):
            await engine.checkpoint(actor.run, tmp_path / "never")
        ending = await asyncio.wait_for(engine.wait(actor.run), 20)
    assert "could not be loaded: no copy of its snapshot gave the next page within 1 s" in ending.message
    assert ending.has_files


@IN_BOTH_FORMATS
async def test_damage_in_what_criu_reads_fails_the_restore(large, held):
    copy = await held(large)
    copy.give_all()
    for chunk in range(len(copy.chunks)):
        copy.damage(chunk)
    await large.engine.discard(large.run.home)
    large.settings |= {"slots": 2, "memory_limit": SIZE + 32 * MIB}
    with pytest.raises(CopyDamaged):
        await copy.resume(large.pod, is_arriving=False)


async def waiting_for_a_page(actor, copy):
    """Leave the actor waiting for a page that does not come. It would write what it then read to its log."""
    await actor.ask("print(end='', flush=True) or heap[0]")
    copy.stop_feeding()
    asking = asyncio.create_task(actor.request(f"print('read', heap[{SIZE // 2}], flush=True)"))

    async def waits():
        return (await copy.loading()).urgent

    await eventually(waits)
    return asking


async def test_an_actor_ends_with_its_loader_and_reads_no_zeros(large, held):
    copy = await (await held(large)).resume(large.pod)
    asking = await waiting_for_a_page(large, copy)
    os.kill(copy.processes()["loader"], signal.SIGKILL)
    ending = await asyncio.wait_for(large.engine.wait(large.run), 20)
    await asyncio.gather(asking, return_exceptions=True)
    assert "the process that loads it ended with status -9" in ending.message
    assert "read" not in large.run.log.read_text()


async def test_a_loader_finishes_without_its_keeper(large, held):
    copy = await (await held(large)).resume(large.pod)
    os.kill(copy.processes()["keeper"], signal.SIGKILL)
    copy.give_all()
    await copy.until_loaded()
    assert await large.ask(DIGEST) == large.digest


async def test_if_both_are_killed_no_snapshot_is_taken_and_the_actor_is_ended(large, held, tmp_path):
    copy = await (await held(large)).resume(large.pod)
    await large.ask("0")
    processes = copy.processes()
    for name in ("keeper", "loader"):
        os.kill(processes[name], signal.SIGKILL)
    with pytest.raises(CheckpointFailed, match=r"were killed|has ended"):
        await large.engine.checkpoint(large.run, tmp_path / "never")
    ending = await asyncio.wait_for(large.engine.wait(large.run), 20)
    assert ("were killed" in ending.message, ending.has_files) == (True, False)


async def test_a_kill_in_mid_load_ends_the_loader_too(large, held):
    copy = await (await held(large)).resume(large.pod)
    asking = await waiting_for_a_page(large, copy)
    await large.engine.kill(large.run)
    await asyncio.gather(asking, return_exceptions=True)
    await copy.until_loaded()
    assert (await large.engine.wait(large.run)).message == "the actor was killed by SIGKILL"
