"""Restores an actor, in step with the agent's checks. It needs a process of its own."""

import os
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from unpin.sandbox.engine import CopyDamaged, Launch, LazySnapshot, WorkerUnusable
from unpin.sandbox.linux.process import Identity
from unpin.sandbox.paths import NodePaths
from unpin.sandbox.run import variables
from unpin.sandbox.run.checkpointer import Checkpointer, LazyCheckpointer
from unpin.sandbox.run.engine_record import require_engine
from unpin.sandbox.run.launch import attempting
from unpin.sandbox.run.records import RunRecord


def _receive(agent: BinaryIO) -> Any:
    try:
        return pickle.load(agent)
    except EOFError:
        raise WorkerUnusable("the restore was called off") from None


def _pinned(snapshot: LazySnapshot) -> Path:
    """Return a path that leads to the snapshot for as long as this process lives, even if it is moved."""
    for place in snapshot.places:
        with suppress(FileNotFoundError):
            if os.fstat(fd := os.open(place, os.O_PATH)).st_ino == snapshot.inode:
                return Path(f"/proc/{os.getpid()}/fd/{fd}")
    raise CopyDamaged("the copy is gone")


def restore(
    paths: NodePaths, checkpointer: Checkpointer, launch: Launch, known: Identity | None, pipe: int
) -> RunRecord:
    """Make the worker ready, and restore a snapshot in it.

    The agent sends two messages down `pipe`: the snapshot's path, once it has checked every byte, and then
    permission for the actor to run. For a lazy restore, the first is a `LazySnapshot`.
    """
    with open(pipe, "rb") as agent, attempting(paths, launch, known) as attempt:
        staged = attempt.stage_mounts()
        snapshot: Path | LazySnapshot = _receive(agent)
        attempt.watch.lap("wait")
        directory = snapshot if isinstance(snapshot, Path) else _pinned(snapshot)
        require_engine(directory, checkpointer.name)
        variables.carry(directory, launch.home)
        if isinstance(snapshot, Path) or not snapshot.unchecked:
            checkpointer.restore(attempt, staged, directory, lambda: _receive(agent))
        else:
            assert isinstance(checkpointer, LazyCheckpointer)
            checkpointer.restore_lazily(attempt, staged, directory, snapshot, lambda: _receive(agent))
        return attempt.finish()
