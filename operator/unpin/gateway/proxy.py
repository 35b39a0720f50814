"""Accepts callers' connections, has their requests served, and shuts down without failing any."""

import asyncio
import ipaddress
import socket
from collections import OrderedDict
from contextlib import suppress

import structlog

from unpin.gateway import metrics
from unpin.gateway.flight import alongside
from unpin.gateway.http1.exchange import Exchange
from unpin.gateway.http2.channel import PREFACE
from unpin.gateway.http2.session import Sessions
from unpin.gateway.peer import Broken, Peer
from unpin.gateway.router import Router
from unpin.gateway.settings import Settings

log = structlog.get_logger(__name__)

_ACCEPT_AGAIN_SECONDS = 0.1
_LAST_REQUEST_SECONDS = 1.0
_ACCEPT_WHILE_CLOSING_SECONDS = 30.0
_LOOK_AT_IDLE_SECONDS = 0.25


class Proxy:
    def __init__(self, listener: socket.socket, router: Router, settings: Settings) -> None:
        self._listener = listener
        self._router = router
        self._settings = settings
        self._sessions = Sessions(router, self._set_idle)
        self._loop = asyncio.get_running_loop()
        self._connections: set[asyncio.Task[None]] = set()
        self._idle = OrderedDict[Peer, float]()  # since when, the longest first
        self._listening = True
        self._accepted_at = 0.0
        listener.setblocking(False)

    async def serve(self, stopping: asyncio.Event) -> None:
        """Accept and serve connections. After `stopping` is set, return when the last request has ended."""
        self._listen()
        try:
            await alongside(self._shut_down(stopping), self._end_idle_connections())
        finally:
            self._stop_listening()
            for task in self._connections:
                task.cancel()
            await asyncio.gather(*self._connections, return_exceptions=True)

    async def _shut_down(self, stopping: asyncio.Event) -> None:
        await stopping.wait()
        # From now on each answer ends its connection, so callers move on without racing against a close.
        self._router.tracker.close()
        await self._wait_for_no_new_connections()
        self._accept()
        self._stop_listening()
        self._sessions.go_away()
        self._idle = OrderedDict.fromkeys(self._idle, self._loop.time())
        await asyncio.gather(*self._connections)

    async def _end_idle_connections(self) -> None:
        """Look at them in turn, which costs less than a timer for each request."""
        while True:
            await asyncio.sleep(_LOOK_AT_IDLE_SECONDS)
            seconds = self._settings.idle_connection_timeout if self._listening else _LAST_REQUEST_SECONDS
            while self._idle and next(iter(self._idle.values())) < self._loop.time() - seconds:
                self._idle.popitem(last=False)[0].close()

    def _set_idle(self, caller: Peer, idle: bool) -> None:
        self._idle.pop(caller, None)
        if idle:
            self._idle[caller] = self._loop.time()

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
        with sock, suppress(OSError):  # a connection that is already reset takes no options
            caller = Peer(sock)
            try:
                self._set_idle(caller, True)
                if await _begins_http2(caller):
                    await self._sessions.serve(caller, address)
                else:
                    await self._serve_http1(caller, address)
                caller.end_writing()
                await caller.linger()
            except Exception:
                log.exception("a connection ended with an unexpected error", caller=address)
            finally:
                self._set_idle(caller, False)
                caller.close()

    async def _serve_http1(self, caller: Peer, address: str) -> None:
        while await (exchange := Exchange(self._router, caller, address)).arrives():
            self._set_idle(caller, False)
            metrics.count_request(await exchange.serve())
            if not exchange.keeps_connection:
                return
            self._set_idle(caller, True)


async def _begins_http2(caller: Peer) -> bool:
    start = b""
    with suppress(Broken):
        while len(start) < len(PREFACE) and PREFACE.startswith(start) and (data := await caller.read()):
            start += data
    caller.unread(start)
    return start.startswith(PREFACE)


def _plain_address(host: str) -> str:
    """Return an address in its usual form. A listener for both families shows IPv4 as ::ffff:ADDRESS."""
    address = ipaddress.ip_address(host)
    return str(getattr(address, "ipv4_mapped", None) or address)
