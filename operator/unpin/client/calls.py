"""Opens a call through the operator's console, and wakes the actor for it if need be. See unpin.api.console."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp

from unpin.api import console
from unpin.api.actor import PausedActor, WantedState
from unpin.api.console import CALL_CHUNK_BYTES, Cause, Channel, End, Exec, Options, Session, Ticket
from unpin.client.errors import ActorError, CommandTimeout, Interrupted, UnpinError, Unreachable
from unpin.client.reference import Reference
from unpin.client.remedies import is_current
from unpin.client.waiting import NotYet, cannot_run, deadline_in, error_of, until

_SILENCE_SECONDS = 4 * console.KEEPALIVE_SECONDS
_CLOSE_SECONDS = 2.0
_FIRST_LOOK_AFTER = 0.5  # most calls have begun by then


class Call:
    """One command or file operation in an actor."""

    def __init__(self, actor: str, socket: aiohttp.ClientWebSocketResponse) -> None:
        self.end: End | None = None
        self._actor = actor
        self._socket = socket

    async def send(self, content: bytes) -> None:
        """Add to the input. If the call has ended, `receive` says why."""
        view = memoryview(content)
        for start in range(0, len(view), CALL_CHUNK_BYTES):
            await self.send_frame(Channel.STDIN.frame(view[start : start + CALL_CHUNK_BYTES]))

    async def end_input(self) -> None:
        await self.send_frame(Channel.STDIN.frame())

    async def send_frame(self, frame: bytes) -> None:
        with suppress(ConnectionError):
            await self._socket.send_bytes(frame)

    async def receive(self) -> tuple[int, bytes] | None:
        """Return the channel and the content of the next message, or None once the call has ended."""
        while self.end is None:
            try:
                frame = await self._socket.receive_bytes(timeout=_SILENCE_SECONDS)
            except (TimeoutError, TypeError):  # the second is for any other message, such as a close
                raise Unreachable(
                    f"{self._actor}: the connection was lost: the operator or the agent may have restarted"
                ) from None
            if frame[0] == Channel.END:
                self.end = End.model_validate_json(frame[1:])
            elif frame != Channel.STDOUT.frame():
                return frame[0], frame[1:]
        return None

    def exit_code(self) -> int:
        """Return the exit code of a call that has ended, or raise the reason why it has none of its own."""
        assert self.end is not None
        if self.end.cause == Cause.TIMED_OUT:
            raise CommandTimeout(f"{self._actor}: the command outlasted its timeout, and was killed")
        if self.end.cause == Cause.INTERRUPTED:
            raise Interrupted(f"{self._actor}: a pause, a checkpoint or the actor's end interrupted the call")
        if self.end.error:
            raise UnpinError(f"{self._actor}: {self.end.error}")
        return self.end.status

    async def close(self) -> None:
        """Close the connection, which kills what still runs."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._socket.close(), _CLOSE_SECONDS)


@asynccontextmanager
async def calling(reference: Reference, asked: Exec, options: Options | None = None) -> AsyncIterator[Call]:
    """Yield a call that has begun. One that could not begin is tried again, as the actor may be moving."""
    deadline = deadline_in(reference.wake_timeout)

    async def begin() -> Call | Unreachable:
        call = await _connect(reference, asked)
        try:
            await call.send_frame(Channel.OPTIONS.frame(options or Options()))
            await alongside(call.receive(), _watch_the_wait(reference, deadline))
            if call.end and call.end.cause == Cause.NOT_BEGUN:
                raise NotYet(ActorError(reference.name, "", f"{call.end.error}.", ""))
            if call.end:
                call.exit_code()
        except BaseException as error:
            await call.close()
            if isinstance(error, Unreachable):  # it may have begun, so `until` must not try again
                return error
            raise
        return call

    if isinstance(call := await until(begin, deadline), Unreachable):
        raise call
    try:
        yield call
    finally:
        await call.close()


async def alongside[T](work: Coroutine[Any, Any, T], beside: Coroutine[Any, Any, object]) -> T:
    """Return the result of `work`, and run the other meanwhile. An error in either ends both."""
    main, other = asyncio.create_task(work), asyncio.create_task(beside)
    try:
        await asyncio.wait([main, other], return_when=asyncio.FIRST_COMPLETED)
        if not main.done():
            other.result()
        return await main
    finally:
        main.cancel()
        other.cancel()
        await asyncio.gather(main, other, return_exceptions=True)


async def _read_if_it_may_run(reference: Reference) -> PausedActor:
    actor = await reference.read()
    stays_paused = actor.spec.state is WantedState.PAUSED and is_current(actor)
    if stays_paused or (cannot_run(actor, reference.is_new) and not console.takes_calls(actor)):
        raise error_of(actor)
    return actor


async def _connect(reference: Reference, asked: Exec) -> Call:
    actor = await _read_if_it_may_run(reference)
    is_auto = actor.spec.state is WantedState.AUTO
    if not (is_auto or console.takes_calls(actor)):
        raise NotYet(error_of(actor))
    connection = reference.connection
    name, ticket = console.new_ticket(connection.namespace)
    session = Session(actor=reference.name, worker=None if is_auto else actor.status.worker, exec=asked)
    spec = Ticket(session=session).model_dump(mode="json", by_alias=True, exclude_defaults=True)
    await connection.create("ConsoleTicket", {"name": name}, spec)
    return Call(reference.name, await connection.open_socket(console.PROXY_PATH + console.CALL_PATH, ticket))


async def _watch_the_wait(reference: Reference, deadline: float) -> None:
    """Raise when a call that the operator holds has waited too long, or in vain."""

    async def look() -> None:
        raise NotYet(error_of(await _read_if_it_may_run(reference)))

    await asyncio.sleep(_FIRST_LOOK_AFTER)
    await until(look, deadline)
