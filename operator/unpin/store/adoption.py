"""Copies a directory that an untrusted program owns, and may still be changing.

Each name is opened from its parent's descriptor and no symlink is followed, so no rename can lead outside.
The tree is surveyed, then copied. Whatever differs from the survey, before or after it is read, ends the
adoption: so a copy is the directory as it was at one moment.
"""

import errno
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path, PurePosixPath

from unpin.store import disk, tree
from unpin.store.copy import Copy
from unpin.store.errors import RefusedError
from unpin.store.store import Store
from unpin.store.tree import Entry, shown

_STEP_BYTES = 16 << 20
_HANDLE = os.O_PATH | os.O_NOFOLLOW


def adopt(
    store: Store, namespace: str, id: str, path: str, max_bytes: int, check_cancelled: Callable[[], None]
) -> Copy:
    """Make a snapshot, never to be restored, of a directory in import/`namespace`, which stays."""
    with _open_source(store.imports, namespace, path) as directory:
        source = _Source(directory, check_cancelled)
        source.survey(max_bytes)
        with (
            store.reserve(source.disk_bytes, files=source.files()) as reservation,
            store.staging(namespace, id) as staged,
        ):
            reservation.share_written = source.share_copied
            source.copy_to(staged.root)
            return store.commit(namespace, id, None)


@contextmanager
def _open_source(imports: Path, namespace: str, path: str) -> Iterator[int]:
    """Open a directory under the namespace's imports, without following any symlink."""
    relative = PurePosixPath(path)
    if relative.is_absolute() or not relative.parts or ".." in relative.parts or "\0" in path:
        raise RefusedError(
            f"the path {shown(path.encode())} must name a directory inside {imports / namespace}, without '..'"
        )
    with ExitStack() as stack:
        reached, fd = imports, None
        for name in (str(imports), namespace, *relative.parts):
            reached /= name
            try:
                # The administrator's own directory may be a link.
                fd = stack.enter_context(disk.opened(name, _HANDLE if fd else os.O_PATH, dir_fd=fd))
            except FileNotFoundError:
                missing = shown(os.fsencode(imports / namespace / relative))
                raise RefusedError(f"{missing} does not exist on this node") from None
            mode = os.fstat(fd).st_mode
            if not stat.S_ISDIR(mode):
                what = "a symlink, which is never followed" if stat.S_ISLNK(mode) else "not a directory"
                raise RefusedError(f"{shown(os.fsencode(reached))} is {what}")
        assert fd is not None
        yield fd


