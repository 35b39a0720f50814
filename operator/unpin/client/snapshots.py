"""Takes checkpoints."""

from collections.abc import Sequence
from contextlib import suppress

from unpin.api.snapshot import Snapshot
from unpin.client.connection import Connection
from unpin.client.errors import ActorError, UnpinError
from unpin.client.reference import SNAPSHOT, Reference, parsed
from unpin.client.specs import named
from unpin.client.waiting import CANNOT_FORK, NOT_ACTED_ON, NotYet, until


async def ready_snapshot(connection: Connection, name: str, deadline: float) -> Snapshot:
    async def look() -> Snapshot:
        snapshot = parsed(Snapshot, await connection.get(SNAPSHOT, name))
        if snapshot.status.holds("Ready"):
            return snapshot
        reason, message = snapshot.status.reason("Ready"), snapshot.status.message("Ready")
        remedy = f"See: kubectl describe snapshots.unpin.dev {name} -n {connection.namespace}"
        if snapshot.spec.actor:
            remedy = f"See: kubectl unpin why {snapshot.spec.actor} -n {connection.namespace}"
        error = ActorError(f"snapshot {name}", reason, message or f"So far, {NOT_ACTED_ON}.", remedy)
        raise error if reason in CANNOT_FORK else NotYet(error)

    return await until(look, deadline)


async def take(reference: Reference, name: str | None, deadline: float) -> str:
    """Take a checkpoint, and return its name. One that was given no name is deleted with its actor."""
    metadata = named(name, after=reference.name) | (
        {} if name else {"ownerReferences": [reference.as_owner()]}
    )
    made = (await reference.connection.create(SNAPSHOT, metadata, {"actor": reference.name}))["metadata"]
    try:
        await ready_snapshot(reference.connection, made["name"], deadline)
    except BaseException:  # or it would be taken later, for nobody
        await give(reference.connection, made["name"], owners=())
        raise
    return str(made["name"])


async def give(connection: Connection, name: str, owners: Sequence[Reference]) -> None:
    """Have a snapshot go with the last of these actors, or at once if there are none."""
    with suppress(UnpinError):  # it then stays, which loses nothing
        if owners:
            metadata = {"ownerReferences": [owner.as_owner() for owner in owners]}
            await connection.patch(SNAPSHOT, name, {"metadata": metadata})
        else:
            await connection.delete(SNAPSHOT, name)
