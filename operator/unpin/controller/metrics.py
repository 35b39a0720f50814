"""Serves the operator's metrics. No label names a tenant, and a scrape looks at no actor or snapshot."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import NamedTuple, cast

from aiohttp import web
from prometheus_client import REGISTRY
from prometheus_client.aiohttp import make_aiohttp_handler
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.registry import Collector

from unpin.api.actor import ActorPhase
from unpin.api.pool import DrainPhase, WorkerPool
from unpin.api.reasons import Reason
from unpin.controller.context import Context
from unpin.core.cluster.nodes import Link
from unpin.core.cluster.objects import Kind
from unpin.core.cluster.view import View
from unpin.core.drain_machine import DrainState

_LOOK_AT_DRAINS_EVERY = 2.0

# These series are there from the start, at zero, so that a query gives a number. Any other appears when it occurs.
_WHY_WAITING = (
    Reason.NO_CAPACITY,
    Reason.WORKERS_STARTING,
    Reason.NO_COMPATIBLE_WORKER,
    Reason.POOL_NOT_FOUND,
)
_WHY_UNPROTECTED = (
    Reason.COPYING,
    Reason.COPY_FAILED,
    Reason.NOT_ENOUGH_NODES,
    Reason.SNAPSHOT_UNAVAILABLE,
    Reason.SNAPSHOT_DAMAGED,
    Reason.SNAPSHOT_LOST,
)


class _Drain(NamedTuple):
    node: str
    worker: tuple[str, str] | None  # its namespace and name, if only that is drained
    held: bool


class Metrics(Collector):
    def __init__(self, context: Context, expiries: Mapping[str, float], clock: Callable[[], float]) -> None:
        self._context = context
        self._expiries = expiries
        self._clock = clock
        self._held_since: dict[_Drain, float] = {}

    @asynccontextmanager
    async def serving(self, port: int) -> AsyncIterator[None]:
        """Serve /metrics, unless the port is 0. It runs on the operator's loop, so no scrape sees half a change."""
        if not port:
            yield
            return
        application = web.Application()
        application.router.add_get("/metrics", make_aiohttp_handler())
        runner = web.AppRunner(application, access_log=None)
        await runner.setup()
        REGISTRY.register(self)
        timer = asyncio.create_task(self._keep_timing_drains())
        try:
            await web.TCPSite(runner, port=port).start()
            yield
        finally:
            timer.cancel()
            REGISTRY.unregister(self)
            await runner.cleanup()

    async def _keep_timing_drains(self) -> None:
        while True:
            self._time_drains()
            await asyncio.sleep(_LOOK_AT_DRAINS_EVERY)

    def _time_drains(self) -> list[_Drain]:
        """Note since when each drain has been held (DrainHeld), and return all unfinished drains.

        No status records that time, so a new leader counts from zero.
        """
        drains = list(_drains(self._context.view)) if self._context.leading() else []
        self._held_since = {each: self._held_since.get(each, self._clock()) for each in drains if each.held}
        return drains

    def collect(self) -> Iterator[Gauge]:
        leading = self._context.leading()
        yield Gauge("unpin_leader", "1 if this replica leads.", int(leading))
        if not leading:
            return
        view, now = self._context.view, self._clock()
        yield from _actors(view, now)
        yield from _snapshots(view, now)
        yield from _supply(view)
        yield from self._drain_gauges(view)
        yield Gauge("unpin_queue_length", "Objects that wait for a decision.", len(self._context.queue))
        yield _by(
            "secret",
            "unpin_certificate_expiry_timestamp_seconds",
            "When the certificate in each of unpin's Secrets expires.",
            self._expiries,
        )

    def _drain_gauges(self, view: View) -> Iterator[Gauge]:
        drains, now = self._time_drains(), self._clock()
        states = Counter("held" if drain.held else "moving" for drain in drains)
        yield _by(
            "state", "unpin_drains", "Unfinished drains of nodes and workers.", states, ("moving", "held")
        )
        ages: dict[str, float] = {}
        for drain, since in self._held_since.items():
            ages[drain.node] = max(ages.get(drain.node, 0), now - since)
        yield _by("node", "unpin_drain_held_seconds", "How long a drain has been unable to go on.", ages)
        left = sum(each.bytes for notes in view.notes.values() for each in notes.remaining.values())
        yield Gauge("unpin_drain_remaining_bytes", "The size of the only copies on leaving nodes.", left)