class _Source:
    """The directory that is being adopted. `check_cancelled` is called often, and ends the work by raising."""

    def __init__(self, root: int, check_cancelled: Callable[[], None]) -> None:
        self.size_bytes = 0
        self.disk_bytes = 0  # about what a copy takes
        self._root, self._check_cancelled = root, check_cancelled
        self._device = os.fstat(root).st_dev
        self._found: dict[bytes, tuple[Entry, tuple[int, ...]]] = {}
        self._copied = 0

    def survey(self, max_bytes: int) -> None:
        """Refuse what cannot be adopted, before any content is read."""
        budget, first_names, unseen_links = tree.Budget(), dict[int, bytes](), Counter[bytes]()
        for directory, name, path in self._walk(self._root, b".", b""):
            with _unless_gone(path):
                entry, status = tree.describe(_named(directory), name)
            entry.path = path
            if status.st_dev != self._device:
                raise RefusedError(f"{shown(path)} is on another file system")
            if not stat.S_ISDIR(entry.mode) and status.st_nlink > 1:
                first = first_names.setdefault(status.st_ino, path)
                unseen_links[first] += status.st_nlink - 1 if first == path else -1
                if first != path:
                    entry.link, entry.size = first, 0
            budget.spend(entry)
            self._found[path] = entry, _stamp(status)
            self.size_bytes += entry.size
            self.disk_bytes += 0 if entry.link else status.st_blocks * 512
            if self.size_bytes > max_bytes:
                raise RefusedError(
                    f"the directory holds more than the {max(max_bytes, 0):,} bytes that are left of the "
                    "namespace's cap on stored bytes"
                )
        # It could be a name for a file that the writer may not read.
        for path in +unseen_links:
            raise RefusedError(f"{shown(path)} has a hard link outside the snapshot")
        if all(stat.S_ISDIR(entry.mode) for entry, _ in self._found.values()):
            raise RefusedError("the directory is empty: it holds no files")

    def copy_to(self, root: bytes) -> None:
        """Fill an empty directory with inodes of its own."""
        entries = []
        for directory, name, path in self._walk(self._root, b".", b""):
            with _unless_gone(path), disk.opened(name, _HANDLE, dir_fd=directory) as handle:
                self._check_unchanged(handle, path)
                entry, _ = self._found[path]
                entries.append(entry)
                if path:
                    tree.make(root, entry)
                if entry.size:
                    self._copy_content(handle, root + b"/" + path, entry.size)
                    self._check_unchanged(handle, path)
        for entry in reversed(entries):
            if not entry.link:
                tree.set_metadata(root + b"/" + entry.path, entry)

    def files(self) -> int:
        return len(self._found)

    def share_copied(self) -> float:
        return min(self._copied / max(self.disk_bytes, 1), 1)

    def _walk(self, parent: int, name: bytes, path: bytes) -> Iterator[tuple[int, bytes, bytes]]:
        """Yield each entry's directory, name and path, with parents first and siblings in order."""
        self._check_cancelled()
        yield parent, name, path
        if not stat.S_ISDIR(self._found[path][0].mode):
            return
        with _unless_gone(path), disk.opened(name, _HANDLE | os.O_DIRECTORY, dir_fd=parent) as directory:
            self._check_unchanged(directory, path)
            with os.scandir(_named(directory)) as children:
                names = sorted(child.name for child in islice(children, tree.MAX_ENTRIES))
            for child in names:
                yield from self._walk(directory, child, path + b"/" + child if path else child)
            self._check_unchanged(directory, path)

    def _check_unchanged(self, fd: int, path: bytes) -> None:
        if path not in self._found or self._found[path][1] != _stamp(os.fstat(fd)):
            raise _changed(path)

    def _copy_content(self, handle: int, path: bytes, size: int) -> None:
        # The handle is known to be a regular file, so no device or pipe is ever opened.
        with (
            disk.opened(_named(handle), os.O_RDONLY | os.O_NONBLOCK) as source,
            disk.opened(path, os.O_WRONLY) as target,
        ):
            for start, end in _data(source, size):
                os.lseek(target, start, os.SEEK_SET)
                while start < end:
                    self._check_cancelled()
                    count = os.sendfile(target, source, start, min(end - start, _STEP_BYTES))
                    if not count:
                        return  # it has shrunk, as the next check will find
                    start += count
                    self._copied += count


def _data(fd: int, size: int) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each piece of a file that is not a hole."""
    end = 0
    while end < size:
        try:
            start = os.lseek(fd, end, os.SEEK_DATA)
            end = min(os.lseek(fd, start, os.SEEK_HOLE), size)
        except OSError as error:
            if error.errno != errno.ENXIO:  # which means that no data follows
                raise
            return
        yield start, end
        end = max(end, start + 1)


def _named(fd: int) -> bytes:
    return b"/proc/self/fd/%d" % fd


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    """Return what shows that a file has changed.

    No writer can set the change time, and any write, link or rename moves it.
    """
    return status.st_dev, status.st_ino, status.st_mode, status.st_nlink, status.st_size, status.st_ctime_ns


@contextmanager
def _unless_gone(path: bytes) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise _changed(path) from None


def _changed(path: bytes) -> RefusedError:
    return RefusedError(f"{shown(path)} changed while it was being adopted: finish writing it first")
