"""A copy that an actor may be restored from, though its deferred chunks are unchecked or yet to come."""

from pathlib import Path
from typing import NamedTuple

from unpin.store.deferring import Deferred
from unpin.store.manifest import Manifest


class LazyCopy(NamedTuple):
    manifest: Manifest
    deferred: list[Deferred]
    places: tuple[Path, ...]  # where its files are now, and where a transfer may put them
    inode: int  # of the directory that was checked
    is_arriving: bool
