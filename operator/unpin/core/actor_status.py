"""An actor's conditions and address."""

from unpin.api import names
from unpin.api.actor import ActorPhase, ActorStatus, WantedState
from unpin.api.agent import RunState
from unpin.api.reasons import Reason
from unpin.core import handover, placement, progress, restored
from unpin.core.conditions import Verdict, concluded, recorded, sized
from unpin.core.lineage import is_own
from unpin.core.objects import key_of
from unpin.core.resume_machine import State, state_of
from unpin.core.site import Link
from unpin.core.situation import Situation

_RETRY = "change spec.retry"
_PROGRESS_STEPS = 10


def finish(it: Situation) -> ActorStatus:
    state = state_of(it.status)
    placed = it.status.run is not None and state is not State.HELD
    queued = state is State.WAITING and progress.can_be_placed(it)
    ready = _ready(it, state)
    status = it.status.but(
        worker=it.run.worker if placed else None,
        node=it.run.node if placed else None,
        address=_address(it) if state in (State.RUNNING, State.PAUSING) else None,
        waiting=progress.queue_entry(it) if queued else None,
    )
    verdicts = {
        "Ready": ready,
        "Paused": _paused(it, state, ready),
        "Resumable": ready if state is State.ORPHANED else _resumable(it),
        "RolledBack": it.rolled_back,
    }
    return concluded(status, verdicts, it.actor.metadata.generation, it.now)


def deleted(it: Situation) -> ActorStatus:
    cleared = dict.fromkeys(("run", "worker", "node", "address", "snapshot", "waiting", "setback"))
    why = (
        "Another finalizer keeps the object"
        if it.actor.metadata.deleting
        else "Its namespace is being deleted"
    )
    gone = Verdict(False, Reason.DELETING, f"It is stopped for good. {why}.")
    verdicts = dict.fromkeys(("Ready", "Paused", "Resumable", "RolledBack"), gone)
    status = it.status.but(phase=ActorPhase.PAUSED, **cleared)
    return concluded(status, verdicts, it.actor.metadata.generation, it.now)


def _address(it: Situation) -> str | None:
    if not it.heard:
        return it.status.address
    if not (it.worker and it.worker.ip and it.report and it.report.port):
        return None
    return f"[{it.worker.ip}]:{it.report.port}" if ":" in it.worker.ip else f"{it.worker.ip}:{it.report.port}"


def _ready(it: Situation, state: State) -> Verdict:
    setback = it.status.setback
    match state:
        case State.PAUSED if it.actor.spec.state is WantedState.AUTO:
            return Verdict(False, Reason.PAUSED, "A request to the gateway resumes it.")
        case State.PAUSED:
            return Verdict(False, Reason.PAUSED, "Set spec.state to Running to resume it.")
        case State.WAITING:
            return _why_waiting(it)
        case State.FETCHING:
            return _migrating(it)
        case State.ORPHANED:
            return restored.why_it_waits(it.view, it.actor)
        case State.FAILED if setback:
            return Verdict(
                False,
                setback.reason,
                f"It failed {setback.count} times. To try again, {_RETRY}. Cause: {setback.message}",
            )
        case State.HELD if setback:
            last = handover.last_snapshot(it)
            target = f"go back to snapshot {last}" if last else "start afresh"
            return Verdict(
                False,
                Reason.WORKER_LOST,
                f"The process is lost. To {target}, {_RETRY}. Cause: {setback.message}",
            )
        case State.FAILED | State.HELD | State.STRANDED:
            fallback = progress.fallback_snapshot(it)
            target = f"go back to snapshot {fallback}" if fallback else "start afresh"
            return Verdict(False, Reason.SNAPSHOT_LOST, f"{_resumable(it).message} To {target}, {_RETRY}.")
    return _with_process(it, state)


def _why_waiting(it: Situation) -> Verdict:
    resumable, setback = _resumable(it), it.status.setback
    if it.pool is None or not resumable.holds:
        return resumable
    if setback and not it.may_try_again():
        return Verdict(False, setback.reason, f"It will be tried again. Cause: {setback.message}")
    counted = it.actor.status.waiting or (it.actor.status.run and it.actor.status.worker)
    return it.over_quota() or placement.why_no_slot(
        it.view, it.pool, it.workers, it.needs, it.now, joining=0 if counted else 1
    )


