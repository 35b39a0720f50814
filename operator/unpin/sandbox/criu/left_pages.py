"""Has CRIU leave the plain memory of large processes out of a dump, and saves it by comparing it with a base."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from unpin.sandbox.changes import maps, processes
from unpin.sandbox.changes.saver import Saver
from unpin.sandbox.criu.images import Image
from unpin.sandbox.criu.messages import PagemapEntry
from unpin.sandbox.engine import CheckpointFailed
from unpin.sandbox.linux.process import Process
from unpin.sandbox.linux.userfaultfd import PAGE

LEFT = 1 << 16  # the flag of such an entry in a pagemap
DIRECTORIES = maps.DATA, maps.MAPS  # a restore mounts them among CRIU's images


def span_of(entry: Any) -> tuple[int, int]:
    return entry.address, entry.address + (entry.pages or entry.few_pages) * PAGE


class LeftPages:
    def __init__(self, init: Process, saver: Saver | None) -> None:
        self._init, self._saver = init, saver
        self._pids = processes.large_ones(init, saver.least_bytes) if saver else set()

    def options(self) -> list[str]:
        return [f"--leave-pages-of=,{','.join(map(str, self._pids))},"] if self._pids else []

    def prepare(self, snapshot: Path) -> None:
        """Make what a trial restore needs."""
        if self._saver and self._pids:
            self._saver.prepare()
            for name in DIRECTORIES:
                (snapshot / "images" / name).mkdir()

    def save(self, snapshot: Path) -> None:
        """Call this while the actor is still stopped."""
        unsaved = {pid: spans for pid in self._pids if (spans := list(_left_spans(snapshot, pid)))}
        for pid, process in processes.with_pids(self._init, set(unsaved)) if unsaved else ():
            assert self._saver
            self._saver.save_memory(process, unsaved.pop(pid))
        if unsaved:
            raise CheckpointFailed("a process of the actor was killed during the dump")


def _left_spans(snapshot: Path, pid: int) -> Iterator[tuple[int, int]]:
    if (pagemap := snapshot / f"images/pagemap-{pid}.img").exists():  # or it ended before the dump
        entries = Image.parse(pagemap.read_bytes(), PagemapEntry).entries[1:]
        yield from (span_of(entry) for entry in entries if entry.flags & LEFT)
