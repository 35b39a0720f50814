"""Carries one HTTP/2 stream to its actor and back, on a connection that it has to itself."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from h2.errors import ErrorCodes

from unpin.gateway import calls
from unpin.gateway.flight import Ending, Flight, alongside
from unpin.gateway.http2.channel import End, Headers, Reset, Stream
from unpin.gateway.peer import Broken
from unpin.gateway.refusal import Field, Outcome, Refusal, no_answer
from unpin.gateway.router import Router


class _WasReset(Exception):
    def __init__(self, code: int) -> None:
        self.code = code


class Exchange:
    """One stream that a caller has opened."""

    def __init__(self, router: Router, caller: Stream, head: Headers, address: str) -> None:
        self._router = router
        self._caller = caller
        self._head = head
        self._address = address
        self._named = dict(head.fields)
        self._is_grpc = self._named.get(b"content-type", b"").split(b"+")[0] == b"application/grpc"

    async def serve(self, refusal: Refusal | None = None) -> Outcome:
        """Pass the stream on, unless it comes with a refusal, and return its outcome."""
        code: int = ErrorCodes.NO_ERROR  # asks the caller to stop sending, after a whole answer
        try:
            try:
                async with asyncio.timeout(None) as timeout:
                    flight = Flight(timeout)
                    if refusal:
                        raise refusal
                    await self._pass_on(flight)
                return Outcome.PASSED
            except TimeoutError:
                if flight.ending is Ending.HANG_UP:
                    return Outcome.ABANDONED
                refusal = flight.refusal()
            except Refusal as error:
                refusal = error
            except _WasReset as reset:
                code = reset.code
                return Outcome.ACTOR_ERROR
            except Broken as error:
                if error.peer is self._caller.channel.peer:
                    code = ErrorCodes.INTERNAL_ERROR
                    return Outcome.ABANDONED
                refusal = no_answer(error)
            if not await self._refuse(refusal, has_begun=flight.is_answered):
                code = ErrorCodes.INTERNAL_ERROR
            return refusal.outcome
        finally:
            self._caller.close(code)

    async def _refuse(self, refusal: Refusal, *, has_begun: bool) -> bool:
        """End the answer with the refusal, and tell whether that could be done."""
        with suppress(Broken, TimeoutError):
            if self._is_grpc:
                head = [] if has_begun else [(b":status", b"200"), (b"content-type", b"application/grpc")]
                self._caller.send_headers(head + refusal.grpc_trailers(), is_last=True)
                return True
            if not has_begun:
                status, fields, body = refusal.answer()
                self._caller.send_headers([(b":status", b"%d" % status), *fields], is_last=False)
                async with asyncio.timeout(self._router.settings.close_streams_after):
                    await self._caller.send_data(b"" if self._named[b":method"] == b"HEAD" else body)
                self._caller.send_end()
                return True
        return False

    async def _pass_on(self, flight: Flight) -> None:
        router, named = self._router, self._named
        host = named.get(b":authority") or named.get(b"host", b"")
        call = router.call_of(
            self._address, named[b":method"], host, named.get(b":path", b""), self._head.fields
        )
        if self._caller.is_broken:
            raise Broken(self._caller.channel.peer, "the stream was reset")
        self._caller.on_break = flight.hang_up
        try:
            ticket, place, channel = await router.connect(call, flight, router.http2_spares)
            actor, whole = channel.open_stream(), False
            try:
                fields = [*call.fields, (b"x-forwarded-for", call.forwarded_for)]
                actor.send_headers(fields, is_last=self._head.is_last)
                await alongside(
                    _pump(actor, self._caller, calls.for_caller, flight), self._upload(actor, flight)
                )
                whole = True
            finally:
                actor.close(ErrorCodes.CANCEL)
                if whole and channel.is_at_rest and router.still_serves(ticket, place):
                    router.http2_spares.put(place, channel)
                else:
                    channel.close()
        finally:
            self._caller.on_break = None
            router.tracker.end(flight)

    async def _upload(self, actor: Stream, flight: Flight) -> None:
        # The actor may have answered without reading everything, and a caller's reset ends the flight.
        with suppress(Broken, _WasReset):
            if not self._head.is_last:
                await _pump(self._caller, actor, calls.for_actor, flight)


async def _pump(
    source: Stream, target: Stream, clean: Callable[[list[Field]], list[Field]], flight: Flight
) -> None:
    """Pass on one direction of a stream, up to its end."""
    while True:
        match part := await source.receive():
            case Headers(fields, is_last):
                target.send_headers(clean(fields), is_last=is_last)
                if dict(fields).get(b":status", b"1")[:1] != b"1":
                    flight.note_answer()
                if is_last:
                    return
                await target.channel.peer.write(b"")
            case bytearray():
                flight.note_data()
                await target.send_data(part)
                source.make_room(len(part))
            case End():
                target.send_end()
                return
            case Reset(code):
                raise _WasReset(code)
