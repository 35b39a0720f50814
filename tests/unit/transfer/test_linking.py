"""Fetches that link the files which the target has already."""

import pytest

from tests.support.incremental_engine import MEMORY_FILES, PAGE, changed, read_memory
from tests.unit.store.sharing import MEMORY, largest, share, take
from tests.unit.store.syncs import assert_synced_before_it_appeared, record_syncs
from tests.unit.store.trees import MIB, ORIGIN, flip, put
from unpin.store import DamagedError
from unpin.store.arrival import Arrival
from unpin.store.deferring import Deferring
from unpin.store.pages import PageFiles
from unpin.store.space import Space
from unpin.transfer import TransferError

NEXT = changed(MEMORY, 3, 700)


@pytest.fixture
async def lender(source, target):
    copy = await target.fetch(take(source.store, "one"), source)
    source.sizes.clear()
    return copy


@pytest.fixture
def wanted(source, lender):
    return take(source.store, "two", NEXT, source.store.get("team", "one"))


def assert_whole(target, copy):
    target.store.verify("team", copy.id, copy.digest)
    assert read_memory(copy.path) == NEXT


async def test_a_file_that_is_here_is_linked_and_needs_no_room(source, target, lender, wanted, monkeypatch):
    monkeypatch.setattr(target.store, "space", lambda: Space(100 * MIB, MIB))
    modified = largest(lender).stat().st_mtime_ns
    copy = await target.fetch(wanted, source)
    assert share(copy, lender) and largest(lender).stat().st_mtime_ns == modified
    assert source.served < 10 * PAGE
    assert (copy.path.parent / "hints").read_bytes() == (wanted.path.parent / "hints").read_bytes()
    target.store.delete("team", "one")
    assert_whole(target, copy)


async def test_a_fetch_that_is_refused_for_room_leaves_no_links(source, target, lender, wanted, monkeypatch):
    monkeypatch.setattr(target.store, "space", lambda: Space(100 * MIB, 0))
    with pytest.raises(TransferError, match="disk is full"):
        await target.fetch(wanted, source)
    assert (target.store.partials(), largest(lender).stat().st_nlink) == ([], 1)


async def test_a_lender_may_be_deleted_in_mid_fetch(source, target, wanted):
    copy = await target.fetch(wanted, source, on_begun=lambda _: target.store.delete("team", "one"))
    assert source.served < 10 * PAGE
    assert_whole(target, copy)


@pytest.mark.parametrize("difference", ["namespace", "adopted", "content", "mode", "damaged"])
async def test_nothing_is_linked_across_a_difference(source, target, difference):
    def files(content=MEMORY):
        return {"data/pages-1.img": content}

    origin = None if difference == "adopted" else ORIGIN
    here = put(
        target.store,
        files(NEXT if difference == "content" else MEMORY),
        namespace="other" if difference == "namespace" else "team",
        origin=origin,
    )
    if difference == "mode":
        largest(here).chmod(0o444)
    if difference == "damaged":
        target.store.mark_damaged("team", here.id, "rot")
    copy = await target.fetch(put(source.store, files(), "two", origin=origin), source)
    assert not share(copy, here)
    assert target.store.get(here.namespace, here.id).is_sound == (difference != "damaged")


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize("lazily", [False, True])
async def test_a_wrong_link_is_replaced_and_never_written(source, target, lender, wanted, is_cached, lazily):
    if is_cached:
        target.store.delete("team", "one", keep_cached=True)
    flip(largest(lender), 4 * MIB)
    rotten = largest(lender).read_bytes()
    arrival = Arrival(Deferring(MEMORY_FILES, MIB), lambda: None) if lazily else None
    assert_whole(target, await target.fetch(wanted, source, arrival=arrival))
    assert largest(lender).read_bytes() == rotten
    assert not target.store.get("team", "one").is_sound
    assert source.served < MIB + 20 * PAGE


async def test_a_resumed_fetch_never_writes_into_an_earlier_link(source, target, lender, wanted):
    with target.store.receive("team", "two", wanted.digest, source.store.export_manifest(wanted)) as partial:
        partial.prepare(lambda: None)
    flip(largest(lender), 4 * MIB)
    rotten = largest(lender).read_bytes()
    target.store.mark_damaged("team", "one", "rot")
    assert_whole(target, await target.fetch(wanted, source))
    assert largest(lender).read_bytes() == rotten


