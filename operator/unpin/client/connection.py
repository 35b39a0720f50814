"""Calls the API server, and logs in again when a login has expired."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import aiohttp
from yarl import URL

from unpin.api.model import Json
from unpin.client.errors import ApiError, Conflict, Forbidden, NotFound, UnpinError, Unreachable
from unpin.kube.errors import Rejected
from unpin.kube.paths import RESOURCES, collection_path, object_path

ANSWER_SECONDS = 30.0
_THROTTLED_TRIES = 5
_WRITING = {"fieldManager": "unpin-client", "fieldValidation": "Strict"}
_ERRORS: dict[int, type[ApiError]] = {401: Forbidden, 403: Forbidden, 404: NotFound, 409: Conflict}


@dataclass(frozen=True)
class Login:
    """Where the API server is, and what proves the caller to it."""

    server: str
    namespace: str
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    options: dict[str, Any] = field(default_factory=dict, repr=False)  # more of aiohttp's arguments

    def url(self, path: str) -> URL:
        return URL(self.server.rstrip("/") + path, encoded=True)


class Connection:
    """The objects of one namespace, and the way to the console."""

    def __init__(
        self,
        http: aiohttp.ClientSession,
        login: Login,
        log_in_again: Callable[[], Awaitable[Login]] | None = None,
    ) -> None:
        self.http = http
        self.namespace = login.namespace
        self._login = login
        self._log_in_again = log_in_again
        self._logging_in = asyncio.Lock()

    async def get(self, kind: str, name: str) -> Json:
        return await self._call("GET", self._path(kind, name))

    async def list(self, kind: str, selector: str) -> list[Json]:
        found: list[Json] = []
        query = {"limit": "500", "labelSelector": selector}
        while True:
            page = await self._call("GET", self._path(kind), query=query)
            found += page["items"] or ()
            if not page["metadata"].get("continue"):
                return found
            query["continue"] = page["metadata"]["continue"]

    async def create(self, kind: str, metadata: Json, spec: Json, *, dry_run: bool = False) -> Json:
        body = {"apiVersion": RESOURCES[kind].api_version, "kind": kind, "metadata": metadata, "spec": spec}
        return await self._call(
            "POST", self._path(kind), body, _WRITING | ({"dryRun": "All"} if dry_run else {})
        )

    async def patch(self, kind: str, name: str, changes: Json) -> Json:
        return await self._call("PATCH", self._path(kind, name), changes, _WRITING)

    async def delete(self, kind: str, name: str, uid: str | None = None) -> None:
        await self._call("DELETE", self._path(kind, name), {"preconditions": {"uid": uid}})

    async def open_socket(self, path: str, headers: dict[str, str]) -> aiohttp.ClientWebSocketResponse:
        login = self._login
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                socket: aiohttp.ClientWebSocketResponse = await self.http.ws_connect(
                    login.url(path), headers=[*login.headers, *headers.items()], **login.options
                )
            return socket
        except (aiohttp.ClientError, OSError) as error:
            if isinstance(error, aiohttp.WSServerHandshakeError) and error.status == HTTPStatus.NOT_FOUND:
                raise UnpinError("unpin's operator is older than this client, or has no console") from None
            cause = _cause_of(error)
            raise Unreachable(
                f"cannot reach the operator's console ({cause}). See: kubectl unpin doctor"
            ) from None

    def _path(self, kind: str, name: str | None = None) -> str:
        try:
            return (
                collection_path(kind, self.namespace)
                if name is None
                else object_path(kind, self.namespace, name)
            )
        except Rejected as error:
            raise ApiError(str(error)) from None

    async def _call(
        self, method: str, path: str, body: Json | None = None, query: dict[str, str] | None = None
    ) -> Json:
        # Neither a request that was not authenticated nor one that was throttled has been carried out.
        for tries in range(1, _THROTTLED_TRIES + 1):
            login = self._login
            response, text = await self._send(login, method, path, body, query)
            if response.status == HTTPStatus.UNAUTHORIZED and self._log_in_again and tries == 1:
                async with self._logging_in:
                    if login is self._login:
                        self._login = await self._log_in_again()
            elif response.status == HTTPStatus.TOO_MANY_REQUESTS and tries < _THROTTLED_TRIES:
                await asyncio.sleep(1)
            else:
                break
        return _answer_of(response.status, text, path)

    async def _send(
        self, login: Login, method: str, path: str, body: Json | None, query: dict[str, str] | None
    ) -> tuple[aiohttp.ClientResponse, str]:
        type_ = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = [*login.headers, ("Content-Type", type_), ("Accept", "application/json")]
        try:
            async with (
                asyncio.timeout(ANSWER_SECONDS),
                self.http.request(
                    method,
                    login.url(path),
                    json=body,
                    params=query,
                    headers=headers,
                    allow_redirects=False,
                    **login.options,
                ) as response,
            ):
                return response, await response.text(errors="replace")
        except (aiohttp.ClientError, OSError) as error:
            raise Unreachable(f"no answer from the API server: {_cause_of(error)}") from None


def _cause_of(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientResponseError):  # its own text quotes a proxy's password
        return f"HTTP {error.status}"
    return str(error) or "timed out"


def _answer_of(status: int, text: str, path: str) -> Json:
    """Return the object in a successful answer, or raise the error that the answer stands for."""
    try:
        answer: Json = json.loads(text)
    except ValueError:
        if status == HTTPStatus.NOT_FOUND:
            raise UnpinError(
                f"unpin is not installed in this cluster: it does not serve {path.split('/')[2]}"
            ) from None
        raise Unreachable(f"cannot reach the API server: HTTP {status} {text[:300]}") from None
    if status < HTTPStatus.MULTIPLE_CHOICES:
        return answer
    message = (answer.get("message") or f"HTTP {status}").rpartition("denied request: ")[2]
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS:
        raise Unreachable(message)
    raise _ERRORS.get(status, ApiError)(message)
