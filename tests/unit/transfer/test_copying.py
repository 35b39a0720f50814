import os
import random
import sys

import pytest

from tests.unit.store.trees import (
    KEY,
    MIB,
    ORIGIN,
    describe,
    flip,
    needs_root,
    noise,
    odd_tree,
    privileged_tree,
    put,
)
from unpin.api.agent import Holding
from unpin.store import Store
from unpin.transfer import Counted, bases

PAGES = [noise(4096, seed) for seed in range(2048)]
IMAGE = b"".join(PAGES)
OTHER_ACTOR = ORIGIN.but(actor_uid="uid-2")


@pytest.mark.parametrize("tree", [{}, odd_tree, pytest.param(privileged_tree, marks=needs_root)])
async def test_a_tree_travels_faithfully_over_two_hops(source, target, node, tree):
    original, last = put(source.store, tree), node()
    await target.fetch(original, source)
    copy = await last.fetch(original, target)
    assert describe(copy.path) == describe(original.path)
    assert (copy.digest, copy.origin, copy.state) == (original.digest, ORIGIN, Holding.VERIFIED)
    assert Store(last.root, [KEY]).verify("team", "s1", original.digest) == copy


async def test_100_000_small_files_travel(source, target):
    original = put(source.store, {f"d{n % 300}/f{n}": b"%d" % n * (n % 50) for n in range(100_000)})
    assert describe((await target.fetch(original, source)).path) == describe(original.path)


async def test_a_symlink_out_of_the_snapshot_is_copied_and_never_followed(source, target, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "secret").write_bytes(b"secret")
    before = describe(outside)

    def links(root):
        (root / "directory").symlink_to(outside)
        (root / "file").symlink_to(outside / "secret")

    copy = await target.fetch(put(source.store, links), source)
    assert (copy.size_bytes, os.readlink(copy.path / "directory")) == (0, str(outside))
    target.store.delete("team", "s1")
    assert describe(outside) == before


async def test_zero_pages_are_neither_sent_nor_stored(source, target):
    def mostly_zeros(root):
        with open(root / "image", "wb") as file:
            file.write(bytes(2 * MIB) + PAGES[0] + bytes(MIB))
            file.truncate(2 << 30)

    copy = await target.fetch(put(source.store, mostly_zeros), source)
    assert source.served < 16_000
    assert (copy.path / "image").stat().st_blocks * 512 <= 64 << 10
    assert target.store.verify("team", "s1", copy.digest).size_bytes == 2 << 30


async def test_adopted_files_stay_adopted(source, target):
    copy = await target.fetch(put(source.store, {"a": b"a"}, origin=None), source)
    assert copy.origin is None


async def test_the_event_loop_does_none_of_the_work(source, target):
    original, called = put(source.store, {"x": IMAGE}), set()

    def note(frame, event, function):
        called.add(function.__name__ if event == "c_call" else frame.f_code.co_name)

    sys.setprofile(note)  # on this thread alone
    try:
        await target.fetch(original, source)
    finally:
        sys.setprofile(None)
    assert "fetch" in called
    assert not called & {"digest", "decompress", "do_handshake", "recv_into", "preadv", "pwrite", "fsync"}


class TestDeltas:
    async def test_only_new_pages_are_sent_wherever_the_old_ones_have_moved(self, source, target):
        await target.fetch(put(source.store, {"pages-1.img": IMAGE}), source)
        target.store.delete("team", "s1", keep_cached=True)
        pages, chance = PAGES[700:] + PAGES[:700], random.Random(1)
        for n in chance.sample(range(len(pages)), 100):
            pages[n] = chance.randbytes(4096)
        newer = put(source.store, {"a": b"shift", "pages-2.img": b"".join(pages)}, id="s2")
        source.sizes.clear()
        copy = await target.fetch(newer, source)
        assert describe(copy.path) == describe(newer.path)
        assert 100 * 4096 < source.served < 110 * 4096

    async def test_a_page_that_became_zeros_is_not_taken_from_the_base(self, source, target):
        put(target.store, {"x": IMAGE}, id="base")
        image = b"".join(bytes(4096) if n % 7 < 2 else page for n, page in enumerate(PAGES))
        copy = await target.fetch(put(source.store, {"x": image}), source)
        assert (copy.path / "x").read_bytes() == image
        assert source.served < 30_000

    async def test_the_meter_accounts_for_every_page(self, source, target):
        put(target.store, {"x": IMAGE[: 3 * MIB]}, id="base")
        image, counts = bytes(2 * MIB + 4096) + IMAGE, []
        await target.fetch(put(source.store, {"x": image}), source, meter=lambda *count: counts.append(count))
        total = {what: sum(size for kind, size in counts if kind is what) for what in Counted}
        assert (total[Counted.ZERO], total[Counted.REUSED]) == (2 * MIB + 4096, 3 * MIB)
        assert 5 * MIB < total[Counted.RECEIVED] < 5 * MIB + 30_000
        assert 0 < total[Counted.SENT] < 2000

    async def test_several_named_bases_are_combined(self, source, target):
        put(target.store, {"x": IMAGE[: 4 * MIB]}, id="left", origin=OTHER_ACTOR)
        put(target.store, {"x": IMAGE[4 * MIB :]}, id="right", origin=None)
        await target.fetch(put(source.store, {"y": IMAGE}), source, bases=["left", "unknown", "right"])
        assert source.served < 30_000

    async def test_no_page_comes_from_another_namespace(self, source, target):
        put(target.store, {"x": IMAGE}, id="base", namespace="other")
        await target.fetch(put(source.store, {"x": IMAGE}), source, bases=["base"])
        assert source.served > len(IMAGE)

    async def test_the_index_of_base_pages_is_bounded(self, source, target, monkeypatch):
        monkeypatch.setattr(bases, "MAX_INDEXED_PAGES", 512)
        put(target.store, {"x": IMAGE}, id="base")
        await target.fetch(put(source.store, {"x": IMAGE}), source)
        assert 6 * MIB < source.served < 6 * MIB + 30_000

    @pytest.mark.parametrize(
        "spoil", [lambda path: flip(path, 3 * MIB), lambda path: os.truncate(path, MIB), os.unlink]
    )
    async def test_a_base_that_belies_its_hints_cannot_spoil_the_copy(self, source, target, spoil):
        spoil(put(target.store, {"x": IMAGE}, id="base").path / "x")
        copy = await target.fetch(put(source.store, {"x": IMAGE}), source)
        assert (copy.path / "x").read_bytes() == IMAGE
        assert source.damaged == []

    async def test_a_source_that_lost_its_hints_still_serves(self, source, target):
        original = put(source.store, {"x": IMAGE})
        (original.path.parent / "hints").unlink()
        assert ((await target.fetch(original, source)).path / "x").read_bytes() == IMAGE

    async def test_a_cached_copy_is_promoted_with_no_source(self, target):
        copy = put(target.store, {"x": IMAGE})
        target.store.delete("team", "s1", keep_cached=True)
        assert (await target.fetch(copy)).state is Holding.VERIFIED

    async def test_a_damaged_copy_is_repaired_with_one_chunk(self, source, target):
        original = put(source.store, {"x": IMAGE})
        flip((await target.fetch(original, source)).path / "x", 5 * MIB)
        source.sizes.clear()
        copy = await target.fetch(original, source)
        assert (copy.path / "x").read_bytes() == IMAGE
        assert Store(target.root, [KEY]).copies() == [copy]
        assert MIB < source.served < MIB + 30_000
