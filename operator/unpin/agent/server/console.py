"""The agent's end of the console: logs and commands in an actor. The server lets only the operator in."""

import asyncio
import os
from collections import Counter
from contextlib import suppress
from math import inf

from aiohttp import WSMsgType, web

from unpin.agent.inventory import Inventory, Key
from unpin.agent.runs.records import Records
from unpin.api import console
from unpin.api.agent import RunState
from unpin.api.console import CHUNK_BYTES, Channel, End, Exec, Logs, NodeHealth, Opening, Size
from unpin.sandbox.engine import Engine, Run, SandboxError, Session

SESSIONS_PER_RUN = 32
KEEPALIVE_SECONDS = 15.0
# After a command has ended, a child that it left behind may hold its output open.
LINGER_SECONDS = 0.5
_PIPE_BYTES = 1 << 20  # the most that a command can have written before it ended, and not yet been read


class Console:
    def __init__(self, engine: Engine, inventory: Inventory, records: Records) -> None:
        self._engine = engine
        self._inventory = inventory
        self._records = records
        self._open = Counter[Key]()

    def added_to(self, application: web.Application) -> web.Application:
        application.router.add_get(console.SESSION_PATH, self._session)
        application.router.add_get(console.CHECKUP_PATH, self._checkup)
        return application

    async def _checkup(self, _: web.Request) -> web.Response:
        health = NodeHealth(unfit=self._inventory.unfit, disk_full=self._inventory.disk_full)
        return web.json_response(health.to_json())

    async def _session(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(max_msg_size=console.MAX_MESSAGE_BYTES, compress=False)
        await socket.prepare(request)
        try:
            end = await self._serve(socket, Opening.model_validate_json(await socket.receive_str()))
        except (SandboxError, OSError, ValueError, TypeError) as error:
            end = End(error=str(error))
        with suppress(ConnectionError):
            await socket.send_bytes(Channel.END.frame(end))
        await socket.close()
        return socket

    async def _serve(self, socket: web.WebSocketResponse, opening: Opening) -> End:
        asked, key = opening.session, self._find(opening)
        run = await self._engine.find(self._records.home(key)) if key else None
        if key is None or run is None:
            return End(error=f"actor {asked.actor} does not run in worker {asked.worker}")
        if self._open[key] >= SESSIONS_PER_RUN:
            return End(error=f"actor {asked.actor} has {SESSIONS_PER_RUN} sessions open, which is the limit")
        self._open[key] += 1
        try:
            if asked.exec:
                return await self._exec(socket, run, asked.exec)
            return await _relay_until_done(
                socket, asyncio.create_task(self._logs(socket, run, asked.logs or Logs()))
            )
        finally:
            self._open -= Counter([key])

    def _find(self, opening: Opening) -> Key | None:
        """Find the run of the actor that a session names.

        It goes by the agent's own records, so that no status can lead to an actor in another worker.
        """
        wanted = opening.namespace, opening.worker_uid, opening.session.actor
        for run in self._inventory.report(None).runs:
            live = run.state in (RunState.RUNNING, RunState.PAUSING)
            if live and (run.namespace, run.worker_uid, run.actor) == wanted:
                return run.namespace, run.id
        return None

    async def _logs(self, socket: web.WebSocketResponse, run: Run, logs: Logs) -> End:
        try:
            so_far = await asyncio.to_thread(run.log.read_bytes)
        except FileNotFoundError:  # it is being rotated
            so_far = b""
        await _send(socket, so_far if logs.tail is None else _last_lines(so_far, logs.tail))
        if logs.follow:
            async for chunk in self._engine.follow(run):
                # Unless the log has been rotated meanwhile, it begins with what has been dealt with.
                overlap = min(len(chunk), len(so_far))
                repeated = chunk[:overlap] == so_far[:overlap]
                so_far = so_far[overlap:] if repeated else b""
                await _send(socket, chunk[overlap:] if repeated else chunk)
        return End()

    async def _exec(self, socket: web.WebSocketResponse, run: Run, command: Exec) -> End:
        session = await self._engine.attach(run, command.command, tty=command.tty)
        try:
            if not command.stdin:
                session.close_stdin()
            work = asyncio.create_task(_until_exit(socket, session))
            return await _relay_until_done(socket, work, session if command.stdin else None)
        finally:
            await session.close()


async def _relay_until_done(
    socket: web.WebSocketResponse, work: asyncio.Task[End], session: Session | None = None
) -> End:
    """Pass the caller's input on and keep the socket alive, until the work ends or the caller goes."""
    tasks = [work, asyncio.create_task(_listen(socket, session)), asyncio.create_task(_keep_alive(socket))]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return (work if work in done else done.pop()).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _keep_alive(socket: web.WebSocketResponse) -> End:
    """Send an empty frame now and then.

    Pings would not do: a caller that is slow to read, such as a pager, is slow to answer them too.
    """
    while True:
        await asyncio.sleep(KEEPALIVE_SECONDS)
        await socket.send_bytes(Channel.STDOUT.frame())


async def _listen(socket: web.WebSocketResponse, session: Session | None) -> End:
    """Pass the caller's input and terminal size to the command, until the connection closes."""
    input_open = True
    async for message in socket:
        if message.type is not WSMsgType.BINARY or not message.data or session is None:
            continue
        channel, content = message.data[0], message.data[1:]
        if channel == Channel.RESIZE:
            size = Size.model_validate_json(content)
            session.resize(size.rows, size.columns)
        elif channel == Channel.STDIN and input_open and content:
            with suppress(OSError):  # the command has stopped reading
                await _write(session.stdin, content)
        elif channel == Channel.STDIN and input_open:
            input_open = False
            session.close_stdin()
    return End(error="the connection has closed")


async def _until_exit(socket: web.WebSocketResponse, session: Session) -> End:
    exited = asyncio.create_task(session.wait())
    outputs = {Channel.STDOUT: session.stdout, Channel.STDERR: session.stderr}
    pumps = [
        asyncio.create_task(_pump(socket, channel, descriptor, exited))
        for channel, descriptor in outputs.items()
        if descriptor is not None
    ]
    try:
        await asyncio.gather(*pumps)
        return End(status=await exited)
    finally:
        for task in (exited, *pumps):
            task.cancel()
        await asyncio.gather(exited, *pumps, return_exceptions=True)


async def _pump(
    socket: web.WebSocketResponse, channel: Channel, descriptor: int, exited: asyncio.Task[int]
) -> None:
    """Send one of a command's outputs to the caller, until it ends or the command has been gone for a moment."""
    loop, until, left = asyncio.get_running_loop(), inf, _PIPE_BYTES
    while left > 0:
        if until == inf and exited.done():
            until = loop.time() + LINGER_SECONDS
        try:
            chunk = os.read(descriptor, CHUNK_BYTES)
        except BlockingIOError:
            if loop.time() >= until:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(_ready(descriptor, to_write=False), LINGER_SECONDS)
            continue
        except OSError:  # a terminal's end of file
            return
        if not chunk:
            return
        if loop.time() >= until:
            left -= len(chunk)
        await socket.send_bytes(channel.frame(chunk))
        await asyncio.sleep(0)  # a flood must not starve the agent's other work


async def _write(descriptor: int, content: bytes) -> None:
    while content:
        try:
            content = content[os.write(descriptor, content) :]
        except BlockingIOError:
            await _ready(descriptor, to_write=True)


async def _ready(descriptor: int, *, to_write: bool) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    (loop.add_writer if to_write else loop.add_reader)(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        (loop.remove_writer if to_write else loop.remove_reader)(descriptor)


async def _send(socket: web.WebSocketResponse, content: bytes) -> None:
    for start in range(0, len(content), CHUNK_BYTES):
        await socket.send_bytes(Channel.STDOUT.frame(content[start : start + CHUNK_BYTES]))


def _last_lines(text: bytes, count: int) -> bytes:
    start = len(text.removesuffix(b"\n"))
    for _ in range(count):
        if (start := text.rfind(b"\n", 0, start)) < 0:
            return text
    return text[start + 1 :] if count else b""
