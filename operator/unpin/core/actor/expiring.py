"""spec.expireAfter: when a paused actor is deleted, and what holds that off."""

from unpin.api.actor import Expiry, WantedState
from unpin.api.model import seconds
from unpin.core.actor.facts import ActorFacts
from unpin.core.cluster.ids import number_of, run_id
from unpin.core.cluster.objects import key_of
from unpin.core.conditions import moment
from unpin.core.plan import Delete, PostEvent
from unpin.core.resume_machine import State, state_of
from unpin.core.settings import SILENT_AFTER
from unpin.core.snapshot import checkpoints

_LOOK_AGAIN_AFTER = 10.0
_LONGEST = 1000 * 365 * 86400  # a date has four digits for its year


def expiry(facts: ActorFacts) -> Expiry | None:
    """Since when the actor has been paused, and when it is due. Any other state, and a revert, start that anew."""
    after, before = facts.actor.spec.expire_after, facts.actor.status
    if after is None or facts.state is not State.PAUSED:
        return None
    is_unchanged = state_of(before) is State.PAUSED and before.revert == facts.status.revert
    paused = before.condition("Paused")
    if is_unchanged and before.expiry:
        since = before.expiry.paused_since
    elif is_unchanged and paused and paused.holds:
        since = paused.last_transition_time  # the field has just been set
    else:
        since = moment(facts.now)
    since = max(since, facts.actor.metadata.creation_timestamp)  # a backup may bring an old status with it
    return Expiry(paused_since=since, at=moment(since.timestamp() + min(seconds(after), _LONGEST)))


def in_words(facts: ActorFacts) -> str:
    """The sentence that the Ready condition of a paused actor adds."""
    if (due := expiry(facts)) is None:
        return ""
    if facts.has_passed(due.at.timestamp()) and (doubt := _doubt(facts)):
        return f" It has expired, and is kept for now: {doubt}"
    return f" Unless it is resumed, it will be deleted at {due.at:%Y-%m-%d %H:%M:%S} UTC."


def delete_when_due(facts: ActorFacts) -> None:
    """Delete the actor if its stored status says that it is due, and nothing about it has changed meanwhile."""
    actor, view, due = facts.actor, facts.view, facts.status.expiry
    # By then the agents and gateways have told a new leader what they know.
    if due is None or not facts.has_passed(max(due.at.timestamp(), view.synced_at + SILENT_AFTER)):
        return
    if _doubt(facts):
        facts.plan.look_again(facts.now + _LOOK_AGAIN_AFTER)
    elif facts.status == actor.status:
        message = f"Deleted, as it was paused for spec.expireAfter, {actor.spec.expire_after}."
        facts.plan.add(Delete(actor, if_unchanged=True), PostEvent(actor, "Expired", message))


def _may_be_requested(facts: ActorFacts) -> bool:
    """Whether a gateway that the operator does not hear may hold a request for the actor."""
    serving = (pod for pod in facts.view.gateway_pods() if pod.ready and not pod.metadata.deleting)
    unheard = any(pod.metadata.uid not in facts.view.requests.reports for pod in serving)
    return unheard and facts.actor.spec.state is WantedState.AUTO


def _doubt(facts: ActorFacts) -> str:
    """Why the actor may not be as idle as its status says, and what to do about it."""
    by_hand = "To let it go, delete it."
    if _may_be_requested(facts):
        return f"a gateway that does not answer the operator may hold a request for it. {by_hand}"
    if node := _node_with_later_state(facts):
        return f"node {node} has state of it that is newer than this status, as after a restore. {by_hand}"
    snapshot = facts.snapshot
    if facts.status.runs and snapshot and not checkpoints.can_be_read(facts.view, snapshot):
        return f"no node that answers confirms that snapshot {snapshot.metadata.name} is its last. {by_hand}"
    return ""


def _node_with_later_state(facts: ActorFacts) -> str | None:
    view, metadata = facts.view, facts.actor.metadata
    found = [(node, report.id) for node, report in view.runs_of(key_of(facts.actor))]
    for node, inventory in view.inventories.items():
        found += ((node, id_) for id_ in inventory.pauses.get((metadata.namespace, metadata.name), ()))
    later = (
        node
        for node, id_ in found
        if id_ == run_id(metadata.uid, number_of(id_)) and number_of(id_) > facts.status.runs
    )
    return min(later, default=None)
