import asyncio
import os
import shutil

import pytest

from tests.sandbox.actors import Actor, eventually
from tests.sandbox.lazy.snapshots import MIB
from tests.sandbox.lazy.test_lazy_restore import DIGEST, MARKER, SIZE, fill
from unpin.sandbox.engine import CheckpointFailed, Reuse
from unpin.sandbox.layer.geometry import written_spans

PAGE = 4096
OF_THE_INTERPRETER = 4 * MIB  # what its own running changes, at most


def scatter(every):
    return f"for at in range(0, {SIZE}, {every * PAGE}): heap[at:at + 8] = os.urandom(8)\n{DIGEST}"


def files(snapshot, owner="pages"):
    return list((snapshot / "data").glob(f"{owner}-*"))


def new_bytes(snapshot, owner="pages"):
    return sum(file.stat().st_size for file in files(snapshot, owner) if file.stat().st_nlink == 1)


@pytest.fixture
async def large(actor, worker):
    """An actor that has been paused and resumed once."""
    actor.incremental_from, actor.pod = 16 * MIB, worker()
    await actor.start(actor.pod)
    actor.digest = await fill(actor)
    await actor.move(actor.pod)
    return actor


async def test_a_pause_writes_what_changed_and_outlives_its_base(large, held):
    for every in (100, 70, 30):
        base, digest = large.base, await large.ask(scatter(every))
        snapshot = await large.pause()
        assert SIZE // every <= new_bytes(snapshot) < SIZE // every + OF_THE_INTERPRETER
        assert all(file.stat().st_size % MIB == 0 for file in files(snapshot))
        shutil.rmtree(base)
        await large.resume(large.pod, snapshot)
        assert await large.ask(DIGEST) == digest

    copy = await (await held(large)).resume(large.pod)
    assert (await copy.loading()).bytes_left > SIZE // 2
    assert await large.ask(DIGEST) == digest


async def test_a_file_that_is_mostly_stale_is_not_carried_on(large):
    digest = await large.ask(scatter(2))
    snapshot = await large.pause()
    assert new_bytes(snapshot) == sum(file.stat().st_size for file in files(snapshot)) > SIZE
    await large.resume(large.pod, snapshot)
    assert await large.ask(DIGEST) == digest


async def test_pages_that_were_freed_zeroed_or_hidden_do_not_come_back_from_the_base(large):
    digest = await large.ask(f"""
        heap.madvise(mmap.MADV_DONTNEED, {MIB}, {MIB}); heap[{3 * MIB}:{4 * MIB}] = bytes({MIB})
        address = ctypes.addressof(ctypes.c_char.from_buffer(heap)) + {5 * MIB}
        protect = lambda rights: ctypes.CDLL(None).mprotect(ctypes.c_size_t(address), {MIB}, rights)
        digest = {DIGEST}; protect(0)
        digest""")
    await large.move(large.pod)
    assert await large.ask(f"protect(3) or {DIGEST}") == digest != large.digest


async def test_a_child_keeps_its_zeros_where_its_parent_has_data(large):
    digest = await large.ask(f"""
        go, answer = os.pipe(), os.pipe()
        tell = lambda: os.write(answer[1], b'%d' % {DIGEST})
        zero = lambda: heap.__setitem__(slice({MIB}), bytes({MIB}))
        if not os.fork(): os.closerange(4, go[0]); zero(); tell(); os.read(go[0], 1); tell(); os._exit(0)
        int(os.read(answer[0], 99))""")
    await large.move(large.pod)
    assert await large.ask("os.write(go[1], b'.') and int(os.read(answer[0], 99))") == digest
    assert await large.ask(DIGEST) == large.digest != digest


async def test_reading_a_parent_and_its_child_leaves_their_pages_shared(large):
    private = "int(Path('/proc/self/smaps_rollup').read_text().split('Private_Dirty:')[1].split()[0]) << 10"
    await large.ask("os.fork() or os.closerange(3, 99) or time.sleep(600)")
    await large.draft()
    await large.engine.checkpoint_changes(large.run, large.directory / "later", Reuse(large.base, MIB))
    await large.engine.thaw(large.run)
    assert await large.ask(private) < SIZE // 2


async def test_damage_in_the_base_is_named_and_not_used(large):
    [file] = files(large.base)
    at = file.read_bytes().index(MARKER)
    with file.open("r+b") as stream:
        os.pwrite(stream.fileno(), b"damage", at)
    await large.move(large.pod)
    assert any(start <= at < end for start, end in large.unconfirmed[f"data/{file.name}"])
    assert await large.ask(DIGEST) == large.digest


