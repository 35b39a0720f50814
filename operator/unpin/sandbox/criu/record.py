"""The file in a snapshot that says what a restore must know besides CRIU's images."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from unpin.sandbox.criu.external_files import ExternalFile
from unpin.sandbox.run.records import read_record, write_record
from unpin.sandbox.worker.confinement import Confinement


@dataclass(frozen=True)
class SnapshotRecord:
    confinement: Confinement
    mounts: list[str]  # those borrowed from the worker
    held: list[ExternalFile]
    output: str  # CRIU's keys for the init's descriptors
    log: str
    status: str
    storage_used: int = 0

    def write(self, snapshot: Path) -> None:
        write_record(snapshot / "sandbox.json", vars(self))

    @classmethod
    def read(cls, snapshot: Path) -> Self:
        fields = read_record(snapshot / "sandbox.json")
        fields["held"] = [ExternalFile(**each) for each in fields["held"]]
        return cls(**fields)
