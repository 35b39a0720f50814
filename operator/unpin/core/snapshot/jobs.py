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
    record: Errand | None
    done: bool = False
    send: bool = False  # send the command, once the record is written


def has_failed(view: View, address: Address, job_record: Errand) -> bool:
    """Whether the agent reports that the recorded try has failed."""
    job = view.job_on(job_record.node, address)
    return job is not None and (job.attempt, job.state) == (job_record.attempt, JobState.FAILED)


def follow(
    view: View,
    address: Address,
    kind: JobKind,
    job_record: Errand | None,
    nodes: Sequence[str],
    now: float,
    plan: Plan,
    least_wait: float = 0,
) -> Progress:
    """Move the job on by one step. `nodes` can do it and are connected, and each try goes to the next of them."""
    if job_record and job_record.node in nodes:
        job = view.job_on(job_record.node, address)
        if job is None or (job.kind, job.attempt) != (kind, job_record.attempt):
            return Progress(job_record, send=True)
        if job.state is not JobState.FAILED:
            return Progress(job_record, done=job.state is JobState.DONE)
        job_record = job_record.but(message=job.message[:MAX_MESSAGE])
        wait = max(least_wait, backoff(job_record.attempt, 1, _LONGEST_WAIT))
        if now < (due := job_record.since.timestamp() + wait):
            plan.look_again(due)
            return Progress(job_record)
    if not nodes:
        return Progress(job_record)
    tries = job_record.attempt if job_record else 0
    node = nodes[tries % len(nodes)]
    earlier = view.job_on(node, address)  # its outcome must not pass for that of the new try
    attempt = max(tries, earlier.attempt if earlier else 0) + 1
    message = job_record.message if job_record else None
    return Progress(Errand(node=node, attempt=attempt, since=moment(now), message=message), send=True)
