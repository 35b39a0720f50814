"""A run's home on a small file system of its own, which is then filled."""

import asyncio
import errno
import itertools
import os
import subprocess

import pytest

from tests.sandbox.actors import Actor, eventually
from unpin.sandbox.engine import CheckpointFailed, NoRoom

MIB = 1 << 20


@pytest.fixture
def mounted(tmp_path):
    places = []

    def mount(kind, size):
        (place := tmp_path / f"disk{len(places)}").mkdir()
        if kind == "tmpfs":
            subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", place], check=True)
        else:
            image = place.with_suffix(".img")
            subprocess.run(["mkfs.ext4", "-qm0", image, f"{size >> 10}k"], check=True, capture_output=True)
            subprocess.run(["mount", "-o", "loop", image, place], check=True)
        places.append(place)
        return place

    yield mount
    for place in places:
        subprocess.run(["umount", "--lazy", place], check=True)


def fill(disk):
    """Until it has no block and no inode left."""
    (directory := disk / "ballast").mkdir(exist_ok=True)
    with (directory / "blocks").open("ab", buffering=0) as file:
        for size in (MIB, 1024, 1):
            with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
                while True:
                    file.write(bytes(size))
            os.fsync(file.fileno())
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        for number in itertools.count():
            (directory / str(number)).touch()


async def test_a_checkpoint_to_memory_needs_no_room_in_the_home(engine, worker, mounted):
    disk, memory = mounted("ext4", 128 * MIB), mounted("tmpfs", 128 * MIB)
    actor = await Actor(engine, disk).start(pod := worker(config={"word": "a"}))
    await actor.ask("""
        held = open('/config/word'); gone = open('/gone', 'w'); os.unlink('/gone')
        Path('/dev/shm/a').write_text('shared'); Path('/note').write_text('kept')
        libc = ctypes.CDLL(None)
        libc.inotify_add_watch(libc.inotify_init(), b'/note', 2)""")
    fill(disk)

    with pytest.raises(NoRoom):
        await engine.checkpoint(actor.run, disk / "snapshot")
    await engine.checkpoint(actor.run, memory / "thawed")
    await engine.thaw(actor.run)
    await actor.ask("word = 'later'\n0")
    await engine.checkpoint(actor.run, memory / "snapshot")
    await engine.kill(actor.run)
    await engine.discard(actor.run.home)

    assert not actor.run.home.exists()
    actor.directory = memory.parent
    await actor.resume(pod, memory / "snapshot")
    assert await actor.ask("word, Path('/note').read_text(), held.read()") == ["later", "kept", "a"]


@pytest.mark.parametrize("kind", ["tmpfs", "ext4"])
@pytest.mark.parametrize(
    "large",
    [
        "kept = os.urandom(size)",
        "Path('/large').write_bytes(os.urandom(size))",
        "Path('/dev/shm/large').write_bytes(os.urandom(size))",
        "kept = open('/gone', 'wb', 0); kept.write(os.urandom(size)); os.unlink('/gone')",
        "kept = open('/config/large')",
    ],
)
async def test_a_checkpoint_that_does_not_fit_raises_no_room(actor, worker, mounted, kind, large):
    disk = mounted(kind, 24 * MIB)
    await actor.start(worker(config={"large": b"x" * 24 * MIB if "config" in large else b""}))
    await actor.ask(f"size = {24 * MIB}\n{large}\n0")
    with pytest.raises(NoRoom):
        await actor.engine.checkpoint(actor.run, disk if kind == "tmpfs" else disk / "snapshot")
    assert {path.name for path in disk.iterdir()} <= {"lost+found"}
    assert await actor.ask("6 * 7") == 42


async def test_a_checkpoint_that_runs_out_of_inodes_raises_no_room(actor, worker, mounted):
    disk = mounted("tmpfs", f"{128 * MIB},nr_inodes=10")
    await actor.start(worker())
    with pytest.raises(NoRoom):
        await actor.engine.checkpoint(actor.run, disk / "snapshot")


async def until_writes_are_refused(actor):
    """It writes so little that it cannot use up what is set aside."""

    async def is_refused():
        return (
            await actor.ask("os.write(os.open('/more', os.O_WRONLY | os.O_CREAT | os.O_APPEND), bytes(4096))")
            == "ENOSPC"
        )

    await eventually(is_refused)


