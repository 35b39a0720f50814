"""The store's directories, and the moves between them."""

import re
import uuid
from pathlib import Path

import msgspec

from unpin.store import disk
from unpin.store.errors import DamagedError, RefusedError, UnreadableError, is_lack_of_room

VERSION = 1

_NAME = re.compile(r"([a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?)\.([a-z0-9][-a-z0-9]{0,62})")


class _Versioned(msgspec.Struct):
    """The part of store.json that every release has."""

    version: object


class _Identity(_Versioned):
    disk: str


def name_of(namespace: str, id: str) -> str:
    name = f"{namespace}.{id}"
    if not _NAME.fullmatch(name):
        raise RefusedError(f"{namespace[:70]!r} and {id[:70]!r} are not a namespace and a snapshot id")
    return name


def parse_name(name: str) -> tuple[str, str] | None:
    match = _NAME.fullmatch(name)
    return (match[1], match[2]) if match else None


def _remove_in_place(path: Path) -> None:
    """Remove a directory without moving it to the trash.

    The manifest goes first, so that what a crash leaves is never taken for a whole copy.
    """
    if path.is_dir():
        (path / "manifest").unlink(missing_ok=True)
        disk.sync(path)
    disk.remove(path)


class Layout:
    def __init__(self, root: Path) -> None:
        self.top = root.absolute() / "store"
        self.imports = root.absolute() / "import"
        self.copies = self.top / "copies"
        self.staging = self.top / "staging"
        self.partial = self.top / "partial"
        self.trash = self.top / "trash"
        self.top.mkdir(0o700, parents=True, exist_ok=True)
        self.top.chmod(0o700)
        self.disk = self._identify()
        for directory in (self.copies, self.staging, self.partial, self.trash):
            directory.mkdir(0o700, exist_ok=True)
        # An agent that was killed may have renamed a copy without syncing, and it is about to be reported.
        for directory in (self.copies, self.top, root, root.absolute().parent):
            disk.sync(directory)

    def throw_away(self, *paths: Path) -> list[Path]:
        """Move those that exist into the trash at once, and return them for removal outside any lock."""
        moved = []
        for path in paths:
            try:
                moved.append(path.rename(self.trash / uuid.uuid4().hex))
            except FileNotFoundError:
                pass
            except OSError as error:
                if not is_lack_of_room(error):
                    raise
                _remove_in_place(path)  # even the trash may need a block for a new name
        return moved

    def _identify(self) -> str:
        """Return the disk's id from store.json, which is written if the store is new."""
        path = self.top / "store.json"
        if not path.exists():
            identity = msgspec.json.encode(_Identity(VERSION, str(uuid.uuid4())))
            disk.write_synced(path, msgspec.json.format(identity, indent=0))
        encoded = path.read_bytes()
        try:
            if (version := msgspec.json.decode(encoded, type=_Versioned).version) != VERSION:
                raise UnreadableError(
                    f"{path} has layout version {version!r}, and this release reads version {VERSION}"
                )
            return msgspec.json.decode(encoded, type=_Identity).disk
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise DamagedError(f"{path} is damaged: {error!r}") from error
