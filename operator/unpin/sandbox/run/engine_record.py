"""The file in a snapshot that says which engine wrote it.

It is a file of its own because the first release refuses an unknown field in a record, and ignores an unknown file.
"""

from dataclasses import dataclass
from pathlib import Path

from unpin.sandbox.engine import LaunchFailed
from unpin.sandbox.record_files import read_record, write_record

_FILE = "engine.json"


@dataclass(frozen=True)
class EngineRecord:
    """The content of engine.json."""

    engine: str
    engine_version: str  # empty if it is not known

    def write(self, snapshot: Path) -> None:
        write_record(snapshot / _FILE, self)


_BEFORE_RECORDS = EngineRecord("CRIU", "")  # there was no other engine while snapshots lacked the file


def require_engine(snapshot: Path, engine: str) -> None:
    """Refuse a snapshot that another engine wrote. Whether its version fits is for the engine to say."""
    try:
        writer = read_record(snapshot / _FILE, EngineRecord)
    except FileNotFoundError:
        writer = _BEFORE_RECORDS
    if writer.engine != engine:
        name = f"{writer.engine} {writer.engine_version}".strip()
        raise LaunchFailed(
            f"the snapshot was taken with the engine {name}, and this node's engine is {engine}"
        )
