"""Reads from a worker's idle process, its PID 1. A tenant can change all that is read here, at any time."""

import hashlib
import os
import stat
from contextlib import suppress

from unpin.sandbox.engine import WorkerRefused
from unpin.sandbox.linux import syscalls
from unpin.sandbox.linux.process import Process

_PROGRAM_LIMIT = 8 << 20
_ENVIRONMENT_LIMIT = 8 << 20  # more than exec accepts


def check_program(idle: Process, digest: str) -> None:
    """Refuse the worker unless the SHA-256 of its program begins with `digest`. An empty digest allows any."""
    if not digest:
        return
    with open(os.open(idle.proc / "exe", os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        program = file.read(_PROGRAM_LIMIT + 1)
    if len(program) > _PROGRAM_LIMIT or not hashlib.sha256(program).hexdigest().startswith(digest):
        raise WorkerRefused(
            "the worker's first process is not unpin's idle program: its ConfigMap or its container was changed"
        )


def environment(idle: Process) -> dict[str, str]:
    """Return the worker's environment. Give it only to a process that is already confined."""
    with (idle.proc / "environ").open("rb") as file:
        text = file.read(_ENVIRONMENT_LIMIT + 1)
    if len(text) > _ENVIRONMENT_LIMIT:
        raise WorkerRefused(
            f"the worker's first process has an environment of over {_ENVIRONMENT_LIMIT >> 20} MiB"
        )
    entries = os.fsdecode(text).split("\0")
    return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}


def working_directory(idle: Process) -> str:
    """Return only the name of the worker's working directory, to be looked up in the actor's root."""
    return os.readlink(idle.proc / "cwd")


def output(idle: Process) -> int:
    """Open a pipe into the container's log.

    If the log is anything else, such as a terminal, the pipe leads nowhere.
    """
    with suppress(FileNotFoundError), syscalls.opened(idle.proc / "fd/1", os.O_PATH) as target:
        itself = f"/proc/self/fd/{target}"
        if stat.S_ISFIFO(os.fstat(target).st_mode) and os.readlink(itself).startswith("pipe:"):
            return os.open(itself, os.O_WRONLY)
    reader, writer = os.pipe()
    os.close(reader)
    return writer
