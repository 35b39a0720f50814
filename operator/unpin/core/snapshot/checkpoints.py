"""The Snapshots that are taken during a run: which an actor can go back to, and when the operator's own may go."""

from collections.abc import Iterator
from math import inf

from unpin.api.actor import PausedActor
from unpin.api.model import seconds
from unpin.api.snapshot import Snapshot
from unpin.core.cluster.ids import Checkpoint, Occasion, checkpoint_of, is_own, number_of, pool_key, run_id
from unpin.core.cluster.ledger import By
from unpin.core.cluster.view import View
from unpin.core.snapshot import object_store, usage

_KEPT_FOR_A_PERSON = (Occasion.LAST_CHANCE, Occasion.UNSAVED)


def has_only_files(snapshot: Snapshot) -> bool:
    origin = snapshot.status.origin
    return bool(snapshot.spec.files_only or (origin and origin.files_only))


def taken_at(snapshot: Snapshot) -> float:
    origin = snapshot.status.origin
    return ((origin and origin.taken_at) or snapshot.metadata.creation_timestamp).timestamp()


def interval_of(view: View, snapshot: Snapshot) -> float:
    """The pool's checkpointEvery in seconds, if that is what the Snapshot is taken for, and otherwise 0."""
    if not (checkpoint := checkpoint_of(snapshot)) or checkpoint.occasion is not Occasion.INTERVAL:
        return 0
    actor = view.actor(snapshot.metadata.namespace, snapshot.spec.actor or "")
    pool = view.pool(pool_key(actor)) if actor else None
    return seconds(pool.spec.durability.checkpoint_every or "0s") if pool else 0


def can_be_read(view: View, snapshot: Snapshot) -> bool:
    """Whether a copy can be reached just now. Its Ready condition may still count a node that has gone."""
    status = snapshot.status
    reachable = object_store.is_stored(status) or bool(usage.verified_on(view, snapshot, status.copies))
    return status.holds("Ready") and reachable


def newest(view: View, actor: PausedActor, run: int, *, with_memory: bool) -> Snapshot | None:
    """The last snapshot of that run that can be read, whoever took it."""
    taken = view.snapshots(By.SNAPSHOTS_OF_RUN, (actor.metadata.namespace, run_id(actor.metadata.uid, run)))
    usable = (each for each in taken if not each.metadata.deleting and can_be_read(view, each))
    fitting = (each for each in usable if not (with_memory and has_only_files(each)))
    return max(fitting, key=lambda each: (taken_at(each), each.metadata.name), default=None)


def is_needless(view: View, snapshot: Snapshot) -> bool:
    """Whether it is one of the operator's checkpoints, and is replaced or can no longer be taken."""
    if not (checkpoint := checkpoint_of(snapshot)):
        return False
    owner = view.actor(snapshot.metadata.namespace, snapshot.spec.actor or "")
    if not owner or owner.metadata.uid != checkpoint.actor_uid or usage.users_of(view, snapshot):
        return False
    if not snapshot.status.digest:
        run = owner.status.run
        return checkpoint.run <= owner.status.runs and not (run and run.number == checkpoint.run)
    return any(_is_as_safe(view, later, snapshot) for later in _successors(view, owner, snapshot, checkpoint))


def _successors(
    view: View, owner: PausedActor, snapshot: Snapshot, checkpoint: Checkpoint
) -> Iterator[Snapshot]:
    """The actor's later snapshots that make this one needless, once they are safe."""
    position, for_a_person = (checkpoint.run, taken_at(snapshot)), checkpoint.occasion in _KEPT_FOR_A_PERSON
    current = view.snapshot(owner.metadata.namespace, owner.status.snapshot)
    if current and is_own(owner, current.metadata.name):
        number = number_of(current.metadata.name)
        # The files of a run that was lost are in no later pause.
        if number == checkpoint.run or (position < (number, inf) and not for_a_person):
            yield current
    for other in view.snapshots(By.CHECKPOINTS_OF_ACTOR, owner.metadata.uid):
        theirs = checkpoint_of(other)
        if not theirs or other.metadata.deleting or (theirs.run, taken_at(other)) <= position:
            continue
        if (theirs.occasion in _KEPT_FOR_A_PERSON) == for_a_person:
            yield other


def _is_as_safe(view: View, later: Snapshot, earlier: Snapshot) -> bool:
    """Whether nothing is risked by keeping only the later one. So checkpoints do not pile up while copying fails."""
    uploading = later.status.object_store and not object_store.is_stored(later.status)
    if uploading and object_store.is_stored(earlier.status):
        return False
    return usage.is_settled(view, later) or (can_be_read(view, later) and not usage.is_settled(view, earlier))
