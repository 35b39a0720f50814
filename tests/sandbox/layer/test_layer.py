"""The writable layer as an image: what it keeps, what it costs, and starting afresh on it."""

import asyncio
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.sandbox.actors import eventually, layer_of, let_go_of_layers, output_of
from unpin.sandbox.layer import ext4, layer, packing
from unpin.sandbox.run.lifecycle import init_of

MIB = 1 << 20
INODES = "{str(path): path.lstat().st_ino for path in Path('/work').rglob('*')}"


def is_sound(snapshot, scratch):
    packing.unpack(snapshot, image := scratch / "checked.ext4")
    try:
        return subprocess.run(["e2fsck", "-fn", image], capture_output=True).returncode == 0
    finally:
        image.unlink()


async def test_files_keep_their_inode_numbers_also_when_the_limit_is_raised(actor, worker, tmp_path):
    actor.settings["storage_limit"] = 20 * MIB
    await actor.start(pod := worker())
    before = await actor.ask(f"""
        os.makedirs('/work/a/b'); [Path(f'/work/a/{{n}}').write_text(str(n) * n) for n in range(500)]
        os.link('/work/a/7', '/work/link'); os.symlink('a', '/work/symlink'); os.mkfifo('/work/fifo')
        {INODES}""")
    for limit in (20 * MIB, 300 * MIB, 4 << 30):
        actor.settings["storage_limit"] = limit
        await actor.move(pod)
        assert await actor.ask(INODES) == before
        assert abs(await actor.ask("(s := os.statvfs('/')).f_bavail * s.f_frsize") - limit) < 3 * MIB
    assert await actor.ask("Path('/work/a/499').read_text()") == "499" * 499
    assert is_sound(await actor.pause(), tmp_path)


async def test_sqlite_writes_on_in_its_default_journal_mode(actor, worker):
    await actor.start(worker())
    await actor.ask("import sqlite3; db = sqlite3.connect('/db'); db.execute('create table t (n)')\n0")
    for number in range(2):
        await actor.move(worker())
        rows = f"db.execute('insert into t values ({number})'); db.commit()\ndb.execute('select * from t').fetchall()"
        assert len(await actor.ask(rows)) == number + 1


async def test_a_snapshot_has_neither_holes_nor_deleted_files(actor, worker):
    actor.incremental_from = 0  # it looks at the file of a small layer
    await actor.start(pod := worker())
    await actor.ask(f"""
        Path('/kept').write_bytes(os.urandom({5 * MIB})); open('/sparse', 'w').truncate({1 << 40})
        Path('/gone').write_bytes(b'secret..' * {3 * MIB})""")
    await actor.move(pod)
    await actor.ask("os.unlink('/gone')")
    blocks = (await actor.pause() / packing.BLOCKS).read_bytes()
    assert 5 * MIB < len(blocks) < 7 * MIB
    assert blocks.count(b"secret..") * 8 < 256 << 10  # next to blocks that are in use


async def test_moves_do_not_make_the_image_take_more_of_the_node(actor, worker):
    await actor.start(pod := worker())
    for number in range(4):
        await actor.ask(
            f"os.mkdir('/{number}') or Path('/{number}/new').write_bytes(bytes({number * 50_000}))"
        )
        await actor.move(pod)
        assert (actor.run.home / "layer.ext4").stat().st_blocks * 512 < 64 * MIB


async def test_the_node_gets_back_what_the_actor_deletes(actor, worker):
    await actor.start(pod := worker())
    await actor.ask(f"Path('/large').write_bytes(os.urandom({200 * MIB}))")
    await actor.move(pod)
    waiting = asyncio.create_task(actor.engine.wait(actor.run))
    await actor.ask("os.unlink('/large')")

    async def is_small():
        return (actor.run.home / "layer.ext4").stat().st_blocks * 512 < 100 * MIB

    await eventually(is_small)
    waiting.cancel()


async def test_no_device_is_left_when_a_run_is_discarded_after_a_save_that_was_killed(actor, worker):
    await actor.start(worker())
    with layer.in_use(actor.run.home) as (device, mount):
        ext4._control(mount, ext4._FREEZE)
    backing = Path(f"/sys/block/loop{device.number}/loop/backing_file")
    await actor.engine.discard(actor.run.home)

    async def is_free():
        return str(actor.run.home) not in await output_of("cat", backing)

    await eventually(is_free)


@pytest.mark.parametrize("end", ["runs on", "killed", "worker killed"])
async def test_another_image_starts_afresh_on_the_files_of_a_run(
    actor, worker, static_image, python_image, end
):
    await actor.start(worker())
    await actor.ask("""
        Path('/note').write_text('kept'); os.unlink('/etc/issue'); word = 1
        os.unlink('/.unpin-init'); os.symlink('/note', '/.unpin-init')
        0""")
    if end == "killed":
        await actor.engine.kill(actor.run)
    elif end == "worker killed":
        os.kill(init_of(actor.run.home).parent_pid(), signal.SIGKILL)
        await actor.engine.wait(actor.run)

    await actor.engine.save_files(actor.run.home, files := actor.directory / "files")
    assert {path.name for path in files.iterdir()} == {packing.BLOCKS, packing.MAP}
    assert end != "runs on" or await actor.ask("word") == 1
    actor.settings["files"] = files
    await actor.start(worker([*static_image, *python_image]))

    seen = (
        "Path('/note').read_text(), [os.path.exists(p) for p in ('/etc/issue', '/counter')], 'word' in dir()"
    )
    assert await actor.ask(seen) == ["kept", [False, True], False]


async def test_a_snapshot_of_the_first_format_becomes_an_image(actor, worker):
    actor.incremental_from = 0  # it looks at the file of a small layer
    await actor.start(pod := worker())
    await actor.ask(
        "held = open('/note', 'w+'); held.write('kept'); held.flush(); os.unlink('/etc/issue')\n0"
    )
    upper = layer_of(actor.run.home)
    snapshot = await actor.pause()
    await output_of("cp", "-aT", str(upper).replace("self", str(os.getpid())), snapshot / "layer")
    let_go_of_layers()
    for name in (packing.BLOCKS, packing.MAP):
        (snapshot / name).unlink()
    record = snapshot / "sandbox.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"version": 1}))

    await actor.resume(pod, snapshot)
    await actor.move(pod)
    assert await actor.ask("held.seek(0), held.read(), os.path.exists('/etc/issue')") == [0, "kept", False]
