"""Reads, writes and watches objects of any kind, as plain JSON.

Every request goes through kubernetes-asyncio's ApiClient: see `connection`. Its generated APIs are not used,
as they have a method for each kind and verb, and callers here name the kind at run time.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Self

import aiohttp

from unpin.api.model import Json
from unpin.kube import answers, config
from unpin.kube.connection import Connection
from unpin.kube.errors import Unavailable
from unpin.kube.paths import RESOURCES, collection_path, object_path

TIMEOUT_SECONDS = 20.0  # for a whole call, with its waits after being throttled
THROTTLED_TRIES = 4
PAGE_SIZE = 500
WATCH_SLACK_SECONDS = 3.0  # a watch that outlasts its time by this much has stalled


class Kube:
    """A client for the API server. A call that fails raises one of the errors in `unpin.kube.errors`.

    `kind` is a key of `RESOURCES`. The namespace "" means cluster-scoped or, in a list, all namespaces.
    """

    def __init__(
        self, connection: Connection, before_write: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        self._connection = connection
        self._before_write = before_write

    @classmethod
    async def connect(cls, context: str | None = None, *, like_kubectl: bool = False) -> Self:
        """Log in. `like_kubectl` is for a person's commands, which heed the environment's proxy."""
        log_in = partial(config.new_client, context, like_kubectl=like_kubectl)
        return cls(Connection(await log_in(), log_in))

    def paced(self, before_write: Callable[[], Awaitable[None]]) -> Self:
        """Return a client on the same connections, each of whose writes first waits for `before_write`."""
        return type(self)(self._connection, before_write)

    async def close(self) -> None:
        await self._connection.close()

    async def get(self, kind: str, namespace: str, name: str) -> Json:
        return await self._call("GET", object_path(kind, namespace, name))

    async def pages(
        self, kind: str, namespace: str = "", selector: str = ""
    ) -> AsyncIterator[tuple[list[Json], int]]:
        """List a kind consistently, and yield each page with the list's resourceVersion."""
        query = {"limit": str(PAGE_SIZE), "labelSelector": selector}
        type_fields = {"apiVersion": RESOURCES[kind].api_version, "kind": kind}  # lists leave them out
        while True:
            page = await self._call("GET", collection_path(kind, namespace), query=query)
            metadata = page["metadata"]
            yield [type_fields | item for item in page["items"] or ()], int(metadata["resourceVersion"])
            if not metadata.get("continue"):
                return
            query["continue"] = metadata["continue"]

    async def version(self, kind: str, namespace: str) -> int:
        """Return a kind's present resourceVersion, by a consistent read. A small namespace makes it cheap."""
        page = await self._call("GET", collection_path(kind, namespace), query={"limit": "1"})
        return int(page["metadata"]["resourceVersion"])

    async def core_schemas(self) -> Json:
        """Return the OpenAPI schemas of the core kinds, as this API server knows them."""
        schemas: Json = (await self._call("GET", "/openapi/v3/api/v1"))["components"]["schemas"]
        return schemas

    async def watch(self, kind: str, since: int, seconds: int) -> AsyncGenerator[tuple[str, Json]]:
        """Yield the changes in all namespaces after a resourceVersion, until the server ends the watch."""
        # kubernetes-asyncio's Watch takes 2.7 times the CPU time for 150 events, and 9 times for a watch with
        # none, of which the gateway makes one a second. So the lines are split here, and msgspec decodes them.
        path = collection_path(kind, "")
        query = {
            "watch": "true",
            "resourceVersion": str(since),
            "timeoutSeconds": str(seconds),
            "allowWatchBookmarks": "true",
        }
        silence = seconds + WATCH_SLACK_SECONDS
        timeout = aiohttp.ClientTimeout(total=None, connect=silence, sock_read=silence)
        try:
            async with self._connection.request("GET", path, None, query, timeout) as response:
                if response.status != 200:
                    raise answers.error_of(response.status, await response.read())
                rest = b""
                async for chunk in response.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for line in lines:
                        yield answers.event_of(line)
        except (aiohttp.ClientError, OSError) as error:
            raise Unavailable(f"watch {path}: {str(error) or 'no answer'}") from error

    async def create(self, kind: str, namespace: str, body: Json) -> Json:
        return await self._call("POST", collection_path(kind, namespace), body)

    async def replace(self, kind: str, namespace: str, name: str, body: Json) -> Json:
        return await self._call("PUT", object_path(kind, namespace, name), body)

    async def replace_status(self, kind: str, namespace: str, name: str, body: Json) -> Json:
        """Replace an object's status.

        A custom resource's body needs no spec. Its UID and resourceVersion are preconditions.
        """
        return await self._call("PUT", f"{object_path(kind, namespace, name)}/status", body)

    async def patch(self, kind: str, namespace: str, name: str, merge_patch: Json) -> Json:
        return await self._call("PATCH", object_path(kind, namespace, name), merge_patch)

    async def delete(
        self,
        kind: str,
        namespace: str,
        name: str,
        uid: str | None = None,
        grace: int | None = None,
        version: int | None = None,
    ) -> Json | None:
        """Delete an object. Return it if it lingers, or None if it is gone at once.

        If the object has another UID than `uid`, or another resourceVersion than `version`, that is a Conflict.
        """
        preconditions = {"uid": uid, "resourceVersion": str(version) if version else None}
        options = {"preconditions": preconditions, "gracePeriodSeconds": grace}
        answer = await self._call("DELETE", object_path(kind, namespace, name), options)
        # Some kinds answer with the object even when it is gone.
        metadata = answer.get("metadata", {})
        waits = (
            metadata.get("finalizers") or metadata.get("deletionGracePeriodSeconds") or kind == "Namespace"
        )
        return answer if waits and metadata.get("deletionTimestamp") else None

    async def _call(
        self, method: str, path: str, body: Json | None = None, query: dict[str, str] | None = None
    ) -> Json:
        """Make one call within the time limit. A write waits for its turn, and throttling is waited out."""
        if self._before_write and method != "GET":
            await self._before_write()
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                for tries in range(1, THROTTLED_TRIES + 1):
                    response, content = await self._send(method, path, body, query)
                    if response.status != 429 or tries == THROTTLED_TRIES:
                        break
                    # A throttled request was not carried out, so even a write can be sent again.
                    retry_after = response.headers.get("Retry-After", "")
                    await asyncio.sleep(int(retry_after) if retry_after.isdecimal() else 1)
        except TimeoutError as error:
            raise Unavailable(f"{method} {path}: no answer in {TIMEOUT_SECONDS:g} s") from error
        except (aiohttp.ClientError, OSError) as error:
            raise Unavailable(f"{method} {path}: {error}") from error
        return answers.object_of(response.status, content)

    async def _send(
        self, method: str, path: str, body: Json | None, query: dict[str, str] | None
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        async with self._connection.request(method, path, body, query) as response:
            return response, await response.read()
