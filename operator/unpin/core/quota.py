"""The cap on a namespace's stored bytes. It stops new actors and Snapshots, and never a pause."""

from unpin.api.reasons import Reason
from unpin.core.conditions import Verdict, sized
from unpin.core.plan import Plan
from unpin.core.view import View

_LOOK_AGAIN_AFTER = 10.0


def bytes_left(view: View, namespace: str) -> int:
    return view.settings.namespace_cap - view.ledger.stored_bytes[namespace]


def refusal(view: View, namespace: str, now: float, plan: Plan, adding: int = 1) -> Verdict | None:
    if bytes_left(view, namespace) >= adding:
        return None
    plan.look_again(now + _LOOK_AGAIN_AFTER)
    message = (
        f"The snapshots of namespace {namespace} would pass their cap of {sized(view.settings.namespace_cap)}. "
        "Delete actors or Snapshots, or ask an administrator to raise --namespace-cap."
    )
    return Verdict(False, Reason.QUOTA_EXCEEDED, message)
