"""Carries one HTTP/1 request to its actor and the answer back, both at once."""

import asyncio
from contextlib import suppress
from http import HTTPStatus

from unpin.gateway import calls
from unpin.gateway.access import Ticket
from unpin.gateway.flight import Ending, Flight, alongside
from unpin.gateway.http1.heads import FRAMING, Head, answer_bytes, head_bytes, upgrade_fields
from unpin.gateway.http1.messages import Message
from unpin.gateway.http1.tunnel import Tunnel
from unpin.gateway.peer import Broken, Peer
from unpin.gateway.refusal import Field, Outcome, Refusal, bad_request, no_answer
from unpin.gateway.router import Router
from unpin.gateway.spares import Place

_CLOSE: Field = (b"Connection", b"close")
_BODILESS = (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED)
_lingering: set[asyncio.Task[None]] = set()


class Exchange:
    """The next request on a caller's connection."""

    def __init__(self, router: Router, caller: Peer, address: str) -> None:
        self.keeps_connection = False  # another request may follow
        self._router = router
        self._caller = caller
        self._address = address
        self._request = Message(caller)
        self._head: Head | Refusal | None = None
        self._is_delivered = False  # the whole answer
        self._stays_open = self._may_be_reused = False  # the connection to the actor
        self._is_event_stream = False
        self._tunnel: Tunnel | None = None

    async def arrives(self) -> bool:
        """Wait for the request's head, and tell whether there is something to answer."""
        try:
            self._head = await self._request.head()
        except Broken as error:
            self._head = _not_http(error) if error.malformed else None
        return self._head is not None

    async def serve(self) -> Outcome:
        """Pass the request on or refuse it, and return its outcome."""
        assert self._head
        if isinstance(self._head, Refusal):
            return await self._refuse(self._head)
        try:
            async with asyncio.timeout(None) as timeout:
                await self._pass_on(self._head, flight := Flight(timeout))
            return Outcome.PASSED
        except TimeoutError:
            if flight.ending is Ending.HANG_UP:
                return Outcome.PASSED if self._is_delivered else Outcome.ABANDONED
            await self._wind_down(flight)
            refusal = flight.refusal()
        except Refusal as error:
            refusal = error
        except Broken as error:
            if error.peer is self._caller and not error.malformed:
                return Outcome.ABANDONED
            refusal = _not_http(error) if error.peer is self._caller else no_answer(error)
        # Once an answer has begun, only the end of the connection can say that it is incomplete.
        return refusal.outcome if flight.is_answered else await self._refuse(refusal)

    async def _refuse(self, refusal: Refusal) -> Outcome:
        status, fields, body = refusal.answer()
        if isinstance(self._head, Head) and self._head.method == b"HEAD":
            body = b""
        with suppress(Broken, TimeoutError):
            async with asyncio.timeout(self._router.settings.close_streams_after):
                await self._caller.write(
                    answer_bytes(status, status.phrase.encode(), [*fields, _CLOSE]) + body
                )
        return refusal.outcome

    async def _pass_on(self, head: Head, flight: Flight) -> None:
        """Wait for the request's actor, and then relay the request and its answer."""
        router = self._router
        if head.named.keys() >= FRAMING:
            raise bad_request("A request cannot have both Content-Length and Transfer-Encoding.")
        host = head.named.get(b"host", b"")
        call = router.call_of(self._address, head.method, host, head.target, head.fields)
        if self._caller.ended:
            raise Broken(self._caller, "the connection was closed")
        self._caller.on_end = flight.hang_up
        try:
            self._ticket, place, actor = await router.connect(call, flight, router.http1_spares)
            try:
                await self._relay(head, flight, place, actor)
            except Broken as error:
                if error.peer is actor and not flight.is_answered:
                    router.http1_spares.note_failure(place)
                raise
            finally:
                self._let_go(self._ticket, place, actor)
        finally:
            self._caller.on_end = None
            router.tracker.end(flight)

    async def _relay(self, head: Head, flight: Flight, place: Place, actor: Peer) -> None:
        call, method = self._ticket.call, head.method
        # After a switch to HTTP/2, the tokens of later requests would pass unseen.
        offers = [each for each in head.upgrades() if not (flight.token and b"h2c" in each.lower())]
        chunked = b"transfer-encoding" in head.named
        # A body that the actor leaves unread, or sends where none belongs, would begin the next caller's message.
        has_body = chunked or head.named.get(b"content-length", b"0") != b"0"
        keep = not (offers or has_body or method == b"HEAD") and self._router.http1_spares.wants(place, actor)
        fields = head.end_to_end(call.fields) + (upgrade_fields(offers) or [_CLOSE] * (not keep))
        fields.append((b"X-Forwarded-For", call.forwarded_for))
        body = self._request.body_so_far(chunked, calls.for_actor)
        actor.send(head_bytes(b"%s %s HTTP/1.1" % (method, call.target), fields) + body)
        download = self._download(head, Message(actor, method, may_switch=bool(offers)), flight)
        if not self._request.is_whole:
            download = alongside(download, self._upload(actor, chunked, flight))
        answer = await download
        self._stays_open = keep and answer.keeps_alive
        self._may_be_reused = self._stays_open and answer.status not in _BODILESS
        if self._tunnel:
            self._caller.on_end = None
            await self._tunnel.run(flight)

    async def _upload(self, actor: Peer, chunked: bool, flight: Flight) -> None:
        while not self._request.is_whole:
            await self._request.receive()
            body = self._request.body_so_far(chunked, calls.for_actor)
            flight.note_data()
            try:
                await actor.write(body)
            except Broken:
                return  # it may have answered without reading everything

    async def _download(self, asked: Head, answer: Message, flight: Flight) -> Head:
        """Pass the answer to the caller, up to its end or to a switch to another protocol. Return its head."""
        while (head := await answer.head()).status < HTTPStatus.OK:
            fields = calls.for_caller(head.end_to_end(head.fields)) + upgrade_fields(head.upgrades())
            if answer.is_whole:
                flight.note_answer()
                is_websocket = head.named.get(b"upgrade", b"").lower() == b"websocket"
                self._tunnel = Tunnel(self._caller, answer.peer, is_websocket=is_websocket)
            if asked.is_modern or self._tunnel:
                await self._caller.write(answer_bytes(head.status, head.reason, fields))
            if self._tunnel:
                return head
        keep = asked.keeps_alive and not self._router.tracker.closing
        fields, chunked = _framed(asked, head)
        data = answer_bytes(head.status, head.reason, fields + [_CLOSE] * (not keep))
        data += answer.body_so_far(chunked, calls.for_caller)
        self._is_event_stream = head.named.get(b"content-type", b"").startswith(b"text/event-stream")
        flight.note_answer()
        await self._caller.write(data)
        while not answer.is_whole:
            await answer.receive()
            flight.note_data()
            await self._caller.write(answer.body_so_far(chunked, calls.for_caller))
        self._is_delivered = True
        self.keeps_connection = keep and self._request.is_whole
        return head

    def _let_go(self, ticket: Ticket, place: Place, actor: Peer) -> None:
        """Keep or close the connection to the actor. After a whole answer, let the actor close it first."""
        if not self._is_delivered:
            actor.close()
            return
        left_open = self._may_be_reused and actor.is_at_rest and self._router.still_serves(ticket, place)
        self._router.http1_spares.note_answer(place, actor, left_open=left_open)
        if left_open:
            return
        if actor.ended or self._stays_open:
            actor.close()
            return
        # The end that closes first keeps the port for a minute, and the gateway would run out of them.
        _lingering.add(task := asyncio.create_task(actor.linger()))
        task.add_done_callback(_lingering.discard)
        task.add_done_callback(lambda _: actor.close())

    async def _wind_down(self, flight: Flight) -> None:
        """End the caller's side of a stream whose other side has been closed.

        A browser reopens a WebSocket or an event stream at once, which would wake the actor that was just paused.
        So one that was silent stays open until the caller sends something, or the actor runs again.
        """
        if flight.ending is Ending.SILENCE and (self._tunnel or self._is_event_stream):
            asleep = self._router.tracker.wait_while_asleep(self._ticket.key, flight)
            with suppress(Broken):
                await alongside(asleep, self._fail_on_data())
        if self._tunnel:
            self._tunnel.say_goodbye_to_caller()

    async def _fail_on_data(self) -> None:
        await (self._tunnel.answer_pings() if self._tunnel else self._caller.read())
        raise Broken(self._caller, "the caller is no longer silent")


def _framed(asked: Head, head: Head) -> tuple[list[Field], bool]:
    """Return an answer's headers as the caller gets them, and whether its body goes in chunks."""
    fields = calls.for_caller(head.end_to_end(head.fields))
    if b"content-length" in head.named and b"transfer-encoding" not in head.named:
        return fields, False
    fields = [field for field in fields if field[0].lower() not in FRAMING]
    if not asked.is_modern or head.status in _BODILESS:
        return fields, False
    return [*fields, (b"Transfer-Encoding", b"chunked")], asked.method != b"HEAD"


def _not_http(error: Broken) -> Refusal:
    return bad_request(f"This is not HTTP/1.1: {str(error)[:200]}")
