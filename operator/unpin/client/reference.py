"""Reads and changes one actor's object."""

from collections.abc import Callable
from dataclasses import dataclass

from pydantic import ValidationError

from unpin.api.actor import PausedActor
from unpin.api.model import Json, Model
from unpin.api.names import API_VERSION
from unpin.client.connection import Connection
from unpin.client.errors import Conflict, NotFound, UnpinError
from unpin.client.waiting import WAIT_SECONDS

ACTOR, SNAPSHOT = "PausedActor", "Snapshot"
_CONFLICT_TRIES = 10


def parsed[T: Model](type_: type[T], body: Json) -> T:
    try:
        return type_.model_validate(body)
    except ValidationError:
        name = body["metadata"]["name"]
        raise UnpinError(
            f"cannot read {type_.__name__} {name}; is this client older than the operator?"
        ) from None


@dataclass(frozen=True)
class Reference:
    """One actor, and never a later one of the same name."""

    connection: Connection
    name: str
    uid: str
    wake_timeout: float | None = WAIT_SECONDS  # for how long a call waits until the actor runs
    is_new: bool = False  # only for the wait in `create`

    async def read(self) -> PausedActor:
        actor = parsed(PausedActor, await self.connection.get(ACTOR, self.name))
        if actor.metadata.uid != self.uid:
            raise NotFound(f"actor {self.name} has been deleted, and another has its name")
        return actor

    async def change(self, spec_for: Callable[[PausedActor], Json]) -> PausedActor:
        """Patch the spec with what follows from the actor as it is, and return the actor as it was."""
        tries = 0
        while True:
            actor, tries = await self.read(), tries + 1
            changes = {
                "metadata": {"resourceVersion": str(actor.metadata.resource_version)},
                "spec": spec_for(actor),
            }
            try:
                await self.connection.patch(ACTOR, self.name, changes)
            except Conflict:
                if tries == _CONFLICT_TRIES:
                    raise
            else:
                return actor

    def as_owner(self) -> Json:
        return {"apiVersion": API_VERSION, "kind": ACTOR, "name": self.name, "uid": self.uid}
