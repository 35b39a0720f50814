"""The record in a run's home."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from unpin.sandbox.engine import DEFAULT_STORAGE_LIMIT, Run
from unpin.sandbox.linux.cgroups import oom_kills
from unpin.sandbox.linux.process import Identity
from unpin.sandbox.record_files import read_record, write_record
from unpin.sandbox.usage.storage import size_text
from unpin.sandbox.worker.confinement import Confinement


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
