"""The Kubernetes Events that a change of an actor's status causes."""

from unpin.api.reasons import Reason
from unpin.core.actor.facts import ActorFacts
from unpin.core.plan import (
    PostEvent,
)

_ORDINARY = {Reason.RUNNING, Reason.PAUSED, Reason.SNAPSHOT_MIGRATING, Reason.WORKERS_STARTING}
_PASSING = {Reason.PAUSING, Reason.STARTING, Reason.RESTORING, Reason.SAVING_FILES, Reason.REVERTING}


def post(facts: ActorFacts) -> None:
    old, new = facts.actor.status, facts.status
    reason = new.reason("Ready")
    if reason != old.reason("Ready") and reason not in _PASSING:
        message = new.message("Paused" if reason == Reason.PAUSED else "Ready")
        facts.plan.add(PostEvent(facts.actor, reason, message, warning=reason not in _ORDINARY))
    outcome = new.reason("Reverted")
    if outcome in (Reason.REVERTED, Reason.REVERT_REFUSED) and new.revert != old.revert:
        refused = outcome == Reason.REVERT_REFUSED
        facts.plan.add(PostEvent(facts.actor, outcome, new.message("Reverted"), warning=refused))
    unasked = new.holds("RolledBack") and new.reason("RolledBack") != Reason.REVERTED
    if unasked and new.message("RolledBack") != old.message("RolledBack"):
        facts.plan.add(PostEvent(facts.actor, "RolledBack", new.message("RolledBack"), warning=True))
    if new.reason("Paused") == Reason.CHECKPOINT_FAILED != old.reason("Paused"):
        facts.plan.add(PostEvent(facts.actor, Reason.CHECKPOINT_FAILED, new.message("Paused"), warning=True))
