"""A second tree with the same content. Copies are immutable, so their files can share inodes."""

import os
from collections.abc import Callable, Sequence

from unpin.store import tree
from unpin.store.tree import Entry


def link_tree(
    source: bytes, root: bytes, entries: Sequence[Entry], check_cancelled: Callable[[], None]
) -> None:
    """Entries with no content are made anew: whiteouts are all one inode, and would run out of links."""
    for entry in entries[1:]:
        check_cancelled()
        if entry.size:
            os.link(source + b"/" + entry.path, root + b"/" + entry.path, follow_symlinks=False)
        else:
            tree.make(root, entry)
    for entry in reversed(entries):
        if not (entry.size or entry.link):
            tree.set_metadata(root + b"/" + entry.path, entry)
