"""The operator's part of the console. Every replica serves it, behind the API server's Service proxy.

It is no aggregated API, because no namespace can be deleted while one of those is down.
"""

import asyncio
import ssl
import time
from base64 import b64decode
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from math import inf
from tempfile import NamedTemporaryFile
from typing import Any

import structlog
from aiohttp import ClientWebSocketResponse, WSMsgType, web

from unpin import pki
from unpin.agentclient import AgentRefused, AgentUnreachable
from unpin.agentclient.console import health_of, open_session
from unpin.api import console, names
from unpin.api.console import Cause, Channel, Checkup, End, NodeHealth, Opening, Options, Session
from unpin.controller.console_calls import Calls
from unpin.controller.console_tickets import Refused, Tickets
from unpin.core.cluster.ledger import By
from unpin.core.cluster.objects import Key, Kind, Pod
from unpin.core.cluster.view import View
from unpin.kube.client import Kube
from unpin.kube.errors import KubeError, NotFound, Unavailable
from unpin.pki import certificates
from unpin.pki.secrets import CERTIFICATE

log = structlog.get_logger(__name__)

SESSIONS_PER_NAMESPACE = 128
_CONCURRENT_CHECKUPS = 100
_KEEP_AUTHORITY_FOR = 5.0


class NotNow(Exception):
    """A session cannot begin, but a later one may."""


class Console:
    def __init__(
        self,
        kube: Kube,
        view: View,
        agent_port: int = names.AGENT_PORT,
        wake: Callable[[Key], None] = lambda _: None,
    ) -> None:
        """`wake` has an actor reconciled."""
        self._kube = kube
        self._view = view
        self._agent_port = agent_port
        self._tickets = Tickets(kube)
        self._calls = Calls(kube, view, wake, self._authority)
        self._open = Counter[str]()
        self._known_authority: dict[str, bytes] = {}
        self._authority_read_at = -inf

    @asynccontextmanager
    async def serving(self, port: int, host: str | None = None) -> AsyncIterator[None]:
        """Serve the console on this port, unless it is 0."""
        if not port:
            yield
            return
        application = web.Application()
        application.router.add_get(console.SESSION_PATH, self._session)
        application.router.add_get(console.CALL_PATH, self._session)
        application.router.add_get(console.CHECKUP_PATH, self._checkup)
        self._calls.add_to(application, port)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.5)
        await runner.setup()
        sweeper = asyncio.create_task(self._tickets.keep_sweeping())
        try:
            await web.TCPSite(runner, host, port, ssl_context=_throwaway_tls()).start()
            yield
        finally:
            sweeper.cancel()
            await runner.cleanup()

    async def _session(self, request: web.Request) -> web.WebSocketResponse:
        # Even a refusal comes as a message: WebSocket clients drop the body of a failed handshake.
        caller = web.WebSocketResponse(max_msg_size=2 * console.CALL_CHUNK_BYTES, compress=False)
        await caller.prepare(request)
        end = None
        try:
            namespace, ticket = await self._tickets.redeem(request.headers.get(console.TICKET_HEADER, ""))
            if ticket.session is None:
                raise Refused("the ticket is not for a session")
            options = await _options_of(caller) if request.path == console.CALL_PATH else None
            await self._serve(caller, namespace, ticket.session, options)
        except (NotNow, AgentUnreachable, Unavailable) as error:
            end = End(error=str(error), cause=Cause.NOT_BEGUN)
        except (Refused, KubeError, AgentRefused, ValueError, ConnectionError) as error:
            end = End(error=str(error))
        if end:
            with suppress(ConnectionError):
                await caller.send_bytes(Channel.END.frame(end))
        await caller.close()
        return caller

    async def _serve(
        self, caller: web.WebSocketResponse, namespace: str, session: Session, options: Options | None
    ) -> None:
        if self._open[namespace] >= SESSIONS_PER_NAMESPACE:
            raise NotNow(f"namespace {namespace} has {SESSIONS_PER_NAMESPACE} sessions open, the limit")
        self._open[namespace] += 1
        try:
            if session.worker:
                await self._connect(caller, namespace, session, session.worker, options)
                return
            async with self._calls.counted(namespace, session.actor) as admission:
                worker = await _while_caller_waits(caller, admission)
                await self._connect(caller, namespace, session.but(worker=worker), worker, options)
        finally:
            self._open -= Counter([namespace])

    async def _connect(
        self,
        caller: web.WebSocketResponse,
        namespace: str,
        session: Session,
        worker: str,
        options: Options | None,
    ) -> None:
        # The caller has a right to this pod or to this actor. The agent looks for the one in the other.
        uid, node = await self._locate(namespace, worker)
        if not (host := self._agent_on(node)):
            raise NotNow(f"worker {worker} is not on a node with an agent")
        opening = Opening(namespace=namespace, worker_uid=uid, session=session, options=options)
        tls = pki.operator_context(await self._authority())
        async with open_session(host, self._agent_port, tls, opening) as agent:
            log.info("console", actor=f"{namespace}/{session.actor}", exec=session.exec is not None)
            await _relay(caller, agent)

    async def _locate(self, namespace: str, worker: str) -> tuple[str, str]:
        """Return a pod's UID and node."""
        if isinstance(pod := self._view.get(Key(Kind.POD, namespace, worker)), Pod) and pod.node:
            return pod.metadata.uid, pod.node
        try:
            body = await self._kube.get("Pod", namespace, worker)
        except NotFound as error:
            raise NotNow(str(error)) from None
        return body["metadata"]["uid"], body["spec"].get("nodeName", "")

    async def _checkup(self, request: web.Request) -> web.Response:
        try:
            _, ticket = await self._tickets.redeem(request.headers.get(console.TICKET_HEADER, ""))
            if not ticket.checkup:
                raise Refused("the ticket is not for a checkup")
            return web.json_response((await self._check_up()).to_json())
        except (Refused, KubeError, ValueError, KeyError, ssl.SSLError) as error:
            return web.json_response({"message": str(error)}, status=409)

    async def _check_up(self) -> Checkup:
        secrets = {name: await self._secret(name) for name in pki.SECRETS}
        tls = pki.operator_context(secrets[pki.AUTHORITY_SECRET])
        hosts = {
            key.name: host for key in self._view.objects[Kind.NODE] if (host := self._agent_on(key.name))
        }
        places = asyncio.Semaphore(_CONCURRENT_CHECKUPS)

        async def ask(host: str) -> NodeHealth:
            async with places:
                return await health_of(host, self._agent_port, tls)

        return Checkup(
            expiries={
                name: certificate.not_valid_after_utc
                for name, data in secrets.items()
                for certificate in certificates.from_pem(data.get(CERTIFICATE, b""))
            },
            nodes=dict(zip(hosts, await asyncio.gather(*map(ask, hosts.values())), strict=True)),
        )

    def _agent_on(self, node: str) -> str:
        agents = (pod for pod in self._view.pods(By.AGENTS_ON_NODE, node) if pod.ip and not pod.finished)
        newest = max(agents, key=lambda pod: pod.metadata.creation_timestamp, default=None)
        return newest.ip if newest else ""

    async def _authority(self) -> dict[str, bytes]:
        """Return the operator's own keys, as they were a moment ago. Only the leader keeps them up to date."""
        if time.monotonic() > self._authority_read_at + _KEEP_AUTHORITY_FOR:
            self._known_authority = await self._secret(pki.AUTHORITY_SECRET)
            self._authority_read_at = time.monotonic()
        return self._known_authority

    async def _secret(self, name: str) -> dict[str, bytes]:
        secret = await self._kube.get("Secret", names.SYSTEM_NAMESPACE, name)
        return {key: b64decode(value) for key, value in secret.get("data", {}).items()}


