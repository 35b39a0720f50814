"""One replica of the operator. Every replica keeps a view, and the leader acts on it."""

import asyncio
import gc
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import cast

import kopf
import structlog
from kopf._core.engines.peering import Identity

from unpin.agentclient import AgentClient
from unpin.api import names
from unpin.api.model import Json
from unpin.controller import handlers
from unpin.controller.agent_links import AgentLinks
from unpin.controller.budget import WriteBudget
from unpin.controller.console import Console
from unpin.controller.dispatch import Dispatcher
from unpin.controller.events import EventPoster
from unpin.controller.gateway_links import GatewayLinks
from unpin.controller.handlers import lifecycle
from unpin.controller.head_start import HeadStart
from unpin.controller.install import Installation
from unpin.controller.leftover_store import LeftoverStore
from unpin.controller.metrics import Metrics
from unpin.controller.queue import Urgency
from unpin.controller.reconciler import Reconciler
from unpin.core.cluster.objects import Kind
from unpin.core.settings import Settings
from unpin.kube.client import Kube
from unpin.kube.errors import KubeError, NotFound
from unpin.kube.lease import Leadership

log = structlog.get_logger(__name__)

# How many keys are worked on at a time. Less urgent work can never take every place.
_PLACES = {Urgency.RESUME: 48, Urgency.NORMAL: 24, Urgency.BACKGROUND: 8}
# Lists catch what a stalled watch misses, and deletions, which a watch that starts again leaves out.
_LIST_EVERY = {Kind.NODE: 15.0, Kind.POD: 30.0, Kind.POOL: 60.0, Kind.SNAPSHOT: 600.0, Kind.ACTOR: 600.0}
_STALE_AFTER = 90.0
_RENEW_CERTIFICATES_EVERY = 60.0
_SAVE_LEFTOVERS_EVERY = 1.0
_FIND_UNLABELLED_WORKERS_EVERY = 600.0
# With Python's 700, the collector keeps walking the whole view, which has no cycles, and resumes wait for it.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


