"""A snapshot's names and metadata: read from a directory, checked, compared, and made."""

import os
import stat
from collections.abc import Sequence
from itertools import zip_longest
from typing import Annotated

import msgspec

from unpin.store.errors import DamagedError, RefusedError

MAX_ENTRIES = 500_000
MAX_SIZE_BYTES = 256 << 30  # holes included
MAX_METADATA_BYTES = 64 << 20  # paths, link targets and extended attributes
MAX_DEPTH = 256
MAX_PATH_BYTES = 3584  # leaves room for the store's own prefix under PATH_MAX

# Each node's kernel sets these for itself.
_NODE_XATTRS = frozenset({"security.selinux", "security.ima", "security.evm", "security.SMACK64"})

# What the system calls take. A manifest is checked against these as it is decoded.
type _Mode = Annotated[int, msgspec.Meta(ge=0, le=0xFFFF)]
type _Owner = Annotated[int, msgspec.Meta(ge=0, lt=2**32 - 1)]
type _Device = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
type _Time = tuple[
    Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)], Annotated[int, msgspec.Meta(ge=0, lt=10**9)]
]


class Entry(msgspec.Struct, array_like=True, gc=False):
    path: bytes  # relative; empty for the root
    mode: _Mode  # type and permissions
    uid: _Owner = 0
    gid: _Owner = 0
    size: int = 0  # of a regular file, on its first name only
    device: _Device = 0
    target: bytes = b""  # of a symlink
    link: bytes = b""  # the first name of the same inode
    xattrs: tuple[tuple[bytes, bytes], ...] = ()
    atime: _Time = (0, 0)  # seconds and nanoseconds
    mtime: _Time = (0, 0)


def shown(path: bytes) -> str:
    """Return a path as one short, quoted line, whatever bytes it holds."""
    text = path.decode(errors="replace") or "."
    return repr(text if len(text) <= 120 else f"{text[:60]}...{text[-57:]}")


def explained(error: OSError) -> str:
    """Word an OSError for a status. Only the last part of its path is named."""
    name = f": {shown(os.path.basename(os.fsencode(error.filename)))}" if error.filename else ""
    return f"{error.strerror or error}{name}"


class Budget:
    """Adds up a snapshot's entries, and raises RefusedError once they pass a limit."""

    def __init__(self) -> None:
        self._entries = self._size = self._metadata = 0

    def spend(self, entry: Entry, *, content: bool = True) -> None:
        self._entries += 1
        self._size += entry.size if content else 0
        self._metadata += len(entry.path) + len(entry.target)
        for name, value in entry.xattrs:
            self._metadata += len(name) + len(value) + 64  # an empty attribute takes memory too
        if self._entries > MAX_ENTRIES:
            raise RefusedError(f"the snapshot has more than {MAX_ENTRIES:,} files and directories")
        if self._size > MAX_SIZE_BYTES:
            raise RefusedError(f"{shown(entry.path)} takes the snapshot past {MAX_SIZE_BYTES >> 30} GiB")
        if len(entry.path) > MAX_PATH_BYTES:
            raise RefusedError(f"the path {shown(entry.path)} is longer than {MAX_PATH_BYTES} bytes")
        if entry.path.count(b"/") >= MAX_DEPTH:
            raise RefusedError(f"{shown(entry.path)} is more than {MAX_DEPTH} levels deep")
        if self._metadata > MAX_METADATA_BYTES:
            raise RefusedError(
                f"the snapshot's names and extended attributes exceed {MAX_METADATA_BYTES >> 20} MiB"
            )


def describe(root: bytes, path: bytes) -> tuple[Entry, os.stat_result]:
    full = root + b"/" + path if path else root
    status = os.lstat(full)
    entry = Entry(path, status.st_mode, status.st_uid, status.st_gid, device=status.st_rdev)
    entry.atime, entry.mtime = divmod(status.st_atime_ns, 10**9), divmod(status.st_mtime_ns, 10**9)
    if stat.S_ISREG(entry.mode):
        entry.size = status.st_size
    elif stat.S_ISLNK(entry.mode):
        entry.target = os.readlink(full)
    if names := os.listxattr(full, follow_symlinks=False):
        carried = sorted(map(os.fsencode, set(names) - _NODE_XATTRS))
        entry.xattrs = tuple((name, os.getxattr(full, name, follow_symlinks=False)) for name in carried)
    return entry, status


