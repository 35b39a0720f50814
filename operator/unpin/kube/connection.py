"""Sends single requests through kubernetes-asyncio's ApiClient, and logs in again when a login has expired."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus

import aiohttp
from kubernetes_asyncio.client import ApiClient

from unpin.api.model import Json
from unpin.kube.answers import error_of
from unpin.kube.errors import KubeError, Unavailable
from unpin.kube.metrics import count_writes


class Connection:
    """The way to the API server. `log_in` makes a client with fresh credentials."""

    def __init__(self, client: ApiClient, log_in: Callable[[], Awaitable[ApiClient]]) -> None:
        self._client = _with_our_rules(client)
        self._log_in = log_in
        self._credentials_refused = False
        self._open_requests = Counter({client: 0})  # for each client that is not closed yet

    @asynccontextmanager
    async def request(
        self,
        method: str,
        path: str,
        body: Json | None,
        query: dict[str, str] | None,
        timeout: aiohttp.ClientTimeout | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send a request, and yield its response with the body unread, whatever its status."""
        if self._credentials_refused:
            await self._log_in_again()
        client = self._client
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        self._open_requests[client] += 1
        try:
            async with await client.call_api(
                path,
                method,
                query_params=query,
                header_params={"Accept": "application/json", "Content-Type": content_type},
                body=body,
                auth_settings=["BearerToken"],
                _preload_content=False,
                _request_timeout=timeout,
            ) as response:
                self._credentials_refused |= response.status == HTTPStatus.UNAUTHORIZED
                yield response
        except aiohttp.ClientHttpProxyError as error:  # its text quotes the proxy's password
            raise Unavailable(f"{method} {path}: the proxy answers {error.status} {error.message}") from None
        finally:
            self._open_requests[client] -= 1
            await self._close_if_replaced(client)

    async def close(self) -> None:
        for client in list(self._open_requests):
            await client.close()

    async def _log_in_again(self) -> None:
        """Replace the client. A kubeconfig's token or certificate expires, and its plugin gives a new one."""
        self._credentials_refused = False
        try:
            new = _with_our_rules(await self._log_in())
        except KubeError as error:
            raise Unavailable(str(error)) from error
        old, self._client = self._client, new
        self._open_requests[new] = 0
        await self._close_if_replaced(old)

    async def _close_if_replaced(self, client: ApiClient) -> None:
        """Close a replaced client once its last request, which may be a watch, has ended."""
        if client is not self._client and not self._open_requests[client]:
            del self._open_requests[client]
            await client.close()


def _with_our_rules(client: ApiClient) -> ApiClient:
    """Give the client a session with our middlewares, on its own connector. It has no setting for them.

    This session also ignores the environment's proxy and ~/.netrc, which the library's would use.
    """
    client.user_agent = "unpin"
    own = client.rest_client.pool_manager
    client.rest_client.pool_manager = aiohttp.ClientSession(
        connector=own.connector, middlewares=(_never_follow_redirects, count_writes, _never_resend_writes)
    )
    own.detach()
    return client


async def _never_follow_redirects(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Fail on a redirect. Following one would send a Secret elsewhere, or turn a write into a read."""
    response = await send(request)
    if 300 <= response.status < 400:
        async with response:
            raise error_of(response.status, await response.read())
    return response


async def _never_resend_writes(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Fail a write whose connection drops.

    aiohttp would repeat a PUT or DELETE, which would hide that the first one landed.
    """
    try:
        return await send(request)
    except aiohttp.ClientConnectionError as error:
        if request.method == "GET":
            raise
        raise Unavailable(f"{request.method} {request.url.path}: {error}") from error
