"""Who needs a snapshot, and which nodes are known to have it."""

from collections.abc import Sequence

from unpin.api.actor import ActorPhase, PausedActor
from unpin.api.agent import Holding
from unpin.api.reasons import Reason
from unpin.api.snapshot import Copy, CopyState, Snapshot
from unpin.core.cluster.ids import is_own, made_by_a_pause, number_of, run_id, snapshot_id
from unpin.core.cluster.ledger import By
from unpin.core.cluster.objects import Key, Kind, key_of
from unpin.core.cluster.view import View
from unpin.core.snapshot import object_store

_SETTLED = (Reason.PROTECTED, Reason.NOT_ENOUGH_NODES)


def owner_of(view: View, snapshot: Snapshot) -> PausedActor | None:
    reference = snapshot.metadata.controller(Kind.ACTOR) if made_by_a_pause(snapshot) else None
    actor = view.actor(snapshot.metadata.namespace, snapshot.spec.actor or "")
    return actor if actor and reference and actor.metadata.uid == reference.uid else None


def users_of(view: View, snapshot: Snapshot) -> list[PausedActor]:
    """The actors that would resume from it, roll back to it, or are being paused into it."""
    metadata = snapshot.metadata
    users = view.actors(By.USERS_OF_SNAPSHOT, Key(Kind.SNAPSHOT, metadata.namespace, metadata.name))
    # By its status, as its owner can be removed.
    origin = snapshot.status.origin
    source = view.actor(metadata.namespace, origin.actor) if origin else owner_of(view, snapshot)
    if source and (run := source.status.run):
        numbers = (run.number, run.handover.number) if run.handover else (run.number,)
        if any(run_id(source.metadata.uid, number) == snapshot_id(snapshot) for number in numbers):
            users.append(source)
    return [actor for actor in users if not actor.metadata.deleting]


def loading_on(view: View, snapshot: Snapshot) -> set[str]:
    """The nodes where a process takes its pages from it, or is about to."""
    return {
        run.node
        for actor in users_of(view, snapshot)
        if (run := actor.status.run) and actor.status.snapshot == snapshot.metadata.name
        if run.loading or (run.launched and actor.status.phase is ActorPhase.RESUMING)
    }


def is_made_again(view: View, snapshot: Snapshot) -> bool:
    """Whether an actor would replace it if it went. A fork does not replace its origin."""
    return any(is_own(user, snapshot.metadata.name) for user in users_of(view, snapshot))


def kept_for(view: View, snapshot: Snapshot) -> list[PausedActor]:
    """The actors that use it, and the forks that have left it for a snapshot of their own which is not safe
    yet.
    """
    begun = snapshot.status.reason("Ready") == Reason.DELETING
    forks = [] if begun else view.actors(By.FORKS_OF_SNAPSHOT, key_of(snapshot))
    return [*users_of(view, snapshot), *(fork for fork in forks if _may_fall_back(view, fork))]


def _may_fall_back(view: View, fork: PausedActor) -> bool:
    own = view.snapshots(By.SNAPSHOTS_OF_ACTOR, fork.metadata.uid)
    own += filter(
        None, [view.snapshot(fork.metadata.namespace, fork.status.snapshot)]
    )  # its owner can be removed
    return not fork.metadata.deleting and not any(is_settled(view, snapshot) for snapshot in own)


def awaits_recovery(snapshot: Snapshot) -> bool:
    """Whether it was restored without its status, and so stands for no copy."""
    return snapshot.status.reason("Ready") == Reason.RECOVERY_NEEDED


def is_live(view: View, snapshot: Snapshot) -> bool:
    """Whether its copies are still kept. That goes on after its deletion, for as long as an actor needs it."""
    return not snapshot.metadata.deleting or (
        not awaits_recovery(snapshot) and bool(kept_for(view, snapshot))
    )


def successor_of(view: View, snapshot: Snapshot) -> Snapshot | None:
    """Its actor's current snapshot, if that is a later one and nothing needs this one any more."""
    owner = owner_of(view, snapshot)
    if owner is None or users_of(view, snapshot):
        return None
    current = view.snapshot(owner.metadata.namespace, owner.status.snapshot)
    if current is None or not is_own(owner, current.metadata.name):
        return None
    return current if number_of(current.metadata.name) > number_of(snapshot.metadata.name) else None


def was_passed_over(view: View, snapshot: Snapshot) -> bool:
    """Whether its pause was lost before any copy was recorded, and its actor has gone on without it."""
    owner = owner_of(view, snapshot)
    if owner is None or snapshot.status.digest or users_of(view, snapshot):
        return False
    # Number 0 is of no pause: `unpin recover` is making it. And the actor's watch may be behind.
    has_run = 0 < number_of(snapshot.metadata.name) <= owner.status.runs
    return has_run and not view.evidence_for(snapshot.metadata.namespace, snapshot_id(snapshot))


def is_settled(view: View, snapshot: Snapshot) -> bool:
    """Whether it is as safe as the cluster allows."""
    status = snapshot.status
    if object_store.is_stored(status):
        return status.reason("Protected") in _SETTLED
    settled = status.reason("Protected") in (*_SETTLED, Reason.UPLOADING, Reason.UPLOAD_FAILED)
    return settled and any(not view.node(node).leaving for node in verified_on(view, snapshot, status.copies))


def verified_on(view: View, snapshot: Snapshot, copies: Sequence[Copy]) -> list[str]:
    """The nodes of which both the record and the agent say, just now, that they have it."""
    recorded = (copy.node for copy in copies if copy.state is CopyState.VERIFIED)
    reports = (
        (node, view.copy_on(node, snapshot.metadata.namespace, snapshot_id(snapshot))) for node in recorded
    )
    return [node for node, report in reports if report and report.state is Holding.VERIFIED]
