"""Sealing snapshots that share files, drafts, and what the cache makes of both."""

import errno
import os

import pytest

from tests.support.incremental_engine import PAGE, changed, read_memory
from tests.unit.store.sharing import MEMORY, largest, share, take
from tests.unit.store.syncs import assert_synced_before_it_appeared, record_syncs
from tests.unit.store.trees import KEY, MIB, ORIGIN, flip, noise
from unpin.store import RefusedError, Store, cache, drafts
from unpin.store.errors import TooLargeError
from unpin.store.pages import PageFiles
from unpin.store.space import Space

NEXT = changed(MEMORY, 3, 700, 701, 702)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path, [KEY])


@pytest.fixture
def hashed(monkeypatch):
    chunks, read_chunk = [], PageFiles.read_chunk
    monkeypatch.setattr(PageFiles, "read_chunk", lambda self, n: chunks.append(n) or read_chunk(self, n))
    return chunks


def assert_whole(store, copy, memory=NEXT):
    store.verify("team", copy.id, copy.digest)
    assert read_memory(copy.path) == memory


def ids(store):
    return sorted(copy.id for copy in store.copies())


def test_a_linked_file_is_not_hashed_again_and_the_result_is_as_if_it_were(store, hashed):
    base = take(store, "one")
    hashed.clear()
    copy = take(store, "two", NEXT, base)
    assert len(hashed) == 2  # the new file, and the map
    assert_whole(store, copy)
    os.rename(copy.path, store.stage("team", "afresh"))
    afresh = store.commit("team", "afresh", ORIGIN)
    assert afresh.data_bytes == copy.data_bytes
    assert (afresh.path.parent / "hints").read_bytes() == (copy.path.parent / "hints").read_bytes()


@pytest.mark.parametrize("page", [3, 701, 1000])
def test_a_base_that_rotted_is_marked_and_gives_a_whole_snapshot(store, page):
    base = take(store, "one")
    flip(largest(base), page * PAGE + 9)
    copy = take(store, "two", NEXT, base)
    assert share(base, copy)
    assert_whole(store, copy)
    assert store.get("team", "one").state == "Damaged"


@pytest.mark.parametrize("lost", [["pages"], ["hints"], ["pages", "hints"]])
def test_a_draft_that_a_crash_tore_gives_a_whole_snapshot(tmp_path, lost):
    draft = take(Store(tmp_path, [KEY]), "draft", draft=True)
    if "pages" in lost:
        with largest(draft).open("r+b") as file:
            file.seek(MIB - PAGE)
            file.write(bytes(MIB + 2 * PAGE))
    if "hints" in lost:
        (draft.path.parent / "hints").write_bytes(b"")
    store = Store(tmp_path, [KEY])
    copy = take(store, "two", NEXT, store.get("team", "draft"))
    assert_whole(store, copy)
    assert copy.data_bytes > len(NEXT)


def test_a_base_may_be_deleted_before_the_seal_and_either_outlives_the_other(store):
    base = take(store, "one")
    two = take(store, "two", NEXT, base, meanwhile=lambda: store.delete("team", "one"))
    three = take(store, "three", MEMORY, two)
    assert_whole(store, three, MEMORY)
    store.delete("team", "three")
    assert_whole(store, two)


def test_a_file_that_only_has_the_name_of_the_bases_is_hashed(store):
    base = take(store, "one")

    def swap():
        path = store.places("team", "two")[0].parents[2] / "staging/team.two/files/data" / largest(base).name
        path.unlink()
        path.write_bytes(changed(MEMORY, 1200))

    copy = take(store, "two", NEXT, base, meanwhile=swap)
    assert store.verify("team", "two", copy.digest) and store.get("team", "one").is_sound


def test_after_a_read_error_no_copy_with_that_file_is_a_base(store, monkeypatch):
    one = take(store, "one")
    two = take(store, "two", NEXT, one)
    store.delete("team", "one", keep_cached=True)

    def fail(fd, *span, pread=os.pread):
        if os.fstat(fd).st_size == len(MEMORY):
            raise OSError(errno.EIO, "Input/output error")
        return pread(fd, *span)

    with pytest.raises(OSError, match="Input/output"):
        take(store, "three", NEXT, two, meanwhile=lambda: monkeypatch.setattr(os, "pread", fail))
    assert store.base_for("team", ORIGIN.actor_uid, "two") is None


def test_a_draft_waits_for_no_sync_and_the_pause_syncs_its_files(store, monkeypatch):
    events = record_syncs(monkeypatch)
    draft = take(store, "second", NEXT, take(store, "first", draft=True), draft=True)
    assert not [kind for kind, _ in events if kind.startswith("sync")]
    assert_synced_before_it_appeared(events, take(store, "run", NEXT, draft))


