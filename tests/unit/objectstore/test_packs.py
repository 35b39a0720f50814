import random
import struct

import pytest
import zstandard

from tests.unit.store.trees import MIB, noise, put
from unpin.objectstore import packs
from unpin.objectstore.errors import NotStored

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


def test_another_version_is_refused(manifest):
    with pytest.raises(NotStored, match="version 1"):
        packs.check(b"unpin-pack\0\2", manifest, (0,))
