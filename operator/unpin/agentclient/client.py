"""Reads agents' reports and sends them commands, over mutual TLS."""

import ssl
from collections.abc import Callable, Sequence
from typing import Any

import aiohttp
from pydantic import ValidationError

from unpin.agentclient import wire
from unpin.api.agent import Envelope, Report
from unpin.api.names import AGENT_PORT
from unpin.pki.certificates import AGENT

# sock_read bounds silence, so a large report that keeps arriving gets all of `total`.
_DELTA_TIMEOUT = aiohttp.ClientTimeout(total=60, connect=4, sock_read=wire.POLL_SECONDS + 4)
_SLOW_TIMEOUT = aiohttp.ClientTimeout(total=60, connect=4, sock_read=20)


class AgentUnreachable(Exception):
    """No answer came, so a command may or may not have taken effect."""


class AgentRefused(Exception):
    """The agent answered, and did not accept the request."""


class Deposed(AgentRefused):
    """The agent has heard from a leader with a higher epoch."""


class AgentClient:
    def __init__(self, ssl_context_getter: Callable[[], ssl.SSLContext], port: int = AGENT_PORT) -> None:
        self._ssl_context = ssl_context_getter
        self._port = port
        self._http: aiohttp.ClientSession | None = None

    async def watch(
        self,
        host: str,
        epoch: int,
        session: str | None,
        since: int | None,
        gateways: Sequence[str] | None = None,
    ) -> Report:
        """Return an agent's changes after `since`, at the first of them or, with none, after two seconds.

        The report is whole, and comes at once, if the session differs or `since` is too old. `gateways` tells the
        agent the addresses of the gateway's pods.
        """
        query: dict[str, str | int] = {"epoch": epoch}
        if gateways is not None:
            query["gateways"] = " ".join(gateways)
        timeout = _SLOW_TIMEOUT
        if session is not None and since is not None:
            query |= {"session": session, "since": since}
            timeout = _DELTA_TIMEOUT
        return await self._call("GET", host, wire.REPORT_PATH, params=query, timeout=timeout)

    async def send(self, host: str, envelope: Envelope) -> Report:
        """Send a command, and return the report with which the agent answers."""
        return await self._call(
            "PUT", host, wire.COMMAND_PATH, json=envelope.to_json(), timeout=_SLOW_TIMEOUT
        )

    async def close(self) -> None:
        if self._http:
            await self._http.close()

    async def _call(self, method: str, host: str, path: str, **request: Any) -> Report:
        if self._http is None:
            # No limit: each agent's long poll holds a connection, and must not starve the commands.
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=300)
            self._http = aiohttp.ClientSession(connector=connector)
        address = f"[{host}]:{self._port}" if ":" in host else f"{host}:{self._port}"
        try:
            async with self._http.request(
                method,
                f"https://{address}{path}",
                ssl=self._ssl_context(),
                server_hostname=AGENT.name,
                allow_redirects=False,
                **request,
            ) as response:
                body = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise AgentUnreachable(f"agent at {address}: {str(error) or 'timed out'}") from error
        if response.status != 200:
            cause = f"agent at {address}: {body.decode(errors='replace')}"
            if response.status == wire.DEPOSED:
                raise Deposed(cause)
            # After a server error, a part of the command may have taken effect.
            raise AgentUnreachable(cause) if response.status >= 500 else AgentRefused(cause)
        try:
            return Report.model_validate_json(body)
        except ValidationError as error:
            raise AgentUnreachable(f"agent at {address} sent an unreadable report: {error}") from error