async def test_an_actor_that_keeps_replacing_its_files_on_a_full_disk_loses_none(engine, worker, mounted):
    disk, memory = mounted("ext4", 256 * MIB), mounted("tmpfs", 256 * MIB)
    actor = await Actor(engine, disk).start(worker())
    waiting = asyncio.create_task(engine.wait(actor.run))
    replace = f"Path('/log').write_bytes(bytes({4 * MIB}))"
    await actor.ask(replace)
    fill(disk)
    await until_writes_are_refused(actor)

    # The files do not grow, but ext4 would put each in new blocks.
    assert {await actor.ask(replace) for _ in range(30)} == {"ENOSPC"}
    await engine.checkpoint(actor.run, memory / "snapshot")
    await engine.thaw(actor.run)

    async def has_room_again():
        return await actor.ask(replace) == 4 * MIB

    (disk / "ballast/blocks").unlink()
    await eventually(has_room_again)
    await engine.discard(actor.run.home)
    await waiting


async def test_on_a_disk_that_has_just_filled_writes_fail_cleanly_and_none_is_lost(engine, worker, mounted):
    disk, memory = mounted("ext4", 256 * MIB), mounted("tmpfs", 256 * MIB)
    actor = await Actor(engine, disk).start(pod := worker())
    waiting = asyncio.create_task(engine.wait(actor.run))
    write = "[Path(f'/{0}{{n}}').write_bytes(data[: n * 251]) for n in range(100)] and Path('/{0}').write_bytes(data)"
    # Both rounds together are under the 8 MiB that are sure to be set aside.
    await actor.ask(f"data = os.urandom({2 * MIB})\n{write.format('before')}")
    fill(disk)

    # Straight away, so most likely before the agent has noticed.
    outcome = await actor.ask(write.format("after"))
    await until_writes_are_refused(actor)
    await engine.checkpoint(actor.run, memory / "snapshot")
    await engine.discard(actor.run.home)
    await waiting

    actor.directory = memory.parent
    await actor.resume(pod, memory / "snapshot")
    for name in ("before",) if outcome == "ENOSPC" else ("before", "after"):
        small = f"all(Path(f'/{name}{{n}}').read_bytes() == data[: n * 251] for n in range(100))"
        assert await actor.ask(f"{small} and Path('/{name}').read_bytes() == data") is True


async def test_writes_that_outran_the_agent_on_a_full_disk_fail_a_pause_and_end_the_actor(
    engine, worker, mounted
):
    disk, memory = mounted("ext4", 128 * MIB), mounted("tmpfs", 256 * MIB)
    actor = await Actor(engine, disk).start(worker())
    await actor.ask(f"Path('/large').write_bytes(os.urandom({40 * MIB}))")
    fill(disk)  # and nothing waits for the run, so nothing has looked after its layer
    with pytest.raises(CheckpointFailed, match="files are damaged"):
        await engine.checkpoint(actor.run, memory / "snapshot")
    ending = await asyncio.wait_for(engine.wait(actor.run), 20)
    assert ("files are damaged" in ending.message, ending.has_files) == (True, False)


@pytest.mark.parametrize(
    "large",
    [
        "Path('/large').write_bytes(os.urandom(size))",
        "Path('/dev/shm/large').write_bytes(os.urandom(size))",
        "m = mmap.mmap(-1, size); m.write(os.urandom(size))\nos.fork() or (os.closerange(3, 99), time.sleep(600))",
        "os.write(ctypes.CDLL(None).memfd_create(b'large', 0), os.urandom(size))",
    ],
)
async def test_the_footprint_counts_files_and_shared_memory_once(actor, worker, large):
    await actor.start(worker())
    await actor.ask(f"size = {40 * MIB}\n{large}\n0")
    assert 40 * MIB < await actor.engine.footprint(actor.run) < 70 * MIB


@pytest.mark.parametrize(
    "refused",
    [
        "kept = os.open(f'/data/{name}', os.O_RDWR)",
        "kept = open(f'/{name}', 'w'); os.posix_fallocate(kept.fileno(), 0, 1100 << 20); os.unlink(f'/{name}')",
    ],
    ids=["by the agent", "by CRIU"],
)
async def test_a_files_name_cannot_pass_for_a_full_disk(actor, worker, tmp_path, refused):
    name = os.strerror(errno.ENOSPC)
    (volume := tmp_path / "volume").mkdir()
    os.mkfifo(volume / name)
    await actor.start(worker(volumes={"/data": volume}))
    await actor.ask(f"name = {name!r}\n{refused}\n0")
    with pytest.raises(CheckpointFailed, match=name) as failure:
        await actor.engine.checkpoint(actor.run, tmp_path / "snapshot")
    assert not isinstance(failure.value, NoRoom)