def test_after_a_failed_sync_the_draft_is_no_base(store, monkeypatch):
    draft = take(store, "draft", draft=True)

    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="Input/output"):
        take(store, "run", NEXT, draft)
    assert store.base_for("team", ORIGIN.actor_uid, None) is None


def test_the_base_is_the_actors_newest_sound_copy_with_memory_and_else_what_it_was_forked_from(store):
    def base():
        return store.base_for("team", ORIGIN.actor_uid, "golden").id

    take(store, "golden", origin=ORIGIN.but(actor_uid="other"))
    take(store, "elsewhere", namespace="other")
    assert base() == "golden"
    for id in ("one", "two"):
        take(store, id)
    take(store, "files", origin=ORIGIN.but(files_only=True))
    store.delete("team", "two", keep_cached=True)
    assert base() == "two"
    store.mark_damaged("team", "two", "rot")
    assert base() == "one"


def test_a_draft_is_never_promoted_or_restored_even_if_its_marker_is_lost(tmp_path):
    draft = take(Store(tmp_path, [KEY]), "draft", draft=True)
    (draft.path.parent / "cached").unlink()
    store = Store(tmp_path, [KEY])
    assert store.get("team", "draft").state == "Cached"
    for use in (store.promote, store.verify):
        with pytest.raises(RefusedError, match="draft"):
            use("team", "draft", draft.digest)


@pytest.mark.parametrize("end", ["idleness", "restart", "room", "deletion"])
def test_a_draft_outlasts_the_caches_limits_until(tmp_path, monkeypatch, end):
    store = Store(tmp_path, [KEY], cache_bytes=MIB)
    draft = take(store, "draft", draft=True)
    assert not store.trim_cache()
    match end:
        case "idleness":
            with store.reading(draft):
                monkeypatch.setattr(drafts, "DRAFT_IDLE_SECONDS", 0)
                assert not store.trim_cache()
        case "restart":
            store = Store(tmp_path, [KEY], cache_bytes=MIB)
        case "room":
            store.make_room()
        case "deletion":
            store.delete("team", "draft", keep_cached=True)
    store.trim_cache()
    assert ids(store) == []


def test_a_draft_goes_once_its_actor_has_a_later_draft_or_copy_and_no_peer_reads_it(store):
    take(store, "first", draft=True)
    second = take(store, "second", draft=True)
    take(store, "bobs", origin=ORIGIN.but(actor_uid="other"))
    take(store, "files", origin=ORIGIN.but(files_only=True))
    assert ids(store) == ["bobs", "files", "second"]
    with store.reading(second):
        take(store, "run")
        assert store.get("team", "second")
        assert store.base_for("team", ORIGIN.actor_uid, None).id == "run"
    assert store.trim_cache() == [second]


def test_a_draft_whose_manifest_was_lost_leaves_the_cache(tmp_path):
    (take(Store(tmp_path, [KEY]), "draft", draft=True).path.parent / "manifest").write_bytes(b"")
    assert [copy.id for copy in Store(tmp_path, [KEY]).trim_cache()] == ["draft"]


def test_a_file_counts_as_evictable_once_and_only_if_no_live_copy_has_it(store):
    take(store, "two", NEXT, take(store, "one"))
    store.delete("team", "one", keep_cached=True)
    assert cache.evictable_bytes(store.copies()) < MIB
    store.delete("team", "two", keep_cached=True)
    assert len(MEMORY) < cache.evictable_bytes(store.copies()) < len(MEMORY) + MIB


def test_a_file_counts_against_the_caches_size_only_once_no_live_copy_has_it(tmp_path):
    store = Store(tmp_path, [KEY], cache_bytes=8 * MIB)
    take(store, "bobs", noise(5 * MIB, 1), origin=ORIGIN.but(actor_uid="other"))
    take(store, "two", NEXT, take(store, "one"))
    for id in ("bobs", "one"):
        assert store.delete("team", id, keep_cached=True) == []
    assert [copy.id for copy in store.delete("team", "two")] == ["two", "bobs"]


def test_the_cache_is_kept_if_only_shared_files_could_have_made_room(store, monkeypatch):
    take(store, "two", NEXT, take(store, "one"))
    store.delete("team", "one", keep_cached=True)
    monkeypatch.setattr(store, "space", lambda: Space(100 * MIB, 0))
    with pytest.raises(TooLargeError):
        store.reserve(3 * MIB)
    assert store.get("team", "one")
