"""Offers CRIU to the rest of the sandbox as a `Checkpointer`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from unpin.sandbox.changes.saver import Saver
from unpin.sandbox.criu import dump, hidden_features, lazy_plan, remedies, restore
from unpin.sandbox.criu.program import CriuPaths
from unpin.sandbox.engine import LazySnapshot
from unpin.sandbox.linux.process import Process
from unpin.sandbox.run.launch import Attempt
from unpin.sandbox.run.mounts import StagedMounts
from unpin.sandbox.run.records import RunRecord


@dataclass(frozen=True)
class Criu:
    """Implements `Checkpointer` and the protocols beside it, where its methods are documented."""

    paths: CriuPaths
    version: str
    name = "CRIU"
    lazy_files = lazy_plan.PAGE_FILES

    @property
    def seccomp_filter(self) -> bytes:
        return hidden_features.seccomp_filter()

    def dump(self, home: Path, record: RunRecord, init: Process, into: Path) -> None:
        dump.dump(self.paths, home, record, init, into)

    def dump_changes(self, home: Path, record: RunRecord, init: Process, into: Path, saver: Saver) -> None:
        dump.dump(self.paths, home, record, init, into, saver)

    def restore(
        self,
        attempt: Attempt,
        staged: StagedMounts,
        snapshot: Path,
        wait_for_permission: Callable[[], object],
    ) -> None:
        restore.restore(self.paths, attempt, staged, snapshot, wait_for_permission)

    def restore_lazily(
        self,
        attempt: Attempt,
        staged: StagedMounts,
        directory: Path,
        snapshot: LazySnapshot,
        wait_for_permission: Callable[[], object],
    ) -> None:
        restore.restore(self.paths, attempt, staged, directory, wait_for_permission, snapshot)

    def remedy(self, failure: str) -> str:
        return remedies.remedy(failure)
