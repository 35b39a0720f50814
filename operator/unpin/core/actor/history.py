"""What an actor goes on from when its process is lost or is restarted, and how its status says so."""

from unpin.api.actor import LossPolicy
from unpin.api.reasons import Reason
from unpin.core.actor import handover
from unpin.core.actor.facts import ActorFacts
from unpin.core.actor.step import Step
from unpin.core.conditions import Verdict, lasting
from unpin.core.resume_machine import Event, State
from unpin.core.snapshot import checkpoints


def last_snapshot(facts: ActorFacts, *, with_memory: bool = True) -> str | None:
    """The newest state that the run has left, or else the one that it began with."""
    if handed_over := handover.finished_snapshot(facts):
        return handed_over
    newest = checkpoints.newest(facts.view, facts.actor, facts.run.number, with_memory=with_memory)
    return newest.metadata.name if newest else facts.status.snapshot


def restarts_after_a_loss(facts: ActorFacts) -> bool:
    """Whether the policy is Restart. That drops no memory which is as new as the files."""
    never_served = facts.state is State.LAUNCHING and not (facts.report and facts.report.was_ready)
    is_newest = never_served or handover.finished_snapshot(facts)
    return facts.actor.spec.on_worker_loss is LossPolicy.RESTART and not is_newest


def roll_back(facts: ActorFacts, event: Event, what_happened: str) -> Step:
    last = last_snapshot(facts)
    files_only = facts.status.files_only if last == facts.status.snapshot else None
    status = facts.status.but(run=None, snapshot=last, files_only=files_only)
    return Step(event, status, went_back(facts, Reason.WORKER_LOST, what_happened, last, files_only))


def restart(facts: ActorFacts, what_happened: str) -> Step:
    """Drop the memory, and have the next start take the newest files."""
    last = last_snapshot(facts, with_memory=False) if facts.status.run else facts.status.snapshot
    status = facts.status.but(
        run=None, snapshot=last, files_only=bool(last) or None, restart=facts.actor.spec.restart, setback=None
    )
    files = (
        f"on the files of snapshot {last}{_age(facts, last)}"
        if last
        else "with no files, as it had no snapshot"
    )
    message = f"The actor starts afresh {files}, and its memory is lost: {what_happened}"
    return Step(Event.RESTARTED, status, Verdict(True, Reason.RESTARTED, message))


def restart_as_asked(facts: ActorFacts) -> Step:
    return restart(facts, f"spec.restart was changed to {facts.actor.spec.restart}")


def went_back(
    facts: ActorFacts, reason: str, what_happened: str, snapshot: str | None, files_only: bool | None
) -> Verdict:
    part = "the files of " if files_only else ""
    target = (
        f"went back to {part}snapshot {snapshot}" if snapshot else "started afresh, as it had no snapshot"
    )
    message = f"The actor {target}{_age(facts, snapshot)}, and later state is lost: {what_happened}"
    return Verdict(True, reason, message)


def _age(facts: ActorFacts, name: str | None) -> str:
    snapshot = facts.view.snapshot(facts.namespace, name)
    return f", which was {lasting(facts.now - checkpoints.taken_at(snapshot))} old" if snapshot else ""
