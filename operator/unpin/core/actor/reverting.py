"""spec.revertTo: when a revert is taken up, waits or is refused, and the event that carries it out.

Nothing of the actor is touched until its Snapshot is known to be usable, and the status has recorded that.
A refusal is final, so that no actor goes back by surprise when the cause is mended weeks later.
"""

from unpin.api.actor import PausedActor, Revert, RevertState
from unpin.api.reasons import Reason
from unpin.api.snapshot import Snapshot
from unpin.core.actor import history
from unpin.core.actor.facts import ActorFacts
from unpin.core.actor.step import Step
from unpin.core.cluster.ids import needs_of
from unpin.core.cluster.ledger import By
from unpin.core.cluster.objects import Key, Kind, key_of
from unpin.core.conditions import MAX_MESSAGE, Verdict
from unpin.core.plan import Confirm
from unpin.core.pool import placement
from unpin.core.resume_machine import Event, State
from unpin.core.snapshot import checkpoints

_LOOK_AGAIN_AFTER = 5.0  # not all that a revert waits for wakes its actor
_PAST_HOPE = (Reason.SNAPSHOT_LOST, Reason.SNAPSHOT_DAMAGED, Reason.RECOVERY_NEEDED, Reason.DELETING)
_UNASKED = (
    "It was set before this actor's status knew of it, as on an actor that is new or was restored from a backup. "
    "To go back all the same, change spec.retry. A new actor starts from a Snapshot with spec.fromSnapshot."
)


def take_up(facts: ActorFacts) -> None:
    """Bring status.revert up to date with the spec and the Snapshot. Call it before the machine runs."""
    spec, before = facts.actor.spec, facts.status.revert
    revert = before if facts.is_reverting else _as_asked(facts.actor, before, facts.retry_changed)
    if revert and revert.state in (RevertState.WAITING, RevertState.STOPPING):
        revert = _checked(facts, revert)
    # A retry is spent on the revert. Were it to release a Lost actor as well, a refusal would lose state.
    facts.status = facts.status.but(revert=revert, retry=spec.retry if spec.revert_to else facts.status.retry)


def _as_asked(actor: PausedActor, last: Revert | None, retry_changed: bool) -> Revert | None:
    if (wanted := actor.spec.revert_to) is None:
        return None
    if last and last.to == wanted and not retry_changed:
        return last
    revert = Revert(to=wanted, state=RevertState.WAITING, generation=actor.metadata.generation)
    # The second is the work of an older operator, which drops the record of a revert that is done.
    was_there = not actor.status.conditions or actor.status.observed_generation == actor.metadata.generation
    return revert.but(state=RevertState.REFUSED, message=_UNASKED) if was_there and not last else revert


def _checked(facts: ActorFacts, revert: Revert) -> Revert:
    snapshot = facts.view.snapshot(facts.namespace, revert.to)
    if refusal := _refusal(facts, revert, snapshot):
        facts.plan.add(Confirm(Key(Kind.SNAPSHOT, facts.namespace, revert.to), snapshot))  # it may be new
        return revert.but(state=RevertState.REFUSED, message=refusal[:MAX_MESSAGE])
    if revert.state is RevertState.WAITING and snapshot and (awaited := _awaited(facts, snapshot)):
        facts.plan.look_again(facts.now + _LOOK_AGAIN_AFTER)
        return revert.but(message=awaited[:MAX_MESSAGE])
    return revert.but(state=RevertState.STOPPING, message=None)


