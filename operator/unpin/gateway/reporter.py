"""Answers the operator's long poll, over mutual TLS."""

import asyncio
import ssl
from base64 import b64decode
from collections.abc import Callable

import structlog
from aiohttp import web

from unpin.api.gateway import REPORT_PATH, SEQUENCE_HEADER
from unpin.api.names import SYSTEM_NAMESPACE
from unpin.gateway.tracker import RequestTracker
from unpin.kube.client import Kube
from unpin.kube.errors import KubeError
from unpin.pki import GATEWAY_SECRET
from unpin.pki.tls import GatewayIdentity, listening_context

log = structlog.get_logger(__name__)

POLL_SECONDS = 1.0
_FIRST_SECRET_POLL_SECONDS = 1.0
_SECRET_POLL_SECONDS = 15.0


class Reporter:
    """Serves this replica's report, and keeps its certificate up to date."""

    def __init__(self, kube: Kube, tracker: RequestTracker, on_poll: Callable[[], None]) -> None:
        self._on_poll = on_poll
        self._kube = kube
        self._tracker = tracker
        self._identity: GatewayIdentity | None = None

    async def serve(self, host: str | None, port: int) -> None:
        while not await self._read_identity():  # noqa: ASYNC110
            await asyncio.sleep(_FIRST_SECRET_POLL_SECONDS)
        application = web.Application()
        application.router.add_get(REPORT_PATH, self._report)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=POLL_SECONDS)
        await runner.setup()
        try:
            await web.TCPSite(runner, host, port, ssl_context=listening_context(self._context)).start()
            while True:
                await asyncio.sleep(_SECRET_POLL_SECONDS)
                await self._read_identity()
        finally:
            self._tracker.mark_report_changed()  # so that the last report says that nothing is left
            await runner.cleanup()

    def _context(self) -> ssl.SSLContext:
        assert self._identity
        return self._identity.server

    async def _read_identity(self) -> bool:
        try:
            secret = await self._kube.get("Secret", SYSTEM_NAMESPACE, GATEWAY_SECRET)
            self._identity = GatewayIdentity.load(
                {key: b64decode(text) for key, text in secret["data"].items()}
            )
        except (KubeError, KeyError, ValueError, ssl.SSLError) as error:
            log.warning("cannot read the certificate, which the operator makes", cause=repr(error))
            return False
        return True

    async def _report(self, request: web.Request) -> web.Response:
        if not (self._identity and self._identity.is_operator(request.get_extra_info("peercert") or {})):
            return web.Response(status=403, text="only the operator may read a gateway's report")
        self._on_poll()
        if (after := request.query.get("after", "")).isdecimal():
            await self._tracker.wait_for_new_report(int(after), POLL_SECONDS)
        return web.json_response(
            text=self._tracker.report().model_dump_json(by_alias=True, exclude_defaults=True),
            headers={SEQUENCE_HEADER: str(self._tracker.sequence)},
        )
