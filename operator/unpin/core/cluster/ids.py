"""How runs and snapshots are named. Every name can be derived again, so every step can be repeated."""

from unpin.api.actor import Needs, PausedActor
from unpin.api.agent import Origin
from unpin.api.snapshot import Snapshot, SnapshotStatus
from unpin.core.cluster.objects import Key, Kind


def run_id(actor_uid: str, number: int) -> str:
    return f"{actor_uid}-{number}"


def snapshot_name(actor: PausedActor, number: int) -> str:
    # The UID keeps an actor apart from an earlier one of the same name.
    return f"{actor.metadata.name}-{actor.metadata.uid[:5]}-{number}"


def number_of(name_or_id: str) -> int:
    """The run that a snapshot name or an id comes from, or 0."""
    suffix = name_or_id.rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() else 0


def made_by_a_pause(snapshot: Snapshot) -> bool:
    owner, name = snapshot.metadata.controller(Kind.ACTOR), snapshot.metadata.name
    return owner is not None and name == f"{owner.name}-{owner.uid[:5]}-{number_of(name)}"


def is_own(actor: PausedActor, snapshot: str) -> bool:
    """Whether one of the actor's pauses made that snapshot. A fork begins with one that is not its own."""
    return snapshot == snapshot_name(actor, number_of(snapshot))


def snapshot_id(snapshot: Snapshot) -> str:
    """The id under which agents keep the Snapshot's copies."""
    if snapshot.status.id:
        return snapshot.status.id
    if made_by_a_pause(snapshot) and (owner := snapshot.metadata.controller(Kind.ACTOR)):
        return run_id(owner.uid, number_of(snapshot.metadata.name))
    return applied_id(snapshot)


def applied_id(snapshot: Snapshot) -> str:
    return f"{snapshot.metadata.uid}-s"


def pool_key(actor: PausedActor) -> Key:
    return Key(Kind.POOL, actor.metadata.namespace, actor.spec.pool)


def pool_of(namespace: str, status: SnapshotStatus) -> Key | None:
    return Key(Kind.POOL, namespace, status.origin.pool) if status.origin else None


def origin_pool(snapshot: Snapshot) -> Key | None:
    return pool_of(snapshot.metadata.namespace, snapshot.status)


def needs_of(origin: Origin) -> Needs:
    return Needs(revision=origin.revision, image=origin.image, machine=origin.machine)