async def _options_of(caller: web.WebSocketResponse) -> Options:
    with suppress(TimeoutError, TypeError, ValueError):  # pydantic's own text would quote the variables
        frame = await caller.receive_bytes(timeout=console.TICKET_SECONDS)
        if frame.startswith(Channel.OPTIONS.frame()):
            return Options.model_validate_json(frame[1:])
    raise Refused("the call did not begin with valid options")


async def _while_caller_waits(caller: web.WebSocketResponse, admission: asyncio.Future[str]) -> str:
    """Return the admission's result, unless the caller goes first. A call that waits sends nothing."""
    leaving = asyncio.create_task(caller.receive())
    try:
        awaited: list[asyncio.Future[Any]] = [admission, leaving]
        while not (
            await asyncio.wait(awaited, timeout=console.KEEPALIVE_SECONDS, return_when="FIRST_COMPLETED")
        )[0]:
            await caller.send_bytes(Channel.STDOUT.frame())
        if leaving.done():
            raise Refused("the caller did not wait for the call to begin")
        return admission.result()
    finally:
        leaving.cancel()
        await asyncio.gather(leaving, return_exceptions=True)


async def _relay(caller: web.WebSocketResponse, agent: ClientWebSocketResponse) -> None:
    async def inwards() -> None:
        async for message in caller:
            if message.type is WSMsgType.BINARY:
                with suppress(ConnectionError):  # the agent's last messages may still be on their way
                    await agent.send_bytes(message.data)

    async def outwards() -> None:
        async for message in agent:
            if message.type is WSMsgType.BINARY:
                await caller.send_bytes(message.data)

    tasks = [asyncio.create_task(inwards()), asyncio.create_task(outwards())]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _throwaway_tls() -> ssl.SSLContext:
    """Make a certificate that nobody trusts. The API server's proxy encrypts, but checks no certificate."""
    now = datetime.now(UTC)
    pair = certificates.issue_ca(console.SERVICE, now)
    pair = certificates.issue_leaf(pair, certificates.Role(console.SERVICE, certificates.AGENT.usages), now)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with NamedTemporaryFile(buffering=0) as file:
        file.write(pair.certificate_pem + pair.key_pem)
        context.load_cert_chain(file.name)
    return context
