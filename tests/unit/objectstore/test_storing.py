"""Against a real S3 server."""

import random
import threading
from io import BytesIO

import pytest

from tests.unit.store.trees import KEY, MIB, describe, flip, needs_root, noise, odd_tree, privileged_tree, put
from unpin.api.agent import Holding
from unpin.objectstore.catalog import read_catalog
from unpin.objectstore.download import download
from unpin.objectstore.errors import NotStored, ObjectStoreError
from unpin.objectstore.layout import Location
from unpin.objectstore.purge import purge
from unpin.objectstore.upload import upload
from unpin.store import Store
from unpin.store.manifest import Keyring

THREE_PACKS = {"pages.img": noise(20 * MIB)}


async def stored(source, access, files, id="s1", namespace="team"):
    copy = put(source, files, id, namespace)
    await upload(source, access, namespace, id)
    return copy, Location(namespace, id, copy.digest)


def random_files(seed):
    chance = random.Random(seed)

    def stretch():
        size = chance.choice([1, 4095, 4096, 4097, 70_000, MIB, 3 * MIB])
        return chance.choice([chance.randbytes, bytes, b"x".__mul__])(size)

    return {
        f"f{n}": b"".join(stretch() for _ in range(chance.randrange(6))) for n in range(chance.randrange(7))
    }


@pytest.mark.parametrize(
    "tree",
    [odd_tree, pytest.param(privileged_tree, marks=needs_root), {}, {"zeros": bytes(MIB + 1)}, *range(12)],
)
async def test_a_tree_comes_back_the_same(s3, prefix, source, target, tree):
    files = random_files(tree) if isinstance(tree, int) else tree
    copy, place = await stored(source, s3.access(prefix), files)
    fetched = await download(target, s3.access(prefix), *place)
    assert describe(fetched.path) == describe(copy.path)
    assert target.verify(*place).state is Holding.VERIFIED


async def test_small_files_share_an_object_and_zeros_take_no_room(s3, prefix, source):
    files = {f"f{n}": b"%d" % n for n in range(1000)} | {"zeros": bytes(30 * MIB) + noise(4096)}
    _, place = await stored(source, s3.access(prefix), files)
    objects = s3.objects(prefix)
    assert set(objects) == {place.manifest, place.pack(0)}
    assert objects[place.pack(0)] < 30_000


async def test_the_manifest_is_written_last_and_deleted_first(s3, prefix, proxy, source):
    await stored(source, proxy.access, THREE_PACKS)
    assert proxy.names("PUT")[3:] == ["manifest"]
    await purge(proxy.access, "team", "s1")
    assert proxy.names("DELETE")[0] == "manifest"
    assert s3.objects(prefix) == {}


async def test_a_repeat_writes_nothing(proxy, source):
    await stored(source, proxy.access, THREE_PACKS)
    proxy.passed.clear()
    await upload(source, proxy.access, "team", "s1")
    assert proxy.names("PUT") == []


async def test_a_purge_takes_one_snapshot_only_and_can_be_repeated(s3, prefix, source):
    access = s3.access(prefix)
    await stored(source, access, {"a": b"a"}, "s10")
    await stored(source, access, {"a": b"a"}, "s1", "team-2")
    others = s3.objects(prefix)
    await stored(source, access, {"a": b"a"}, "s1")
    for _ in range(2):
        await purge(access, "team", "s1")
        assert s3.objects(prefix) == others


async def test_a_purge_goes_through_every_page_of_a_listing(s3, prefix):
    for number in range(230):
        await s3.client(prefix).put_async(f"unpin-v1/team/s1/x/pack-{number}", b"x")
    await purge(s3.access(prefix), "team", "s1")
    assert s3.objects(prefix) == {}


@pytest.mark.parametrize(("namespace", "id"), [("team", ""), ("", ""), ("team", ".."), ("a/b", "c")])
async def test_a_bad_name_purges_nothing(s3, prefix, source, namespace, id):
    await stored(source, s3.access(prefix), {"a": b"a"})
    with pytest.raises(ObjectStoreError, match="not a namespace and a snapshot id"):
        await purge(s3.access(prefix), namespace, id)
    assert len(s3.objects(prefix)) == 2


