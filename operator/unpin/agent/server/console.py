"""The agent's end of the console: logs, commands and files in an actor. The server lets only the operator in."""

import asyncio
import signal
from collections import Counter
from contextlib import suppress
from math import inf
from urllib.parse import unquote_to_bytes

from aiohttp import web

from unpin.agent.inventory import Inventory, Key
from unpin.agent.runs.records import Records
from unpin.agent.server.console_streams import relay_until_done, send_output, until_exit
from unpin.api import console
from unpin.api.agent import RunState
from unpin.api.console import Cause, Channel, End, Exec, Logs, NodeHealth, Opening, Options
from unpin.sandbox.calls import CallEngine
from unpin.sandbox.engine import Engine, Run, SandboxError, Session

SESSIONS_PER_RUN = 32
_KNOWN_RUNS = 1024


class Console:
    def __init__(self, engine: Engine, inventory: Inventory, records: Records) -> None:
        self._engine = engine
        self._inventory = inventory
        self._records = records
        self._open = Counter[Key]()
        self._known: dict[Key, Run] = {}

    def added_to(self, application: web.Application) -> web.Application:
        application.router.add_get(console.SESSION_PATH, self._session)
        application.router.add_get(console.CALL_PATH, self._session)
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
        run = await self._run_of(key) if key else None
        if key is None or run is None:
            return _not_begun(f"actor {asked.actor} does not run in worker {asked.worker}")
        if self._open[key] >= SESSIONS_PER_RUN:
            return _not_begun(f"actor {asked.actor} has {SESSIONS_PER_RUN} sessions open, which is the limit")
        self._open[key] += 1
        try:
            if asked.exec and opening.options:
                return await self._call(socket, run, asked.exec, opening.options)
            if asked.exec:
                return await self._exec(socket, run, asked.exec)
            return await relay_until_done(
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

    async def _run_of(self, key: Key) -> Run | None:
        """Return a live run. It is remembered, since the engine takes a fork to find it."""
        if key not in self._known and (run := await self._engine.find(self._records.home(key))):
            if len(self._known) >= _KNOWN_RUNS:
                self._known.clear()
            self._known[key] = run
        return self._known.get(key)

    async def _logs(self, socket: web.WebSocketResponse, run: Run, logs: Logs) -> End:
        try:
            so_far = await asyncio.to_thread(run.log.read_bytes)
        except FileNotFoundError:  # it is being rotated
            so_far = b""
        await send_output(socket, so_far if logs.tail is None else _last_lines(so_far, logs.tail))
        if logs.follow:
            async for chunk in self._engine.follow(run):
                # Unless the log has been rotated meanwhile, it begins with what has been dealt with.
                overlap = min(len(chunk), len(so_far))
                repeated = chunk[:overlap] == so_far[:overlap]
                so_far = so_far[overlap:] if repeated else b""
                await send_output(socket, chunk[overlap:] if repeated else chunk)
        return End()

    async def _exec(self, socket: web.WebSocketResponse, run: Run, command: Exec) -> End:
        session = await self._engine.attach(run, command.command, tty=command.tty)
        try:
            return await _carry(socket, session, command)
        finally:
            await session.close()

    async def _call(self, socket: web.WebSocketResponse, run: Run, asked: Exec, options: Options) -> End:
        if not isinstance(engine := self._engine, CallEngine):
            return End(error="this node's engine does not serve unpin's client")
        try:
            if file := asked.file:
                session = await engine.operate_on_files(
                    run, file.operation.value, unquote_to_bytes(file.path)
                )
            else:
                session = await engine.call(
                    run,
                    asked.command,
                    tty=asked.tty,
                    variables=options.variables,
                    directory=options.directory,
                )
        except SandboxError as error:
            return _not_begun(str(error))
        timer = asyncio.create_task(asyncio.sleep(options.timeout or inf))
        timer.add_done_callback(lambda _: session.kill())
        try:
            await socket.send_bytes(Channel.BEGUN.frame())
            end = await _carry(socket, session, asked)
            if session.was_killed:
                return end.but(cause=Cause.TIMED_OUT if timer.done() else Cause.INTERRUPTED)
            if end.status == 128 + signal.SIGKILL and not await engine.alive(run):
                return end.but(cause=Cause.INTERRUPTED)
            return end
        finally:
            timer.cancel()
            await session.close()


def _not_begun(error: str) -> End:
    return End(error=error, cause=Cause.NOT_BEGUN)


async def _carry(socket: web.WebSocketResponse, session: Session, command: Exec) -> End:
    """Carry a command's input and output until it ends or the caller goes."""
    if not command.stdin:
        session.close_stdin()
    work = asyncio.create_task(until_exit(socket, session))
    return await relay_until_done(socket, work, session if command.stdin else None)


def _last_lines(text: bytes, count: int) -> bytes:
    start = len(text.removesuffix(b"\n"))
    for _ in range(count):
        if (start := text.rfind(b"\n", 0, start)) < 0:
            return text
    return text[start + 1 :] if count else b""