def _by[L: str](
    label: str, name: str, meaning: str, values: Mapping[L, float], always: Iterable[L] = ()
) -> Gauge:
    gauge = Gauge(name, meaning, labels=[label])
    for each in dict.fromkeys([*always, *values]):
        gauge.add_metric([str(each)], values.get(each, 0))
    return gauge


def _age(oldest: float | None, now: float) -> float:
    return 0 if oldest is None else max(0, now - oldest)


def _pools(view: View) -> list[WorkerPool]:
    return cast(list[WorkerPool], list(view.objects[Kind.POOL].values()))


def _actors(view: View, now: float) -> Iterator[Gauge]:
    totals = view.totals
    yield _by("phase", "unpin_actors", "Actors, by phase.", totals.phases, ActorPhase)
    yield _by(
        "reason",
        "unpin_waiting_actors",
        "Actors that should run and have no slot.",
        totals.waiting,
        _WHY_WAITING,
    )
    waiting_since = (queue[0][0] for queues in view.ledger.queues.values() for queue in queues.values())
    yield Gauge(
        "unpin_longest_wait_seconds",
        "The longest present wait for a slot.",
        _age(min(waiting_since, default=None), now),
    )
    yield Gauge(
        "unpin_rolled_back_actors", "Actors that lost state since their last pause.", totals.rolled_back
    )


def _snapshots(view: View, now: float) -> Iterator[Gauge]:
    totals = view.totals
    yield Gauge("unpin_snapshots", "Snapshots that have been taken.", totals.snapshots)
    yield Gauge("unpin_snapshot_bytes", "Their size, counting each once.", totals.snapshot_bytes)
    yield _by(
        "reason",
        "unpin_unprotected_snapshots",
        "Snapshots that lack a copy that they ask for.",
        totals.unprotected,
        _WHY_UNPROTECTED,
    )
    yield Gauge("unpin_unprotected_bytes", "The size of the unprotected snapshots.", totals.unprotected_bytes)
    yield Gauge(
        "unpin_unprotected_age_seconds",
        "For how long the oldest of them has been unprotected.",
        _age(next(iter(totals.unprotected_since), None), now),
    )


def _supply(view: View) -> Iterator[Gauge]:
    statuses = [pool.status for pool in _pools(view)]
    reasons = Counter(status.reason("Ready") for status in statuses if status.conditions)
    yield _by("reason", "unpin_pools", "Pools, by the reason of Ready.", reasons, [Reason.WORKERS_READY])
    yield Gauge(
        "unpin_ready_workers", "Workers whose pods are ready.", sum(s.ready_replicas for s in statuses)
    )
    yield Gauge(
        "unpin_free_slots", "How many more actors could be placed.", sum(s.free_slots for s in statuses)
    )
    # A node that the DaemonSet leaves out has neither an agent nor a guard.
    links = Counter(node.link.name.lower() for node in view.nodes.values() if node.host or node.has_guard)
    yield _by(
        "link",
        "unpin_agents",
        "Agents, as the leader finds them.",
        links,
        (each.name.lower() for each in Link),
    )


def _drains(view: View) -> Iterator[_Drain]:
    for node, notes in view.notes.items():
        if notes.state is DrainState.DRAINING:
            yield _Drain(node, None, any(left.obstacle for left in notes.remaining.values()))
    for pool in _pools(view):
        for drain in pool.status.drains:
            if drain.worker and drain.phase is DrainPhase.DRAINING:
                yield _Drain(drain.node, (pool.metadata.namespace, drain.worker), bool(drain.message))
