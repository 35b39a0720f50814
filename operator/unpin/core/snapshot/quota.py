"""The cap on a namespace's stored bytes. It stops new actors and Snapshots, and never a pause."""

from itertools import islice

from unpin.api.actor import PausedActor
from unpin.api.reasons import Reason
from unpin.api.snapshot import Snapshot
from unpin.core.cluster.ledger import By
from unpin.core.cluster.objects import Key, key_of
from unpin.core.cluster.view import View
from unpin.core.conditions import Verdict, sized
from unpin.core.plan import Plan

# A snapshot counts only once it is taken, so any number that began together would all fit.
TAKEN_AT_ONCE = 4
# An actor has its snapshot, the one before it, and the last that reached an object store. More are kept only
# by a tenant's own doing, and each further pause would add one.
MOST_PAUSES_KEPT = 3

_LOOK_AGAIN_AFTER = 10.0


def bytes_left(view: View, namespace: str) -> int:
    return view.settings.namespace_cap - view.ledger.stored_bytes[namespace] - view.unclaimed.bytes[namespace]


def is_full(view: View, namespace: str) -> bool:
    return bytes_left(view, namespace) <= 0


def refusal(view: View, namespace: str, now: float, plan: Plan, adding: int = 1) -> Verdict | None:
    if bytes_left(view, namespace) >= adding:
        return None
    plan.look_again(now + _LOOK_AGAIN_AFTER)
    message = (
        f"The snapshots of namespace {namespace} would pass their cap of {sized(view.settings.namespace_cap)}. "
        "Delete actors or Snapshots, or ask an administrator to raise --namespace-cap."
    )
    return Verdict(False, Reason.QUOTA_EXCEEDED, message)


def applies_to(view: View, actor: PausedActor, runs: int) -> bool:
    return not runs or len(view.ledger.find(By.PAUSES_OF_ACTOR, actor.metadata.uid)) > MOST_PAUSES_KEPT


def first_in_line(view: View, namespace: str) -> list[Key]:
    return list(islice(view.ledger.find(By.SNAPSHOTS_IN_LINE, namespace), TAKEN_AT_ONCE))


def wait_for_turn(view: View, snapshot: Snapshot) -> Verdict | None:
    metadata = snapshot.metadata
    if (
        snapshot.status.taking
        or metadata.deleting
        or key_of(snapshot) in first_in_line(view, metadata.namespace)
    ):
        return None
    message = f"Waiting for its turn: a namespace's Snapshots are taken {TAKEN_AT_ONCE} at a time."
    return Verdict(False, Reason.QUEUED, message)