DAMAGE = {
    "missing": lambda _: None,
    "empty": lambda _: b"",
    "cut short": lambda content: content[:-9],
    "flipped": lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
    "swollen": lambda content: content + bytes(9 * MIB),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("victim", ["manifest", "pack"])
async def test_damage_is_found_and_an_upload_repairs_it(s3, prefix, source, target, victim, damage):
    access, client = s3.access(prefix), s3.client(prefix)
    copy, place = await stored(source, access, {"a": noise(MIB + 5)})
    key = place.manifest if victim == "manifest" else place.pack(0)
    if (content := DAMAGE[damage](bytes(client.get(key).bytes()))) is None:
        client.delete(key)
    else:
        client.put(key, content)
    with pytest.raises(NotStored):
        await download(target, access, *place)
    assert target.copies() == []
    await upload(source, access, "team", "s1")
    assert describe((await download(target, access, *place)).path) == describe(copy.path)


async def test_another_namespace_cannot_take_a_snapshot(s3, prefix, source, target):
    _, place = await stored(source, s3.access(prefix), {"a": b"a"})
    theirs = place._replace(namespace="other")
    s3.client(prefix).copy(place.manifest, theirs.manifest)
    s3.client(prefix).copy(place.pack(0), theirs.pack(0))
    with pytest.raises(NotStored, match="another namespace"):
        await download(target, s3.access(prefix), *theirs)


async def test_an_unknown_key_is_no_verdict_on_the_store(s3, prefix, source, tmp_path):
    _, place = await stored(source, s3.access(prefix), {"a": b"a"})
    with pytest.raises(ObjectStoreError, match="unknown key") as caught:
        await download(Store(tmp_path / "other", [KEY[::-1] + b"x"]), s3.access(prefix), *place)
    assert not isinstance(caught.value, NotStored)


async def test_a_damaged_copy_is_marked_and_not_stored(s3, prefix, source):
    copy = put(source, THREE_PACKS)
    flip(copy.path / "pages.img", 19 * MIB)
    with pytest.raises(ObjectStoreError, match="does not match"):
        await upload(source, s3.access(prefix), "team", "s1")
    assert source.get("team", "s1").state is Holding.DAMAGED
    assert not any(key.endswith("manifest") for key in s3.objects(prefix))


async def test_a_damaged_copy_is_repaired_with_one_pack(proxy, source):
    copy, place = await stored(source, proxy.access, THREE_PACKS)
    flip(copy.path / "pages.img", 9 * MIB)
    source.mark_damaged("team", "s1", "flipped")
    proxy.passed.clear()
    await download(source, proxy.access, *place)
    assert proxy.names("GET") == ["manifest", "pack-000001"]
    assert source.verify(*place).state is Holding.VERIFIED


async def test_packs_that_a_base_has_are_not_fetched(proxy, source, target):
    put(target, THREE_PACKS, "s0")
    copy, place = await stored(source, proxy.access, {"pages.img": THREE_PACKS["pages.img"] + b"more"})
    proxy.passed.clear()
    fetched = await download(target, proxy.access, *place, bases=["absent", "s0"])
    assert proxy.names("GET") == ["manifest", "pack-000002"]
    assert describe(fetched.path) == describe(copy.path)


async def test_the_throttle_sees_every_byte_off_the_event_loop(s3, prefix, source, target):
    counts = []

    def throttle(size):
        assert threading.current_thread() is not threading.main_thread()
        counts.append(size)

    copy = put(source, THREE_PACKS)
    await upload(source, s3.access(prefix), "team", "s1", throttle=throttle)
    await download(target, s3.access(prefix), "team", "s1", copy.digest, throttle=throttle)
    assert sum(counts) == pytest.approx(2 * sum(s3.objects(prefix).values()), abs=100)


async def test_the_catalog_has_the_headers_of_a_namespaces_finished_uploads(s3, prefix, source):
    access = s3.access(prefix)
    _, whole = await stored(source, access, {f"{n:0200}": b"" for n in range(400)}, "whole")
    _, unfinished = await stored(source, access, {"a": b"a"}, "unfinished")
    await stored(source, access, {"a": b"a"}, "elsewhere", "team-2")
    s3.client(prefix).delete(unfinished.manifest)
    s3.client(prefix).put("unpin-v1/team/notes.txt", b"")
    [(place, start)] = (await read_catalog(access, "team")).items()
    assert place == whole
    assert Keyring([KEY]).read_header(BytesIO(start), "team", "whole")[1] == whole.digest
