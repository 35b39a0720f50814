"""The agent as a process in a pod."""

import asyncio
import signal
import ssl
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

import aiohttp
import structlog
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from unpin.agent.cluster.api import SERVICE_ACCOUNT, Cluster, ClusterError
from unpin.agent.cluster.self_fence import SelfFence, Timing
from unpin.agent.cluster.takeover import Takeover
from unpin.agent.metrics import Metrics
from unpin.agent.runs.records import Records
from unpin.agent.runs.runs import Runs
from unpin.agent.service import Agent, Settings
from unpin.api.gateway import RUN_PATH, RunPlace
from unpin.core.settings import backoff
from unpin.pki.tls import AgentIdentity
from unpin.sandbox.engine import Engine
from unpin.store.errors import is_lack_of_room
from unpin.store.layout import Layout
from unpin.threads import to_the_end

log = structlog.get_logger(__name__)

FIRST_SECRET_POLL_SECONDS = 1.0
SECRET_POLL_SECONDS = 15.0
STORE_RETRY_SECONDS = 0.5, 10.0  # the first and the longest

# Threads mostly wait for the disk, and a resume must not queue behind the syncs of a drain.
THREADS = 64


async def run_in_pod(settings: Settings, engine: Engine, api_url: str, health_port: int) -> None:
    """Run the agent with its pod's service account, until SIGTERM or SIGINT."""
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    loop.set_default_executor(ThreadPoolExecutor(THREADS))
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)
    tls = ssl.create_default_context(cafile=SERVICE_ACCOUNT / "ca.crt")
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # older clusters' certificates lack key identifiers
    async with aiohttp.ClientSession() as http:
        cluster = Cluster(http, api_url, tls, SERVICE_ACCOUNT / "token")
        await serve(settings, engine, cluster, health_port, stopping)


async def serve(
    settings: Settings, engine: Engine, cluster: Cluster, health_port: int, stopping: asyncio.Event
) -> None:
    """Start an agent and serve until `stopping` is set or the install key changes."""
    metrics, takeover = Metrics(), Takeover(engine, settings.runs, settings.reserve)
    fence = SelfFence(takeover, partial(cluster.has_node, settings.node), Timing())
    waiting_for = "the agents' Secret"
    runs: Runs | None = None

    async def start_and_serve(stack: AsyncExitStack) -> None:
        nonlocal waiting_for, runs
        identity = await _first_identity(cluster)
        waiting_for = "room on the disk for a new store"
        await _until_store_is_made(settings)
        waiting_for = "the recovery of runs and the self-test"
        agent = Agent(settings, engine, identity, metrics, takeover)
        await to_the_end(stack.enter_async_context(agent))
        waiting_for, runs = "", agent.runs
        await _follow_renewals(cluster, agent)

    async with (
        _health_server(settings.host, health_port, lambda: waiting_for, lambda: runs, metrics),
        AsyncExitStack() as stack,
    ):
        try:
            # Actors outlive agents, so the fence cannot wait for this one to start.
            await _until_first(stopping.wait(), fence.watch(), start_and_serve(stack))
        finally:
            await fence.before_exit()


async def _first_identity(cluster: Cluster) -> AgentIdentity:
    """Wait until the agents' Secret can be read, and return the identity in it."""
    logged, began = "", time.monotonic()
    while True:
        try:
            return await cluster.identity()
        except ClusterError as error:
            if logged != str(error):
                log.info("waiting for certificates", cause=(logged := str(error)))
        # Backing off in proportion adds at most a fifth to the wait.
        waited = time.monotonic() - began
        await asyncio.sleep(min(max(waited / 5, FIRST_SECRET_POLL_SECONDS), SECRET_POLL_SECONDS))


async def _until_store_is_made(settings: Settings) -> None:
    """Make the store's directories, and wait for room if the disk is full.

    A store that exists opens on a full disk. For a new one, an exit would mean minutes of CrashLoopBackOff.
    """
    failures = 0
    while True:
        try:
            await asyncio.to_thread(Records, settings.runs, settings.reserve)
            await asyncio.to_thread(Layout, settings.root)
            return
        except OSError as error:
            if not is_lack_of_room(error):
                raise
            log.warning("waiting for room on the disk", error=str(error))
        await asyncio.sleep(backoff(failures := failures + 1, *STORE_RETRY_SECONDS))


async def _follow_renewals(cluster: Cluster, agent: Agent) -> None:
    """Give the agent each renewed certificate, and return if the install key changes.

    The store must then be opened again, by a new process.
    """
    while True:
        await asyncio.sleep(SECRET_POLL_SECONDS)
        try:
            identity = await cluster.identity()
        except ClusterError as error:
            log.warning("cannot check for renewed certificates", error=str(error))
            continue
        if identity.install_key != agent.identity.install_key:
            log.warning("the install key has changed: restarting")
            return
        agent.renew(identity)


async def _until_first(*work: Coroutine[Any, Any, object]) -> None:
    """Run these together until one ends, then cancel the others."""
    done, pending = await asyncio.wait(map(asyncio.create_task, work), return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    await asyncio.gather(*pending, return_exceptions=True)
    for task in done:
        task.result()


@asynccontextmanager
async def _health_server(
    host: str | None,
    port: int,
    waiting_for: Callable[[], str],
    runs: Callable[[], Runs | None],
    metrics: Metrics,
) -> AsyncIterator[None]:
    async def healthy(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(request: web.Request) -> web.Response:
        if awaited := waiting_for():
            return web.Response(status=503, text=f"waiting for {awaited}")
        return await healthy(request)

    async def scrape(_: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    async def confirm_run(request: web.Request) -> web.Response:
        """Answer a gateway that has lost the API server. Nobody can guess a run's id, which has its actor's UID."""
        key = request.match_info["namespace"], request.match_info["id"]
        if not ((known := runs()) and (report := await known.serving(key))):
            return web.Response(status=404)
        place = RunPlace(worker_uid=report.worker_uid, slot=report.slot)
        return web.json_response(text=place.model_dump_json(by_alias=True))

    application = web.Application()
    application.router.add_get(RUN_PATH, confirm_run)
    application.add_routes(
        [web.get("/healthz", healthy), web.get("/readyz", ready), web.get("/metrics", scrape)]
    )
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
        yield
    finally:
        await runner.cleanup()
