"""Carries one request to an actor and its answer back, both at once."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import h11

from unpin.gateway import headers
from unpin.gateway.peer import Broken, Peer

_HALF_CLOSED_SECONDS = 30.0


async def alongside[T](work: Coroutine[Any, Any, T], side: Coroutine[Any, Any, None]) -> T:
    """Run `work` and return its result. `side` runs for as long, and its failure ends both."""
    try:
        async with asyncio.TaskGroup() as group:
            task = group.create_task(side)
            result = await work
            task.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return result


async def relay(caller: Peer, actor: Peer, request: h11.Request, closing: Callable[[], bool]) -> None:
    """Pass the request and its answer on. After an upgrade, pass bytes both ways until they end."""
    await actor.send(request)
    if await alongside(_download(caller, actor, closing), _upload(caller, actor)):
        await _tunnel(caller, actor)


async def _upload(caller: Peer, actor: Peer) -> None:
    """Pass the request's body to the actor, and then watch for the caller to hang up."""
    while caller.http.their_state is h11.SEND_BODY:
        event = await caller.receive()
        try:
            await actor.send(event)
        except Broken:
            return  # it may have answered without reading everything
    await caller.watch_for_hang_up()


async def _download(caller: Peer, actor: Peer, closing: Callable[[], bool]) -> bool:
    """Pass the answer to the caller, and return whether the two have switched to another protocol."""
    modern = caller.http.their_http_version == b"1.1"
    while True:
        match event := await actor.receive():
            case h11.InformationalResponse(status_code=HTTPStatus.SWITCHING_PROTOCOLS):
                await caller.send(headers.interim_for_caller(event))
                return True
            case h11.InformationalResponse() if modern:
                await caller.send(headers.interim_for_caller(event))
            case h11.Response():
                await caller.send(headers.for_caller(event, close=closing()))
            case h11.Data():
                await caller.send(event)
            case h11.EndOfMessage():
                await caller.send(event if modern else h11.EndOfMessage())
                return False


async def _tunnel(caller: Peer, actor: Peer) -> None:
    with suppress(Broken, TimeoutError):
        async with asyncio.timeout(None) as timeout:

            async def from_caller() -> None:
                await _pump(caller, actor)
                # An actor that ignores the end must not be kept awake by it.
                timeout.reschedule(asyncio.get_running_loop().time() + _HALF_CLOSED_SECONDS)

            await alongside(_pump(actor, caller), from_caller())


async def _pump(source: Peer, target: Peer) -> None:
    data = source.http.trailing_data[0] or await source.read()
    while data:
        try:
            await target.write(data)
        except Broken:
            return  # what the target sent before it closed is still delivered
        data = await source.read()
    target.end_writing()
