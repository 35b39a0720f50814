"""An actor's conditions and address."""

from unpin.api import names
from unpin.api.actor import ActorPhase, ActorStatus, WantedState
from unpin.api.agent import RunState
from unpin.api.reasons import Reason
from unpin.core.actor import advice, env, expiring, history, pre_copying, restored, reverting, saving
from unpin.core.actor.facts import ActorFacts
from unpin.core.cluster.ids import is_own
from unpin.core.cluster.nodes import Link
from unpin.core.cluster.objects import key_of
from unpin.core.conditions import Verdict, recorded, sized, with_conditions
from unpin.core.pool import placement
from unpin.core.resume_machine import State

_PROGRESS_STEPS = 10


def complete(facts: ActorFacts) -> ActorStatus:
    """The status with its conditions and address, and its place in the pool's queue."""
    state = facts.state
    placed = facts.status.run is not None and state is not State.HELD
    queued = state is State.WAITING and facts.can_be_placed()
    ready = _ready(facts, state)
    status = facts.status.but(
        run=facts.status.run and facts.run.but(loading=_is_loading(facts, state) or None),
        worker=facts.run.worker if placed else None,
        node=facts.run.node if placed else None,
        address=_address(facts) if state.is_running or state is State.PAUSING else None,
        waiting=facts.queue_entry() if queued else None,
        paused_since=expiring.paused_since(facts),
        expires_at=expiring.expires_at(facts),
    )
    verdicts = {
        "Ready": ready,
        "Paused": _paused(facts, state, ready),
        "Resumable": ready if state is State.ORPHANED else _resumable(facts),
        "RolledBack": facts.rolled_back,
    }
    if reverted := reverting.verdict(facts):
        verdicts["Reverted"] = reverted
    return with_conditions(status, verdicts, facts.actor.metadata.generation, facts.now)


def deleted(facts: ActorFacts) -> ActorStatus:
    """The status of an actor that has been stopped for good."""
    why = (
        "Another finalizer keeps the object"
        if facts.actor.metadata.deleting
        else "Its namespace is being deleted"
    )
    gone = Verdict(False, Reason.DELETING, f"It is stopped for good. {why}.")
    verdicts = dict.fromkeys(("Ready", "Paused", "Resumable", "RolledBack"), gone)
    status = facts.status.but(
        phase=ActorPhase.PAUSED,
        run=None,
        worker=None,
        node=None,
        address=None,
        snapshot=None,
        files_only=None,
        waiting=None,
        setback=None,
        revert=None,
        paused_since=None,
        expires_at=None,
    )
    return with_conditions(status, verdicts, facts.actor.metadata.generation, facts.now)


def _is_loading(facts: ActorFacts, state: State) -> bool:
    """Whether the process still takes pages from its snapshot. A launch needs the copy in any case."""
    if state in (State.FETCHING, State.LAUNCHING):
        return False
    return facts.report.loading and not facts.report.is_over if facts.report else bool(facts.run.loading)


def _address(facts: ActorFacts) -> str | None:
    if not facts.agent_is_connected:
        return facts.status.address
    if not (facts.worker and facts.worker.ip and facts.report and facts.report.port):
        return None
    return (
        f"[{facts.worker.ip}]:{facts.report.port}"
        if ":" in facts.worker.ip
        else f"{facts.worker.ip}:{facts.report.port}"
    )


def _ready(facts: ActorFacts, state: State) -> Verdict:
    setback, retry = facts.status.setback, advice.to_retry(facts.actor)
    if facts.status.run and not facts.is_ending and saving.awaits_files(facts):
        return _saving_files(facts)
    match state:
        case State.PAUSED:
            return _how_to_resume(facts)
        case State.WAITING:
            return _why_waiting(facts)
        case State.FETCHING:
            return _migrating(facts)
        case State.ORPHANED:
            return restored.why_it_waits(facts.view, facts.actor)
        case State.FAILED if setback:
            way_out = f" {placement.OR_RESTART}" if setback.reason == Reason.RESTORE_FAILED else ""
            return Verdict(
                False,
                setback.reason,
                f"It failed {setback.count} times. To try again, mend the cause, and {retry}.{way_out} "
                f"Cause: {setback.message}",
            )
        case State.HELD if setback:
            last = history.last_snapshot(facts)
            target = f"go back to snapshot {last}" if last else "start afresh"
            return Verdict(
                False,
                Reason.WORKER_LOST,
                f"The process is lost. To {target}, {retry}. Cause: {setback.message}",
            )
        case State.FAILED | State.HELD | State.STRANDED:
            fallback = facts.fallback_snapshot()
            target = f"go back to snapshot {fallback}" if fallback else "start afresh"
            return Verdict(False, Reason.SNAPSHOT_LOST, f"{_resumable(facts).message} To {target}, {retry}.")
    return _with_process(facts, state)


