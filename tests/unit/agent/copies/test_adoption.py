"""Directories that another runtime wrote, by mistake or in bad faith."""

import os
import stat
import threading
from pathlib import Path

import pytest

from tests.support.agents import NAMESPACE, delete_copy, eventually, restore_run
from tests.unit.store.trees import KEY, MIB, describe, needs_root, noise, odd_tree, privileged_tree
from unpin.api.agent import AdoptDirectory
from unpin.store import RefusedError, Space, Store, adoption, tree

ADOPT = AdoptDirectory(namespace=NAMESPACE, id="vm", path="vm-7", max_bytes=100 * MIB, attempt=1)


@pytest.fixture
def directory(tmp_path):
    directory = tmp_path / "node0/import/team/vm-7"
    (directory / "sub").mkdir(parents=True)
    for name in ("a", "sub/b", "z"):
        (directory / name).write_bytes(name.encode())
    return directory


@pytest.fixture
def outside(tmp_path):
    outside = tmp_path / "node0/import/rival/vm-7"
    outside.mkdir(parents=True)
    (outside / "b").write_bytes(b"the rival's secret")
    return outside


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "node0", [KEY])


def adopt(store, path="vm-7", max_bytes=100 * MIB, meanwhile=lambda: None):
    return adoption.adopt(store, NAMESPACE, "vm", path, max_bytes, meanwhile)


def refusal(store, **how):
    with pytest.raises(RefusedError) as caught:
        adopt(store, **how)
    assert store.copies() == list(store.imports.parent.glob("store/*/*")) == []
    return str(caught.value)


@pytest.mark.parametrize("fill", [odd_tree, pytest.param(privileged_tree, marks=needs_root)])
async def test_a_directory_is_copied_faithfully_travels_and_is_never_restored(node, other, directory, fill):
    fill(directory)
    written = describe(directory)
    assert (await node.job(ADOPT)).message == ""
    copy = node.copies["vm"]
    assert describe(directory) == written
    (directory / "a").write_bytes(b"the runtime goes on")
    assert describe(Path(copy.path)) == describe(Path((await other.fetched(copy, node)).path)) == written
    await node.send(restore_run(copy))
    assert "adopted" in (await node.run_is("two", state="Ended")).message


async def test_a_refusal_is_reported_and_a_mended_directory_is_adopted(node, directory):
    command = ADOPT.but(path="vm-8")
    assert "import/team/vm-8' does not exist" in (await node.job(command)).message
    directory.rename(directory.with_name("vm-8"))
    assert (await node.job(command.but(attempt=2))).state == "Done"


async def test_a_deletion_stops_it_and_leaves_only_the_directory(node, directory, monkeypatch):
    copying = threading.Event()

    def endless(fd, size):
        copying.set()
        while True:
            yield 0, size

    monkeypatch.setattr(adoption, "_data", endless)
    await node.send(ADOPT)
    await eventually(copying.is_set)
    await node.send(delete_copy("vm"))
    assert (node.jobs["vm"].state, node.on_disk(), (directory / "a").read_bytes()) == ("Failed", [], b"a")


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("../rival/vm-7", "without '..'"),
        ("vm-7/../../rival", "without '..'"),
        ("{outside}", "must name a directory inside"),
        (".", "must name a directory inside"),
        ("vm-7\0", "must name a directory inside"),
        ("link", "is a symlink"),
        ("link/vm-7", "is a symlink"),
        ("vm-7/a", "is not a directory"),
        ("pipe", "is not a directory"),
        ("empty", "is empty"),
    ],
)
def test_a_path_must_be_a_directory_of_the_namespace(store, directory, outside, path, cause):
    directory.with_name("link").symlink_to(outside.parent)
    directory.with_name("empty").mkdir()
    os.mkfifo(directory.with_name("pipe"))
    assert cause in refusal(store, path=path.format(outside=outside))


