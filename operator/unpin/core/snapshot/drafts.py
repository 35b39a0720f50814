"""Where the drafts of live drains are, and which of them are of no more use. No safety relies on a draft."""

from collections.abc import Iterable, Iterator

from unpin.api.actor import ActorPhase, PausedActor
from unpin.api.agent import JobState
from unpin.api.reasons import Reason
from unpin.api.snapshot import Snapshot, SnapshotStatus
from unpin.core.cluster.ids import Draft, draft_of, run_id
from unpin.core.cluster.inventory import Address
from unpin.core.cluster.ledger import By
from unpin.core.cluster.view import View
from unpin.core.snapshot import usage


def is_on(view: View, node: str, actor_uid: str, run: str) -> bool:
    """Whether the node's agent reports a draft of that run just now."""
    cached = view.inventories[node].cached.get(actor_uid, ()) if view.node(node).connected else ()
    return any((draft := draft_of(id_)) and draft.run_id == run for _, id_ in cached)


def holders(view: View, actor_uid: str, run: str) -> list[str]:
    return [node for node in view.nodes if is_on(view, node, actor_uid, run)]


def has_most_of(view: View, node: str, status: SnapshotStatus) -> bool:
    """Whether the node has a draft of the run that the snapshot was taken from."""
    origin = status.origin
    return origin is not None and is_on(view, node, origin.actor_uid, origin.run or status.id or "")


def targets_of_users(view: View, snapshot: Snapshot) -> set[str]:
    """The nodes to which the actors that run from this snapshot are being copied."""
    runs = (actor.status.run for actor in usage.users_of(view, snapshot))
    return {run.pre_copy.node for run in runs if run and run.pre_copy and run.pre_copy.node}


def bytes_left(actors: Iterable[PausedActor]) -> int:
    """What the present rounds of these actors have yet to copy."""
    runs = (actor.status.run for actor in actors if actor.status.phase is ActorPhase.RUNNING)
    return sum(run.pre_copy.bytes_left for run in runs if run and run.pre_copy)


def abandoned(view: View, actor_uid: str) -> Iterator[tuple[str, Address]]:
    """The actor's drafts that no round and no pause will use, each with its node.

    A finished draft outlives its run, as the base for the transfer of the pause. Its agent drops it after that.
    """
    actor = next(iter(view.actors(By.ACTOR_WITH_DRAFTS, actor_uid)), None)
    for node, inventory in view.inventories.items():
        if not view.node(node).connected:
            continue
        working = [address for address, job in inventory.jobs.items() if job.state is JobState.WORKING]
        for address in dict.fromkeys([*working, *inventory.cached.get(actor_uid, ())]):
            draft = draft_of(address[1])
            if draft and draft.actor_uid == actor_uid:
                is_wanted = _is_awaited if address in working else _is_a_base
                if not is_wanted(actor, draft, node):
                    yield node, address


def _is_awaited(actor: PausedActor | None, draft: Draft, node: str) -> bool:
    """Whether the round that is under way needs this job."""
    run = actor.status.run if actor and actor.status.phase is ActorPhase.RUNNING else None
    if not (run and run.pre_copy and draft.run_id == run_id(draft.actor_uid, run.number)):
        return False
    return draft.number >= (run.drafts or 0) and node in (run.node, run.pre_copy.node)


def _is_a_base(actor: PausedActor | None, draft: Draft, node: str) -> bool:
    """Whether a later round, a pause or its transfer may build on this finished draft."""
    if not (actor and (run := actor.status.run) and draft.run_id == run_id(draft.actor_uid, run.number)):
        return True
    if run.pre_copy:
        return run.pre_copy.node is None or node in (run.node, run.pre_copy.node)
    return (
        actor.status.phase is ActorPhase.PAUSING or actor.status.reason("Paused") == Reason.CHECKPOINT_FAILED
    )
