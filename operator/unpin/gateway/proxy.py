"""Accepts callers' connections, serves their requests one by one, and shuts down without failing any."""

import asyncio
import ipaddress
import socket
from contextlib import ExitStack, suppress

import h11
import structlog

from unpin.gateway import headers, metrics
from unpin.gateway.dispatch import Dispatcher
from unpin.gateway.peer import Broken, Peer
from unpin.gateway.refusal import Outcome, Refusal
from unpin.gateway.relay import alongside, relay
from unpin.gateway.settings import Settings
from unpin.gateway.tracker import RequestTracker
from unpin.gateway.view import View

log = structlog.get_logger(__name__)

_ACCEPT_AGAIN_SECONDS = 0.1
_LAST_REQUEST_SECONDS = 1.0
_ACCEPT_WHILE_CLOSING_SECONDS = 30.0


class Proxy:
    def __init__(
        self, listener: socket.socket, view: View, tracker: RequestTracker, settings: Settings
    ) -> None:
        self._closing = False
        self._listener = listener
        self._tracker = tracker
        self._settings = settings
        self._dispatcher = Dispatcher(view, tracker, settings)
        self._loop = asyncio.get_running_loop()
        self._connections: set[asyncio.Task[None]] = set()
        self._lingering: set[asyncio.Task[None]] = set()
        self._idle: set[asyncio.Timeout] = set()
        self._listening = True
        self._accepted_at = 0.0
        listener.setblocking(False)

    async def serve(self, stopping: asyncio.Event) -> None:
        """Accept and serve connections. After `stopping` is set, return when the last request has ended."""
        self._listen()
        try:
            await stopping.wait()
            # From now on each answer ends its connection, so callers move on without racing against a close.
            self._closing = True
            self._tracker.close()
            await self._wait_for_no_new_connections()
            self._accept()
            self._stop_listening()
            for idle in self._idle:
                if not idle.expired():
                    idle.reschedule(self._loop.time() + _LAST_REQUEST_SECONDS)
            await asyncio.gather(*self._connections)
        finally:
            self._stop_listening()
            for task in (tasks := self._connections | self._lingering):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _wait_for_no_new_connections(self) -> None:
        """Wait until no connection has come for the shutdown delay, up to a limit.

        Nodes take time to hear of the shutdown, and go on using this replica while no other is ready.
        """
        self._accepted_at = self._loop.time()
        with suppress(TimeoutError):
            async with asyncio.timeout(_ACCEPT_WHILE_CLOSING_SECONDS):
                while (left := self._accepted_at + self._settings.shutdown_delay - self._loop.time()) > 0:  # noqa: ASYNC110
                    await asyncio.sleep(left)

    def _listen(self) -> None:
        if self._listening:
            self._loop.add_reader(self._listener, self._accept)

    def _stop_listening(self) -> None:
        if self._listening:
            self._listening = False
            self._loop.remove_reader(self._listener)
            self._listener.close()

    def _accept(self) -> None:
        try:
            while len(self._connections) < self._settings.max_connections:
                sock, (host, *_) = self._listener.accept()
                self._accepted_at = self._loop.time()
                task = self._loop.create_task(self._serve_connection(sock, _plain_address(host)))
                self._connections.add(task)
                task.add_done_callback(self._connections.discard)
        except BlockingIOError:
            return
        except OSError as error:
            log.warning("cannot accept a connection", cause=str(error))
        self._loop.remove_reader(self._listener)  # the rest wait in the kernel's queue
        self._loop.call_later(_ACCEPT_AGAIN_SECONDS, self._listen)

    async def _serve_connection(self, sock: socket.socket, address: str) -> None:
        with sock:
            try:
                caller = Peer(sock, h11.SERVER)
                while outcome := await self._serve_next(caller, address):
                    metrics.REQUESTS[outcome].inc()
                    if not (caller.http.our_state is caller.http.their_state is h11.DONE):
                        caller.end_writing()
                        await caller.linger()
                        return
                    caller.http.start_next_cycle()
            except Exception:
                log.exception("a connection ended with an unexpected error", caller=address)

    async def _serve_next(self, caller: Peer, address: str) -> Outcome | None:
        """Serve the connection's next request, and return its outcome, or None if no request came."""
        request = None
        try:
            if not (request := await self._next_request(caller)):
                return None
            await self._pass_on(caller, address, request)
            return Outcome.PASSED
        except Refusal as error:
            refusal = error
        except Broken as error:
            if error.peer is not caller:
                message = f"The actor may have seen the request, and gave no whole answer: {error}."
                refusal = Refusal(Outcome.ACTOR_ERROR, "NoAnswer", message)
            elif error.malformed:
                refusal = headers.bad_request(f"This is not HTTP/1.1: {str(error)[:200]}")
            elif caller.http.our_state in (h11.DONE, h11.MUST_CLOSE) and request:
                return Outcome.PASSED  # it left as soon as it had the whole answer
            else:
                return Outcome.ABANDONED if request else None
        # Once an answer has begun, only the end of the connection can say that it is incomplete.
        if caller.http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            response, body = refusal.answer()
            with suppress(Broken, TimeoutError):
                async with asyncio.timeout(self._settings.close_streams_after):
                    await caller.send(
                        response, h11.Data(b"" if request and request.method == b"HEAD" else body)
                    )
        return refusal.outcome

    async def _next_request(self, caller: Peer) -> h11.Request | None:
        seconds = self._settings.idle_connection_timeout if self._listening else _LAST_REQUEST_SECONDS
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds) as idle:
                self._idle.add(idle)
                try:
                    event = await caller.receive()
                finally:
                    self._idle.remove(idle)
            return event if isinstance(event, h11.Request) else None
        return None

    async def _pass_on(self, caller: Peer, address: str, request: h11.Request) -> None:
        """Wait for the request's actor, and then relay the request and its answer."""
        key = headers.actor_of(request)
        try:
            async with asyncio.timeout(None) as cut:
                with ExitStack() as flight:

                    async def connect() -> Peer:
                        actor = await self._dispatcher.connect(address, key, cut, flight)
                        flight.callback(self._close_connection, actor)
                        return actor

                    actor = await alongside(connect(), caller.watch_for_hang_up())
                    await relay(caller, actor, headers.for_actor(request, address), lambda: self._closing)
        except TimeoutError:
            seconds = self._settings.close_streams_after
            message = f"The request was still open {seconds:g} s after its actor or this replica had to stop."
            raise Refusal(Outcome.CUT, "Cut", message) from None

    def _close_connection(self, actor: Peer) -> None:
        """Close the connection to an actor. After a whole answer, let the actor close it first."""
        if actor.http.their_state not in (h11.DONE, h11.MUST_CLOSE):
            actor.close()
            return
        # The end that closes first keeps the port for a minute, and the gateway would run out of them.
        task = self._loop.create_task(actor.linger())
        self._lingering.add(task)
        task.add_done_callback(self._lingering.discard)
        task.add_done_callback(lambda _: actor.close())


def _plain_address(host: str) -> str:
    """Return an address in its usual form. A listener for both families shows IPv4 as ::ffff:ADDRESS."""
    address = ipaddress.ip_address(host)
    return str(getattr(address, "ipv4_mapped", None) or address)
