"""Reads and writes the sandbox's JSON records, and defines the one in a run's home.

The first release refuses a record that has a field which it does not know, so add a file rather than a field.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from unpin.sandbox.engine import DEFAULT_STORAGE_LIMIT, Run, SandboxError
from unpin.sandbox.linux.cgroups import oom_kills
from unpin.sandbox.linux.process import Identity
from unpin.sandbox.usage.storage import size_text
from unpin.sandbox.worker.confinement import Confinement

VERSION = 1


def write_record(path: Path, record: object) -> None:
    """Write a dataclass as JSON, so that a reader sees either all of it or none."""
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps({"version": VERSION, **vars(record)}, default=vars))
    partial.replace(path)


def read_record[T](path: Path, kind: type[T]) -> T:
    """Read what `write_record` wrote, and check the types of its fields."""
    # Not msgspec.json: it refuses the lone surrogates that stand for a file name that is not UTF-8.
    fields = json.loads(path.read_bytes())
    if (version := fields.pop("version")) != VERSION:
        raise SandboxError(f"{path.name} has format {version}, and this agent reads format {VERSION}")
    try:
        return msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        raise SandboxError(f"{path.name} cannot be read: {error}") from None


class MemoryRecord(NamedTuple):
    """Where a run's kills for lack of memory are counted, and how many there were before it began."""

    events: str  # the cgroup's file that counts kills for lack of memory
    earlier_kills: int
    limit: int | None
    # Under v2 a container ends as a whole, and its cgroup with it. The pod's has then counted the kill too.
    pod_events: str = ""
    earlier_pod_kills: int = 0

    def shortage(self) -> str:
        """Say what the kernel has done to the run for lack of memory, or return "" if it has done nothing."""
        events, earlier = Path(self.events), self.earlier_kills
        kills = oom_kills(events)
        if self.pod_events and not kills and not events.exists():
            kills, earlier = oom_kills(Path(self.pod_events)), self.earlier_pod_kills
        if kills <= earlier:
            return ""
        return "ran out of memory (OOMKilled)" + (
            f" with a limit of {size_text(self.limit)}" if self.limit else ""
        )


@dataclass
class RunRecord:
    """The content of run.json, from which any later agent can find and manage the run."""

    run_id: str
    actor: str
    port: int | None
    worker: Identity
    confinement: Confinement
    stage_device: int
    memory: MemoryRecord | None = None
    storage_limit: int = DEFAULT_STORAGE_LIMIT
    init: Identity | None = None  # recorded before the actor's code may run
    released: bool = False  # its launch has let it run
    timings: dict[str, float] = field(default_factory=dict)

    def run(self, home: Path) -> Run:
        return Run(self.run_id, home, self.port, self.timings)

    def write(self, home: Path) -> None:
        write_record(home / "run.json", self)

    @classmethod
    def read(cls, home: Path) -> Self | None:
        try:
            return read_record(home / "run.json", cls)
        except (FileNotFoundError, json.JSONDecodeError):  # torn only by a power cut, which ends the run
            return None
