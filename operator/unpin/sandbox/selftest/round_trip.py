"""Starts a test actor in a confined worker, checkpoints it, and restores it.

A tool's own check is not enough: `criu check` passes on nodes where none of these steps works.
"""

import os
import pickle
import signal
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from unpin.sandbox.engine import Launch, Run, SandboxError
from unpin.sandbox.linux import files, forking
from unpin.sandbox.linux.process import Process
from unpin.sandbox.paths import NodePaths
from unpin.sandbox.run import checkpoint, ending, launch, lifecycle, restore
from unpin.sandbox.run.checkpointer import Checkpointer
from unpin.sandbox.selftest import trial_worker

_TIMEOUT_SECONDS = 30


def self_test(paths: NodePaths, checkpointer: Checkpointer, scratch: Path) -> None:
    """Run the test. On a failure, raise SandboxError with the step, its cause, and what an administrator can do."""

    def test() -> None:
        with trial_worker.running(paths, scratch / "worker") as idle:
            _round_trip(paths, checkpointer, scratch, idle)

    files.remove(scratch)
    try:
        forking.in_child(test)  # the worker's mounts end with it
    except (SandboxError, OSError) as error:
        raise SandboxError(f"{str(error).rstrip('.')}.{checkpointer.remedy(str(error))}") from None
    finally:
        files.remove(scratch)


def _round_trip(paths: NodePaths, checkpointer: Checkpointer, scratch: Path, idle: Process) -> None:
    first = Launch("first", "self-test", "", 0, (trial_worker.ACTOR,), scratch / "first")
    second, snapshot = replace(first, run_id="second", home=scratch / "second"), scratch / "snapshot"

    def restore_at_once() -> None:
        reader, writer = os.pipe()
        os.write(writer, pickle.dumps(snapshot) + pickle.dumps(True))
        restore.restore(paths, checkpointer, second, idle.identity, reader)

    _step("started", lambda: launch.start(paths, checkpointer.seccomp_filter, first, idle.identity))
    _wait_until_ready(Run(first.run_id, first.home, None))
    _step("checkpointed", lambda: checkpoint.checkpoint(paths, checkpointer, first.home, snapshot))
    lifecycle.kill(paths, first.home)
    _step("restored", restore_at_once)
    if init := lifecycle.init_of(second.home):
        init.send(signal.SIGTERM)  # it passes that on, and reports its child's end
        if not init.ended(_TIMEOUT_SECONDS):
            raise SandboxError(f"a test actor that {checkpointer.name} restored did not answer")
    if (end := ending.explain(Run(second.run_id, second.home, None))).status != 0:
        raise SandboxError(f"a test actor that {checkpointer.name} restored did not work: {end.message}")


def _wait_until_ready(run: Run) -> None:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while run.log.read_bytes() != b"ready\n":
        if not lifecycle.init_of(run.home):
            raise SandboxError(f"a test actor did not work: {ending.explain(run).message}")
        if time.monotonic() > deadline:
            raise SandboxError("a test actor was started, but none of its output arrived")
        time.sleep(0.005)


def _step(done: str, operation: Callable[[], object]) -> None:
    try:
        forking.in_child(operation)  # each changes its own namespaces
    except SandboxError as error:
        raise SandboxError(f"a test actor could not be {done}: {error}") from None
