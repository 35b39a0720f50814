import errno
import os

import pytest

from tests.unit.store.syncs import assert_synced_before_it_appeared, record_syncs
from tests.unit.store.trees import ORIGIN, put


@pytest.mark.parametrize("count", [3, 300])
def test_a_copy_is_on_disk_before_it_appears(store, monkeypatch, count):
    events = record_syncs(monkeypatch)
    copy = put(store, {f"upper/{n}": b"x" for n in range(count)})
    assert_synced_before_it_appeared(events, copy)


def test_a_deletion_is_on_disk_when_it_returns(store, monkeypatch):
    copies = put(store, {"a": b"a"}).path.parent.parent
    events = record_syncs(monkeypatch)
    store.delete("team", "s1")
    assert events[0][0] == "rename"
    assert events[1:] == [("sync", copies.stat().st_ino)]


@pytest.mark.parametrize("failing", range(6))
def test_a_commit_whose_sync_fails_leaves_no_copy_and_keeps_the_files(store, reopen, monkeypatch, failing):
    staged, real, calls = store.stage("team", "s1"), os.fsync, iter(range(100))
    (staged / "a").write_bytes(b"a")

    def fsync(fd):
        if next(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(fd)

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        store.commit("team", "s1", ORIGIN)
    assert store.copies() == reopen().copies() == []
    assert (staged / "a").read_bytes() == b"a"
