"""One replica of the operator. Every replica keeps a view, and the leader acts on it."""

import asyncio
import gc
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import kopf
import structlog

from unpin.agentclient import AgentClient
from unpin.api import names
from unpin.controller import handlers
from unpin.controller.agent_links import AgentLinks
from unpin.controller.budget import WriteBudget
from unpin.controller.console import Console
from unpin.controller.context import Context
from unpin.controller.events import EventPoster
from unpin.controller.gateway_links import GatewayLinks
from unpin.controller.handlers import lifecycle
from unpin.controller.install import Installation
from unpin.controller.leftover_store import LeftoverStore
from unpin.controller.metrics import Metrics
from unpin.controller.standby_watch import StandbyWatch
from unpin.controller.takeover import take_over
from unpin.core.cluster.objects import Kind
from unpin.core.settings import Settings
from unpin.kube import pod_fields
from unpin.kube.client import Kube
from unpin.kube.errors import KubeError, NotFound
from unpin.kube.lease import Leadership

log = structlog.get_logger(__name__)

# Lists catch what a stalled watch misses, and deletions, which a watch that starts again leaves out.
_LIST_EVERY = {Kind.NODE: 15.0, Kind.POD: 30.0, Kind.POOL: 60.0, Kind.SNAPSHOT: 600.0, Kind.ACTOR: 600.0}
_STALE_AFTER = 90.0
_RENEW_CERTIFICATES_EVERY = 60.0
_SAVE_LEFTOVERS_EVERY = 1.0
_READ_POD_FIELDS_EVERY = 300.0
_RETRY_POD_FIELDS_AFTER = 10.0
_FIND_UNLABELLED_WORKERS_EVERY = 600.0
# With Python's 700, the collector keeps walking the whole view, which has no cycles, and resumes wait for it.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


