"""Keeps a replica's view of the cluster's actors, pools and pods."""

import asyncio
from contextlib import suppress

from unpin.api.gateway import TRUST_ACCESS_FOR, TRUST_VIEW_FOR, is_served_in
from unpin.gateway.objects import Actor, Pod, Pool, Program, Route, Worker, parse_actor, parse_pod, parse_pool
from unpin.gateway.watch import Key, Watch
from unpin.kube.client import Kube
from unpin.kube.errors import NotFound

_LIVE_READS_AT_ONCE = 8
_CATCH_UP_POLL_SECONDS = 0.005


class View:
    def __init__(self, kube: Kube, trust_for: float = TRUST_VIEW_FOR) -> None:
        self.actors = Watch(kube, "PausedActor", parse_actor, 1, trust_for)
        self.pools = Watch(kube, "WorkerPool", parse_pool, 5, TRUST_ACCESS_FOR)
        self.pods = Watch(kube, "Pod", parse_pod, 5, TRUST_ACCESS_FOR)
        self.pods.on_change = self._index_pod
        self.left_behind = False  # the API server answers others, so the cluster changes unseen
        self._kube = kube
        self._programs: dict[Key, tuple[str, Program]] = {}  # each with its address
        self._pods_at: dict[str, tuple[Key, ...]] = {}
        self._live_reads = asyncio.Semaphore(_LIVE_READS_AT_ONCE)

    @property
    def fresh(self) -> bool:
        """Tell whether all three kinds are recent enough to route by."""
        return self.actors.fresh and self.pools.fresh and self.pods.fresh

    @property
    def usable(self) -> bool:
        """Tell whether callers may be admitted by this view: it is fresh, or nobody can have a better one."""
        return self.fresh or (
            not self.left_behind and self.actors.listed and self.pools.listed and self.pods.listed
        )

    def has_ready(self, *components: str) -> bool:
        """Tell whether a pod of one of these programs of unpin's is ready."""
        return any(each.component in components and each.ready for _, each in self._programs.values())

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for watch in (self.actors, self.pools, self.pods):
                group.create_task(watch.run())

    def pods_at(self, address: str) -> list[tuple[str, Pod]]:
        """Return the pods that claim an address, each with its namespace."""
        return [(key[0], self.pods.objects[key]) for key in self._pods_at.get(address, ())]

    def agent_on(self, node: str) -> tuple[str, int] | None:
        """Return the address and the health port of a node's newest agent."""
        for address, program in reversed(self._programs.values()):
            if program.node == node and program.component == "agent":
                return address, program.health_port
        return None

    def pool_of(self, namespace: str, actor: Actor) -> Pool | None:
        return self.pools.objects.get((namespace, actor.pool))

    def serves(self, namespace: str, actor: Actor) -> bool:
        """Tell whether the gateway serves an actor in the state that this one has."""
        pool = self.pool_of(namespace, actor)
        return is_served_in(actor.state, bool(pool and pool.serve_running))

    def ports_of(self, namespace: str, actor: Actor) -> tuple[int, ...]:
        """Return the ports that an actor has or, if it does not serve, may turn out to have."""
        if actor.route and (worker := self._worker(namespace, actor.route)):
            return worker.ports
        pool = self.pool_of(namespace, actor)
        return pool.ports if pool else ()

    def pod_port(self, namespace: str, route: Route, port: int | None) -> int | None:
        """Return the worker pod's port that leads to one of an actor's own, or by default to its first."""
        if port is None:
            return route.port
        worker = self._worker(namespace, route)
        if not (worker and port in worker.ports):
            return None
        # A tenant can edit the label that says whether a worker is shared, so the agent's word must bear it out.
        agrees = worker.pod_port(route.slot, worker.ports[0]) == route.port
        return worker.pod_port(route.slot, port) if agrees else None

    def leads_to_its_worker(self, namespace: str, route: Route) -> bool:
        """Tell whether a route's address belongs to the worker pod that the route names.

        A status field alone never sends a request anywhere, and a worker's address is later given to other pods.
        """
        worker = self.pods.objects.get((namespace, route.worker))
        if worker is None or worker.uid != route.worker_uid or worker.host_network:
            return False
        taken_over = worker.terminating and any(not pod.terminating for _, pod in self.pods_at(route.host))
        return route.host in worker.addresses and not taken_over

    async def catch_up(self, key: Key) -> None:
        """Read an actor and its pool live, and wait until the watches have come as far."""
        namespace, name = key
        pool, versions = name, [0, 0]  # an absent actor takes two reads too, so that time tells nothing
        async with self._live_reads:
            with suppress(NotFound):
                body = await self._kube.get(self.actors.kind, namespace, name)
                pool, versions[0] = body["spec"]["pool"], int(body["metadata"]["resourceVersion"])
            with suppress(NotFound):
                body = await self._kube.get(self.pools.kind, namespace, pool)
                versions[1] = int(body["metadata"]["resourceVersion"])
        while self.actors.version < versions[0] or self.pools.version < versions[1]:  # noqa: ASYNC110
            await asyncio.sleep(_CATCH_UP_POLL_SECONDS)

    def _worker(self, namespace: str, route: Route) -> Worker | None:
        pod = self.pods.objects.get((namespace, route.worker))
        return pod.role if pod and pod.uid == route.worker_uid and isinstance(pod.role, Worker) else None

    def _index_pod(self, key: Key, old: Pod | None, new: Pod | None) -> None:
        if new and isinstance(new.role, Program):
            self._programs[key] = new.addresses[0], new.role
        else:
            self._programs.pop(key, None)
        for address in old.addresses if old else ():
            if others := tuple(each for each in self._pods_at.pop(address, ()) if each != key):
                self._pods_at[address] = others
        for address in new.addresses if new else ():
            self._pods_at[address] = (*self._pods_at.get(address, ()), key)
