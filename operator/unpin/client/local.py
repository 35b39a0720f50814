"""Reads and writes the files on the caller's own machine, for uploads and downloads. All of it blocks."""

import errno
import os
import secrets
import stat
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from io import BufferedWriter

from unpin.client import entries
from unpin.client.entries import CHUNK_BYTES, MAX_DEPTH, Entry, Event, Total, Up

BATCH_BYTES = 2 << 20  # worth the switch to a thread and back
_NOT_REGULAR = "Is a pipe, a socket or a device"


@dataclass
class Copied:
    """How far a copy has come."""

    total_bytes: int = 0
    done_bytes: int = 0
    files: int = 0
    skipped: list[str] = field(
        default_factory=list
    )  # paths from the top: special files, and links that lead out


def _require_regular(info: os.stat_result, path: str) -> None:
    if stat.S_ISDIR(info.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not stat.S_ISREG(info.st_mode):
        raise OSError(errno.EINVAL, _NOT_REGULAR, path)


def _walk(path: str, info: os.stat_result, depth: int = 0) -> Iterator[tuple[str, os.stat_result] | None]:
    """Yield all that is in a tree, with None after each directory's last entry."""
    if depth > MAX_DEPTH:
        raise OSError(errno.ENAMETOOLONG, f"Directories are nested more than {MAX_DEPTH} deep", path)
    yield path, info
    if stat.S_ISDIR(info.st_mode):
        for name in sorted(os.listdir(path)):
            inner = os.path.join(path, name)
            yield from _walk(inner, os.lstat(inner), depth + 1)
        yield None


def measure(top: str) -> int:
    """Return the bytes that an upload would send, or raise the reason why there can be none."""
    if not stat.S_ISDIR((info := os.stat(top)).st_mode):
        _require_regular(info, top)
    return sum(found[1].st_size for found in _walk(top, info) if found and stat.S_ISREG(found[1].st_mode))


def pack(top: str, copied: Copied) -> Generator[bytes]:
    """Yield the stream for a file or a tree, in batches."""
    pending, size = [], 0
    for piece in _pieces(top, copied):
        pending.append(piece)
        if (size := size + len(piece)) >= BATCH_BYTES:
            yield b"".join(pending)
            pending, size = [], 0
    yield b"".join(pending)


def _pieces(top: str, copied: Copied) -> Iterator[bytes]:
    for found in _walk(top, os.stat(top)):
        if found is None:
            yield entries.UP
            continue
        path, info = found
        name, mode = "" if path == top else os.path.basename(path), stat.S_IMODE(info.st_mode)
        if stat.S_ISDIR(info.st_mode):
            yield entries.header("directory", name, mode)
        elif stat.S_ISLNK(info.st_mode):
            yield entries.header("link", name, target=os.readlink(path))
        elif stat.S_ISREG(info.st_mode):
            with open(path, "rb", buffering=0) as file:
                yield entries.header("file", name, mode)
                while content := file.read(CHUNK_BYTES):
                    copied.done_bytes += len(content)
                    yield entries.chunk(content)
            yield entries.chunk(b"")
            copied.files += 1
        else:
            copied.skipped.append(os.path.relpath(path, top))


def _stays_inside(target: str, depth: int) -> bool:
    """Whether a link, in a directory this far below the top, leads to a place in the tree.

    A `..` after a name could lead anywhere, as that name may be a link too.
    """
    parts = [part for part in target.split("/") if part not in ("", ".")]
    ups = parts.count("..")
    return not target.startswith("/") and ups <= depth and parts[:ups] == [".."] * ups


class Unpacker:
    """Writes a stream of files at a path, and nowhere else, whatever the stream says.

    It works from open directories, one name at a time, and follows no link below the path. Always close it.
    """

    def __init__(self, top: str, copied: Copied) -> None:
        self._copied = copied
        self._wants_directory = top.endswith("/")
        self._top = os.path.realpath(top)
        self._names: list[str] = []  # of the open directories, but for the one that holds the top
        self._directories: list[int] = []
        self._draft: tuple[BufferedWriter, str, str] | None = (
            None  # with its name now, and its name when whole
        )
        self._has_begun = False

    @property
    def is_whole(self) -> bool:
        return self._has_begun and not self._names and not self._draft

    def take(self, event: Event) -> None:
        match event:
            case Total(size):
                self._copied.total_bytes = size
            case bytes() if self._draft:
                self._write(event)
            case Up() if self._names:
                self._names.pop()
                os.close(self._directories.pop())
            case Entry() if not self.is_whole:
                self._begin(event)
            case _:
                raise entries.malformed()

    def close(self) -> None:
        if self._draft:
            with suppress(OSError):
                self._draft[0].close()
            with suppress(OSError):
                os.unlink(self._draft[1], dir_fd=self._directories[-1])
            self._draft = None
        while self._directories:
            os.close(self._directories.pop())

    def _begin(self, entry: Entry) -> None:
        name = entry.name
        if not self._has_begun:
            if self._wants_directory and entry.kind != "directory":
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), f"{self._top}/")
            parent, name = os.path.split(self._top)
            os.makedirs(parent, exist_ok=True)
            self._directories.append(os.open(parent, os.O_RDONLY | os.O_DIRECTORY))
            self._has_begun, name = True, name or "."
        elif (
            name in ("", ".", "..")
            or "/" in name
            or "\0" in name + entry.target
            or len(self._names) > MAX_DEPTH
        ):
            raise entries.malformed()
        try:
            self._make(entry, name)
        except OSError as error:
            path = os.path.join(os.path.dirname(self._top), *self._names, name)
            raise OSError(error.errno, error.strerror, path) from None

    def _make(self, entry: Entry, name: str) -> None:
        here, draft = self._directories[-1], f".unpin-{secrets.token_hex(8)}"
        if entry.kind == "directory":
            with suppress(FileExistsError):
                os.mkdir(name, entry.mode & 0o777 | stat.S_IRWXU, dir_fd=here)
            self._directories.append(os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=here))
            self._names.append(name)
        elif entry.kind == "file":
            self._require_replaceable(name)
            file = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, entry.mode & 0o777, dir_fd=here)
            self._draft = open(file, "wb"), draft, name  # noqa: SIM115
        elif entry.kind == "link" and _stays_inside(entry.target, len(self._names) - 1):
            self._require_replaceable(name)
            os.symlink(entry.target, draft, dir_fd=here)
            os.rename(draft, name, src_dir_fd=here, dst_dir_fd=here)
        else:
            self._copied.skipped.append(os.path.join(*self._names[1:], name))

    def _require_replaceable(self, name: str) -> None:
        with suppress(FileNotFoundError):
            if not stat.S_ISLNK((info := os.lstat(name, dir_fd=self._directories[-1])).st_mode):
                _require_regular(info, name)

    def _write(self, content: bytes) -> None:
        assert self._draft
        (file, draft, name), here = self._draft, self._directories[-1]
        file.write(content)
        self._copied.done_bytes += len(content)
        if not content:
            file.close()
            os.rename(draft, name, src_dir_fd=here, dst_dir_fd=here)
            self._draft = None
            self._copied.files += 1