def _how_to_resume(facts: ActorFacts) -> Verdict:
    is_auto, resumable = facts.actor.spec.state is WantedState.AUTO, _resumable(facts)
    how = "A request to the gateway resumes it." if is_auto else "Set spec.state to Running to resume it."
    obstacle = "" if resumable.holds else f" It cannot be resumed yet: {resumable.message}"
    return Verdict(False, Reason.PAUSED, f"{how}{expiring.in_words(facts)}{obstacle}")


def _saving_files(facts: ActorFacts) -> Verdict:
    message = f"The process has ended. Saving its files on node {facts.run.node}."
    if obstacle := saving.obstacle(facts):
        message += f" To go on without them, {advice.to_retry(facts.actor)}. So far: {obstacle}"
    return Verdict(False, Reason.SAVING_FILES, message)


def _why_waiting(facts: ActorFacts) -> Verdict:
    resumable, setback = _resumable(facts), facts.status.setback
    if facts.pool is None or not resumable.holds:
        return resumable
    if facts.env_refusal:
        return Verdict(False, Reason.ENV_UNAVAILABLE, facts.env_refusal)
    if setback and not facts.may_try_again():
        return Verdict(False, setback.reason, f"It will be tried again. Cause: {setback.message}")
    free = [worker.node for worker in placement.open_workers(facts.workers, facts.needs)]
    if free and all(map(facts.agent_lacks, free)):
        message = (
            f"The agent on node {free[0].name} must be upgraded before it can {facts.agent_lacks(free[0])}."
        )
        return Verdict(False, Reason.NO_COMPATIBLE_WORKER, message)
    counted = facts.actor.status.waiting or (facts.actor.status.run and facts.actor.status.worker)
    return facts.over_quota() or placement.why_no_slot(
        facts.view, facts.pool, facts.workers, facts.needs, facts.now, joining=0 if counted else 1
    )


