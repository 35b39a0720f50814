"""Runs commands in the background. Such a job is a part of its actor, and is paused, moved and forked with it."""

import posixpath
import secrets
import signal
from collections.abc import Mapping
from contextlib import suppress

from unpin.api.names import ACTOR_INIT
from unpin.client.errors import CommandFailed, CommandTimeout, Interrupted, UnpinError, WaitTimeout
from unpin.client.files import MAX_READ_BYTES, AsyncFiles
from unpin.client.processes import Command, communicate, streaming, words_of
from unpin.client.reference import Reference
from unpin.client.results import Result
from unpin.client.waiting import deadline_in, seconds_until

_USAGE = 2  # how an init ends that does not know the command


async def _ask_init(
    reference: Reference,
    *words: str,
    env: Mapping[str, str] | None = None,
    cwd: str = "/",
    timeout: float | None = None,
) -> Result:
    """Run one of the commands for jobs in native/init.c."""
    async with streaming(reference, (ACTOR_INIT, *words), False, env, cwd, timeout) as process:
        result = await communicate(process, None)
    if result.exit_code == _USAGE:
        raise UnpinError(f"{reference.name} was started by a release without jobs: change its spec.restart")
    if result.exit_code:
        raise CommandFailed(f"{reference.name}: {result.stderr.strip()}", result)
    return result


class AsyncJob:
    """A command in the background. Its `id` finds it again, in the actor or in a fork."""

    def __init__(self, reference: Reference, id: str) -> None:
        self.id = id
        self._reference = reference

    @property
    def log(self) -> str:
        """The file in the actor that has the job's stdout and stderr."""
        return f"{self.id}.log"

    async def output(self, *, max_bytes: int = MAX_READ_BYTES) -> str:
        """Return all that the job has printed so far."""
        return (await AsyncFiles(self._reference).read(self.log, max_bytes=max_bytes)).decode(
            errors="replace"
        )

    async def poll(self) -> int | None:
        """Return the exit code, or None while the job runs."""
        status = (await _ask_init(self._reference, "job-status", self.id)).stdout
        return self._exit_code(status) if status else None

    async def wait(self, timeout: float | None = None) -> int:
        """Return the exit code. The wait keeps the actor awake, and lasts through a checkpoint or a move."""
        deadline = deadline_in(timeout)
        while (left := seconds_until(deadline)) is None or left > 0:
            with suppress(Interrupted, CommandTimeout):
                result = await _ask_init(self._reference, "job-wait", self.id, timeout=left)
                return self._exit_code(result.stdout)
        if (exit_code := await self.poll()) is None:
            raise WaitTimeout(self._reference.name, "", f"The job {self.id} still runs.", "")
        return exit_code

    async def kill(self, number: int = signal.SIGKILL) -> None:
        """Send a signal to the job's process group, unless the job has ended."""
        await _ask_init(self._reference, "job-signal", self.id, str(int(number)))

    def _exit_code(self, status: str) -> int:
        match status.split():
            case [_pid, exit_code] if exit_code.isdecimal():
                return int(exit_code)
        raise UnpinError(f"{self._reference.name}: the job {self.id} is gone, and left no exit code")


async def start_job(
    reference: Reference, command: Command, env: Mapping[str, str] | None, cwd: str, directory: str
) -> AsyncJob:
    if not posixpath.isabs(directory):
        raise ValueError("the directory for a job's files must be an absolute path")
    id_ = posixpath.join(directory, f"unpin-job-{secrets.token_hex(8)}")
    await _ask_init(reference, "job", id_, *words_of(command), env=env, cwd=cwd)
    return AsyncJob(reference, id_)
