"""Works out how a run ended, from what its init left in its home."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from unpin.sandbox.engine import Ending, Run
from unpin.sandbox.linux.process import Process
from unpin.sandbox.run import loading, variables
from unpin.sandbox.run.records import RunRecord

_TAIL_BYTES = 1000


def _tail(path: Path, size: int) -> str:
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - size))
        return file.read(size).decode(errors="replace").strip()
    return ""


def explain(run: Run, kill_reason: str = "") -> Ending:
    """Say how a run ended. It blocks for a moment. `kill_reason` is why the caller ended the run, if it did."""
    status = None
    note = _tail(run.home / "status", 32).rpartition("\n")[2]
    if note.isdigit():
        with suppress(ValueError, OverflowError):
            status = os.waitstatus_to_exitcode(int(note))
    record = RunRecord.read(run.home)
    shortage = record.memory.shortage() if record and record.memory else ""
    if kill_reason := kill_reason or _tail(run.home / "verdict", _TAIL_BYTES):
        return Ending(False, -signal.SIGKILL, kill_reason, has_files=False)
    if (unloaded := loading.read(run.home)) and unloaded.failure.startswith(loading.FAILED):
        # With nobody to load them, it may have read zeros for its pages, and written those to its files.
        return Ending(
            False, -signal.SIGKILL, unloaded.failure, has_files=unloaded.failure != loading.ABANDONED
        )
    if status is None or status == -signal.SIGKILL:
        idle = Process.find(record.worker) if record else None
        # A runtime that kills a whole cgroup may reach the actor just before the idle process.
        if not idle or idle.ended(0.1) or idle.dying():
            cause = f", which {shortage}" if shortage else ""
            return Ending(True, None, f"the worker's container ended under the actor{cause}")
        message, shortage = f"the actor {shortage or 'was killed by SIGKILL'}", ""
        status = -signal.SIGKILL
    elif status < 0:
        message = f"the actor was killed by signal {-status} ({signal.strsignal(-status)})"
    else:
        message = f"the actor exited with status {status}"
    if shortage:
        message += f", after one of its processes {shortage}"
    # More is read than is quoted, so that the cut leaves no piece of a value.
    output = variables.conceal(_tail(run.log, 2 * _TAIL_BYTES), run.home)[-_TAIL_BYTES:]
    return Ending(False, int(status), f"{message}; its last output: {output}" if output else message)
