"""Remembers the pages that an actor waited for after a lazy restore. Its next restore loads those first."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from unpin.sandbox.record_files import read_record, write_record

type Page = tuple[int, int]  # a pid in the actor, and an address

MOST_PAGES = 128
_NAME = "first-pages.json"


@dataclass(frozen=True)
class FirstPages:
    """The content of first-pages.json, in a home and in a snapshot."""

    pages: list[tuple[int, int]]


def read(directory: Path) -> list[Page]:
    with suppress(FileNotFoundError):
        return read_record(directory / _NAME, FirstPages).pages
    return []


def write(home: Path, pages: list[Page]) -> None:
    """Put these before the pages that the home has. Those were loaded early, so nothing waited for them."""
    with suppress(OSError):  # they only save time
        write_record(home / _NAME, FirstPages(list(dict.fromkeys([*pages, *read(home)]))[:MOST_PAGES]))


def save(home: Path, snapshot: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.copyfile(home / _NAME, snapshot / _NAME)
