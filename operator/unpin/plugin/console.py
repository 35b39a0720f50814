"""Implements `logs` and `exec`, through the operator's console. See unpin.api.console."""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from http import HTTPStatus

import aiohttp

from unpin.api import console, names
from unpin.api.actor import PausedActor
from unpin.api.console import Channel, Checkup, End, Exec, Logs, Session, Ticket
from unpin.plugin import terminal
from unpin.plugin.cluster import ANSWER_SECONDS, Cluster, url
from unpin.plugin.errors import Failure, Refusal
from unpin.plugin.output import warn

_PROXY = f"/api/v1/namespaces/{names.SYSTEM_NAMESPACE}/services/https:{console.SERVICE}:https/proxy"


async def logs(cluster: Cluster, actor: str, follow: bool, tail: int) -> int:
    asked = Logs(follow=follow, tail=tail if tail >= 0 else None)
    await _session(cluster, Session(actor=actor, worker=await _worker_of(cluster, actor), logs=asked))
    if follow:
        warn(f"The log ends here: {actor} has been paused or moved, or has ended.")
    return 0


async def execute(cluster: Cluster, actor: str, command: Sequence[str], stdin: bool, tty: bool) -> int:
    if tty and not (stdin and terminal.has_input()):
        warn("warning: no terminal is used, as -t needs -i and a terminal for its input")
        tty = False
    asked = Exec(command=tuple(command), stdin=stdin, tty=tty)
    return await _session(cluster, Session(actor=actor, worker=await _worker_of(cluster, actor), exec=asked))


async def check_up(cluster: Cluster) -> Checkup:
    """Ask the operator for the state of the certificates and of each node."""
    headers = await _ticket(cluster, names.SYSTEM_NAMESPACE, Ticket(checkup=True))
    return Checkup.model_validate(await cluster.call("GET", _PROXY + console.CHECKUP_PATH, headers=headers))


async def _worker_of(cluster: Cluster, name: str) -> str:
    status = (await cluster.get(PausedActor, name)).status
    if not status.worker:
        raise Failure(f"{name} is {status.phase}, and has no process. See: kubectl unpin why {name}")
    return status.worker


async def _ticket(cluster: Cluster, namespace: str, ticket: Ticket) -> dict[str, str]:
    """Create a ConsoleTicket, which proves the caller's rights, and return the header that presents it."""
    secret = secrets.token_hex(32)
    metadata = {"namespace": namespace, "name": console.ticket_name(secret)}
    try:
        await cluster.create("ConsoleTicket", metadata, ticket.to_json())
    except Refusal as refusal:
        cause = str(refusal).rpartition("denied request: ")[2]
        raise Refusal(refusal.status, f"forbidden: {cause}" if cause != str(refusal) else cause) from None
    return {console.TICKET_HEADER: f"{namespace}/{secret}"}


async def _session(cluster: Cluster, session: Session) -> int:
    """Run one console session to its end, and return its exit status."""
    headers = await _ticket(cluster, cluster.namespace, Ticket(session=session))
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            socket = await cluster.http.ws_connect(url(_PROXY + console.SESSION_PATH), headers=headers)
    except (aiohttp.ClientError, OSError) as error:
        refused = isinstance(error, aiohttp.WSServerHandshakeError)
        cause = HTTPStatus(getattr(error, "status", 0)).phrase if refused else str(error) or "timed out"
        raise Failure(f"cannot reach the operator's console ({cause}). See: kubectl unpin doctor") from None
    async with socket:
        end = await _exchange(socket, session.exec)
    if end.error:
        raise Failure(end.error)
    return end.status


async def _exchange(socket: aiohttp.ClientWebSocketResponse, command: Exec | None) -> End:
    """Pass input and output over the socket until the session ends."""
    tty = bool(command and command.tty)
    sinks = {Channel.STDOUT: terminal.Sink(1, raw=tty), Channel.STDERR: terminal.Sink(2, raw=tty)}
    with ExitStack() as stack:
        if command and command.stdin:
            frames = stack.enter_context(terminal.input_frames(tty))
            stack.callback(asyncio.create_task(_send_all(frames, socket)).cancel)
        async for message in socket:
            if message.type is not aiohttp.WSMsgType.BINARY or not message.data:
                continue
            if message.data[0] == Channel.END:
                return End.model_validate_json(message.data[1:])
            if sink := sinks.get(message.data[0]):
                sink.write(message.data[1:])
    return End(error="the connection was lost: the operator or the agent may have restarted")


async def _send_all(frames: terminal.Frames, socket: aiohttp.ClientWebSocketResponse) -> None:
    with suppress(ConnectionError):
        while True:
            await socket.send_bytes(await frames.get())
