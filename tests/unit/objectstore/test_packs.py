import random
import struct

import pytest
import zstandard

from tests.unit.store.trees import MIB, noise, put
from unpin.objectstore import packs
from unpin.objectstore.errors import NotStored
from unpin.objectstore.layout import Location

CONTENT = noise(8192) + bytes(MIB) + b"text " * 4096


@pytest.fixture
def manifest(source):
    return source.read_manifest(put(source, {"a": CONTENT}))


def test_a_mutated_pack_is_refused_or_gives_the_same_bytes(manifest):
    chunks = [memoryview(CONTENT)[:MIB], memoryview(CONTENT)[MIB:]]
    pack = packs.GREETING + b"".join(packs.encode_chunk(each, zstandard.ZstdCompressor()) for each in chunks)
    packs.check(pack, manifest, (0, 1))
    chance, refused = random.Random(1), 0
    for _ in range(1000):
        mutated = bytearray(pack)
        at = chance.choice([chance.randrange(70), len(pack) - chance.randrange(1, 70)])
        mutated[at : at + chance.choice([0, 1, 1, 1, 9, MIB])] = chance.randbytes(chance.choice([0, 1, 1, 4]))
        try:
            packs.check(bytes(mutated), manifest, (0, 1))
        except NotStored:
            refused += 1
        else:
            assert [data for _, data in packs.decode(bytes(mutated), manifest, (0, 1))] == chunks
    assert refused > 500


@pytest.mark.parametrize("states_size", [True, False])
def test_a_frame_may_not_expand_past_its_pages(manifest, states_size):
    frame = zstandard.ZstdCompressor(write_content_size=states_size).compress(bytes(64 * MIB))
    with pytest.raises(NotStored, match="size of its pages"):
        packs.check(packs.GREETING + b"\xff" * 32 + struct.pack(">I", len(frame)) + frame, manifest, (0,))


def test_version_1_stays_readable(source):
    content = b"a" * 4096 + bytes(4096) + b"b" * 4096
    manifest = source.read_manifest(put(source, {"a": bytes(MIB) + content}))
    frame = bytes.fromhex("28b52ffd60001f6d0000186161620200fc07bed8bf0fb0")
    pack = b"unpin-pack\0\1" + b"\xa0" + bytes(31) + b"\0\0\0\x17" + frame
    [chunks] = packs.plan(manifest)
    assert list(packs.decode(pack, manifest, chunks)) == [(1, content)]


def test_version_1_keeps_its_keys_and_eight_chunks_to_a_pack(source):
    manifest = source.read_manifest(put(source, {"a": b"a" * 9 * MIB}))
    assert packs.plan(manifest) == [tuple(range(8)), (8,)]
    place, home = Location("team", "s1", "blake3:" + "0" * 64), "unpin-v1/team/s1/" + "0" * 64
    assert (place.manifest, place.pack(1)) == (f"{home}/manifest", f"{home}/pack-000001")


def test_another_version_is_refused(manifest):
    with pytest.raises(NotStored, match="version 1"):
        packs.check(b"unpin-pack\0\2", manifest, (0,))
