"""Small files that survive a power cut whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from unpin.agent.disk.reserve import Reserve
from unpin.api.model import Model
from unpin.store.errors import is_lack_of_room

UNFINISHED = ".new"


def write(path: Path, content: Model, reserve: Reserve | None) -> None:
    """Replace a file atomically and sync it. On a full disk, use a spare file from the reserve."""
    json = content.model_dump_json(by_alias=True).encode()
    try:
        with _drafting(path) as file:
            file.write(json)
            file.flush()
            os.fsync(file.fileno())
        sync_directory(path.parent)
    except OSError as error:
        if not (reserve and is_lack_of_room(error) and reserve.replace(path, json)):
            raise


def create_unsynced(path: Path, content: Model) -> None:
    """Write a new file. It survives a crash of the agent whole, and a power cut only after `sync`."""
    with _drafting(path) as file:
        file.write(content.model_dump_json(by_alias=True).encode())


@contextmanager
def _drafting(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file, which is renamed to `path` if the block succeeds."""
    draft = path.with_name(path.name + UNFINISHED)
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        raise


def sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
    sync_directory(path.parent)


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
