"""spec.expireAfter: when a paused actor is deleted, and what holds that off."""

from datetime import datetime

from unpin.api.actor import WantedState
from unpin.api.model import seconds
from unpin.core.actor.facts import ActorFacts
from unpin.core.cluster.ids import is_run_of, number_of
from unpin.core.cluster.objects import key_of
from unpin.core.conditions import moment
from unpin.core.plan import Delete, PostEvent
from unpin.core.resume_machine import State, state_of
from unpin.core.settings import SILENT_AFTER
from unpin.core.snapshot import checkpoints

_LOOK_AGAIN_AFTER = 10.0
_LONGEST = 1000 * 365 * 86400  # a date has four digits for its year


def paused_since(facts: ActorFacts) -> datetime | None:
    """Since when the actor has been paused. Any other state, and a revert, start that anew."""
    actor, before = facts.actor, facts.actor.status
    if facts.state is not State.PAUSED:
        return None
    since, paused = facts.status.paused_since, before.condition("Paused")
    was_asked_to_revert = facts.status.revert != before.revert
    if not (since or was_asked_to_revert) and state_of(before) is State.PAUSED and paused and paused.holds:
        if actor.spec.expire_after is None:
            return None  # an older operator paused it, and a write for this alone is not worth while
        since = paused.last_transition_time
    # A backup may bring an old status with it.
    return max(since or moment(facts.now), actor.metadata.creation_timestamp)


def expires_at(facts: ActorFacts) -> datetime | None:
    after, since = facts.actor.spec.expire_after, paused_since(facts)
    return moment(since.timestamp() + min(seconds(after), _LONGEST)) if after and since else None


def in_words(facts: ActorFacts) -> str:
    """The sentence that the Ready condition of a paused actor adds."""
    if (due := expires_at(facts)) is None:
        return ""
    if facts.has_passed(due.timestamp()) and (doubt := _doubt(facts)):
        return f" It has expired, and is kept for now: {doubt}"
    return f" Unless it is resumed, it will be deleted at {due:%Y-%m-%d %H:%M:%S} UTC."


def delete_when_due(facts: ActorFacts) -> None:
    """Delete the actor if its stored status says that it is due, and nothing about it has changed meanwhile."""
    actor, view, due = facts.actor, facts.view, facts.status.expires_at
    # By then the agents and gateways have told a new leader what they know.
    if due is None or not facts.has_passed(max(due.timestamp(), view.synced_at + SILENT_AFTER)):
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
        node for node, id_ in found if is_run_of(metadata.uid, id_) and number_of(id_) > facts.status.runs
    )
    return min(later, default=None)