@pytest.mark.parametrize("fault", ["gone", "no map", "garbled map", "shifted map", "short file"])
async def test_a_base_that_cannot_be_used_only_costs_time(large, fault):
    [file] = files(large.base)
    listing = large.base / "maps" / file.name
    {
        "gone": lambda: shutil.rmtree(large.base),
        "no map": listing.unlink,
        "garbled map": lambda: listing.write_bytes(bytes(range(240))),
        "shifted map": lambda: listing.write_bytes(listing.read_bytes()[8:]),
        "short file": lambda: os.truncate(file, MIB),
    }[fault]()
    await large.move(large.pod)
    assert not large.unconfirmed
    assert await large.ask(DIGEST) == large.digest


async def test_two_forks_of_one_base_each_get_their_own_state(large, worker):
    other, pod = Actor(large.engine, large.directory, "bob"), worker()
    other.incremental_from, other.base = large.incremental_from, large.base
    await other.resume(pod, large.base)
    digests = [await each.ask(scatter(50)) for each in (large, other)]
    for each, place in ((large, large.pod), (other, pod)):
        await each.move(place)
        assert new_bytes(each.base) < SIZE // 50 + OF_THE_INTERPRETER
    assert [await each.ask(DIGEST) for each in (large, other)] == digests


async def test_a_pause_after_a_draft_writes_only_what_changed_since(actor, worker):
    actor.incremental_from, pod = 16 * MIB, worker()
    await actor.start(pod)
    await fill(actor)
    await actor.ask(f"""
        import itertools, threading; steps = itertools.count(); going = True
        write = lambda step: os.preadv(noise, [memoryview(heap)[step % 200 * {PAGE} :][:8]], 0)
        remap = lambda: mmap.mmap(-1, {MIB}, mmap.MAP_PRIVATE).write(b'x')
        churn = lambda: any(write(next(steps)) + remap() < 0 for _ in iter(lambda: going, False))
        noise = os.open('/dev/urandom', os.O_RDONLY); (writer := threading.Thread(target=churn)).start()
        Path('/tmp/data').write_bytes(content := os.urandom({20 * MIB}))
        0""")
    first = await actor.draft()
    assert new_bytes(first) > SIZE
    assert new_bytes(first, "layer") > 20 * MIB
    assert new_bytes(await actor.draft()) < 2 * OF_THE_INTERPRETER
    digest = await actor.ask(f"going = False; writer.join()\n{DIGEST}")
    snapshot = await actor.pause()
    assert new_bytes(snapshot) < 2 * OF_THE_INTERPRETER
    assert new_bytes(snapshot, "layer") <= MIB
    await actor.resume(pod, snapshot)
    assert await actor.ask(f"{DIGEST}, Path('/tmp/data').read_bytes() == content") == [digest, True]


async def test_a_draft_that_is_cancelled_or_outlives_its_actor_harms_nothing(large):
    base = large.base
    for seconds in (0, 0.01, 0.03, 0.06):
        drafting = asyncio.create_task(large.draft())
        await asyncio.sleep(seconds)
        drafting.cancel()
        await asyncio.gather(drafting, return_exceptions=True)
        assert await large.ask("Path('/tmp/note').write_text('thawed')") == 6
    large.base = base
    _, snapshot = await asyncio.gather(large.draft(), large.pause(), return_exceptions=True)
    with pytest.raises(CheckpointFailed, match="has ended"):
        await large.draft()
    await large.resume(large.pod, snapshot)
    assert await large.ask(DIGEST) == large.digest


async def test_a_large_layer_shares_its_blocks_and_gets_its_zeros_back_as_blocks(actor, worker):
    actor.incremental_from, pod = 32 * MIB, worker()
    await actor.start(pod)
    digest = "__import__('zlib').crc32(Path('/tmp/data').read_bytes())"
    await actor.ask(f"Path('/tmp/data').write_bytes(os.urandom({20 * MIB}) + bytes({20 * MIB}))")
    await actor.move(pod)
    assert 20 * MIB < new_bytes(actor.base, "layer") < 24 * MIB
    expected = await actor.ask(f"os.pwrite(os.open('/tmp/data', os.O_WRONLY), b'later', {MIB})\n{digest}")
    await actor.move(pod)
    assert new_bytes(actor.base, "layer") <= MIB
    with (image := actor.run.home / "layer.ext4").open("rb") as stream:
        spans = written_spans(stream.fileno(), 0, image.stat().st_size)
        assert sum(end - start for start, end in spans) > 40 * MIB
    assert await actor.ask(digest) == expected


async def test_a_small_actor_is_written_whole(actor, worker):
    actor.incremental_from, pod = 64 * MIB, worker()
    await actor.start(pod)
    await eventually(lambda: actor.ask("1"))
    await actor.move(pod)
    assert not (actor.base / "data").exists()
    assert await actor.ask("6 * 7") == 42