def _migrating(it: Situation) -> Verdict:
    assert it.snapshot is not None
    size = it.snapshot.status.size_bytes or 1
    copy = it.view.copy_on(it.run.node, it.namespace, it.snapshot.status.id or "")
    # In steps, since each change is a write.
    percent = (copy.done_bytes * _PROGRESS_STEPS // size if copy else 0) * 100 // _PROGRESS_STEPS
    message = f"Copying snapshot {it.status.snapshot} to node {it.run.node}: {percent}% of {sized(size)}."
    if copy and copy.message:
        message += f" The last try failed: {copy.message}"
    return Verdict(False, Reason.SNAPSHOT_MIGRATING, message)


def _with_process(it: Situation, state: State) -> Verdict:
    run, report = it.run, it.report
    if not it.heard and it.site.link is not Link.RECONNECTING:
        message = (
            f"The agent on node {run.node} does not answer, and the actor may still run there. If the node is "
            f"off for good, give it the taint node.kubernetes.io/out-of-service, or {names.ABANDON_ANNOTATION}=true."
        )
        return Verdict(False, Reason.WORKER_UNREACHABLE, message)
    if it.is_ending:
        return Verdict(False, Reason.DELETING, "Waiting for the agent to stop the process.")
    if state is State.PAUSING or (report and report.state in (RunState.PAUSING, RunState.PAUSED)):
        way = f" It goes straight to another node, as the disk of {run.node} is full." if run.handover else ""
        cause = progress.pause_cause(it) or "was asked"
        return Verdict(False, Reason.PAUSING, f"Taking a snapshot, as {cause}.{way}")
    if it.worker_is_lost:
        return Verdict(
            False, Reason.WORKER_LOST, f"Worker {run.worker} is gone. Making sure that the process is too."
        )
    if state is State.RUNNING and not it.heard and (last := recorded(it.actor.status, "Ready")):
        return last  # an agent that restarts disturbs nothing
    if state is State.RUNNING and report and report.ready:
        return Verdict(True, Reason.RUNNING, f"Running in worker {run.worker} on node {run.node}.")
    awaited = f" So far: {report.message}" if state is State.RUNNING and report and report.message else ""
    if state is State.RUNNING and report and report.was_ready:
        return Verdict(False, Reason.PROBE_FAILED, f"It runs, but is not serving.{awaited}")
    if it.status.snapshot:
        return Verdict(
            False, Reason.RESTORING, f"Restoring {it.status.snapshot} in worker {run.worker}.{awaited}"
        )
    return Verdict(False, Reason.STARTING, f"Starting in worker {run.worker}.{awaited}")


def _paused(it: Situation, state: State, ready: Verdict) -> Verdict:
    setback, rejection = it.status.setback, it.view.rejections.get(key_of(it.actor))
    if rejection and it.status.run and progress.left_a_snapshot(it):
        message = (
            f"The actor has stopped and its state is on node {it.run.node}, but its Snapshot is refused. "
            f"It will be tried again. Cause: {rejection.message}"
        )
        return Verdict(False, Reason.CHECKPOINT_FAILED, message)
    if setback and setback.reason == Reason.CHECKPOINT_FAILED:
        message = (
            f"The checkpoint failed and the actor runs on. It will be tried again. Cause: {setback.message}"
        )
        return Verdict(False, Reason.CHECKPOINT_FAILED, message)
    if state in (State.PAUSED, State.WAITING, State.FAILED) and it.status.snapshot:
        return Verdict(True, Reason.PAUSED, f"Its state is in snapshot {it.status.snapshot}.")
    if state is State.PAUSED:
        return Verdict(True, Reason.NEVER_STARTED, "It has no state yet.")
    if state is State.RUNNING and it.wants_to_run:
        return Verdict(False, Reason.RUNNING)
    return Verdict(False, ready.reason if not ready.holds else Reason.PAUSING)


def _resumable(it: Situation) -> Verdict:
    snapshot, name = it.snapshot, it.status.snapshot
    if name and snapshot is None and not is_own(it.actor, name):
        message = f"There is no Snapshot {name} in namespace {it.namespace}. Apply it."
        return Verdict(False, Reason.SNAPSHOT_UNAVAILABLE, message)
    if snapshot and snapshot.spec.source:
        message = f"Snapshot {name} is adopted from another runtime, so no worker can restore it."
        return Verdict(False, Reason.NO_COMPATIBLE_WORKER, message)
    if name and not (snapshot and snapshot.status.holds("Ready")):
        reason = Reason.SNAPSHOT_LOST if it.snapshot_is_lost else Reason.SNAPSHOT_UNAVAILABLE
        cause = snapshot.status.message("Ready") if snapshot else ""
        return Verdict(False, reason, f"Snapshot {name}: {cause or 'Looking for its copies.'}")
    if it.pool is None:
        message = f"There is no WorkerPool {it.actor.spec.pool} in namespace {it.namespace}. Apply it."
        return Verdict(False, Reason.POOL_NOT_FOUND, message)
    return (it.needs and placement.incompatibility(it.view, it.pool, it.needs)) or Verdict(
        True, Reason.RESUMABLE
    )
