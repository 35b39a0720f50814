"""Syncing and removing."""

import ctypes
import os
import stat
import subprocess
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from unpin.store.tree import Entry

# Past this, one sync of the whole file system is quicker than one for each file.
MAX_SINGLE_SYNCS = 200

_SYNC_THREADS = 8  # syncs that wait together share one flush of the disk
_SYNC_FILE_RANGE_WRITE = 2
_libc = ctypes.CDLL(None, use_errno=True)


@contextmanager
def opened(path: Path | bytes | str, flags: int = os.O_RDONLY, dir_fd: int | None = None) -> Iterator[int]:
    fd = os.open(path, flags, 0o600, dir_fd=dir_fd)
    try:
        yield fd
    finally:
        os.close(fd)


def sync(path: Path | bytes) -> None:
    with opened(path) as fd:
        os.fsync(fd)


def sync_file_system(path: bytes) -> None:
    with opened(path) as fd:
        if _libc.syncfs(fd):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def sync_each(paths: Iterable[Path | bytes]) -> None:
    with ThreadPoolExecutor(_SYNC_THREADS, "unpin-sync") as pool:
        list(pool.map(sync, paths))


def sync_tree(root: bytes, entries: Sequence[Entry], also: Sequence[Path] = ()) -> None:
    """Sync a tree's files and directories, or the whole file system if there are many."""
    if len(entries) > MAX_SINGLE_SYNCS:
        sync_file_system(root)
        return
    # Links and special files must not be opened. They reach the disk with their directory.
    paths = [
        root + b"/" + each.path for each in entries if stat.S_ISREG(each.mode) or stat.S_ISDIR(each.mode)
    ]
    sync_each([*paths, *also])


def start_writeback_of_tree(root: bytes, entries: Sequence[Entry]) -> None:
    """Have a tree's files written to disk, and return at once: even starting that waits for a busy disk."""

    def start() -> None:
        with suppress(OSError):  # the tree has been removed
            for entry in entries:
                if entry.size:
                    with opened(entry.path, dir_fd=top) as fd:
                        start_writeback(fd)
        os.close(top)

    top = os.open(root, os.O_RDONLY)  # which follows the tree when that is renamed
    threading.Thread(target=start, name="unpin-writeback", daemon=True).start()


def start_writeback(fd: int) -> None:
    """Start writing a file to disk while more of it arrives. The sync at the end reports any error."""
    _libc.sync_file_range(fd, ctypes.c_int64(0), ctypes.c_int64(0), _SYNC_FILE_RANGE_WRITE)


def write_synced(path: Path, data: bytes) -> None:
    """Make a file appear whole or not at all."""
    draft = path.with_suffix(".new")
    draft.write_bytes(data)
    sync(draft)
    draft.rename(path)
    sync(path.parent)


def usage(path: Path) -> int:
    """Return the bytes that a tree's files take on disk."""
    return sum((top / name).lstat().st_blocks * 512 for top, _, names in path.walk() for name in names)


def freed_by_removing(trees: Iterable[Path], kept_inodes: set[int]) -> int:
    """Return the most bytes that removing some trees can free, if these inodes have names elsewhere."""
    paths = (top / name for tree in trees for top, _, names in tree.walk() for name in (".", *names))
    blocks = {status.st_ino: status.st_blocks for status in map(os.lstat, paths)}
    return sum(count * 512 for inode, count in blocks.items() if inode not in kept_inodes)


def remove(path: Path) -> None:
    if not os.path.lexists(path):
        return
    # Unlike shutil, rm takes any depth and stops at a mount.
    result = subprocess.run(["rm", "-rf", "--one-file-system", "--", path], capture_output=True)
    if result.returncode:
        raise OSError(f"cannot remove {path}: {result.stderr[:300].decode(errors='replace').strip()}")