def _refusal(facts: ActorFacts, revert: Revert, snapshot: Snapshot | None) -> str:
    """Why the actor cannot go back to the Snapshot, and what to do about it."""
    name, actor, other = revert.to, facts.actor, "Name another in spec.revertTo."
    if snapshot is None:
        return f"There is no Snapshot {name} in namespace {facts.namespace}. {other}"
    if snapshot.status.reason("Ready") in _PAST_HOPE:
        return f"Snapshot {name} cannot be used. {other} Cause: {snapshot.status.message('Ready')}"
    if revert.state is RevertState.STOPPING:
        return ""  # the rest was checked, and the process may have been ended since
    if snapshot.metadata.deleting and name != facts.status.snapshot:
        return f"Snapshot {name} is being deleted. {other}"
    if snapshot.spec.source:
        return f"Snapshot {name} is adopted from another runtime, so no worker can restore it. {other}"
    if snapshot.spec.actor != actor.metadata.name and name != actor.spec.from_snapshot:
        return (
            f"Snapshot {name} is of actor {snapshot.spec.actor}. Name one of this actor in spec.revertTo, or "
            "fork that one with spec.fromSnapshot."
        )
    origin, takes_files = (
        snapshot.status.origin,
        checkpoints.has_only_files(snapshot) or facts.restart_changed,
    )
    if facts.pool is None or origin is None or takes_files:
        return ""
    if misfit := placement.incompatibility(facts.view, facts.pool, needs_of(origin)):
        return (
            f"Snapshot {name} cannot be restored. {misfit.message.removesuffix(placement.OR_RESTART)}Then change "
            "spec.retry. To take only its files, change spec.retry and spec.restart together."
        )
    return ""


def _awaited(facts: ActorFacts, snapshot: Snapshot) -> str:
    """What the revert must wait for, if anything."""
    view, name = facts.view, snapshot.metadata.name
    if not (snapshot.status.origin and checkpoints.can_be_read(view, snapshot)):
        cause = "" if snapshot.status.holds("Ready") else snapshot.status.message("Ready")
        return f"Waiting for Snapshot {name}: {cause or 'Looking for its copies.'}"
    if facts.pool is None:
        return f"Waiting for WorkerPool {facts.actor.spec.pool}, which does not exist. Apply it."
    # A checkpoint that was asked for first is meant to have the state that the revert drops.
    in_line = view.ledger.find(By.SNAPSHOTS_IN_LINE, facts.namespace)
    for other in view.snapshots(By.SNAPSHOTS_TO_TAKE, key_of(facts.actor)):
        if key_of(other) in in_line and not other.metadata.controller(Kind.ACTOR):
            return f"Waiting until Snapshot {other.metadata.name} has been taken."
    return ""


def reverted(facts: ActorFacts) -> Step | None:
    """Go back to the Snapshot. Call it only when the actor has no process."""
    revert = facts.status.revert
    if revert is None or not facts.is_reverting or (facts.state is State.HELD and facts.left_a_snapshot()):
        return None
    snapshot = facts.view.snapshot(facts.namespace, revert.to)
    status = facts.status.but(
        run=None,
        snapshot=revert.to,
        files_only=None,
        setback=None,
        interrupted=None,
        paused_since=None,
        revert=revert.but(state=RevertState.DONE),
    )
    files_only = snapshot is not None and checkpoints.has_only_files(snapshot)
    verdict = history.went_back(facts, Reason.REVERTED, "spec.revertTo asked for it", revert.to, files_only)
    return Step(Event.REVERTED, status, verdict)


def verdict(facts: ActorFacts) -> Verdict | None:
    """The condition Reverted, which the actor has only while a revert is asked for or under way."""
    revert, wanted = facts.status.revert, facts.actor.spec.revert_to
    if revert and revert.state is RevertState.STOPPING:
        return Verdict(False, Reason.REVERTING, f"Ending the process, to go back to Snapshot {revert.to}.")
    if revert is None or wanted is None:
        return None
    if revert.to != wanted:  # an earlier one has just ended
        return Verdict(False, Reason.REVERTING, f"Snapshot {wanted} is next.")
    if revert.state is RevertState.WAITING:
        message = f"The actor is unchanged so far. To call this off, remove spec.revertTo. {revert.message}"
        return Verdict(False, Reason.REVERTING, message)
    if revert.state is RevertState.REFUSED:
        message = f"spec.revertTo was not acted on. {revert.message}"
        return Verdict(False, Reason.REVERT_REFUSED, message)
    return Verdict(True, Reason.REVERTED, f"The actor went back to Snapshot {revert.to}.")
