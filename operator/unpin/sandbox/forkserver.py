"""A warm, single-threaded process that forks once for each operation.

Operations change their namespaces and cgroups, which a threaded process cannot, and starting Python for
each would double the time of a resume. Both ends of every socket here are the agent's own code.
"""

import asyncio
import importlib
import os
import pickle
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from unpin.sandbox.engine import SandboxError

_OPERATIONS = ("checkpoint", "launch", "runs", "selftest")
_MAX_DESCRIPTORS = 8
_SERVE = f"import {__name__} as server; server.serve()"


class Descriptor(int):
    """As a positional argument, it reaches the operation as a descriptor of the same open file."""


class ForkServer:
    def __init__(self) -> None:
        self._starting = asyncio.Lock()
        self._server: tuple[asyncio.subprocess.Process, socket.socket] | None = None

    async def start(self) -> socket.socket:
        async with self._starting:
            if self._server and self._server[0].returncode is not None:
                await self.stop()
            if not self._server:
                ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
                with theirs:
                    process = await asyncio.create_subprocess_exec(
                        sys.executable, "-P", "-c", _SERVE, stdin=theirs.fileno(), start_new_session=True
                    )
                ours.setblocking(False)
                self._server = process, ours
            return self._server[1]

    async def stop(self) -> None:
        if self._server:
            (process, control), self._server = self._server, None
            control.close()
            await process.wait()

    async def call[**P, T](self, operation: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """If cancelled, this tells the operation so, and still waits for its end."""
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        try:
            with theirs:
                await self._send([theirs.fileno(), *(each for each in args if isinstance(each, Descriptor))])
            writer.write(pickle.dumps((operation, args, kwargs)))
            try:
                answer = await reader.read()
            except asyncio.CancelledError:
                with suppress(OSError):
                    writer.write_eof()
                    await reader.read()
                raise
        except OSError as error:
            raise SandboxError(f"the agent's fork server failed: {error}") from None
        finally:
            writer.close()
        if not answer:
            raise SandboxError(f"the agent's process for {operation.__name__} was killed")
        result = pickle.loads(answer)
        if isinstance(result, SandboxError):
            raise result
        return cast(T, result)

    async def _send(self, descriptors: list[int]) -> None:
        while True:
            try:
                socket.send_fds(await self.start(), [b"."], descriptors)
                return
            except BlockingIOError:
                await asyncio.sleep(0.01)


def _perform(connection: int, *passed: int) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(connection, 0, inheritable=False)
    os.close(connection)
    with open(0, "rb", closefd=False) as request:
        operation, args, kwargs = pickle.load(request)
    received = iter(passed)
    args = [next(received) if isinstance(each, Descriptor) else each for each in args]
    for fd in passed:
        os.set_inheritable(fd, False)
    try:
        result = operation(*args, **kwargs)
    except SandboxError as error:
        result = error
    except Exception as error:
        result = SandboxError(f"{type(error).__name__}: {error}")
    if isinstance(result, SandboxError):  # a file's name may be no valid text
        result = type(result)(str(result).encode(errors="replace").decode())
    with socket.socket(fileno=0) as caller:
        caller.sendall(pickle.dumps(result))
        caller.shutdown(socket.SHUT_WR)  # an exit takes long to undo this process's mounts


def serve() -> None:
    for name in _OPERATIONS:
        importlib.import_module(f"unpin.sandbox.{name}")
    os.umask(0o022)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    control = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(control, 1, _MAX_DESCRIPTORS)[1]:
        with suppress(BlockingIOError):  # out of pids: the caller sees its socket close
            if os.fork() == 0:
                try:
                    _perform(*descriptors)
                finally:
                    os._exit(0)
        for fd in descriptors:
            os.close(fd)
