import os

import pytest

from tests.sandbox.actors import eventually
from unpin.api.console import Exec, File, FileOperation
from unpin.client import entries
from unpin.client.calls import calling

ODD_NAMES = ["-rf", "a b\n$(c) %41", "日本語", os.fsdecode(b"\xff\xfe"), "x" * 255]


def content_of(top):
    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.stat().st_mode, path.is_file() and path.read_bytes()

    return {str(path.relative_to(top)): describe(path) for path in top.rglob("*")}


async def test_a_tree_goes_in_and_out_of_an_image_with_no_programs(
    actor, worker, static_image, box, tmp_path
):
    await actor.start(worker(static_image), "/counter")
    (source := tmp_path / "source/empty").mkdir(parents=True)
    source = source.parent
    for size, name in zip((0, 1, 256 << 10, (256 << 10) - 4, 3 << 20), ODD_NAMES, strict=True):
        (source / name).write_bytes(os.urandom(size))
    (source / "-rf").chmod(0o700)
    (source / "link").symlink_to("日本語")
    expected = content_of(source)
    os.mkfifo(source / "fifo")
    (source / "out").symlink_to("/etc/hosts")

    sent = await box.files.upload(source, "/new/tree")
    assert (sent.files, sent.done_bytes, sent.skipped) == (5, sent.total_bytes, ["fifo"])
    listed = {entry.name: entry for entry in await box.files.list("/new/tree")}
    assert listed.keys() == {*ODD_NAMES, "empty", "link", "out"}
    assert (listed["link"].kind, listed["link"].target) == ("link", "日本語")
    assert (await box.files.stat("/new/tree/link")).size == 256 << 10
    for name in ODD_NAMES:
        assert await box.files.read(f"../../new/tree/{name}") == (source / name).read_bytes()

    taken = await box.files.download("/new/tree", tmp_path / "back")
    assert (taken.total_bytes, taken.skipped) == (sent.total_bytes, ["out"])
    assert content_of(tmp_path / "back") == expected

    with pytest.raises(OSError, match="not empty"):
        await box.files.remove("/new")
    await box.files.remove("/new/", recursive=True)
    await box.files.remove("/srv/app", recursive=True)  # its working directory
    assert not await box.files.exists("/new") and await box.files.exists("/etc/hosts")


async def test_files_go_as_the_actors_user_and_stay_in_its_root(actor, worker, box, tmp_path):
    (on_node := tmp_path / "on-node").write_text("the node's")
    await actor.start(worker(restricted=True))
    await actor.ask(
        f"os.chdir('/tmp'); os.mkfifo('fifo'); os.symlink('loop', 'loop'); os.symlink('../' * 20 + '{on_node}', 'up')\n"
        f"os.symlink('{on_node}', 'absolute'); os.symlink('/proc/1/root{on_node}', 'proc')"
        "\nos.symlink('a/b', 'ahead')\n0"
    )
    for link in ("up", "absolute"):
        with pytest.raises(FileNotFoundError):
            await box.files.read(f"/tmp/{link}")
    for path, cause in {
        "/tmp/fifo": "pipe",
        "/dev/zero": "device",
        "/tmp": "Is a directory",
        "/tmp/loop": "Too many levels",
        "/tmp/proc": "Permission denied",
        "/tmp/fifo/x": "Not a directory",
    }.items():
        for operation in (box.files.read(path), box.files.write(path, b"x" * (2 << 20))):
            with pytest.raises(OSError, match=cause) as raised:
                await operation
            assert raised.value.filename == path
    with pytest.raises(PermissionError):
        await box.files.write("/usr/mine", "")
    with pytest.raises(OSError, match="Will not remove"):
        await box.files.remove("/tmp/..", recursive=True)

    await box.files.write("/tmp/ahead", "first", mode=0o750)
    await box.files.write("/tmp/ahead", "é")
    assert await actor.ask("s = os.stat('/tmp/a/b')\n[s.st_uid, s.st_mode & 0o777, s.st_size]") == [
        1000,
        0o750,
        2,
    ]
    with pytest.raises(OSError, match="more than 1 bytes"):
        await box.files.read("/tmp/ahead", max_bytes=1)
    await box.files.mkdir("/tmp/c/d/")
    assert (await box.files.stat("/tmp/c/d")).kind == "directory"
    assert "MemTotal" in await box.files.read_text("/proc/meminfo")
    await box.files.write("/tmp/up", "the actor's")
    assert await box.files.read_text("/tmp/absolute") == "the actor's"
    assert on_node.read_text() == "the node's"


@pytest.mark.parametrize(
    "breaker",
    ["the caller", *(pytest.param(each, marks=pytest.mark.slow) for each in ("its input", "a pause"))],
)
async def test_a_broken_write_leaves_the_old_file_and_nothing_else(actor, worker, box, breaker):
    await actor.start(worker())
    await box.files.write("/data/file", "old")

    async def is_clean():
        return await actor.ask("os.listdir('/data')") == ["file"]

    async with calling(
        box._reference, Exec(file=File(operation=FileOperation.WRITE, path="/data/file"), stdin=True)
    ) as call:
        await call.send(entries.header("file") + entries.chunk(b"new"))
        await eventually(lambda: actor.ask("len(os.listdir('/data')) == 2"))
        if breaker != "the caller":
            await (call.end_input() if breaker == "its input" else actor.move(worker()))
            while await call.receive():
                pass
            assert call.end.status != 0
    await eventually(is_clean)
    assert await box.files.read("/data/file") == b"old"


@pytest.mark.slow
async def test_a_file_may_be_larger_than_the_actors_memory_but_not_than_its_disk(
    actor, worker, box, tmp_path
):
    actor.settings["storage_limit"] = 400 << 20
    await actor.start(worker(memory=64 << 20))
    with (large := tmp_path / "large").open("wb") as file:
        file.truncate(256 << 20)
    await box.files.upload(large, "/data/one")
    with pytest.raises(OSError, match="No space left"):
        await box.files.upload(large, "/data/two")
    assert await actor.ask("os.listdir('/data')") == ["one"]
    assert (await box.files.download("/data/one", large)).done_bytes == large.stat().st_size == 256 << 20
