"""Makes the console's calls count as requests, so that they wake an actor and keep it awake.

Any replica may serve a call, but only the leader decides on pauses. So the leader admits each call, when the actor
runs, and counts it until it ends. It does both between its decisions, so a call and a pause cannot cross. Another
replica keeps a WebSocket to the leader open for as long as the call lasts.
"""

import asyncio
import hmac
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from math import inf

import aiohttp
import structlog
from aiohttp import web
from yarl import URL

from unpin.api import names
from unpin.api.actor import PausedActor
from unpin.api.console import takes_calls
from unpin.core.cluster.objects import Key, Kind
from unpin.core.cluster.view import View
from unpin.core.settings import backoff
from unpin.kube.client import Kube
from unpin.kube.errors import KubeError
from unpin.pki.secrets import INSTALL_KEY

log = structlog.get_logger(__name__)

PATH = "/v1/count"
_SIGNATURE_SECONDS = 60
_HEARTBEAT_SECONDS = 10.0
_CONNECT_SECONDS = 3.0
_FIND_LEADER_EVERY, _LONGEST_REST = 1.0, 2.0
_FIRST_LOOK_AFTER, _LOOK_AT_LEAST_EVERY = 0.005, 0.25

type Admit = Callable[[str], Awaitable[None]]  # it is given the actor's worker


class Calls:
    def __init__(
        self,
        kube: Kube,
        view: View,
        wake: Callable[[Key], None],
        authority: Callable[[], Awaitable[Mapping[str, bytes]]],
    ) -> None:
        self._kube = kube
        self._view = view
        self._wake = wake
        self._authority = authority
        self._port = 0
        self._leader = ""  # its address, while it answers
        self._finding, self._looked_at = asyncio.Lock(), -inf

    def add_to(self, application: web.Application, port: int) -> None:
        """Serve the other replicas, whose consoles have the same port."""
        self._port = port
        application.router.add_get(PATH, self._count_for_another)

    @asynccontextmanager
    async def counted(self, namespace: str, actor: str) -> AsyncIterator[asyncio.Future[str]]:
        """Count a call for the length of the block. The future gets the actor's worker once the call may begin."""
        key, admission = Key(Kind.ACTOR, namespace, actor), asyncio.Future[str]()

        async def admit(worker: str) -> None:
            admission.set_result(worker)

        async def keep_counted() -> None:
            failures = 0
            while True:
                count, began = (
                    self._count if self._view.is_leading() else self._have_leader_count,
                    time.monotonic(),
                )
                await count(key, None if admission.done() else admit)
                failures = failures + 1 if time.monotonic() < began + _LONGEST_REST else 1
                await asyncio.sleep(backoff(failures, _LOOK_AT_LEAST_EVERY, _LONGEST_REST))

        task = asyncio.create_task(keep_counted())
        try:
            yield admission
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def _count(self, key: Key, admit: Admit | None) -> None:
        """Count a call for as long as this replica leads. With no `admit`, an earlier leader has admitted it."""
        counted: PausedActor | None = None
        rest, held = _FIRST_LOOK_AFTER, admit is not None
        try:
            while self._view.is_leading():
                actor = self._view.actor(key.namespace, key.name)
                if actor and not (counted and counted.metadata.uid == actor.metadata.uid):
                    self._change(key, counted, held, -1)
                    self._change(key, counted := actor, held, +1)
                if admit and held and actor and takes_calls(actor):
                    self._change(key, counted, held, -1)
                    self._change(key, counted, held := False, +1)
                    await admit(actor.status.worker or "")
                await asyncio.sleep(rest)
                rest = min(rest * 1.05, _LOOK_AT_LEAST_EVERY) if held else _LOOK_AT_LEAST_EVERY
        finally:
            self._change(key, counted, held, -1)

    def _change(self, key: Key, actor: PausedActor | None, held: bool, step: int) -> None:
        if actor:
            self._view.requests.count_call(actor, held=step * held, in_flight=step * (not held))
            if self._view.get(key):
                self._view.requests.last_used[key] = time.time()
                self._wake(key)

    async def _have_leader_count(self, key: Key, admit: Admit | None) -> None:
        """Have the leader count a call, for as long as it answers."""
        try:
            if not (host := await self._find_leader()):
                return
            query = {"namespace": key.namespace, "actor": key.name, "held": "yes" if admit else ""}
            query["at"] = str(int(time.time()))
            query["signature"] = await self._signature(query)
            url = URL.build(scheme="https", host=host, port=self._port, path=PATH, query=query)
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_CONNECT_SECONDS)) as http,
                http.ws_connect(url, ssl=False, heartbeat=_HEARTBEAT_SECONDS) as leader,
            ):
                async for message in leader:
                    if admit and message.type is aiohttp.WSMsgType.TEXT:
                        await admit(message.data)
                        admit = None
        except (aiohttp.ClientError, OSError, KubeError, KeyError) as error:
            log.debug("cannot tell the leader of a call", cause=type(error).__name__)
        self._leader = ""

    async def _find_leader(self) -> str:
        """Return the leader's address, or nothing. However many calls ask, the Lease is read once a second at most."""
        async with self._finding:
            if not self._leader and time.monotonic() >= self._looked_at + _FIND_LEADER_EVERY:
                self._looked_at = time.monotonic()
                lease = await self._kube.get("Lease", names.SYSTEM_NAMESPACE, names.LEASE)
                pod = await self._kube.get("Pod", names.SYSTEM_NAMESPACE, lease["spec"]["holderIdentity"])
                self._leader = pod["status"]["podIP"]
            return self._leader

    async def _signature(self, query: Mapping[str, str]) -> str:
        """Sign a replica's word. Anyone can reach the console's port, and its certificate proves nothing."""
        text = "/".join(["console call", *(query.get(name, "") for name in ("namespace", "actor", "at"))])
        key = (await self._authority())[INSTALL_KEY]
        return hmac.digest(key, text.encode(errors="replace"), "sha256").hex()

    async def _count_for_another(self, request: web.Request) -> web.StreamResponse:
        query = request.query
        given = query.get("signature", "").encode(errors="replace")
        if not hmac.compare_digest(given, (await self._signature(query)).encode()):
            return web.Response(status=403, text="only a replica of the operator may count a call")
        if abs(time.time() - int(query["at"])) > _SIGNATURE_SECONDS:
            return web.Response(status=403, text="the signature has expired")
        replica = web.WebSocketResponse(heartbeat=_HEARTBEAT_SECONDS, max_msg_size=1024)
        await replica.prepare(request)
        key = Key(Kind.ACTOR, query["namespace"], query["actor"])
        tasks = [
            asyncio.create_task(self._count(key, replica.send_str if query.get("held") else None)),
            asyncio.create_task(replica.receive()),
        ]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        with suppress(ConnectionError):
            await replica.close()
        return replica