class Operator:
    """Runs all that Kopf does not: the election, the periodic lists, and the leader's term."""

    def __init__(
        self, kube: Kube, identity: str, settings: Settings, idle_program: Path, write_rate: float
    ) -> None:
        self._kube = kube
        budget = WriteBudget(write_rate)
        paced = kube.paced(budget.spend)  # for all but the Lease, whose renewal must never wait
        self._installation = Installation(paced, idle_program, settings.store_endpoints)
        self._events = EventPoster(paced, budget)
        self._agents = AgentClient(self._installation.tls)
        self._leadership = Leadership(kube, names.SYSTEM_NAMESPACE, names.LEASE, identity)
        settings = replace(settings, idle_digest=self._installation.idle_digest)
        self.context = Context(
            reconcilers=handlers.RECONCILERS,
            api=paced,
            agents=self._agents,
            install=self._installation,
            post_event=self._events.post,
            settings=settings,
            budget=budget,
            clock=time.time,
        )
        self.context.on_watch_restart = self._list_soon
        self.context.leading = lambda: self._leadership.leading
        self._leftovers = LeftoverStore(paced, self.context.view)
        self.context.save_leftovers = self._leftovers.save
        self.metrics = Metrics(self.context, self._installation.expiries, time.time)
        self._standby_watches = {
            kind: StandbyWatch(paced, self.context.mirror, kind) for kind in (Kind.SNAPSHOT, Kind.ACTOR)
        }
        self._listed_at = dict.fromkeys(Kind, 0.0)
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        await self._installation.prepare()
        self._listed_at = dict.fromkeys(Kind, time.monotonic())
        loops = (
            self._events.run(),
            _repeat(self._list_what_is_due, 1),
            _repeat(self._stand_for_leader, 0.5),
        )
        self._tasks = [asyncio.create_task(loop) for loop in loops]

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._leadership.release()
        await self._agents.close()

    def reason_to_restart(self) -> str:
        """Return why this process should be restarted, or an empty string if it is healthy."""
        if any(task.done() for task in self._tasks):
            return "a background task has ended"
        now = time.monotonic()
        stale = [kind for kind, at in self._listed_at.items() if now > at + _LIST_EVERY[kind] + _STALE_AFTER]
        return f"the view of {', '.join(stale)} has stopped advancing" if stale else ""

    async def _list(self, kind: Kind) -> None:
        await self.context.mirror.resync(kind)
        self._listed_at[kind] = time.monotonic()

    def _list_soon(self, kind: Kind) -> None:
        self._listed_at[kind] = min(self._listed_at[kind], time.monotonic() - _LIST_EVERY[kind])

    async def _list_what_is_due(self) -> None:
        for kind, every in _LIST_EVERY.items():
            if time.monotonic() >= self._listed_at[kind] + every:
                await self._list(kind)

    async def _stand_for_leader(self) -> None:
        """Stand by until this replica has the Lease, and then lead until it loses it."""
        log.info("standing by")
        async with asyncio.TaskGroup() as group:
            followers = [
                group.create_task(_repeat(each.follow, 1)) for each in self._standby_watches.values()
            ]
            self.context.epoch = await self._leadership.acquire()
            for follower in followers:
                follower.cancel()
        log.info("leading", epoch=self.context.epoch)
        deposed = asyncio.Event()
        self.context.on_deposed = deposed.set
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
        """Bring the view of a kind up to date. Kopf's watch may lag behind the last leader's writes."""
        watch = self._standby_watches.get(kind)
        if not (watch and await watch.catch_up(self.context.epoch)):
            await self._list(kind)

    async def _renew_keys(self) -> None:
        await self._installation.renew_certificates()
        self.context.updater.use_seal_key(self._installation.install_key, time.time())

    async def _follow_pod_fields(self) -> None:
        """Keep reading which fields a pod has, as an upgrade of Kubernetes adds some."""
        view = self.context.view
        while True:
            if (fields := await pod_fields.of_the_cluster(self._kube)) != view.pod_fields:
                view.pod_fields = fields
                self.context.updater.wake(list(view.objects[Kind.POOL]))
            await asyncio.sleep(_READ_POD_FIELDS_EVERY)

    async def _lead(self) -> None:
        """Sync the view and hear from the agents, and only then let reconciles start."""
        mirror = self.context.mirror
        await self._renew_keys()
        self.context.updater.recall_leftovers(await self._leftovers.load(), time.time())
        links = AgentLinks(self._agents, self.context)
        async with asyncio.TaskGroup() as group:
            group.create_task(links.run())
            await asyncio.gather(*(group.create_task(self._catch_up(kind)) for kind in Kind))
            await mirror.read_workers_of_actors()
            take_over(self.context)
            group.create_task(_repeat(self._leftovers.save, _SAVE_LEFTOVERS_EVERY))
            group.create_task(_repeat(mirror.find_unlabelled_workers, _FIND_UNLABELLED_WORKERS_EVERY))
            group.create_task(GatewayLinks(self.context, self._installation.tls).run())
            group.create_task(_repeat(self._follow_pod_fields, _RETRY_POD_FIELDS_AFTER))
            group.create_task(_repeat(self._renew_keys, _RENEW_CERTIFICATES_EVERY))
            await links.wait_for_first_reports()
            log.info("reconciling")
            await self.context.dispatcher.run()


async def _repeat(work: Callable[[], Awaitable[None]], pause: float) -> None:
    """Do the work again and again, with a pause between, whatever errors it raises."""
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
    """Run the operator until Kopf stops it."""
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
            Console(kube, operator.context.view, wake=operator.context.wake).serving(console_port),
            operator.metrics.serving(metrics_port),
        ):
            await kopf.operator(
                registry=handlers.REGISTRY,
                settings=lifecycle.settings(),
                memo=kopf.Memo(operator=operator, context=operator.context),
                clusterwide=True,
                standalone=True,  # peering is not a lock
                # Without this Kopf looks up a user name, which a container may lack. Its type is a private str.
                identity=cast(Any, identity),
                liveness_endpoint=liveness_endpoint(health_port),
            )
    finally:
        await kube.close()
