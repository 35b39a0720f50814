"""The part of an engine that differs from one checkpoint tool to another."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol, runtime_checkable

from unpin.sandbox.changes.saver import Saver
from unpin.sandbox.engine import LazySnapshot
from unpin.sandbox.linux.process import Process
from unpin.sandbox.run.launch import Attempt
from unpin.sandbox.run.mounts import StagedMounts
from unpin.sandbox.run.records import RunRecord


class Checkpointer(Protocol):
    """Saves an actor's processes and files, and brings them back. `BaseEngine` does everything else.

    It is pickled, and each call runs as root in a single-threaded process of its own. The fork server imports
    its module, which should therefore import neither asyncio nor pydantic.
    """

    @property
    def name(self) -> str:
        """The engine's name, as messages and snapshots give it. It must never change."""

    @property
    def version(self) -> str:
        """The version of the engine's tool, or "" if it is not known."""

    @property
    def seccomp_filter(self) -> bytes:
        """A seccomp program for every actor, which hides what the tool cannot save. It may be empty."""

    def dump(self, home: Path, record: RunRecord, init: Process, into: Path) -> None:
        """Write the actor's whole state to `into`, and leave the actor frozen by `freezer.freeze`.

        If this raises SandboxError or OSError, the caller thaws the actor and removes `into`.
        """

    def restore(
        self,
        attempt: Attempt,
        staged: StagedMounts,
        snapshot: Path,
        wait_for_permission: Callable[[], object],
    ) -> None:
        """Bring back what `dump` wrote, in the attempt's slot.

        None of the actor's code may run until `wait_for_permission` and then `attempt.admit` have returned.
        """

    def remedy(self, failure: str) -> str:
        """Say what an administrator can do about a failed self-test, after a space, or return ""."""


@runtime_checkable
class LazyCheckpointer(Protocol):
    """What a `Checkpointer` has besides, if its tool can leave memory to a loader."""

    @property
    def lazy_files(self) -> str:
        """A glob for the files of a snapshot that hold memory."""

    def restore_lazily(
        self,
        attempt: Attempt,
        staged: StagedMounts,
        directory: Path,
        snapshot: LazySnapshot,
        wait_for_permission: Callable[[], object],
    ) -> None:
        """Do as `Checkpointer.restore` does, and use no unchecked byte of the snapshot without checking it."""


@runtime_checkable
class IncrementalCheckpointer(Protocol):
    """What a `Checkpointer` has besides, if its tool can restore memory from the files of a `Saver`."""

    def dump_changes(self, home: Path, record: RunRecord, init: Process, into: Path, saver: Saver) -> None:
        """Do as `Checkpointer.dump` does, but have the saver write large processes and a large layer."""
