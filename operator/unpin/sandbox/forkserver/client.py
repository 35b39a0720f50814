"""The agent's end of the fork server, a warm, single-threaded process that forks once for each operation.

Operations change their namespaces and cgroups, which a threaded process cannot, and starting Python for each
would double the time of a resume. Both ends of every socket here are the agent's own code.
"""

import asyncio
import pickle
import socket
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import cast

from unpin.sandbox.engine import SandboxError
from unpin.sandbox.forkserver.server import Descriptor

_SERVE = "from unpin.sandbox.forkserver.server import serve; serve()"


class ForkServer:
    """Starts the fork server, starts it again if it has died, and sends it operations."""

    def __init__(self, modules: Iterable[str]) -> None:
        """`modules` are those of the operations. The server imports them once, so that no fork has to."""
        self._command = [sys.executable, "-P", "-c", _SERVE, *modules]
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
                        *self._command, stdin=theirs.fileno(), start_new_session=True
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
        """Run a function in a new fork, and return its result or raise its SandboxError.

        If the call is cancelled, it tells the operation so, and still waits for the operation's end.
        """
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
