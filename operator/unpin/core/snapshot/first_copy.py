"""Makes the first copy of a Snapshot that a user applied: a checkpoint, a clone or an adoption."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from unpin.api.actor import ActorPhase, PausedActor, WantedState
from unpin.api.agent import AdoptDirectory, CheckpointRun, CloneCopy, JobCommand, JobKind, RunState
from unpin.api.reasons import Reason
from unpin.api.snapshot import Copy, CopyState, Snapshot, SnapshotSpec, SnapshotStatus, Source
from unpin.core.cluster.ids import run_id
from unpin.core.cluster.view import NodeNotes, View
from unpin.core.conditions import Verdict, with_conditions
from unpin.core.drain_machine import DrainState
from unpin.core.plan import Plan, PostEvent, SendCommand
from unpin.core.resume_machine import State, state_of
from unpin.core.snapshot import checkpoints, jobs, quota, usage

_OR_APPLY_AGAIN = "If the name is wrong, delete this Snapshot and apply it again, as that cannot be changed."


class _Method(NamedTuple):
    nodes: Sequence[str]
    command: Callable[..., JobCommand]
    size: int = 1


def make(
    view: View, snapshot: Snapshot, status: SnapshotStatus, copies: Mapping[str, Copy], now: float, plan: Plan
) -> None:
    """Have an agent make the first copy, or say in the status what that waits for."""
    namespace, id_, spec = snapshot.metadata.namespace, status.id or "", snapshot.spec
    method = _adoption(view, namespace, spec.source) if spec.source else _of_actor(view, namespace, spec)
    if isinstance(method, _Method):
        method = (
            quota.refusal(view, namespace, now, plan, method.size)
            or quota.wait_for_turn(view, snapshot)
            or method
        )
    records, command = dict(copies), None
    if isinstance(method, Verdict):
        verdict, status = method, status.but(taking=None, next_keeper=None)
    else:
        wait = checkpoints.interval_of(view, snapshot)  # each try stops the actor
        progress = jobs.follow(
            view, (namespace, id_), JobKind.TAKE, status.taking, method.nodes, now, plan, wait
        )
        assert progress.record is not None
        job_record, node = progress.record, view.node(progress.record.node)
        # On record first, so that a deletion reaches the node, and a drain waits for it.
        status = status.but(taking=None if progress.done else job_record, next_keeper=node.name)
        records[node.name] = Copy(
            node=node.name, state=CopyState.TRANSFERRING, node_uid=node.uid, disk=node.disk
        )
        verdict = Verdict(False, Reason.TAKING, f"Taking it on node {node.name}.")
        if job_record.message:
            reason = Reason.ADOPTION_FAILED if spec.source else Reason.CHECKPOINT_FAILED
            message = (
                "It will be tried again. If the cause lasts, mend it or delete this Snapshot. "
                f"Cause: {job_record.message}"
            )
            verdict = Verdict(False, reason, message)
        if progress.send and (not node.awaits_guard or node.written_off or job_record.message):
            command = SendCommand(
                node.name, method.command(namespace=namespace, id=id_, attempt=job_record.attempt)
            )

    status = status.but(copies=tuple(records[name] for name in sorted(records)))
    verdicts = {"Ready": verdict, "Protected": verdict, "Migrating": Verdict(False, Reason.AT_REST)}
    plan.write_status(snapshot, with_conditions(status, verdicts, snapshot.metadata.generation, now))
    if verdict.reason not in (Reason.QUEUED, Reason.TAKING, snapshot.status.reason("Ready")):
        plan.add(PostEvent(snapshot, verdict.reason, verdict.message, warning=True))
    if command:
        plan.add(command)


def _adoption(view: View, namespace: str, source: Source) -> _Method | Verdict:
    node = view.node(source.node)
    if not node.uid:
        return Verdict(False, Reason.ADOPTION_FAILED, f"There is no node {source.node}. {_OR_APPLY_AGAIN}")
    if not node.connected:
        message = f"The agent on node {source.node} does not answer. Check the node and its unpin-agent pod."
        return Verdict(False, Reason.AGENT_UNREACHABLE, message)
    command = partial(AdoptDirectory, path=source.path, max_bytes=quota.bytes_left(view, namespace))
    return _Method([source.node], command)


def _is_let_go(view: View, node: str) -> bool:
    """Whether its drain is over, so that nothing would protect a new only copy there."""
    return view.notes.get(node, NodeNotes()).state is DrainState.DRAINED


def _of_actor(view: View, namespace: str, spec: SnapshotSpec) -> _Method | Verdict:
    """How to get the actor's state: by a checkpoint if it runs, and by a clone of its snapshot if it is paused."""
    name = spec.actor
    actor = view.actor(namespace, name or "")
    if actor is None or actor.metadata.deleting:
        message = f"There is no PausedActor {name} in namespace {namespace}. Apply it. {_OR_APPLY_AGAIN}"
        return Verdict(False, Reason.ACTOR_NOT_FOUND, message)
    state, run = state_of(actor.status), actor.status.run
    if run and view.node(run.node).connected:
        id_ = run_id(actor.metadata.uid, run.number)
        report = view.inventories[run.node].runs.get((namespace, id_))
        serves = state.is_running and report and report.state is RunState.RUNNING and report.was_ready
        if serves or (
            spec.files_only and report and (report.has_files or (report.ran and not report.is_over))
        ):
            return _Method([run.node], partial(CheckpointRun, run=id_, files_only=bool(spec.files_only)))
    original = view.snapshot(namespace, actor.status.snapshot)
    if state in (State.PAUSED, State.WAITING, State.FETCHING, State.FAILED) and original:
        holders = usage.verified_on(view, original, original.status.copies)
        holders = [node for node in holders if not _is_let_go(view, node)]
        if holders and original.status.origin:
            holders.sort(key=lambda node: bool(view.node(node).leaving))
            return _Method(
                holders, partial(CloneCopy, original=original.status.id), original.status.size_bytes or 1
            )
    return _why_not_yet(actor)


def _why_not_yet(actor: PausedActor) -> Verdict:
    """What the checkpoint of an actor waits for. The actor's own message is not quoted, as it changes often."""
    name, status = actor.metadata.name, actor.status
    step = f"If this lasts, see `kubectl unpin why {name}`."
    if status.phase in (ActorPhase.FAILED, ActorPhase.LOST):
        step = f"That actor is {status.phase}, and waits for a person: see `kubectl unpin why {name}`."
    if status.snapshot or status.run:
        message = f"Waiting until actor {name} is ready, or its snapshot can be reached. {step}"
        return Verdict(False, Reason.TAKING, message)
    if status.phase is ActorPhase.PAUSED:
        is_auto = actor.spec.state is WantedState.AUTO
        step = "Send it a request through the gateway." if is_auto else "Set its spec.state to Running."
    return Verdict(
        False, Reason.NEVER_STARTED, f"Actor {name} has no state yet. It is taken once it runs. {step}"
    )
