"""A live drain: the rounds in which a large actor is copied to its next node while it runs, and when they end.

In a round, the actor's node takes a draft and the target's node fetches it. The move itself is an ordinary pause
and resume, which the drafts only make short. So nothing here is needed for safety.
"""

from math import ceil

from unpin.api.actor import PreCopy
from unpin.api.agent import FetchDraft, JobReport, JobState, RunState, TakeDraft
from unpin.api.reasons import Reason
from unpin.api.snapshot import CopyState
from unpin.core.actor import pausing, targets
from unpin.core.actor.facts import ActorFacts
from unpin.core.actor.step import Step
from unpin.core.cluster.ids import draft_id, snapshot_id
from unpin.core.conditions import moment, sized
from unpin.core.plan import SendCommand
from unpin.core.resume_machine import Event

SMALL_ROUND = 16 << 20  # bytes that a pause may be left to move
MOST_ROUNDS = 8
MOST_FAILED_ROUNDS = 3
LONGEST_PRE_COPY = 600.0
_LEAST_SHRINKING = 3 / 4
_SLOWEST_PAUSE = 100e6  # bytes a second
_PROGRESS_STEPS = 10


def pre_copy_wanted(facts: ActorFacts) -> Step | None:
    """Begin the first round, if a large actor must leave its worker and has a worker to go to, or soon will."""
    report, setback = facts.report, facts.status.setback
    if not (report and report.large_bytes and _runs_on(facts) and facts.pause_cause()):
        return None
    if setback and setback.reason == Reason.CHECKPOINT_FAILED:
        return None  # rounds before each try would only use up the worker's grace
    pre_copy = PreCopy(since=moment(facts.now), waiting_since=moment(facts.now))
    if _must_pause_now(facts, pre_copy):
        return None
    if worker := targets.choose(facts, pre_copy):
        pre_copy = targets.bound_for(pre_copy, worker)
    elif not targets.longest_wait(facts, pre_copy):
        return None
    return _with_a_new_draft(facts, Event.PRE_COPY_WANTED, pre_copy)


def drain_cancelled(facts: ActorFacts) -> Step | None:
    if facts.pause_cause():
        return None
    return Step(Event.DRAIN_CANCELLED, facts.status.but(run=facts.run.but(pre_copy=None)))


def rounds_over(facts: ActorFacts) -> Step | None:
    """Begin the pause, if there is no time for more rounds or nothing to gain by them."""
    if not _runs_on(facts):
        return None
    is_over = _must_pause_now(facts, facts.pre_copy) or _was_the_last_round(facts)
    return pausing.pause_wanted(facts) if is_over or _waited_in_vain(facts) else None


def target_changed(facts: ActorFacts) -> Step | None:
    """Give up a target that cannot take the actor, and choose another. The round goes on with the same draft."""
    before = facts.pre_copy
    if not _runs_on(facts) or targets.stands(facts):
        return None
    if worker := targets.choose(facts, before):
        after = targets.bound_for(before, worker)
    elif before.worker:
        after = targets.lost(before, facts.now)
    else:
        return None
    return Step(Event.TARGET_CHANGED, facts.status.but(run=facts.run.but(pre_copy=after)))


def round_ended(facts: ActorFacts) -> Step | None:
    """Begin the next round, once the target has this round's draft or a job has failed."""
    pre_copy, job = facts.pre_copy, _last_job(facts)
    if not _runs_on(facts) or job is None or job.state is JobState.WORKING:
        return None
    if job.state is JobState.DONE:
        pre_copy = pre_copy.but(last_round_bytes=job.new_bytes, message=None)
    else:
        pre_copy = pre_copy.but(failed_rounds=pre_copy.failed_rounds + 1, message=job.message[:200] or None)
        # A node that has taken nothing yet is cheap to give up.
        may_be_the_target = job is _job_on(facts, pre_copy.node) and pre_copy.last_round_bytes is None
        if may_be_the_target and (worker := targets.choose(facts, pre_copy, avoid=pre_copy.node or "")):
            pre_copy = targets.bound_for(pre_copy, worker)
    return _with_a_new_draft(facts, Event.ROUND_ENDED, pre_copy.but(round=pre_copy.round + 1))


def copy_draft(facts: ActorFacts) -> bool:
    """Have the round's draft taken, and then fetched by the target. An agent that restarts is asked again."""
    target, id_ = facts.pre_copy.node, _draft_id(facts)
    if not (facts.report and _runs_on(facts)) or _job_on(facts, target):
        return False
    if (taking := _job_on(facts, facts.run.node)) is None:
        if facts.report.loading:
            return False  # reading its memory would only wait for the same pages
        take = TakeDraft(namespace=facts.namespace, id=id_, attempt=1, run=facts.run_id)
        facts.plan.add(SendCommand(facts.run.node, take))
        return True
    if taking.state is not JobState.DONE or not (target and facts.view.node(target).connected):
        return False
    if _is_fetching_the_snapshot(facts, target):
        return False  # the two share files, which would cross the link twice
    origin = facts.view.snapshot(facts.namespace, facts.actor.spec.from_snapshot)
    fetch = FetchDraft(
        namespace=facts.namespace,
        id=id_,
        attempt=1,
        digest=taking.digest,
        source=facts.node.transfer_address,
        resembles=(snapshot_id(origin),) if origin else (),
    )
    facts.plan.add(SendCommand(target, fetch))
    return True


