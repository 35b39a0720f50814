"""A second snapshot with the same content. Copies are immutable, so their files can share inodes."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from unpin.api.agent import Holding
from unpin.store import disk, tree
from unpin.store.copy import Copy
from unpin.store.directory import CopyDirectory
from unpin.store.errors import CopyMissingError
from unpin.store.manifest import Contents
from unpin.store.store import Store
from unpin.store.tree import Entry


def clone(store: Store, namespace: str, id: str, original: str, check_cancelled: Callable[[], None]) -> Copy:
    """Make another snapshot with a copy's content and origin. Either outlives the other."""
    copy = store.get(namespace, original)
    if copy is None or copy.state is Holding.CACHED:
        raise CopyMissingError(f"this node has no copy of {namespace}/{original}")
    store.verify(namespace, original, copy.digest, restorable=False)
    source, manifest = CopyDirectory(copy.path.parent), store.read_manifest(copy)
    with store.staging(namespace, id) as staged:
        _link_tree(source.root, staged.root, manifest.entries, check_cancelled)
        tree.compare(staged.root, manifest.entries)
        with suppress(FileNotFoundError):
            os.link(source.hints, staged.hints)
        disk.sync_tree(staged.root, manifest.entries)
        contents = Contents(manifest.entries, manifest.chunk_hashes, manifest.header.data_bytes)
        return store.commit(namespace, id, copy.origin, contents)


def _link_tree(
    source: bytes, root: bytes, entries: Sequence[Entry], check_cancelled: Callable[[], None]
) -> None:
    """Make a tree whose files are hard links to those of `source`.

    Entries with no content are made anew: whiteouts are all one inode, and would run out of links.
    """
    for entry in entries[1:]:
        check_cancelled()
        if entry.size:
            os.link(source + b"/" + entry.path, root + b"/" + entry.path, follow_symlinks=False)
        else:
            tree.make(root, entry)
    for entry in reversed(entries):
        if not (entry.size or entry.link):
            tree.set_metadata(root + b"/" + entry.path, entry)
