"""Runs one replica of the gateway."""

import asyncio
import resource
import signal
import socket

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from unpin.api.names import GATEWAY_REPORT_PORT
from unpin.gateway import metrics
from unpin.gateway.proxy import Proxy
from unpin.gateway.readiness import Readiness
from unpin.gateway.reporter import Reporter
from unpin.gateway.router import Router
from unpin.gateway.settings import Settings
from unpin.gateway.tracker import RequestTracker
from unpin.gateway.view import View
from unpin.kube.client import Kube

_BACKLOG = 4096


class Gateway:
    """One replica: its proxy, its view of the cluster, its report to the operator, and its probes."""

    def __init__(self, kube: Kube, view: View, listener: socket.socket, settings: Settings) -> None:
        self.view = view
        self.tracker = RequestTracker(view, settings)
        self._readiness = Readiness(view)
        self._router = Router(view, self.tracker, self._readiness, settings)
        self._proxy = Proxy(listener, self._router, settings)
        self._reporter = Reporter(kube, self.tracker, self._readiness.note_poll)
        metrics.VIEW_FRESH.set_function(lambda: view.fresh)

    async def serve(
        self, host: str | None, report_port: int, health_port: int, stopping: asyncio.Event
    ) -> None:
        """Serve until `stopping` is set and the last request has ended."""
        application = web.Application()
        application.router.add_get("/healthz", _healthy)
        application.router.add_get("/readyz", self._ready)
        application.router.add_get("/metrics", make_aiohttp_handler())
        runner = web.AppRunner(application, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, host, health_port).start()
            async with asyncio.TaskGroup() as group:
                # These go on through a shutdown: held requests need them to the end.
                support = (self.view.run(), self._router.run(), self._reporter.serve(host, report_port))
                tasks = [group.create_task(each) for each in support]
                await self._proxy.serve(stopping)
                for task in tasks:
                    task.cancel()
        finally:
            await runner.cleanup()

    async def _ready(self, request: web.Request) -> web.Response:
        # A shutdown is no fault: a Service prefers other pods to a terminating one, but falls back on it.
        if fault := self._readiness.fault():
            return web.Response(status=503, text=fault)
        return await _healthy(request)


async def _healthy(_: web.Request) -> web.Response:
    return web.Response(text="ok")


async def run(settings: Settings, port: int, health_port: int) -> None:
    """Run a replica until SIGTERM or SIGINT."""
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    kube = await Kube.connect()
    try:
        listener = socket.create_server(("", port), family=family, backlog=_BACKLOG, dualstack_ipv6=both)
        await Gateway(kube, View(kube), listener, settings).serve(
            None, GATEWAY_REPORT_PORT, health_port, stopping
        )
    finally:
        await kube.close()