@pytest.mark.parametrize("memory", [MEMORY, NEXT], ids=["all linked", "some new"])
async def test_a_copy_is_restorable_before_its_linked_memory_is_read(
    source, target, lender, monkeypatch, memory
):
    wanted = take(source.store, "two", memory, source.store.get("team", "one"))
    events, read_chunk = [], PageFiles.read_chunk
    monkeypatch.setattr(PageFiles, "read_chunk", lambda self, n: events.append("read") or read_chunk(self, n))
    arrival = Arrival(Deferring(MEMORY_FILES, 4 * MIB), lambda: events.append("restorable"))
    await target.fetch(wanted, source, arrival=arrival)
    assert events == ["restorable", *["read"] * 6]


async def test_a_linked_layer_is_right_before_the_copy_is_restorable(source, target):
    files = {"data/layer-1": MEMORY, "data/pages-1.img": NEXT}
    flip(put(target.store, files).path / "data/layer-1", MIB)
    layer, seen = target.store.places("team", "two")[1] / "data/layer-1", []
    arrival = Arrival(Deferring(MEMORY_FILES, MIB), lambda: seen.append(layer.read_bytes() == MEMORY))
    await target.fetch(put(source.store, files, "two"), source, arrival=arrival)
    assert seen == [True]


async def test_a_draft_is_not_synced_until_a_copy_links_its_files(source, target, monkeypatch):
    draft = take(source.store, "draft", draft=True)
    events = record_syncs(monkeypatch)
    here = await target.fetch(draft, source, draft=True)
    assert here.state == "Cached" and not [kind for kind, _ in events if kind.startswith("sync")]
    inode = largest(here).stat().st_ino
    copy = await target.fetch(take(source.store, "run", NEXT, draft), source)
    assert_synced_before_it_appeared(events, copy)
    assert (largest(copy).stat().st_ino, target.store.copies()) == (inode, [copy])


async def test_a_draft_and_a_copy_are_never_taken_for_each_other(source, target):
    with pytest.raises(TransferError, match="is not a draft"):
        await target.fetch(take(source.store, "one"), source, draft=True)
    draft = take(source.store, "draft", draft=True)
    await target.fetch(draft, source, draft=True)
    with pytest.raises(TransferError, match="never becomes a copy"):
        await target.fetch(draft, source)


async def test_an_older_snapshot_that_arrives_late_leaves_the_draft(source, target, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: 1000)
        old = take(source.store, "old")
    take(target.store, "draft", draft=True)
    await target.fetch(old, source)
    assert target.store.base_for("team", ORIGIN.actor_uid, None).id == "draft"


async def test_a_copy_that_has_just_come_is_hashed_for_a_restore_only_if_it_was_written(
    target, lender, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.delattr(PageFiles, "read_chunk")
        target.store.verify("team", "one", lender.digest, unless_fresh=True)
    flip(largest(lender), 0)
    with pytest.raises(DamagedError):
        target.store.verify("team", "one", lender.digest, unless_fresh=True)


@pytest.mark.parametrize("is_written", [False, True])
async def test_a_drafts_files_are_hashed_again_only_if_they_were_written(
    source, target, monkeypatch, is_written
):
    first = take(source.store, "first", draft=True)
    await target.fetch(first, source, draft=True)
    second = take(source.store, "second", NEXT, first, draft=True)
    here = await target.fetch(second, source, draft=True)
    if is_written:
        flip(largest(here), MIB)
    read, read_chunk = [], PageFiles.read_chunk
    monkeypatch.setattr(PageFiles, "read_chunk", lambda self, n: read.append(n) or read_chunk(self, n))
    wanted = take(source.store, "run", NEXT, second)
    read.clear()
    copy = await target.fetch(wanted, source)
    assert bool(read) == is_written
    assert_whole(target, copy)


def test_a_linked_chunk_that_the_actor_waits_for_is_checked_out_of_turn(source, target, lender, wanted):
    arrival = Arrival(Deferring(MEMORY_FILES, MIB), lambda: None)
    with target.store.receive("team", "two", wanted.digest, source.store.export_manifest(wanted)) as partial:
        partial.prepare(lambda: None)
        arrival.want([chunk := partial.loans.chunks()[0]])
        assert not partial.lacks(chunk)
        assert arrival.next_wanted(partial, 4, lambda: False) == [chunk]
