"""Passes a console session's input and output between its WebSocket and a command's descriptors."""

import asyncio
import os
from contextlib import suppress
from math import inf

from aiohttp import WSMsgType, web

from unpin.api.console import CALL_CHUNK_BYTES, CHUNK_BYTES, KEEPALIVE_SECONDS, Channel, End, Size
from unpin.sandbox.engine import Session

# After a command has ended, a child that it left behind may hold its output open.
LINGER_SECONDS = 0.5
_PIPE_BYTES = 1 << 20  # the most that a command can have written before it ended, and not yet been read


async def relay_until_done(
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
        channel, content = message.data[0], memoryview(message.data)[1:]
        if channel == Channel.RESIZE:
            size = Size.model_validate_json(bytes(content))
            session.resize(size.rows, size.columns)
        elif channel == Channel.STDIN and input_open and content:
            with suppress(OSError):  # the command has stopped reading
                await _write(session.stdin, content)
        elif channel == Channel.STDIN and input_open:
            input_open = False
            session.close_stdin()
    return End(error="the connection has closed")


async def until_exit(socket: web.WebSocketResponse, session: Session) -> End:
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
            chunk = os.read(descriptor, CALL_CHUNK_BYTES)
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


async def _write(descriptor: int, content: memoryview) -> None:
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


async def send_output(socket: web.WebSocketResponse, content: bytes) -> None:
    for start in range(0, len(content), CHUNK_BYTES):
        await socket.send_bytes(Channel.STDOUT.frame(content[start : start + CHUNK_BYTES]))