class Operator:
    def __init__(
        self, kube: Kube, identity: str, settings: Settings, idle_program: Path, write_rate: float
    ) -> None:
        self._budget = WriteBudget(write_rate)
        paced = kube.paced(self._budget.spend)  # for all but the Lease, whose renewal must never wait
        self._installation = Installation(paced, idle_program, settings.store_endpoints)
        self._events = EventPoster(paced, self._budget)
        self._agents = AgentClient(self._installation.tls)
        self._leadership = Leadership(kube, names.SYSTEM_NAMESPACE, names.LEASE, identity)
        settings = replace(settings, idle_digest=self._installation.idle_digest)
        self.reconciler = Reconciler(
            paced, self._agents, self._installation, self._events.notify, settings, time.time
        )
        self.reconciler.leading = lambda: self._leadership.leading
        self._leftovers = LeftoverStore(paced, self.reconciler.view)
        self.metrics = Metrics(self.reconciler, self._installation.expiries, time.time)
        self._head_starts = {
            kind: HeadStart(paced, self.reconciler.mirror, kind) for kind in (Kind.SNAPSHOT, Kind.ACTOR)
        }
        self._listed_at = dict.fromkeys(Kind, 0.0)
        self._watched: set[Kind] = set()
        self._tasks: list[asyncio.Task[None]] = []

    def hear(self, kind: Kind, event: kopf.RawEvent) -> None:
        if event["type"] is not None:
            self._watched.add(kind)
        elif kind in self._watched:
            self._watched.remove(kind)  # the watch has started again, so list soon
            self._listed_at[kind] = min(self._listed_at[kind], time.monotonic() - _LIST_EVERY[kind])
        self.reconciler.mirror.observe(kind, cast(Json, event["object"]), deleted=event["type"] == "DELETED")

    async def start(self) -> None:
        await self._installation.prepare()
        self._listed_at = dict.fromkeys(Kind, time.monotonic())
        loops = (
            self._events.run(),
            _persist(self._list_what_is_due, 1),
            _persist(self._stand_for_leader, 0.5),
        )
        self._tasks = [asyncio.create_task(loop) for loop in loops]

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._leadership.release()
        await self._agents.close()

    def trouble(self) -> str:
        """Why this process should be restarted."""
        if any(task.done() for task in self._tasks):
            return "a background task has ended"
        now = time.monotonic()
        stale = [kind for kind, at in self._listed_at.items() if now > at + _LIST_EVERY[kind] + _STALE_AFTER]
        return f"the view of {', '.join(stale)} has stopped advancing" if stale else ""

    async def _list(self, kind: Kind) -> None:
        await self.reconciler.mirror.resync(kind)
        self._listed_at[kind] = time.monotonic()

    async def _list_what_is_due(self) -> None:
        for kind, every in _LIST_EVERY.items():
            if time.monotonic() >= self._listed_at[kind] + every:
                await self._list(kind)

    async def _stand_for_leader(self) -> None:
        log.info("standing by")
        async with asyncio.TaskGroup() as group:
            followers = [group.create_task(_persist(each.keep, 1)) for each in self._head_starts.values()]
            self.reconciler.epoch = await self._leadership.acquire()
            for follower in followers:
                follower.cancel()
        log.info("leading", epoch=self.reconciler.epoch)
        deposed = asyncio.Event()
        self.reconciler.on_deposed = deposed.set
        term = [asyncio.create_task(part) for part in (self._leadership.hold(), self._lead(), deposed.wait())]
        try:
            ended, _ = await asyncio.wait(term, return_when=asyncio.FIRST_COMPLETED)
            for task in ended:
                task.result()
        finally:
            for task in term:
                task.cancel()
            await asyncio.gather(*term, return_exceptions=True)
            await self._leadership.release()
            log.info("no longer leading")

    async def _catch_up(self, kind: Kind) -> None:
        """Kopf's watch may lag behind the last leader's writes. Nothing is decided until all are known."""
        head_start = self._head_starts.get(kind)
        if not (head_start and await head_start.use(self.reconciler.epoch)):
            await self._list(kind)

    async def _renew_keys(self) -> None:
        await self._installation.renew_certificates()
        self.reconciler.updater.use_seal_key(self._installation.install_key, time.time())

    async def _lead(self) -> None:
        mirror = self.reconciler.mirror
        await self._renew_keys()
        self.reconciler.updater.recall_leftovers(await self._leftovers.load(), time.time())
        links = AgentLinks(self._agents, self.reconciler)
        async with asyncio.TaskGroup() as group:
            group.create_task(links.run())
            await asyncio.gather(*(group.create_task(self._catch_up(kind)) for kind in Kind))
            await mirror.read_workers_of_actors()
            self.reconciler.take_over()
            group.create_task(_persist(self._leftovers.save, _SAVE_LEFTOVERS_EVERY))
            group.create_task(_persist(mirror.find_unlabelled_workers, _FIND_UNLABELLED_WORKERS_EVERY))
            group.create_task(GatewayLinks(self.reconciler, self._installation.tls).run())
            group.create_task(_persist(self._renew_keys, _RENEW_CERTIFICATES_EVERY))
            await links.first_reports()
            log.info("reconciling")
            await Dispatcher(self.reconciler.queue, self._budget, _PLACES, self.reconciler.reconcile).run()


async def _persist(work: Callable[[], Awaitable[None]], pause: float) -> None:
    while True:
        try:
            await work()
        except* KubeError as errors:
            log.warning("will retry", work=work.__name__.strip("_"), cause=str(errors.exceptions[0]))
        except* Exception:
            log.exception("will retry after an unexpected error", work=work.__name__.strip("_"))
        await asyncio.sleep(pause)


def liveness_endpoint(port: int) -> str | None:
    # Kopf wants a host, and "0.0.0.0" or "::" would be one family. glibc reads "*" as all that there are.
    return f"http://*:{port}/healthz" if port else None


async def run(
    identity: str,
    settings: Settings,
    idle_program: Path,
    health_port: int,
    console_port: int,
    metrics_port: int,
    write_rate: float,
) -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    kube = await Kube.connect()
    try:
        for kind in (Kind.POOL, Kind.ACTOR, Kind.SNAPSHOT):
            try:
                await anext(kube.pages(kind, selector=f"{names.ROLE_LABEL}=none"))
            except NotFound:
                raise KubeError(
                    f"the cluster has no CRD for {kind}: run `unpin crds | kubectl apply -f -`"
                ) from None
        operator = Operator(kube, identity, settings, idle_program, write_rate)
        async with (
            Console(kube, operator.reconciler.mirror.view).serving(console_port),
            operator.metrics.serving(metrics_port),
        ):
            await kopf.operator(
                registry=handlers.registry(),
                settings=lifecycle.settings(),
                memo=kopf.Memo(operator=operator),
                clusterwide=True,
                standalone=True,  # peering is not a lock
                identity=Identity(identity),  # or Kopf looks up a user name, which a container may lack
                liveness_endpoint=liveness_endpoint(health_port),
            )
    finally:
        await kube.close()
