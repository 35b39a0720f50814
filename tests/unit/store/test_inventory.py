import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import chain, repeat
from threading import Event
from types import SimpleNamespace

import pytest

from tests.unit.store.trees import KEY, ORIGIN, flip, put
from unpin.api.agent import Holding
from unpin.store import (
    CopyMissingError,
    DamagedError,
    RefusedError,
    Space,
    Store,
    UnreadableError,
    Watermarks,
    disk,
)
from unpin.store.pages import PageFiles

FILES = {"pages.img": b"x" * 1000}


def leftovers(tmp_path):
    return sorted(f"{path.parent.name}/{path.name}" for path in tmp_path.glob("node/store/*/*"))


def test_copies_and_the_disk_identity_survive_a_restart(store, reopen, tmp_path, monkeypatch):
    copy = put(store, FILES)
    assert (copy.state, copy.size_bytes, copy.origin) == (Holding.VERIFIED, 1000, ORIGIN)
    assert os.listdir(copy.report().path) == ["pages.img"]
    monkeypatch.delattr(PageFiles, "read_into")  # listing reads no content
    assert (reopen().copies(), reopen().disk) == ([copy], store.disk)
    assert Store(tmp_path / "other", [KEY]).disk != store.disk


def test_only_its_owner_can_enter_the_store(store, reopen, tmp_path):
    (tmp_path / "node/store").chmod(0o755)
    reopen()
    assert stat.S_IMODE((tmp_path / "node/store").stat().st_mode) == 0o700


def test_an_unknown_layout_version_is_refused(store, reopen, tmp_path):
    (tmp_path / "node/store/store.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(UnreadableError, match="layout version 2"):
        reopen()


def test_one_bad_copy_does_not_hide_the_others(store, reopen, tmp_path):
    good, bad = put(store, FILES), put(store, FILES, id="s2")
    (bad.path.parent / "manifest").unlink()
    (tmp_path / "node/store/copies/lost+found").mkdir()
    assert {copy.id: copy.state for copy in reopen().copies()} == {good.id: "Verified", bad.id: "Damaged"}


@pytest.mark.parametrize("address", [("..", "a"), ("a", "../b"), ("a", ""), ("a.b", "c"), ("a", "b\n")])
def test_a_name_that_is_no_id_is_refused(store, address):
    for action in (store.stage, store.delete):
        with pytest.raises(RefusedError, match="not a namespace and a snapshot id"):
            action(*address)


def test_a_commit_can_be_repeated_but_not_changed(store):
    copy = put(store, FILES)
    assert store.commit("team", "s1", ORIGIN) == copy
    with pytest.raises(RefusedError, match="immutable"):
        store.stage("team", "s1")
    with pytest.raises(CopyMissingError):
        store.commit("team", "never-staged", ORIGIN)


def test_staging_again_starts_empty(store):
    (store.stage("team", "s1") / "stale").touch()
    assert os.listdir(store.stage("team", "s1")) == []


def test_deleting_frees_everything_and_can_be_repeated(store, reopen, tmp_path):
    copy = put(store, FILES)
    assert (store.delete("team", "s1"), store.delete("team", "s1")) == ([copy], [])
    assert store.copies() == reopen().copies() == leftovers(tmp_path) == []


def test_cleaning_takes_only_what_is_abandoned(store, reopen, tmp_path):
    put(store, FILES)
    store.stage("team", "crashed")
    (tmp_path / "node/store/trash/old").mkdir()
    (tmp_path / "node/store/partial/team.fetched").mkdir()
    store = reopen()
    store.stage("team", "busy")
    store.clean()
    assert leftovers(tmp_path) == ["copies/team.s1", "partial/team.fetched", "staging/team.busy"]
    store.clean(idle_seconds=0)
    assert leftovers(tmp_path) == ["copies/team.s1", "staging/team.busy"]


class TestCache:
    def test_the_oldest_cached_copies_are_evicted_and_no_other(self, reopen):
        store = reopen(cache_bytes=2500)
        copies = [put(store, FILES, id=id) for id in ("live", "a", "b", "c")]
        for age, copy in enumerate(copies[1:3]):
            assert store.delete("team", copy.id, keep_cached=True) == []
            os.utime(copy.path.parent / "cached", (age, age))
        assert [copy.id for copy in store.delete("team", "c", keep_cached=True)] == ["a"]
        assert {c.id: c.state for c in reopen().copies()} == {
            "live": "Verified",
            "b": "Cached",
            "c": "Cached",
        }
        assert [copy.id for copy in store.trim_cache(0)] == ["c", "b"]

    def test_a_promotion_lasts(self, store, reopen):
        copy = put(store, FILES)
        store.delete("team", "s1", keep_cached=True)
        assert [store.promote("team", "s1", copy.digest)] == reopen().copies() == [copy]

    def test_a_spoilt_copy_is_not_promoted(self, store):
        copy = put(store, FILES)
        store.delete("team", "s1", keep_cached=True)
        flip(copy.path / "pages.img", 0)
        with pytest.raises(DamagedError):
            store.promote("team", "s1", copy.digest)
        assert store.get("team", "s1").state is Holding.CACHED

    def test_a_damaged_copy_is_not_cached(self, store):
        put(store, FILES)
        damaged = store.mark_damaged("team", "s1", "bad")
        assert store.delete("team", "s1", keep_cached=True) == [damaged]


class TestMakingRoomBesideARemoval:
    @pytest.fixture
    def removal(self, monkeypatch):
        """Stops the next removal of files halfway, until `go_on` is set."""
        real, events = disk.remove, SimpleNamespace(begun=Event(), go_on=Event())

        def remove(path):
            real(path / "files")
            if not events.begun.is_set():
                events.begun.set()
                events.go_on.wait(30)
            real(path)

        monkeypatch.setattr(disk, "remove", remove)
        return events

    def test_it_waits_for_another_threads_removal_and_does_not_count_it(self, store, removal):
        store.stage("team", "s1")
        with ThreadPoolExecutor() as pool:
            pool.submit(store.discard, "team", "s1")
            removal.begun.wait(30)
            returned_early, _ = wait([pool.submit(store.make_room)], timeout=0.3)
            removal.go_on.set()
        assert (returned_early, store.times_freed) == (set(), 0)

    def test_it_returns_only_once_an_eviction_under_way_is_done(self, store, removal):
        put(store, FILES)
        store.delete("team", "s1", keep_cached=True)
        with ThreadPoolExecutor() as pool:
            pool.submit(store.make_room)
            removal.begun.wait(30)
            second = pool.submit(store.make_room)
            returned_early, _ = wait([second], timeout=0.3)
            removal.go_on.set()
        assert (returned_early, store.times_freed) == (set(), 1)


def test_a_disk_that_fills_during_the_check_is_not_full_before_the_cache_is_emptied(tmp_path, monkeypatch):
    store = Store(tmp_path, [b"key"], watermarks=Watermarks(50, 1 << 30, 0))
    put(store, FILES)
    store.delete("team", "s1", keep_cached=True)
    free = chain([100], repeat(0))
    monkeypatch.setattr(store, "space", lambda: Space(100, next(free)))
    assert [(store.is_full(), len(store.copies())) for _ in range(2)] == [(False, 1), (True, 0)]
