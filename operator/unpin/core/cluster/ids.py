"""How runs and snapshots are named. Every name can be derived again, so every step can be repeated."""

import re
from enum import StrEnum
from typing import NamedTuple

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


class Draft(NamedTuple):
    actor_uid: str
    run_id: str
    number: int


def draft_id(run: str, number: int) -> str:
    return f"{run}-d{number}"


def draft_of(id_: str) -> Draft | None:
    """What the id says, if it is that of a draft."""
    parts = re.fullmatch(r"((.+)-[0-9]+)-d([0-9]+)", id_)
    return parts and Draft(parts[2], parts[1], int(parts[3]))


def made_by_a_pause(snapshot: Snapshot) -> bool:
    owner, name = snapshot.metadata.controller(Kind.ACTOR), snapshot.metadata.name
    return owner is not None and name == f"{owner.name}-{owner.uid[:5]}-{number_of(name)}"


class Occasion(StrEnum):
    """Why the operator takes a Snapshot during a run. The letter is in its name."""

    INTERVAL = "c"  # the pool's checkpointEvery
    RESTART = "r"  # the files that a fresh start takes
    LAST_CHANCE = "l"  # the files of an actor that cannot be paused, on a node that is terminating
    UNSAVED = "u"  # the files of a process that was lost while it should have been paused


class Checkpoint(NamedTuple):
    actor_uid: str
    run: int
    occasion: Occasion
    due: int  # in Unix seconds, for an interval


def checkpoint_name(actor: PausedActor, run: int, occasion: Occasion, due: int | None = None) -> str:
    return f"{snapshot_name(actor, run)}{occasion}{due or ''}"


def checkpoint_of(snapshot: Snapshot) -> Checkpoint | None:
    """What its owner and its name say, if the operator took the Snapshot during a run."""
    owner = snapshot.metadata.controller(Kind.ACTOR)
    prefix, _, suffix = snapshot.metadata.name.rpartition("-")
    if not owner or prefix != f"{owner.name}-{owner.uid[:5]}":
        return None
    parts = re.fullmatch(rf"([0-9]+)([{''.join(Occasion)}])([0-9]*)", suffix)
    return parts and Checkpoint(owner.uid, int(parts[1]), Occasion(parts[2]), int(parts[3] or 0))


def is_run_of(actor_uid: str, id_: str) -> bool:
    """Whether this is the id of one of the actor's runs, and so of the snapshot of its pause."""
    return id_ == run_id(actor_uid, number_of(id_))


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