def test_the_namespaces_directory_may_not_be_a_symlink(store, outside):
    (store.imports / NAMESPACE).symlink_to(outside.parent)
    assert "is a symlink" in refusal(store)


def test_a_symlink_out_is_kept_as_a_link_and_a_hard_link_out_is_refused(store, directory, outside):
    os.link(outside / "b", directory / "hard")
    assert "'hard' has a hard link outside" in refusal(store)
    (directory / "hard").unlink()
    (directory / "soft").symlink_to(outside)
    before, copy = describe(outside), adopt(store)
    assert ((copy.path / "soft").readlink(), copy.size_bytes) == (outside, len("asub/bz"))
    assert describe(outside) == before


@needs_root
def test_a_device_is_kept_as_a_name_and_never_opened(store, directory):
    os.mknod(directory / "device", stat.S_IFCHR | 0o666, 0)  # no driver has this number, so an open fails
    assert (adopt(store).path / "device").is_char_device()


def swap(path, make):
    path.rename(path.parents[1] / "swapped-out")
    make(path)


CHANGES = {
    "rewritten": lambda top, _: (top / "sub/b").write_bytes(b"SUB/B"),
    "truncated": lambda top, _: os.truncate(top / "sub/b", 0),
    "removed": lambda top, _: (top / "sub/b").unlink(),
    "added": lambda top, _: (top / "sub/c").touch(),
    "file to pipe": lambda top, _: swap(top / "z", os.mkfifo),
    "file to symlink": lambda top, out: swap(top / "z", lambda path: path.symlink_to(out / "b")),
    "directory to symlink": lambda top, out: swap(top / "sub", lambda path: path.symlink_to(out)),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_at_any_step_is_refused_or_leaves_a_copy_of_one_moment(tmp_path, outside, change):
    def contents(root):  # a directory's time may be read before a change that it precedes
        return {name: (metadata[0], content) for name, (metadata, _, content, _) in describe(root).items()}

    refused = 0
    for at_step in range(13):
        store = Store(tmp_path / f"step{at_step}", [KEY])
        top = store.imports / "team/vm-7"
        (top / "sub").mkdir(parents=True)
        for name in ("a", "sub/b", "z"):
            (top / name).write_bytes(name.encode())
        before, steps = contents(top), iter(range(-at_step, 100))
        try:
            copy = adopt(store, meanwhile=lambda: next(steps) or change(top, outside))  # noqa: B023
        except RefusedError as error:
            assert "changed while it was being adopted" in str(error) and store.copies() == []
            refused += 1
        else:
            assert contents(copy.path) in (before, contents(top))
        assert next(steps) > 0, "the change was never made"
    assert refused


class TestLimits:
    def test_the_namespaces_cap(self, store, directory):
        assert "6 bytes that are left of the namespace's cap" in refusal(store, max_bytes=6)
        assert adopt(store, max_bytes=7).size_bytes == 7

    def test_holes_count_towards_the_size_and_take_no_room(self, store, directory):
        os.truncate(directory / "a", tree.MAX_SIZE_BYTES + 1)
        assert "past 256 GiB" in refusal(store, max_bytes=1 << 60)
        os.truncate(directory / "a", 64 * MIB)
        assert (adopt(store).path / "a").stat().st_blocks * 512 < MIB

    def test_depth(self, store, directory):
        directory.joinpath(*"d" * (tree.MAX_DEPTH + 1)).mkdir(parents=True)
        assert "more than 256 levels" in refusal(store)

    def test_the_number_of_files(self, store, directory, monkeypatch):
        monkeypatch.setattr(tree, "MAX_ENTRIES", 10)
        for number in range(20):
            (directory / "sub" / str(number)).touch()
        assert "more than 10 files" in refusal(store)

    def test_the_disk(self, store, directory, monkeypatch):
        (directory / "a").write_bytes(noise(2 * MIB))
        monkeypatch.setattr(Store, "space", lambda _: Space(100 * MIB, MIB))
        assert "the disk is full" in refusal(store)
