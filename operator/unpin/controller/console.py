"""The operator's part of the console. Every replica serves it, behind the API server's Service proxy.

It is no aggregated API, because no namespace can be deleted while one of those is down.
"""

import asyncio
import ssl
from base64 import b64decode
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from tempfile import NamedTemporaryFile

import structlog
from aiohttp import ClientWebSocketResponse, WSMsgType, web

from unpin import pki
from unpin.agentclient import AgentUnreachable
from unpin.agentclient.console import health_of, open_session
from unpin.api import console, names
from unpin.api.console import Channel, Checkup, End, NodeHealth, Opening, Session
from unpin.controller.console_tickets import Refused, Tickets
from unpin.core.cluster.ledger import By
from unpin.core.cluster.objects import Kind
from unpin.core.cluster.view import View
from unpin.kube.client import Kube
from unpin.kube.errors import KubeError
from unpin.pki import certificates
from unpin.pki.secrets import CERTIFICATE

log = structlog.get_logger(__name__)

SESSIONS_PER_NAMESPACE = 128
_CONCURRENT_CHECKUPS = 100


class Console:
    def __init__(self, kube: Kube, view: View, agent_port: int = names.AGENT_PORT) -> None:
        self._kube = kube
        self._view = view
        self._agent_port = agent_port
        self._tickets = Tickets(kube)
        self._open = Counter[str]()

    @asynccontextmanager
    async def serving(self, port: int, host: str | None = None) -> AsyncIterator[None]:
        """Serve the console on this port, unless it is 0."""
        if not port:
            yield
            return
        application = web.Application()
        application.router.add_get(console.SESSION_PATH, self._session)
        application.router.add_get(console.CHECKUP_PATH, self._checkup)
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
        caller = web.WebSocketResponse(max_msg_size=2 * console.CHUNK_BYTES, compress=False)
        await caller.prepare(request)
        try:
            namespace, ticket = await self._tickets.redeem(request.headers.get(console.TICKET_HEADER, ""))
            if ticket.session is None:
                raise Refused("the ticket is not for a session")
            await self._connect(caller, namespace, ticket.session)
        except (Refused, KubeError, AgentUnreachable, ValueError, ConnectionError) as error:
            with suppress(ConnectionError):
                await caller.send_bytes(Channel.END.frame(End(error=str(error))))
        await caller.close()
        return caller

    async def _connect(self, caller: web.WebSocketResponse, namespace: str, session: Session) -> None:
        # The pod is what the caller has a right to. Its agent looks for the actor there, and nowhere else.
        worker = await self._kube.get("Pod", namespace, session.worker)
        node = worker["spec"].get("nodeName", "")
        if not (host := self._agent_on(node)):
            raise Refused(f"worker {session.worker} is not on a node with an agent")
        opening = Opening(namespace=namespace, worker_uid=worker["metadata"]["uid"], session=session)
        tls = pki.operator_context(await self._secret(pki.AUTHORITY_SECRET))
        if self._open[namespace] >= SESSIONS_PER_NAMESPACE:
            raise Refused(f"namespace {namespace} has {SESSIONS_PER_NAMESPACE} sessions open, the limit")
        self._open[namespace] += 1
        try:
            async with open_session(host, self._agent_port, tls, opening) as agent:
                log.info("console", actor=f"{namespace}/{session.actor}", exec=session.exec is not None)
                await _relay(caller, agent)
        finally:
            self._open -= Counter([namespace])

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

    async def _secret(self, name: str) -> dict[str, bytes]:
        """Read one of unpin's Secrets. It is read each time, since only the leader keeps the certificates."""
        secret = await self._kube.get("Secret", names.SYSTEM_NAMESPACE, name)
        return {key: b64decode(value) for key, value in secret.get("data", {}).items()}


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
