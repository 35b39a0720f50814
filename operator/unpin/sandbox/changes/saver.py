"""Writes the pages that a base lacks, and links the base's files that have the others. See native/pages.c."""

import os
import secrets
import select
import subprocess
import time
from array import array
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

from unpin.sandbox.changes.maps import DATA, LAYER, MAPS, memory_of
from unpin.sandbox.engine import CheckpointFailed, NoRoom, Reuse, SandboxError, Unconfirmed
from unpin.sandbox.linux import syscalls
from unpin.sandbox.linux.process import Process
from unpin.sandbox.paths import NodePaths

type Span = tuple[int, int]

_MOST_KEPT = 15  # files of one process, or of the layer. The pages of smaller ones are written again
_NO_ROOM = 28
_MOST_SECONDS = 600


class Saver:
    """Fills `data` and `maps` of one snapshot. It gives up once the descriptor `until` is readable."""

    def __init__(self, paths: NodePaths, into: Path, reuse: Reuse, until: int | None = None) -> None:
        self.least_bytes = reuse.least_bytes
        self.unconfirmed: Unconfirmed = {}
        self._program, self._into, self._base, self._until = paths.pages, into, reuse.base, until

    def prepare(self) -> None:
        for name in (DATA, MAPS):
            (self._into / name).mkdir(exist_ok=True)

    def save_memory(self, process: Process, spans: Iterable[Span], *, is_running: bool = False) -> None:
        owner = memory_of(process.status["NSpid"][-1])
        self._save(owner, "running" if is_running else "stopped", str(process.pid), spans)
        if process.ended():  # its pid may have gone to a stranger, whose memory must not stay here
            self._forget(owner)
            if not is_running:
                raise CheckpointFailed("a process of the actor was killed during the dump")

    def save_layer(self, image: Path, spans: Iterable[Span]) -> None:
        self._save(LAYER, "file", str(image), spans)

    def _save(self, owner: str, kind: str, source: str, spans: Iterable[Span]) -> None:
        self.prepare()
        data, maps, linked = self._into / DATA, self._into / MAPS, self._link(owner)
        # Newer files sort first. A transfer then ends with the largest, whose pages the loader takes in order.
        name = f"{owner}-{2**64 - time.time_ns():016x}{secrets.token_hex(8)}.img"
        old = ((data / each.name, each, maps / each.name) for each in linked)
        report = self._run([kind, source, data / name, maps / name, *chain(*old)], spans)
        unconfirmed: list[list[Span]] = [[] for _ in linked]
        numbers = map(int, report.split())
        for number, start, end in zip(numbers, numbers, numbers, strict=True):
            unconfirmed[number].append((start, end))
        for each, unused in zip(linked, unconfirmed, strict=True):
            if (maps / each.name).exists():
                self.unconfirmed[f"{DATA}/{each.name}"] = unused
            else:
                (data / each.name).unlink()

    def _link(self, owner: str) -> list[Path]:
        """Link the largest of the base's files, and return their maps."""
        linked = []
        with suppress(OSError):  # the base only saves time
            files = list((self._base / DATA).glob(f"{owner}-*")) if self._base else []
            for file in sorted(files, key=lambda each: each.stat().st_size, reverse=True)[:_MOST_KEPT]:
                os.link(file, self._into / DATA / file.name, follow_symlinks=False)
                linked.append(file.parent.parent / MAPS / file.name)
        return linked

    def _forget(self, owner: str) -> None:
        for path in list(self._into.glob(f"*/{owner}-*")):
            self.unconfirmed.pop(f"{DATA}/{path.name}", None)
            path.unlink()

    def _run(self, arguments: list[str | Path], spans: Iterable[Span]) -> bytes:
        with syscalls.file_in_memory() as given, syscalls.file_in_memory() as report:
            array("Q", chain.from_iterable(spans)).tofile(given)
            given.seek(0)
            with subprocess.Popen(
                [self._program, *arguments], stdin=given, stdout=report, stderr=subprocess.PIPE
            ) as program:
                assert program.stderr
                events = select.poll()
                events.register(program.stderr, select.POLLIN)
                if self._until is not None:
                    events.register(self._until, select.POLLIN)
                if program.stderr.fileno() not in dict(events.poll(_MOST_SECONDS * 1000)):
                    program.kill()
                    raise SandboxError(f"saving the pages was called off, or took over {_MOST_SECONDS} s")
                cause = program.stderr.read().decode(errors="replace").strip()
            if status := program.returncode:
                raise (NoRoom if status == _NO_ROOM else SandboxError)(cause or f"it ended with {status}")
            report.seek(0)
            return report.read()