def _migrating(facts: ActorFacts) -> Verdict:
    assert facts.snapshot is not None
    size = facts.snapshot.status.size_bytes or 1
    copy = facts.view.copy_on(facts.run.node, facts.namespace, facts.snapshot.status.id or "")
    # In steps, since each change is a write.
    percent = (copy.done_bytes * _PROGRESS_STEPS // size if copy else 0) * 100 // _PROGRESS_STEPS
    message = (
        f"Copying snapshot {facts.status.snapshot} to node {facts.run.node}: {percent}% of {sized(size)}."
    )
    if copy and copy.message:
        message += f" The last try failed: {copy.message}"
    return Verdict(False, Reason.SNAPSHOT_MIGRATING, message)


def _with_process(facts: ActorFacts, state: State) -> Verdict:
    """The Ready condition in the states that have a process."""
    run, report = facts.run, facts.report
    if not facts.agent_is_connected and facts.node.link is not Link.RECONNECTING:
        message = (
            f"The agent on node {run.node} does not answer, and the actor may still run there. If the node is "
            f"off for good, give it the taint node.kubernetes.io/out-of-service, or {names.ABANDON_ANNOTATION}=true."
        )
        return Verdict(False, Reason.WORKER_UNREACHABLE, message)
    if facts.is_ending:
        return Verdict(False, Reason.DELETING, "Waiting for the agent to stop the process.")
    if facts.is_reverting and (reverted := reverting.verdict(facts)):
        return reverted
    if state is State.PAUSING or (report and report.state in (RunState.PAUSING, RunState.PAUSED)):
        way = f" It goes straight to another node, as the disk of {run.node} is full." if run.handover else ""
        if report and report.loading and not report.is_over:
            way += " The rest of its memory must be loaded first."
        cause = facts.pause_cause() or "was asked"
        return Verdict(False, Reason.PAUSING, f"Taking a snapshot, as {cause}.{way}")
    if facts.restart_changed and facts.agent_is_connected and not facts.node.keeps_files:
        message = (
            f"The agent on node {run.node} must be upgraded before it can keep the files for spec.restart."
        )
        return Verdict(False, Reason.SAVING_FILES, message)
    if facts.restart_changed:
        return Verdict(False, Reason.SAVING_FILES, "Ending the process, as spec.restart was changed.")
    if facts.worker_is_lost:
        return Verdict(
            False, Reason.WORKER_LOST, f"Worker {run.worker} is gone. Making sure that the process is too."
        )
    if state.is_running and not facts.agent_is_connected and (last := recorded(facts.actor.status, "Ready")):
        return last  # an agent that restarts disturbs nothing
    if state.is_running and report and report.ready:
        loading = _load_in_words(facts) if report.loading else ""
        moving = pre_copying.in_words(facts) if state is State.PRE_COPYING else ""
        closed = f" {report.message}" if report.not_listening else ""
        message = (
            f"Running in worker {run.worker} on node {run.node}.{loading}{moving}{closed}{_stale_env(facts)}"
        )
        return Verdict(True, Reason.RUNNING, message)
    logs = f"If this lasts, see `kubectl unpin logs {facts.actor.metadata.name}`."
    awaited = f" {logs} So far: {report.message}" if state.is_running and report and report.message else ""
    if state.is_running and report and report.was_ready:
        return Verdict(False, Reason.PROBE_FAILED, f"It runs, but is not serving.{awaited}")
    if state.is_running and report and report.not_listening:
        return Verdict(False, Reason.NOT_LISTENING, f"It runs in worker {run.worker}. {report.message}")
    if facts.status.snapshot and not facts.starts_afresh:
        return Verdict(
            False, Reason.RESTORING, f"Restoring {facts.status.snapshot} in worker {run.worker}.{awaited}"
        )
    return Verdict(False, Reason.STARTING, f"Starting in worker {run.worker}.{awaited}")


def _stale_env(facts: ActorFacts) -> str:
    if env.digest(facts.actor) in (None, facts.run.env):
        return ""
    return " Its process did not start with the present spec.env. To apply that, change spec.restart."


def _load_in_words(facts: ActorFacts) -> str:
    if facts.snapshot and not facts.snapshot.status.holds("Ready"):
        cause = facts.snapshot.status.message("Ready")
        return f" Its memory is still being loaded. It will be ended unless a copy is found soon: {cause}"
    return " Its memory is still being loaded."


def _paused(facts: ActorFacts, state: State, ready: Verdict) -> Verdict:
    setback, rejection = facts.status.setback, facts.view.rejections.get(key_of(facts.actor))
    if rejection and facts.status.run and facts.left_a_snapshot():
        message = (
            f"The actor has stopped and its state is on node {facts.run.node}, but its Snapshot is refused. "
            f"It will be tried again. Cause: {rejection.message}"
        )
        return Verdict(False, Reason.CHECKPOINT_FAILED, message)
    if setback and setback.reason == Reason.CHECKPOINT_FAILED and ready.reason != Reason.SAVING_FILES:
        message = (
            "The checkpoint failed and the actor runs on. It will be tried again. If the cause lasts, mend it. "
            f"{placement.OR_RESTART} Cause: {setback.message}"
        )
        return Verdict(False, Reason.CHECKPOINT_FAILED, message)
    if state in (State.PAUSED, State.WAITING, State.FAILED) and facts.status.snapshot:
        if facts.snapshot is None and facts.status.snapshot == facts.actor.spec.from_snapshot:
            return Verdict(True, Reason.PAUSED, f"It waits for Snapshot {facts.status.snapshot}.")
        what = "files are" if facts.starts_afresh else "state is"
        return Verdict(True, Reason.PAUSED, f"Its {what} in snapshot {facts.status.snapshot}.")
    if state is State.PAUSED:
        return Verdict(True, Reason.NEVER_STARTED, "It has no state yet.")
    if state.is_running and facts.wants_to_run:
        return Verdict(False, Reason.RUNNING)
    return Verdict(False, ready.reason if not ready.holds else Reason.PAUSING)


def _resumable(facts: ActorFacts) -> Verdict:
    snapshot, name = facts.snapshot, facts.status.snapshot
    if snapshot is None and facts.snapshot_is_lost:
        return Verdict(False, Reason.SNAPSHOT_LOST, f"Snapshot {name} has been deleted.")
    if name and snapshot is None and not is_own(facts.actor, name):
        return Verdict(False, Reason.SNAPSHOT_UNAVAILABLE, advice.no_origin(facts.view, facts.actor))
    if snapshot and snapshot.spec.source:
        message = (
            f"Snapshot {name} is adopted from another runtime, so no worker can restore it. To start from "
            f"another, {advice.FORK_AGAIN}."
        )
        return Verdict(False, Reason.NO_COMPATIBLE_WORKER, message)
    if name and not (snapshot and snapshot.status.holds("Ready")):
        reason = Reason.SNAPSHOT_LOST if facts.snapshot_is_lost else Reason.SNAPSHOT_UNAVAILABLE
        cause = snapshot.status.message("Ready") if snapshot else ""
        return Verdict(False, reason, f"Snapshot {name}: {cause or 'Looking for its copies.'}")
    if facts.pool is None:
        return Verdict(False, Reason.POOL_NOT_FOUND, advice.no_pool(facts.actor))
    return (facts.needs and placement.incompatibility(facts.view, facts.pool, facts.needs)) or Verdict(
        True, Reason.RESUMABLE
    )
