"""The two files that the engine stores: one in a run's home, and one in a snapshot."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from unpin.sandbox.engine import DEFAULT_STORAGE_LIMIT, Run, SandboxError
from unpin.sandbox.linux.cgroups import oom_kills
from unpin.sandbox.linux.process import Identity
from unpin.sandbox.usage.storage import size_text
from unpin.sandbox.worker.confinement import Confinement

VERSION = 1


def write_record(path: Path, fields: dict[str, Any]) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps({"version": VERSION, **fields}, default=vars))
    partial.replace(path)


def read_record(path: Path) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(path.read_bytes())
    if (version := fields.pop("version")) != VERSION:
        raise SandboxError(f"{path.name} has format {version}, and this agent reads format {VERSION}")
    return fields | {"confinement": Confinement(**fields["confinement"])}


class MemoryRecord(NamedTuple):
    events: str  # the cgroup's file that counts kills for lack of memory
    earlier_kills: int
    limit: int | None
    # Under v2 a container ends as a whole, and its cgroup with it. The pod's has then counted the kill too.
    pod_events: str = ""
    earlier_pod_kills: int = 0

    def shortage(self) -> str:
        """What the kernel has done to the run for lack of memory, if anything."""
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
    run_id: str
    actor: str
    port: int | None
    worker: Identity
    confinement: Confinement
    stage_device: int
    memory: MemoryRecord | None = None
    storage_limit: int = DEFAULT_STORAGE_LIMIT
    init: Identity | None = None  # recorded before the actor's code may run
    released: bool = False  # it is no longer held back by its launch
    timings: dict[str, float] = field(default_factory=dict)

    def run(self, home: Path) -> Run:
        return Run(self.run_id, home, self.port, self.timings)

    def write(self, home: Path) -> None:
        write_record(home / "run.json", vars(self))

    @classmethod
    def read(cls, home: Path) -> Self | None:
        try:
            fields = read_record(home / "run.json")
        except (FileNotFoundError, json.JSONDecodeError):  # torn only by a power cut, which ends the run
            return None
        identities = {name: fields[name] and Identity(*fields[name]) for name in ("worker", "init")}
        fields.update(identities, memory=fields.get("memory") and MemoryRecord(*fields["memory"]))
        return cls(**fields)
