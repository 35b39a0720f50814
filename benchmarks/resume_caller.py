"""A user of actors, in a pod. It takes every time, over an open watch and kept-alive connections to the API."""

import asyncio
import json
import os
import ssl
import time
from contextlib import asynccontextmanager, suppress
from itertools import pairwise
from pathlib import Path

import aiohttp

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
NAMESPACE = (ACCOUNT / "namespace").read_text()
API = "https://{KUBERNETES_SERVICE_HOST}:{KUBERNETES_SERVICE_PORT}".format_map(os.environ)
ACTORS = f"{API}/apis/unpin.dev/v1alpha1/namespaces/{NAMESPACE}/pausedactors"
PODS = f"{API}/api/v1/namespaces/{NAMESPACE}/pods"
GATEWAY = "http://unpin-gateway.unpin-system.svc"
MERGE = {"Content-Type": "application/merge-patch+json"}


def condition(actor, type_):
    conditions = actor.get("status", {}).get("conditions", ())
    return next((each for each in conditions if each["type"] == type_), {})


class Caller:
    def __init__(self, api, http):
        self._api, self._http = api, http
        self._actors, self._reasons, self._changed = {}, set(), asyncio.Condition()

    async def _watch(self, url):
        params = {"watch": "true", "resourceVersion": "0"}
        async with self._api.get(url, params=params, timeout=aiohttp.ClientTimeout()) as response:
            async for line in response.content:
                yield json.loads(line)["object"]

    async def follow(self):
        async for actor in self._watch(ACTORS):
            self._actors[actor["metadata"]["name"]] = actor
            self._reasons.add(condition(actor, "Ready").get("reason", ""))
            async with self._changed:
                self._changed.notify_all()

    async def until(self, name, type_):
        async with self._changed:
            await self._changed.wait_for(
                lambda: condition(self._actors.get(name, {}), type_).get("status") == "True"
            )
        return self._actors[name]["status"]

    async def _patch(self, url, patch):
        async with self._api.patch(url, json=patch, headers=MERGE) as response:
            await response.read()

    async def _count(self, url, name):
        async with self._http.post(url, headers={"Host": f"{name}.{NAMESPACE}"}) as response:
            return int(await response.text())

    async def pause(self, name):
        began = time.perf_counter()
        await self._patch(f"{ACTORS}/{name}", {"spec": {"state": "Paused"}})
        return await self.until(name, "Paused") | {"seconds": time.perf_counter() - began}

    async def begin_to_poll(self, name):
        """Ask the actor for its count every 20 ms, at the address in its status, without waiting for answers."""
        self._answered = []

        async def ask():
            with suppress(aiohttp.ClientError, TimeoutError, KeyError):
                async with (
                    asyncio.timeout(2),
                    self._http.get(f"http://{self._actors[name]['status']['address']}"),
                ):
                    self._answered.append(time.perf_counter())

        async def poll():
            async with asyncio.TaskGroup() as group:
                while True:
                    group.create_task(ask())
                    await asyncio.sleep(0.02)

        self._polling = asyncio.create_task(poll())

    async def longest_standstill(self):
        """End the polling, and return the longest time without an answer."""
        self._polling.cancel()
        return max(later - earlier for earlier, later in pairwise([*self._answered, time.perf_counter()]))

    async def resume(self, name, drained_worker=None):
        """From the patch to the first answer. The result also has the actor's status."""
        if drained_worker:
            drain = {"metadata": {"annotations": {"unpin.dev/drain": "true"}}}
            await self._patch(f"{PODS}/{drained_worker}", drain)
        self._reasons.clear()
        began = time.perf_counter()
        await self._patch(f"{ACTORS}/{name}", {"spec": {"state": "Running"}})
        status = await self.until(name, "Ready")
        count = await self._count(f"http://{status['address']}", name)
        return status | {"seconds": time.perf_counter() - began, "count": count, "reasons": [*self._reasons]}

    async def resume_large(self, name):
        """As `resume`, and also until the status says that all memory is in. Then the actor checks every page."""
        began = time.perf_counter()
        result = await self.resume(name)
        async with self._changed:
            await self._changed.wait_for(lambda: not self._actors[name]["status"]["run"].get("loading"))
        result["loaded"] = time.perf_counter() - began
        async with self._http.get(f"http://{result['address']}/ballast") as response:
            assert await response.text() == "intact", f"{name} has a wrong page"
        return result

    async def wake(self, name):
        began = time.perf_counter()
        count = await self._count(GATEWAY, name)
        return {"seconds": time.perf_counter() - began, "count": count} | await self.until(name, "Ready")

    async def three_writes(self, name):
        """They are apart, so that none is slowed by the watchers of the last."""
        seconds = 0
        for _ in range(3):
            began = time.perf_counter()
            await self._patch(f"{ACTORS}/{name}", {"metadata": {"annotations": {"at": str(time.time())}}})
            seconds += time.perf_counter() - began
            await asyncio.sleep(0.03)
        return seconds

    async def new_pod(self, name, spec):
        """From its creation to its first answer."""
        began = time.perf_counter()
        async with self._api.post(PODS, json={"metadata": {"name": name}, "spec": spec}):
            pass
        async for pod in self._watch(PODS):
            if pod["metadata"]["name"] == name and (address := pod["status"].get("podIP")):
                break
        while True:
            with suppress(aiohttp.ClientConnectionError):
                await self._count(f"http://{address}:8080", name)
                return time.perf_counter() - began
            await asyncio.sleep(0.005)

    async def requests(self, name, through_gateway, clients, each):
        """The seconds of every request, and the requests a second."""
        url = GATEWAY if through_gateway else f"http://{(await self.until(name, 'Ready'))['address']}"
        samples, began = [], time.perf_counter()

        async def client():
            for _ in range(each):
                sent = time.perf_counter()
                await self._count(url, name)
                samples.append(time.perf_counter() - sent)

        await asyncio.gather(*(client() for _ in range(clients)))
        return samples, len(samples) / (time.perf_counter() - began)


@asynccontextmanager
async def service():
    def session(connector, headers=None):
        return aiohttp.ClientSession(connector=connector, headers=headers, raise_for_status=True)

    tls = ssl.create_default_context(cafile=ACCOUNT / "ca.crt")
    token = {"Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}"}
    async with (
        session(aiohttp.TCPConnector(ssl=tls, ttl_dns_cache=None, keepalive_timeout=60), token) as api,
        session(aiohttp.TCPConnector(ttl_dns_cache=None, limit=0)) as http,
        asyncio.TaskGroup() as group,
    ):
        caller = Caller(api, http)
        following = group.create_task(caller.follow())
        yield caller
        following.cancel()
