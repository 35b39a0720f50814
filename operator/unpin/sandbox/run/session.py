"""The agent's end of an interactive command."""

import asyncio
import errno
import fcntl
import os
import select
import signal
import struct
import termios
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from unpin.sandbox.engine import SandboxError
from unpin.sandbox.forkserver.server import Descriptor
from unpin.sandbox.linux import mounting, syscalls
from unpin.sandbox.run import lifecycle
from unpin.sandbox.run.commands import Command
from unpin.sandbox.run.mounts import INIT
from unpin.threads import cancel_once

_TIOCSPTLCK, _TIOCGPTPEER = 0x40045431, 0x5441
_END_OF_INPUT = b"\x04"
_DISCARD_STARTS_WITHIN = 5
_FILE_PIPE_BYTES = 1 << 20

type Streams = tuple[Descriptor, Descriptor, Descriptor]
type Begin = Callable[[Command, Streams], asyncio.Task[int]]


def _terminal(home: Path) -> tuple[int, int]:
    """Open a pseudo-terminal, and return its master and its slave.

    It comes from the actor's own /dev/pts, so that the command can find its terminal by name.
    """
    if not (init := lifecycle.init_of(home)):
        raise OSError(errno.ESRCH, "the actor has ended")
    flags = os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC
    with (
        syscalls.opened(init.proc / "root", os.O_PATH) as root,
        syscalls.found(root, "dev/pts/ptmx") as device,
    ):
        if (
            mounting.file_system(device) != mounting.DEVPTS
        ):  # the agent may open any device, and the actor may not
            raise OSError(errno.ENODEV, "the actor's /dev/pts is not what it was given")
        master = os.open(f"/proc/self/fd/{device}", flags)
    try:
        fcntl.ioctl(master, _TIOCSPTLCK, struct.pack("i", 0))
        return master, fcntl.ioctl(master, _TIOCGPTPEER, flags)
    except OSError:
        os.close(master)
        raise


def _has_writer(pipe: int) -> bool:
    events = select.poll()
    events.register(pipe, select.POLLHUP)
    return not events.poll(0)


class CommandSession:
    """Implements `Session` and `CallSession`."""

    def __init__(self, home: Path, command: Command, tty: bool, begin: Begin) -> None:
        self.stderr: int | None = None
        if tty:
            try:
                self.stdout, slave = _terminal(home)
            except OSError as error:
                raise SandboxError(f"cannot open a terminal: {error.strerror}") from None
            self.stdin = os.dup(self.stdout)
            source = output = errors = slave
        else:
            source, self.stdin = os.pipe()
            self.stdout, output = os.pipe()
            self.stderr, errors = os.pipe()
        if command.is_file_operation:
            with suppress(OSError):  # it is only for speed
                for pipe in (source, output):
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _FILE_PIPE_BYTES)
        self._tty, self._begin = tty, begin
        self._discard = Command([INIT, "discard"], command.engine_filter)
        self._open = {fd for fd in (self.stdin, self.stdout, self.stderr) if fd is not None}
        for fd in self._open:
            os.set_blocking(fd, False)
        self.resize(24, 80)

        def close_theirs(_: object) -> None:
            for fd in {source, output, errors}:
                os.close(fd)

        self._command = begin(command, (Descriptor(source), Descriptor(output), Descriptor(errors)))
        self._command.add_done_callback(close_theirs)

    def close_stdin(self) -> None:
        if self.stdin not in self._open:
            return
        if self._tty:
            with suppress(OSError):  # the command has ended, or reads no more
                os.write(self.stdin, _END_OF_INPUT)
        else:
            self._open.remove(self.stdin)
            os.close(self.stdin)

    def resize(self, rows: int, columns: int) -> None:
        if self._tty and self._open:
            termios.tcsetwinsize(self.stdout, (rows, columns))

    async def wait(self) -> int:
        await asyncio.wait([self._command])
        return 128 + signal.SIGKILL if self._command.cancelled() else self._command.result()

    def kill(self) -> None:
        cancel_once(self._command)

    @property
    def was_killed(self) -> bool:
        return self._command.cancelled()

    async def close(self) -> None:
        self.kill()
        try:
            with suppress(SandboxError):
                await self.wait()
            with suppress(SandboxError, TimeoutError):  # the actor has ended, is being paused, or is stuck
                await self._discard_later_output()
        finally:
            while self._open:
                os.close(self._open.pop())

    async def _discard_later_output(self) -> None:
        """If a background job still has the command's output open, leave a reader for it inside the actor."""
        if self.stderr is None or not self._open or not any(map(_has_writer, (self.stdout, self.stderr))):
            return
        streams = Descriptor(self.stdout), Descriptor(self.stderr), Descriptor(self.stderr)
        await asyncio.wait_for(self._begin(self._discard, streams), _DISCARD_STARTS_WITHIN)
