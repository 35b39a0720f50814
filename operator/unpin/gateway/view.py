"""Keeps a replica's view of the cluster's actors, pools and pods."""

import asyncio
from contextlib import suppress

from unpin.api.gateway import TRUST_VIEW_FOR
from unpin.gateway.objects import Pod, Route, parse_actor, parse_pod, parse_pool
from unpin.gateway.watch import Key, Watch
from unpin.kube.client import Kube
from unpin.kube.errors import NotFound

_TRUST_ACCESS_FOR = 20.0
_LIVE_READS_AT_ONCE = 8
_CATCH_UP_POLL_SECONDS = 0.005


class View:
    def __init__(self, kube: Kube, trust_for: float = TRUST_VIEW_FOR) -> None:
        self.actors = Watch(kube, "PausedActor", parse_actor, 1, trust_for)
        self.pools = Watch(kube, "WorkerPool", parse_pool, 5, _TRUST_ACCESS_FOR)
        self.pods = Watch(kube, "Pod", parse_pod, 5, _TRUST_ACCESS_FOR)
        self.pods.on_change = self._index_pod
        self._kube = kube
        self._pods_at: dict[str, tuple[Key, ...]] = {}
        self._live_reads = asyncio.Semaphore(_LIVE_READS_AT_ONCE)

    @property
    def fresh(self) -> bool:
        """Tell whether all three kinds are recent enough to route by."""
        return self.actors.fresh and self.pools.fresh and self.pods.fresh

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for watch in (self.actors, self.pools, self.pods):
                group.create_task(watch.run())

    def pods_at(self, address: str) -> list[tuple[str, Pod]]:
        """Return the pods that claim an address, each with its namespace."""
        return [(key[0], self.pods.objects[key]) for key in self._pods_at.get(address, ())]

    def leads_to_its_worker(self, namespace: str, route: Route) -> bool:
        """Tell whether a route's address belongs to the worker pod that the route names.

        A status field alone never sends a request anywhere, and a worker's address is later given to other pods.
        """
        worker = self.pods.objects.get((namespace, route.worker))
        if worker is None or worker.uid != route.worker_uid or worker.host_network:
            return False
        claims = self.pods_at(route.host)
        taken_over = worker.terminating and any(not pod.terminating for _, pod in claims)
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

    def _index_pod(self, key: Key, old: Pod | None, new: Pod | None) -> None:
        for address in old.addresses if old else ():
            if others := tuple(each for each in self._pods_at.pop(address, ()) if each != key):
                self._pods_at[address] = others
        for address in new.addresses if new else ():
            self._pods_at[address] = (*self._pods_at.get(address, ()), key)
