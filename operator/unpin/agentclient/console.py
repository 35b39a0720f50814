"""Makes the operator's calls to an agent's console."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus

import aiohttp
from yarl import URL

from unpin.agentclient.client import AgentRefused, AgentUnreachable
from unpin.api import console
from unpin.api.console import NodeHealth, Opening
from unpin.pki.certificates import AGENT

ANSWER_SECONDS = 5.0


@asynccontextmanager
async def open_session(
    host: str, port: int, tls: ssl.SSLContext, opening: Opening
) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
    """Open a WebSocket to an agent, for an actor's logs or a command in it."""
    path = console.CALL_PATH if opening.options else console.SESSION_PATH
    url = URL.build(scheme="https", host=host, port=port, path=path)
    async with aiohttp.ClientSession() as http:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                socket = await http.ws_connect(url, ssl=tls, server_hostname=AGENT.name)
                await socket.send_str(opening.model_dump_json())
        except (aiohttp.ClientError, OSError) as error:
            if isinstance(error, aiohttp.WSServerHandshakeError) and error.status == HTTPStatus.NOT_FOUND:
                raise AgentRefused(
                    f"the agent at {host} is of an older release: finish the upgrade"
                ) from None
            raise AgentUnreachable(f"agent at {host}: {str(error) or 'timed out'}") from error
        async with socket:
            yield socket


async def health_of(host: str, port: int, tls: ssl.SSLContext) -> NodeHealth:
    """Ask an agent for its node's health. If it does not answer, the result says why."""
    url = URL.build(scheme="https", host=host, port=port, path=console.CHECKUP_PATH)
    try:
        async with (
            asyncio.timeout(ANSWER_SECONDS),
            aiohttp.ClientSession(raise_for_status=True) as http,
            http.get(url, ssl=tls, server_hostname=AGENT.name, allow_redirects=False) as response,
        ):
            return NodeHealth.model_validate_json(await response.read())
    except (aiohttp.ClientError, OSError, ValueError) as error:
        return NodeHealth(unreachable=str(error) or "timed out")
