"""Restores an actor, in step with the agent's checks. It needs a process of its own."""

import pickle
from pathlib import Path
from typing import Any, BinaryIO

from unpin.sandbox.engine import Launch, WorkerUnusable
from unpin.sandbox.linux.process import Identity
from unpin.sandbox.paths import NodePaths
from unpin.sandbox.run.checkpointer import Checkpointer
from unpin.sandbox.run.engine_record import require_engine
from unpin.sandbox.run.launch import attempting
from unpin.sandbox.run.records import RunRecord


def _receive(agent: BinaryIO) -> Any:
    try:
        return pickle.load(agent)
    except EOFError:
        raise WorkerUnusable("the restore was called off") from None


def restore(
    paths: NodePaths, checkpointer: Checkpointer, launch: Launch, known: Identity | None, pipe: int
) -> RunRecord:
    """Make the worker ready, and restore a snapshot in it.

    The agent sends two messages down `pipe`: the snapshot's path, once it has checked every byte, and then
    permission for the actor to run.
    """
    with open(pipe, "rb") as agent, attempting(paths, launch, known) as attempt:
        staged = attempt.stage_mounts()
        snapshot: Path = _receive(agent)
        attempt.watch.lap("wait")
        require_engine(snapshot, checkpointer.name)
        checkpointer.restore(attempt, staged, snapshot, lambda: _receive(agent))
        return attempt.finish()
