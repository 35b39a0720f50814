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


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
