"""Checks a copy in small steps, so that the caller can set the pace."""

from collections.abc import Iterator
from contextlib import suppress

from unpin.store import tree
from unpin.store.copy import Copy
from unpin.store.directory import read_verified
from unpin.store.errors import DamagedError
from unpin.store.pages import PAGE, ZERO_CHUNK_HASH, PageFiles
from unpin.store.store import Store

# Zeros are mostly holes, which are not read. At their full size, one sparse file would hold up a pass.
_ZERO_CHUNK_COST = 4 * PAGE


def scrub(store: Store, copy: Copy) -> Iterator[int]:
    """Yield about the bytes that each step has read. Damage marks the copy, and a deletion ends the check."""
    with suppress(DamagedError):
        with store.reading(copy) as directory:
            manifest = store.read_manifest(copy)
            tree.compare(directory.root, manifest.entries)
        yield len(manifest.entries) * PAGE
        with PageFiles(directory.root, manifest.pages) as files:
            for chunk in range(manifest.pages.chunk_count):
                if store.get(copy.namespace, copy.id) is not copy:
                    return
                with store.reading(copy):
                    size = len(read_verified(files, manifest, chunk))
                yield _ZERO_CHUNK_COST if manifest.hash_of(chunk) == ZERO_CHUNK_HASH else size
