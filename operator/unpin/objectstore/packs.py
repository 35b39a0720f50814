"""A pack: a few chunks, without their zero pages, each compressed by itself.

The manifest alone says which chunks a pack has, so there is no index to keep in step.
"""

import struct
from collections.abc import Iterator, Sequence
from itertools import batched

import numpy as np
import zstandard
from blake3 import blake3

from unpin.objectstore.errors import NotStored
from unpin.store.manifest import Manifest
from unpin.store.pages import CHUNK, CHUNK_PAGES, PAGE, ZERO_CHUNK_HASH, rows

PACK_CHUNKS = 8
MAX_PACK_BYTES = PACK_CHUNKS * (CHUNK + CHUNK // 64)  # zstd makes noise slightly larger
GREETING = b"unpin-pack" + struct.pack(">H", 1)

_RECORD = struct.Struct(f">{CHUNK_PAGES // 8}sI")


def plan(manifest: Manifest) -> list[tuple[int, ...]]:
    """Return the chunks of each pack. Chunks that are all zeros are in none."""
    chunks = range(manifest.pages.chunk_count)
    return list(batched((n for n in chunks if manifest.hash_of(n) != ZERO_CHUNK_HASH), PACK_CHUNKS))


def encode_chunk(data: memoryview, compressor: zstandard.ZstdCompressor) -> bytes:
    pages = rows(data)
    used = np.bitwise_or.reduce(pages, axis=1) != 0
    frame = compressor.compress(data if used.all() else pages[used].tobytes())
    return _RECORD.pack(np.packbits(used).tobytes(), len(frame)) + frame


def decode(pack: bytes, manifest: Manifest, chunks: Sequence[int]) -> Iterator[tuple[int, memoryview]]:
    """Yield each chunk with its bytes, which are not yet checked against the manifest."""
    if not pack.startswith(GREETING):
        raise damaged("it does not begin as a pack of version 1")
    decompressor, at = zstandard.ZstdDecompressor(), len(GREETING)
    for chunk in chunks:
        count = manifest.pages.pages_in(chunk)
        try:
            bitmap, length = _RECORD.unpack_from(pack, at)
            at += _RECORD.size + length
            frame = memoryview(pack)[at - length : at]
            used = np.unpackbits(np.frombuffer(bitmap, np.uint8), count=count).astype(np.bool_)
            if zstandard.frame_content_size(frame) != (size := int(used.sum()) * PAGE):
                raise damaged("a frame does not have the size of its pages")
            content = decompressor.decompress(frame)
        except (struct.error, zstandard.ZstdError) as error:
            raise damaged("it is cut short, or does not expand") from error
        if size < count * PAGE:
            whole = np.zeros((count, PAGE // 8), np.uint64)
            whole[used] = rows(content)
            yield chunk, whole.data.cast("B")
        else:
            yield chunk, memoryview(content)


def check(pack: bytes, manifest: Manifest, chunks: Sequence[int]) -> None:
    for chunk, data in decode(pack, manifest, chunks):
        if blake3(data).digest() != manifest.hash_of(chunk):
            raise mismatch(manifest, chunk)


def mismatch(manifest: Manifest, chunk: int) -> NotStored:
    return damaged(f"the content of {manifest.pages.describe(chunk)} does not match the manifest")


def damaged(how: str) -> NotStored:
    return NotStored(f"a pack in the object store is damaged: {how}")
