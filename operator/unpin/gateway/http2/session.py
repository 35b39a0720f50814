"""Serves all the streams of a caller's HTTP/2 connection. Each is routed by itself."""

import asyncio
import math
import time
from collections.abc import Callable

import structlog
from h2.errors import ErrorCodes

from unpin.gateway import metrics
from unpin.gateway.http2.channel import Channel, Headers, Stream
from unpin.gateway.http2.exchange import Exchange
from unpin.gateway.peer import Peer
from unpin.gateway.refusal import Outcome, Refusal
from unpin.gateway.router import Router

log = structlog.get_logger(__name__)

_LAST_STREAM_SECONDS = 1.0


class Sessions:
    """A replica's HTTP/2 connections. `set_idle` is told whether one has no stream."""

    def __init__(self, router: Router, set_idle: Callable[[Peer, bool], None]) -> None:
        self._router = router
        self._set_idle = set_idle
        self._channels: set[Channel] = set()
        self._streams = 0
        self._refuse_from = math.inf

    async def serve(self, peer: Peer, address: str) -> None:
        async def serve_stream(stream: Stream, head: Headers, refusal: Refusal | None) -> None:
            try:
                metrics.count_request(await Exchange(self._router, stream, head, address).serve(refusal))
            except Exception:
                log.exception("a stream ended with an unexpected error", caller=address)
            finally:
                self._streams -= 1
                self._set_idle(peer, not channel.streams)

        def on_request(stream: Stream, head: Headers) -> None:
            if time.monotonic() > self._refuse_from:
                stream.close(ErrorCodes.REFUSED_STREAM)
                return
            if self._router.tracker.closing:
                channel.go_away()
            refusal = None
            if self._streams >= self._router.settings.max_connections:
                refusal = Refusal(Outcome.OVERLOADED, "TooManyStreams", "Too many HTTP/2 streams are open.")
            self._streams += 1
            self._set_idle(peer, False)
            group.create_task(serve_stream(stream, head, refusal))

        self._channels.add(channel := Channel(peer, on_request))
        try:
            async with asyncio.TaskGroup() as group:
                await channel.run()
            channel.go_away(finally_=True)
        finally:
            self._channels.remove(channel)

    def go_away(self) -> None:
        """Ask every caller to take its next streams elsewhere, and soon refuse those that it does not."""
        self._refuse_from = time.monotonic() + _LAST_STREAM_SECONDS
        for channel in self._channels:
            channel.go_away()
