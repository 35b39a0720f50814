"""Has Snapshots taken during a run: at the pool's interval, and of the files of a process that cannot be kept."""

from zlib import crc32

from unpin.api.actor import LossPolicy
from unpin.api.agent import ForgetRun, RunState
from unpin.api.model import seconds
from unpin.api.reasons import Reason
from unpin.api.snapshot import Snapshot
from unpin.core import manifests
from unpin.core.actor import history
from unpin.core.actor.facts import ActorFacts
from unpin.core.cluster.ids import Occasion, checkpoint_name, checkpoint_of
from unpin.core.cluster.ledger import By
from unpin.core.cluster.objects import key_of
from unpin.core.plan import SendCommand
from unpin.core.resume_machine import State

_FILES_ARE_SAVED_WITHIN = 600.0  # if a drain or a rollback waits for that
_GOING_ON = ("", Reason.TAKING, Reason.QUEUED)


def _pause_has_failed(facts: ActorFacts) -> bool:
    return facts.status.setback is not None and facts.status.setback.reason == Reason.CHECKPOINT_FAILED


def _restarts(facts: ActorFacts) -> bool:
    return facts.restart_changed or bool(
        facts.report and facts.report.was_ready and history.restarts_after_a_loss(facts)
    )


def _occasion(facts: ActorFacts) -> Occasion | None:
    """Why the files of a run that has ended are wanted, if they are."""
    report = facts.report
    if not (report and report.state is RunState.ENDED and report.has_files) or facts.is_reverting:
        return None
    if _restarts(facts):
        return Occasion.RESTART
    if facts.state is State.PAUSING or _pause_has_failed(facts):
        return Occasion.UNSAVED
    may_restart = report.was_ready and facts.actor.spec.on_worker_loss is LossPolicy.HOLD
    return Occasion.RESTART if may_restart and facts.state is not State.HELD else None


def _files_snapshot(facts: ActorFacts, occasion: Occasion) -> Snapshot | None:
    return facts.view.snapshot(facts.namespace, checkpoint_name(facts.actor, facts.run.number, occasion))


def obstacle(facts: ActorFacts) -> str:
    """Why the files have not been saved, if something has gone wrong."""
    snapshot = (occasion := _occasion(facts)) and _files_snapshot(facts, occasion)
    if not snapshot:
        rejection = facts.view.rejections.get(key_of(facts.actor))
        return rejection.message if rejection else ""
    if snapshot.metadata.deleting:
        return f"Snapshot {snapshot.metadata.name} is being deleted."
    return "" if snapshot.status.reason("Ready") in _GOING_ON else snapshot.status.message("Ready")


def awaits_files(facts: ActorFacts) -> bool:
    """Whether the actor must keep its ended run, so that the agent keeps the files until they are in a Snapshot.

    A restart waits for as long as that takes, unless the node is leaving.
    """
    if not (occasion := _occasion(facts)) or facts.retry_changed:
        return False
    if (snapshot := _files_snapshot(facts, occasion)) and snapshot.status.digest:
        return False
    if _restarts(facts) and not facts.node.leaving:
        return True
    since = facts.run.ended_at.timestamp() if facts.run.ended_at else facts.now
    return not obstacle(facts) and not facts.has_passed(since + _FILES_ARE_SAVED_WITHIN)


def _take(facts: ActorFacts, occasion: Occasion, due: int | None = None) -> None:
    name = checkpoint_name(facts.actor, facts.run.number, occasion, due)
    if facts.view.snapshot(facts.namespace, name) is None:
        facts.plan.add(manifests.checkpoint(facts.actor, name, files_only=occasion is not Occasion.INTERVAL))


def save_files_of_an_ended_run(facts: ActorFacts) -> bool:
    if not ((occasion := _occasion(facts)) and awaits_files(facts)):
        return False
    _take(facts, occasion)
    return True


def drop_files(facts: ActorFacts) -> bool:
    """A held actor has no slot, so files that stayed on its node would count against no limit."""
    if not (facts.report and facts.report.has_files):
        return False
    command = ForgetRun(namespace=facts.namespace, id=facts.run_id, only_files=True)
    facts.plan.add(SendCommand(facts.run.node, command))
    return True


def save_files_while_the_node_lasts(facts: ActorFacts) -> bool:
    """A node that is terminating takes its disk with it, so an actor that cannot be paused is not left to end first."""
    if not (facts.node.terminating and _pause_has_failed(facts)):
        return False
    _take(facts, Occasion.LAST_CHANCE)
    return True


def _is_under_way(snapshot: Snapshot) -> bool:
    """Whether it is being taken or copied. If the next one replaced it meanwhile, none would ever be safe."""
    status = snapshot.status
    return not status.digest or status.reason("Protected") in (Reason.COPYING, Reason.UPLOADING)


def checkpoint_when_due(facts: ActorFacts) -> bool:
    """Take a checkpoint in each interval. Every actor has its own moment in it, so that they are spread."""
    every, report = facts.pool and facts.pool.spec.durability.checkpoint_every, facts.report
    if (
        not (every and report and report.state is RunState.RUNNING and report.was_ready)
        or facts.pause_cause()
    ):
        return False
    interval, uid = max(int(seconds(every)), 1), facts.actor.metadata.uid
    due = int(facts.now) - (int(facts.now) - crc32(uid.encode())) % interval
    facts.plan.look_again(due + interval)
    taken = facts.view.snapshots(By.CHECKPOINTS_OF_ACTOR, uid)
    under_way = any(_is_under_way(each) and not each.metadata.deleting for each in taken)
    done = any((known := checkpoint_of(each)) and known.due >= due for each in taken)
    if under_way or done or due <= facts.run.since.timestamp():
        return False
    _take(facts, Occasion.INTERVAL, due)
    return True
