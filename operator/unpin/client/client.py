"""The client itself, which makes and finds the actors of one namespace."""

import asyncio
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Literal, Self

import aiohttp

from unpin.api.model import Json
from unpin.client import snapshots, specs
from unpin.client.actor import AsyncActor
from unpin.client.connection import Connection
from unpin.client.errors import NotFound, UnpinError
from unpin.client.reference import ACTOR, SNAPSHOT, Reference
from unpin.client.specs import Env, State
from unpin.client.urls import parse_gateway
from unpin.client.waiting import WAIT_SECONDS, deadline_in, seconds_until


class AsyncClient:
    """The actors of one namespace. It logs in at its first use. Close it, or use it in `async with`.

    With no arguments it uses KUBECONFIG, a pod's service account or ~/.kube/config, and the namespace given there.
    `gateway` is a URL whose domain has a wildcard name that leads to the gateway; the default is UNPIN_GATEWAY.
    `wake_timeout` is for how long a command or a file operation waits until its actor runs.
    """

    def __init__(
        self,
        namespace: str | None = None,
        *,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        gateway: str | None = None,
        wake_timeout: float | None = WAIT_SECONDS,
    ) -> None:
        gateway = gateway or os.environ.get("UNPIN_GATEWAY")
        self._gateway = parse_gateway(gateway) if gateway else None
        self._choices = os.fspath(kubeconfig) if kubeconfig else None, context, namespace
        self._wake_timeout = wake_timeout
        self._connection: Connection | None = None
        self._connecting = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the connections, which kills the commands that are not jobs. The actors stay."""
        if self._connection:
            await self._connection.http.close()

    async def create(
        self,
        name: str | None = None,
        *,
        pool: str | None = None,
        from_snapshot: str | None = None,
        state: State = "Running",
        env: Env | None = None,
        token: str | None = None,
        expire_after: str | None = None,
        on_worker_loss: Literal["RollBack", "Hold", "Restart"] | None = None,
        labels: Mapping[str, str] | None = None,
        wait: bool = True,
        timeout: float | None = WAIT_SECONDS,
    ) -> AsyncActor:
        """Create an actor, and wait until it is ready. With no name, one is made up.

        With `from_snapshot` it is a fork of that Snapshot, by default in the pool that the Snapshot comes from.
        Only the hash of `token` goes to the cluster. If the wait fails, the actor stays, and the error has its name.
        """
        connection, deadline = await self._connect(), deadline_in(timeout)
        if from_snapshot and (wait or not pool):
            origin = (await snapshots.ready_snapshot(connection, from_snapshot, deadline)).status.origin
            if origin is None:
                raise UnpinError(f"snapshot {from_snapshot} was adopted, and no actor can start from it")
            pool = pool or origin.pool
        if not pool:
            raise TypeError("create needs a pool, or a snapshot to start from")
        spec = {
            "pool": pool,
            "state": state,
            "fromSnapshot": from_snapshot,
            "env": specs.variables_of(env) if env else None,
            "tokenSha256": None if token is None else specs.hash_of(token),
            "expireAfter": expire_after,
            "onWorkerLoss": on_worker_loss,
        }
        metadata = specs.named(name, after=pool) | {"labels": dict(labels or {})}
        body = await connection.create(
            ACTOR, metadata, {key: value for key, value in spec.items() if value is not None}
        )
        if wait and state != "Paused":
            await AsyncActor(replace(self._reference(connection, body), is_new=True)).wait(
                seconds_until(deadline)
            )
        return self._actor(connection, body, token)

    async def get(self, name: str, *, token: str | None = None) -> AsyncActor:
        """Find an actor. `token` is only for its `url`."""
        connection = await self._connect()
        return self._actor(connection, await connection.get(ACTOR, name), token)

    async def actors(self, selector: str = "") -> list[AsyncActor]:
        """List the actors, or those whose labels match a selector such as `team=red`."""
        connection = await self._connect()
        return [self._actor(connection, body, None) for body in await connection.list(ACTOR, selector)]

    async def delete_snapshot(self, name: str) -> None:
        """Delete a Snapshot, once no fork needs it. This does not wait, and it is no error if there is none."""
        with suppress(NotFound):
            await (await self._connect()).delete(SNAPSHOT, name)

    def _actor(self, connection: Connection, body: Json, token: str | None) -> AsyncActor:
        return AsyncActor(self._reference(connection, body), self._gateway, token)

    def _reference(self, connection: Connection, body: Json) -> Reference:
        return Reference(connection, body["metadata"]["name"], body["metadata"]["uid"], self._wake_timeout)

    async def _connect(self) -> Connection:
        from unpin.client.login import (
            log_in,
        )  # the plugin imports this package, and has no use for its library

        async with self._connecting:
            if self._connection is None:
                log_in_again = partial(log_in, *self._choices)
                login = await log_in_again()
                # Each call keeps a connection, so a limit on them could make one wait for another.
                connector = aiohttp.TCPConnector(limit=0)
                http = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
                self._connection = Connection(http, login, log_in_again)
            return self._connection
