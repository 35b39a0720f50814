"""How runs and snapshots are named. Every name can be derived again, so every step can be repeated."""

from unpin.api.actor import Needs, PausedActor
from unpin.api.agent import Origin
from unpin.api.snapshot import Snapshot
from unpin.core.objects import Key, Kind


def run_id(actor_uid: str, number: int) -> str:
    return f"{actor_uid}-{number}"


def snapshot_name(actor: PausedActor, number: int) -> str:
    # The UID keeps an actor apart from an earlier one of the same name.
    return f"{actor.metadata.name}-{actor.metadata.uid[:5]}-{number}"


def number_of(name_or_id: str) -> int:
    """The run that a snapshot name or an id comes from, or 0."""
    suffix = name_or_id.rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() else 0


def snapshot_id(snapshot: Snapshot) -> str | None:
    """None for a Snapshot that no pause made."""
    owner = snapshot.metadata.controller(Kind.ACTOR)
    number = number_of(snapshot.metadata.name)
    if owner and snapshot.metadata.name == f"{owner.name}-{owner.uid[:5]}-{number}":
        return snapshot.status.id or run_id(owner.uid, number)
    return snapshot.status.id


def pool_key(actor: PausedActor) -> Key:
    return Key(Kind.POOL, actor.metadata.namespace, actor.spec.pool)


def origin_pool(snapshot: Snapshot) -> Key | None:
    origin = snapshot.status.origin
    return Key(Kind.POOL, snapshot.metadata.namespace, origin.pool) if origin else None


def needs_of(origin: Origin) -> Needs:
    return Needs(revision=origin.revision, image=origin.image, machine=origin.machine)
