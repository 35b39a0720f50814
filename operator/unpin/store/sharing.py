"""The files that an actor's snapshots share as hard links. Nothing ever writes to one that is shared."""

import os
from typing import NamedTuple

from unpin.store import disk
from unpin.store.manifest import Manifest
from unpin.store.pages import CHUNK, CHUNK_PAGES, PageMap
from unpin.store.tree import Entry

DIRECTORY = b"data"


class Inode(NamedTuple):
    number: int
    data_bytes: int  # without the hole that pads it


class Shareable(NamedTuple):
    """A file that has its chunks to itself, so that their hashes are the same in any snapshot."""

    entry: Entry
    chunks: range

    @property
    def pages(self) -> range:
        return range(self.chunks.start * CHUNK_PAGES, self.chunks.stop * CHUNK_PAGES)


def shareable_in(pages: PageMap) -> dict[bytes, Shareable]:
    return {
        file.path: Shareable(file, range(start // CHUNK, (start + file.size) // CHUNK))
        for file, start in pages.starts()
        if not (start % CHUNK or file.size % CHUNK) and file.path.rpartition(b"/")[0] == DIRECTORY
    }


def shareable(manifest: Manifest) -> dict[bytes, Shareable]:
    """Return by path the files that may be links. Adopted files never are, nor one with a second name."""
    files = shareable_in(manifest.pages) if manifest.header.kind == "actor" else {}
    for entry in manifest.entries if files else ():
        files.pop(entry.link, None)
    return files


def inodes_of(root: str) -> dict[bytes, Inode]:
    """Return by path the inodes of the files under a root that may be links."""
    inodes = {}
    with os.scandir(os.fsencode(root) + b"/" + DIRECTORY) as children:
        for child in children:
            if child.is_file(follow_symlinks=False):
                with disk.opened(child.path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK) as fd:
                    status = os.fstat(fd)
                    used = os.lseek(fd, 0, os.SEEK_HOLE) if status.st_size else 0
                inodes[DIRECTORY + b"/" + child.name] = Inode(status.st_ino, used)
    return inodes
