"""Calls the API server with the caller's rights, through `kubectl proxy`.

It uses aiohttp directly. Importing kubernetes-asyncio would add 38 MiB and 0.3 s of CPU time to a command whose
own imports take 48 MiB and 0.5 s.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, cast

import aiohttp
from yarl import URL

from unpin.api import names
from unpin.api.actor import PausedActor
from unpin.api.model import Json
from unpin.api.pool import WorkerPool
from unpin.api.snapshot import Snapshot
from unpin.core.cluster.objects import Kind, Node, Object, Pod, parse
from unpin.kube.paths import RESOURCES, collection_path, object_path
from unpin.plugin.answers import ANSWER_SECONDS, answer_of
from unpin.plugin.errors import Failure, Refusal, Unreachable
from unpin.plugin.kubectl import Kubectl
from unpin.plugin.output import Progress, warn

FIELD_MANAGER = "kubectl-unpin"
_KINDS: dict[type, Kind] = {
    Node: Kind.NODE,
    Pod: Kind.POD,
    WorkerPool: Kind.POOL,
    PausedActor: Kind.ACTOR,
    Snapshot: Kind.SNAPSHOT,
}


@dataclass(frozen=True)
class Cluster:
    http: aiohttp.ClientSession
    namespace: str  # "" is all of them

    async def call(self, method: str, path: str, body: Json | None = None, **options: Any) -> Json:
        """Make one request, and return its JSON answer. Any other outcome raises a Failure."""
        type_ = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": type_, "Accept": "application/json"} | options.pop("headers", {})
        try:
            async with (
                asyncio.timeout(ANSWER_SECONDS),
                self.http.request(method, url(path), json=body, headers=headers, **options) as response,
            ):
                text = await response.text(errors="replace")
        except (aiohttp.ClientError, OSError) as error:
            raise Unreachable(f"no answer from the API server: {str(error) or 'timed out'}") from None
        return answer_of(response.status, text, path)

    async def read(self, kind: str, name: str, namespace: str | None = None) -> Json:
        return await self.call("GET", object_path(kind, namespace or self.namespace, name))

    async def get[T: Object](self, type_: type[T], name: str, namespace: str | None = None) -> T:
        return parsed(type_, await self.read(_KINDS[type_], name, namespace))

    async def list[T: Object](self, type_: type[T], namespace: str | None = None, **query: str) -> list[T]:
        path = collection_path(_KINDS[type_], self.namespace if namespace is None else namespace)
        found = []
        while True:
            page = await self.call("GET", path, params={"limit": "500"} | query)
            for body in page["items"] or ():
                try:
                    found.append(parsed(type_, body))
                except Failure as error:
                    warn(f"warning: {error}")
            if not page["metadata"].get("continue"):
                return found
            query["continue"] = page["metadata"]["continue"]

    async def create(self, kind: str, metadata: Json, spec: Json, *, dry_run: bool = False) -> Json:
        body = {"apiVersion": RESOURCES[kind].api_version, "kind": kind, "metadata": metadata, "spec": spec}
        query = {"fieldManager": FIELD_MANAGER} | ({"dryRun": "All"} if dry_run else {})
        path = collection_path(kind, metadata.get("namespace", self.namespace))
        return await self.call("POST", path, body, params=query)

    async def patch(self, kind: str, name: str, changes: Json) -> Json:
        path = object_path(kind, self.namespace, name)
        return await self.call("PATCH", path, changes, params={"fieldManager": FIELD_MANAGER})


def url(path: str) -> URL:
    return URL(f"http://localhost{path}", encoded=True)


def parsed[T: Object](type_: type[T], body: Json) -> T:
    try:
        return cast(T, parse(_KINDS[type_], body))
    except (ValueError, LookupError):
        name = body["metadata"]["name"]
        raise Failure(
            f"cannot read {_KINDS[type_]} {name}; is this plugin older than {names.GROUP}?"
        ) from None


async def none_if[T](reading: Awaitable[T], *statuses: HTTPStatus) -> T | None:
    """Return the result of `reading`, or None if the API server answers with one of these statuses."""
    try:
        return await reading
    except Refusal as refusal:
        if refusal.status in statuses:
            return None
        raise


async def if_visible[T](reading: Awaitable[T]) -> T | None:
    """Return the result of `reading`, or None if the object is missing or the caller may not read it."""
    return await none_if(reading, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


async def wait_until[T](
    look: Callable[[Progress], Awaitable[T | None]],
    deadline: float,
    timed_out: str = "timed out, and the request stands",
) -> T:
    """Call `look` until it returns a result, and return that.

    `look` shows what is awaited, and raises if waiting cannot help.
    """
    delay, clock = 0.05, asyncio.get_running_loop().time
    with Progress() as progress:
        while True:
            try:
                if (result := await look(progress)) is not None:
                    return result
            except Unreachable as error:
                progress.show(str(error))
            if clock() >= deadline:
                raise Failure(f"{timed_out}. Last seen: {progress.last}")
            delay = min(delay * 1.2, 1.0)
            await asyncio.sleep(min(delay, deadline - clock()))


def deadline_in(seconds: float) -> float:
    return asyncio.get_running_loop().time() + seconds if seconds else math.inf


@asynccontextmanager
async def connect(kubectl: Kubectl, namespace: str) -> AsyncIterator[Cluster]:
    kubectl.log_in()
    with kubectl.proxy() as socket:
        connector = aiohttp.UnixConnector(socket, limit=16)
        async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as http:
            yield Cluster(http, namespace)