def bytes_left(facts: ActorFacts) -> int:
    """What this round has yet to move, in steps, since each change is a write. At first it is an estimate."""
    pre_copy = facts.pre_copy
    if (job := _job_on(facts, pre_copy.node)) and job.new_bytes:
        steps = ceil(max(0, job.new_bytes - job.done_bytes) * _PROGRESS_STEPS / job.new_bytes)
        return job.new_bytes * steps // _PROGRESS_STEPS
    return pre_copy.last_round_bytes or (facts.report.large_bytes if facts.report else pre_copy.bytes_left)


def in_words(facts: ActorFacts) -> str:
    """The sentences that the Ready condition adds."""
    pre_copy = facts.pre_copy
    progress = f"round {pre_copy.round}, {sized(bytes_left(facts))} left."
    failure = f" The last round failed: {pre_copy.message}" if pre_copy.message else ""
    if not pre_copy.worker:
        return f" It must move, and runs on while it waits for a free worker: {progress}{failure}"
    return f" It is being copied to worker {pre_copy.worker} on node {pre_copy.node}: {progress}{failure}"


def _with_a_new_draft(facts: ActorFacts, event: Event, pre_copy: PreCopy) -> Step:
    run = facts.run.but(pre_copy=pre_copy, drafts=(facts.run.drafts or 0) + 1)
    return Step(event, facts.status.but(run=run))


def _runs_on(facts: ActorFacts) -> bool:
    """Whether the agent says that the process runs, and it is not about to be stopped."""
    runs = facts.report is not None and facts.report.state is RunState.RUNNING
    return runs and not (facts.worker_is_lost or facts.drops_its_memory)


def _draft_id(facts: ActorFacts) -> str:
    return draft_id(facts.run_id, facts.run.drafts or 0)


def _job_on(facts: ActorFacts, node: str | None) -> JobReport | None:
    return facts.view.job_on(node, (facts.namespace, _draft_id(facts))) if node else None


def _last_job(facts: ActorFacts) -> JobReport | None:
    """The job that ends the round: the one on the target's node, or else a TakeDraft that has failed."""
    taking = _job_on(facts, facts.run.node)
    failed = taking if taking and taking.state is JobState.FAILED else None
    return _job_on(facts, facts.pre_copy.node) or failed


def _is_fetching_the_snapshot(facts: ActorFacts, node: str) -> bool:
    copies = facts.snapshot.status.copies if facts.snapshot else ()
    return any(c.node == node and c.state is CopyState.TRANSFERRING and not c.message for c in copies)


def _must_pause_now(facts: ActorFacts, pre_copy: PreCopy) -> bool:
    return not facts.wants_to_run or facts.node.terminating or facts.has_passed(_deadline(facts, pre_copy))


def _deadline(facts: ActorFacts, pre_copy: PreCopy) -> float:
    """When the pause begins at the latest, so that it has enough of the worker's grace."""
    latest, worker = pre_copy.since.timestamp() + LONGEST_PRE_COPY, facts.worker
    if not (worker and worker.metadata.deletion_timestamp and facts.report):
        return latest
    for_the_pause = max(worker.grace / 2, facts.report.large_bytes / _SLOWEST_PAUSE)
    return min(latest, worker.metadata.deletion_timestamp.timestamp() - for_the_pause)


def _was_the_last_round(facts: ActorFacts) -> bool:
    pre_copy, job = facts.pre_copy, _last_job(facts)
    if job is None or job.state is JobState.WORKING:
        return False
    if pre_copy.round >= MOST_ROUNDS:
        return True
    if job.state is JobState.FAILED:
        return pre_copy.failed_rounds + 1 >= MOST_FAILED_ROUNDS
    if not pre_copy.last_round_bytes:
        return job.new_bytes <= SMALL_ROUND
    # A round moves what was written during the one before, so each is smaller by about the same factor.
    factor = job.new_bytes / pre_copy.last_round_bytes
    return job.new_bytes * factor <= SMALL_ROUND or factor > _LEAST_SHRINKING


def _waited_in_vain(facts: ActorFacts) -> bool:
    pre_copy = facts.pre_copy
    if pre_copy.waiting_since is None or targets.choose(facts, pre_copy):
        return False
    return facts.has_passed(pre_copy.waiting_since.timestamp() + targets.longest_wait(facts, pre_copy))
