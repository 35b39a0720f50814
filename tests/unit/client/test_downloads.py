"""A download writes at its target and nowhere else, whatever the stream says."""

import os
from contextlib import closing, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unpin.client import UnpinError
from unpin.client.entries import UP, Parser, chunk, header
from unpin.client.local import Copied, Unpacker, pack

TOP = header("directory")


def file(name, content=b"new"):
    return header("file", name, 0o6644) + chunk(content) + chunk(b"")


def link(name, target):
    return header("link", name, target=target)


def unpack(target, *pieces):
    copied, parser = Copied(), Parser(has_content=True)
    with closing(Unpacker(str(target), copied)) as unpacker:
        for piece in pieces:
            for event in parser.feed(piece):
                unpacker.take(event)
    return copied


NAMES = st.sampled_from(["a", "b", "..", ".", "", "../x", "a/x", "kept"])
TARGETS = st.sampled_from([".", "..", "../..", "a/..", "a/../..", "b", "../a", "../kept", "../../kept"])
RECORDS = st.one_of(
    st.just(UP),
    st.builds(file, NAMES),
    st.builds(link, NAMES, TARGETS),
    st.builds(header, st.just("directory"), NAMES),
)


@settings(derandomize=True, database=None, max_examples=200, deadline=None)
@given(st.lists(RECORDS, max_size=8))
def test_no_stream_writes_or_links_outside_the_target(tmp_path_factory, records):
    outer = tmp_path_factory.mktemp("outer")
    (around := outer / "around").mkdir()
    (around / "kept").write_text("old")
    with suppress(UnpinError, OSError):
        unpack(around / "target", TOP, *records)
    assert (os.listdir(outer), sorted(os.listdir(around))) == (["around"], ["kept", "target"])
    assert (around / "kept").read_text() == "old"
    for directory, directories, files in os.walk(around / "target"):
        for name in directories + files:
            assert os.path.realpath(f"{directory}/{name}").startswith(str(around / "target"))


def test_links_that_are_there_already_are_not_followed(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "file").write_text("old")
    (target := tmp_path / "target").mkdir()
    (target / "directory").symlink_to(outside)
    (target / "file").symlink_to(outside / "file")
    with pytest.raises(OSError, match="target/directory"):
        unpack(target, TOP, file("file"), header("directory", "directory"), file("file"))
    assert ((target / "file").read_text(), (outside / "file").read_text()) == ("new", "old")


def test_only_links_that_stay_inside_are_made(tmp_path):
    targets = {"in": "../x", "absolute": "/x", "out": "../../x", "through-a-link": "in/../.."}
    copied = unpack(
        tmp_path / "t", TOP, header("directory", "d"), *map(link, targets, targets.values()), UP, UP
    )
    assert os.listdir(tmp_path / "t/d") == ["in"]
    assert copied.skipped == ["d/absolute", "d/out", "d/through-a-link"]


def test_a_file_is_whole_or_as_it_was_and_never_set_uid(tmp_path):
    (target := tmp_path / "file").write_text("old")
    unpack(target, file("../ignored")[:-4])
    assert (os.listdir(tmp_path), target.read_text()) == (["file"], "old")
    unpack(target, file("../ignored"))
    assert (target.read_text(), target.stat().st_mode & 0o7000) == ("new", 0)


def test_a_local_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(OSError, match="pipe"):
        unpack(tmp_path / "fifo", file(""))
    assert (tmp_path / "fifo").is_fifo()


@pytest.mark.parametrize("step", [1, 7, 1000])
def test_a_stream_may_be_cut_anywhere(tmp_path, step):
    (tmp_path / "in/d").mkdir(parents=True)
    (tmp_path / "in/d/é").write_text("content")
    (tmp_path / "in/empty").touch()
    stream = b"".join(pack(str(tmp_path / "in"), Copied()))
    copied = unpack(tmp_path / "out", *(stream[at : at + step] for at in range(0, len(stream), step)))
    assert (copied.files, (tmp_path / "out/d/é").read_text()) == (2, "content")
