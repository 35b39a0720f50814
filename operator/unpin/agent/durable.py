"""Small files that survive a power cut whole."""

import os
from pathlib import Path

from unpin.api.model import Model

UNFINISHED = ".new"


def write(path: Path, content: Model) -> None:
    draft = path.with_name(path.name + UNFINISHED)
    with draft.open("w") as file:
        file.write(content.model_dump_json(by_alias=True))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    sync_directory(path.parent)


def create_unsynced(path: Path, content: Model) -> None:
    """For a new file. It survives a crash of the agent whole, and a power cut only after `sync`."""
    draft = path.with_name(path.name + UNFINISHED)
    draft.write_text(content.model_dump_json(by_alias=True))
    draft.replace(path)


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
