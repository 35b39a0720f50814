"""What a reconcile needs from outside the process. The simulator stands in for exactly this."""

from collections.abc import AsyncIterator
from typing import Protocol

from unpin.api.agent import Envelope, Report
from unpin.api.model import Json
from unpin.api.object_store import ObjectStore, StoreAccess
from unpin.api.pool import WorkerPool


class Api(Protocol):
    async def get(self, kind: str, namespace: str, name: str) -> Json: ...

    def pages(
        self, kind: str, namespace: str = "", selector: str = ""
    ) -> AsyncIterator[tuple[list[Json], int]]: ...

    async def create(self, kind: str, namespace: str, body: Json) -> Json: ...

    async def replace_status(self, kind: str, namespace: str, name: str, body: Json) -> Json: ...

    async def patch(self, kind: str, namespace: str, name: str, merge_patch: Json) -> Json: ...

    async def delete(
        self,
        kind: str,
        namespace: str,
        name: str,
        uid: str | None = None,
        grace: int | None = None,
        version: int | None = None,
    ) -> Json | None: ...


class Agents(Protocol):
    async def send(self, host: str, envelope: Envelope) -> Report: ...


class Install(Protocol):
    async def guard_owner(self) -> Json: ...

    async def provide_idle_program(self, pool: WorkerPool) -> None: ...

    async def store_access(self, namespace: str, store: ObjectStore) -> StoreAccess:
        """Read a store's Secret. Raise NotFound if there is none, and Rejected if it is refused."""
