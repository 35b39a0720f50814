"""The file in a snapshot that says what a restore must know besides CRIU's images."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from unpin.sandbox.changes import maps
from unpin.sandbox.criu.external_files import ExternalFile
from unpin.sandbox.record_files import read_record, write_record
from unpin.sandbox.worker.confinement import Confinement


@dataclass(frozen=True)
class SnapshotRecord:
    """The content of sandbox.json."""

    confinement: Confinement
    mounts: list[str]  # those borrowed from the worker
    held: list[ExternalFile]  # the name is part of the format
    output: str  # CRIU's keys for the init's descriptors
    log: str
    status: str
    storage_used: int = 0

    def write(self, snapshot: Path, version: int = 1) -> None:
        write_record(snapshot / "sandbox.json", self, version)

    @classmethod
    def read(cls, snapshot: Path) -> Self:
        return read_record(snapshot / "sandbox.json", cls, maps.FORMAT)