def scan(root: bytes, *, outside_links: bool = True) -> list[Entry]:
    """Describe a tree that nothing is writing to, sorted by path. No symlink is followed."""
    top, top_status = describe(root, b"")
    if not stat.S_ISDIR(top.mode):
        raise RefusedError("a snapshot must be a directory")
    budget = Budget()
    budget.spend(top)
    entries, unread = [top], [b""]
    # By number alone: the count of links moves when a clone is made or deleted.
    inodes: dict[int, tuple[int, list[Entry]]] = {}
    while unread:
        parent = unread.pop()
        with os.scandir(root + b"/" + parent) as children:
            for child in children:
                entry, status = describe(root, parent + b"/" + child.name if parent else child.name)
                names = [entry]
                if stat.S_ISDIR(entry.mode):
                    if status.st_dev != top_status.st_dev:
                        raise RefusedError(f"{shown(entry.path)} is on another file system")
                    unread.append(entry.path)
                elif status.st_nlink > 1:
                    _, names = inodes.setdefault(status.st_ino, (status.st_nlink, []))
                    names.append(entry)
                budget.spend(entry, content=len(names) == 1)
                entries.append(entry)
    for link_count, names in inodes.values():
        first, *others = sorted(names, key=lambda entry: entry.path)
        if len(names) < link_count and not outside_links:
            raise RefusedError(f"{shown(first.path)} has a hard link outside the snapshot")
        for other in others:
            other.link, other.size = first.path, 0
    return sorted(entries, key=lambda entry: entry.path)


def check(entries: Sequence[Entry]) -> None:
    """Refuse entries that are past a limit, or that could lead outside the root when they are made."""
    root = entries[0] if entries else None
    if not root or root.path or root.link or root.size or not stat.S_ISDIR(root.mode):
        raise RefusedError("a snapshot must be a directory")
    for entry in entries:
        if b"\0" in entry.target or (entry.xattrs and any(b"\0" in name for name, _ in entry.xattrs)):
            raise RefusedError(f"{shown(entry.path)} has a NUL in its target or in an attribute's name")
    budget = Budget()
    budget.spend(root)
    directories, previous = {b""}, b""
    targets = {entry.link for entry in entries}
    linkable: dict[bytes, int] = {}
    for entry in entries[1:]:
        budget.spend(entry)
        parent, _, name = entry.path.rpartition(b"/")
        if entry.path <= previous:
            raise RefusedError(f"{shown(entry.path)} is repeated or out of order")
        if name in (b"", b".", b"..") or b"\0" in name or entry.path[:1] == b"/" or parent not in directories:
            raise RefusedError(f"{shown(entry.path)} is not in a directory of the snapshot")
        if entry.link and linkable.get(entry.link) != entry.mode:
            raise RefusedError(f"{shown(entry.path)} is a hard link to no file of the snapshot")
        if entry.size < 0 or (entry.size and (entry.link or not stat.S_ISREG(entry.mode))):
            raise RefusedError(f"{shown(entry.path)} cannot have a size of {entry.size}")
        if stat.S_ISDIR(entry.mode):
            directories.add(entry.path)
        elif entry.path in targets:
            linkable[entry.path] = entry.mode
        previous = entry.path


def compare(root: bytes, expected: Sequence[Entry]) -> None:
    """Raise DamagedError unless the tree has exactly these entries."""
    try:
        found = scan(root)
    except RefusedError as error:
        raise DamagedError(str(error)) from error
    for want, have in zip_longest(expected, found):
        if have is None or (want is not None and want.path < have.path):
            raise DamagedError(f"{shown(want.path)} is missing")
        if want is None or want.path != have.path:
            raise DamagedError(f"{shown(have.path)} is not in the manifest")
        # Reading changes one time, and file systems round and clamp both.
        have.atime, have.mtime = want.atime, want.mtime
        if want != have:
            changed = [name for name in Entry.__struct_fields__ if getattr(want, name) != getattr(have, name)]
            raise DamagedError(f"{shown(want.path)} differs from the manifest in its {', '.join(changed)}")


def is_unwritten(root: bytes, entries: Sequence[Entry]) -> bool:
    """Say whether each file with content still has the time that its entry records."""
    files = (entry for entry in entries if entry.size)
    return all(divmod(os.lstat(root + b"/" + file.path).st_mtime_ns, 10**9) == file.mtime for file in files)


def make(root: bytes, entry: Entry) -> None:
    """Make an entry, with a hole for its content, in a directory that was made in the same way."""
    path = root + b"/" + entry.path
    if entry.link:
        os.link(root + b"/" + entry.link, path, follow_symlinks=False)
    elif stat.S_ISDIR(entry.mode):
        os.mkdir(path, 0o700)
    elif stat.S_ISLNK(entry.mode):
        os.symlink(entry.target, path)
    else:
        os.mknod(path, stat.S_IFMT(entry.mode) | 0o600, entry.device)
        if entry.size:
            os.truncate(path, entry.size)


def set_metadata(path: bytes, entry: Entry) -> None:
    # The owner comes first, since changing it clears setuid bits and file capabilities.
    os.lchown(path, entry.uid, entry.gid)
    for name, value in entry.xattrs:
        os.setxattr(path, name, value, follow_symlinks=False)
    if not stat.S_ISLNK(entry.mode):
        os.chmod(path, stat.S_IMODE(entry.mode))
    atime, mtime = (seconds * 10**9 + nanoseconds for seconds, nanoseconds in (entry.atime, entry.mtime))
    os.utime(path, ns=(atime, mtime), follow_symlinks=False)
