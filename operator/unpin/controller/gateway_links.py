"""Keeps one long poll to each replica of the gateway, and puts its reports into the view."""

import asyncio
import ssl
import time
from collections.abc import Callable

import aiohttp
import structlog
from pydantic import ValidationError
from yarl import URL

from unpin.api.gateway import REPORT_PATH, SEQUENCE_HEADER, GatewayReport
from unpin.api.names import GATEWAY_REPORT_PORT
from unpin.controller.context import Context
from unpin.core.settings import backoff
from unpin.pki.certificates import GATEWAY

log = structlog.get_logger(__name__)

_LOOK_FOR_REPLICAS_EVERY = 0.25
_TIMEOUT = aiohttp.ClientTimeout(total=20, connect=4, sock_read=5)
_REST_FACTOR = 4  # so that a replica's reports, however large and frequent, take a fifth of the time at most


class GatewayLinks:
    def __init__(
        self, context: Context, tls: Callable[[], ssl.SSLContext], port: int = GATEWAY_REPORT_PORT
    ) -> None:
        self._context = context
        self._tls = tls
        self._port = port

    async def run(self) -> None:
        tasks: dict[tuple[str, str], asyncio.Task[None]] = {}
        async with aiohttp.ClientSession(timeout=_TIMEOUT) as http, asyncio.TaskGroup() as group:
            while True:
                wanted = {(pod.metadata.uid, pod.ip) for pod in self._context.view.gateway_pods() if pod.ip}
                for replica in tasks.keys() - wanted:
                    tasks.pop(replica).cancel()
                for replica in wanted - tasks.keys():
                    tasks[replica] = group.create_task(self._follow(http, *replica))
                await asyncio.sleep(_LOOK_FOR_REPLICAS_EVERY)

    async def _follow(self, http: aiohttp.ClientSession, uid: str, host: str) -> None:
        updater, failures, sequence = self._context.updater, 0, ""
        try:
            while True:
                try:
                    body, sequence = await self._poll(http, host, sequence)
                    began = time.thread_time()
                    updater.gateway_report(uid, GatewayReport.model_validate_json(body), time.time())
                    failures, rest = 0, (time.thread_time() - began) * _REST_FACTOR
                except (aiohttp.ClientError, OSError, ValidationError) as error:
                    failures, sequence = failures + 1, ""
                    if failures == 1:
                        log.warning("gateway does not answer", address=host, cause=str(error) or "timed out")
                    updater.lose_gateway(uid, time.time())
                    rest = backoff(failures, 0.1, 1)
                await asyncio.sleep(rest)
        finally:
            updater.lose_gateway(uid, time.time())

    async def _poll(self, http: aiohttp.ClientSession, host: str, after: str) -> tuple[bytes, str]:
        async with http.get(
            URL.build(scheme="https", host=host, port=self._port, path=REPORT_PATH, query={"after": after}),
            ssl=self._tls(),
            server_hostname=GATEWAY.name,
            allow_redirects=False,
            raise_for_status=True,
        ) as response:
            return await response.read(), response.headers.get(SEQUENCE_HEADER, "")
