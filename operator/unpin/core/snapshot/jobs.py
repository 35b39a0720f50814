"""Follows one job of an agent, such as an upload, from its record to its end."""

from collections.abc import Sequence
from typing import NamedTuple

from unpin.api.agent import JobKind, JobState
from unpin.api.snapshot import Errand
from unpin.core.cluster.inventory import Address
from unpin.core.cluster.view import View
from unpin.core.conditions import MAX_MESSAGE, moment
from unpin.core.plan import Plan
from unpin.core.settings import backoff

_LONGEST_WAIT = 60.0


class Progress(NamedTuple):
    errand: Errand | None
    done: bool = False
    send: bool = False  # once the errand is recorded


def pursue(
    view: View,
    address: Address,
    kind: JobKind,
    errand: Errand | None,
    nodes: Sequence[str],
    now: float,
    plan: Plan,
) -> Progress:
    """`nodes` can do it, and are connected. Each try goes to the next of them."""
    if errand and errand.node in nodes:
        job = view.job_on(errand.node, address)
        if job is None or (job.kind, job.attempt) != (kind, errand.attempt):
            return Progress(errand, send=True)
        if job.state is not JobState.FAILED:
            return Progress(errand, done=job.state is JobState.DONE)
        errand = errand.but(message=job.message[:MAX_MESSAGE])
        if now < (due := errand.since.timestamp() + backoff(errand.attempt, 1, _LONGEST_WAIT)):
            plan.look_again(due)
            return Progress(errand)
    if not nodes:
        return Progress(errand)
    tries = errand.attempt if errand else 0
    node = nodes[tries % len(nodes)]
    earlier = view.job_on(node, address)  # its outcome must not pass for that of the new try
    attempt = max(tries, earlier.attempt if earlier else 0) + 1
    message = errand.message if errand else None
    return Progress(Errand(node=node, attempt=attempt, since=moment(now), message=message), send=True)
