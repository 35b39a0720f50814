"""Decides for a PausedActor: runs the resume machine, records the result, and only then asks an agent."""

from unpin.api import names
from unpin.api.actor import ActorStatus, PausedActor
from unpin.api.agent import (
    CancelRun,
    FinishHandover,
    ForgetRun,
    Origin,
    PauseRun,
    RunReport,
    RunState,
    StartRun,
    StopRun,
)
from unpin.api.reasons import Reason
from unpin.core import actor_status, handover, manifests, progress, restored, retention, seals
from unpin.core.conditions import recorded
from unpin.core.lineage import is_own, number_of, run_id, snapshot_name
from unpin.core.objects import Key, Kind, key_of
from unpin.core.plan import Confirm, Notify, Patch, Plan, Tell, will_linger, with_finalizer, without_finalizer
from unpin.core.resume_machine import PHASES, TRANSITIONS, Event, State, state_of
from unpin.core.revisions import find_revision, pod_spec
from unpin.core.situation import Situation
from unpin.core.view import View

_LAUNCH_SETBACKS = (Reason.START_FAILED, Reason.RESTORE_FAILED, Reason.SNAPSHOT_MIGRATING)
_ORDINARY = {Reason.RUNNING, Reason.PAUSED, Reason.SNAPSHOT_MIGRATING, Reason.WORKERS_STARTING}
_LOOK_AT_A_TAKEN_NAME_EVERY = 2.0
_PASSING = {Reason.PAUSING, Reason.STARTING, Reason.RESTORING}


def decide(view: View, key: Key, now: float) -> Plan:
    plan, actor = Plan(), view.actor(key.namespace, key.name)
    orphaned = not view.saw_deletion_of(key) if actor is None else _is_orphaned(actor, actor.status)
    if actor and _is_in_our_care(actor):
        rolled_back = recorded(actor.status, "RolledBack") or progress.NO_ROLLBACK
        status = actor.status
        if actor.spec.from_snapshot and not status.conditions:
            status = status.but(snapshot=actor.spec.from_snapshot)
        it = Situation(view, actor, now, plan, status, rolled_back)
        if it.is_ending:
            _delete(it)
        else:
            _advance(it)
        orphaned = _is_orphaned(actor, it.status)
    elif actor and not actor.metadata.deleting:
        plan.add(with_finalizer(actor))
    _clear_other_runs(view, key, actor, plan, save=orphaned)
    return plan


def _is_in_our_care(actor: PausedActor) -> bool:
    """A new actor gets its first status before its finalizer, which tells it from a restored one."""
    if names.FINALIZER in actor.metadata.finalizers:
        return True
    return will_linger(actor) if actor.metadata.deleting else not actor.status.conditions


def _is_orphaned(actor: PausedActor, status: ActorStatus) -> bool:
    return state_of(status) is State.ORPHANED and not actor.metadata.deleting


def _advance(it: Situation) -> None:
    _break_the_seal_if_refused(it)
    # Several steps make one write. Coming round to a state again would only repeat them.
    seen: set[tuple[State, Event]] = set()
    while step := progress.NEXT_STEP[state := state_of(it.status)](it):
        if (state, step.event) in seen:
            break
        seen.add((state, step.event))
        it.status = it.status.but(phase=PHASES[TRANSITIONS[state][step.event]], **step.changes)
        it.rolled_back = step.rolled_back or it.rolled_back
        # A change of retry is spent on the state that it was made in.
        it.status = it.status.but(retry=it.actor.spec.retry)
    _take_in_facts(it)
    status = actor_status.finish(it)
    _discard_a_failed_handover(it)
    it.plan.write_status(it.actor, status)
    it.status = status
    _notify(it)
    if names.FINALIZER in it.actor.metadata.finalizers:
        _act(it)


def _break_the_seal_if_refused(it: Situation) -> None:
    if it.status.run and it.report and it.report.worker_refused and it.worker and not it.worker.going:
        it.plan.add(Patch(it.worker, seals.broken(it.worker)))


def _discard_a_failed_handover(it: Situation) -> None:
    """Before the status forgets it. The Snapshot stays for as long as the status names it."""
    before = it.actor.status.run.handover if it.actor.status.run else None
    after = it.status.run.handover if it.status.run else None
    if before is None or (after and after.number == before.number):
        return
    if it.status.snapshot != snapshot_name(it.actor, before.number):
        it.plan.add(Confirm(key_of(it.actor), it.actor))
        it.plan.add(*retention.discard_handover(it.view, it.actor, before.number))


def _take_in_facts(it: Situation) -> None:
    it.status = it.status.but(retry=it.actor.spec.retry)
    state, setback = state_of(it.status), it.status.setback
    if state not in (State.RUNNING, State.PAUSING):
        return
    if it.report and it.site.uid:
        # The agent confirms the run, so a Node that registered again adopts it.
        it.status = it.status.but(run=it.run.but(node_uid=it.site.uid))
    if setback and setback.reason == Reason.CHECKPOINT_FAILED:
        overcome = not progress.pause_cause(it)
    else:
        overcome = bool(setback and setback.reason in _LAUNCH_SETBACKS and it.report and it.report.was_ready)
    if overcome:
        it.status = it.status.but(setback=None)


def _notify(it: Situation) -> None:
    old, new = it.actor.status, it.status
    reason = new.reason("Ready")
    if reason != old.reason("Ready") and reason not in _PASSING:
        message = new.message("Paused" if reason == Reason.PAUSED else "Ready")
        it.plan.add(Notify(it.actor, reason, message, warning=reason not in _ORDINARY))
    if new.holds("RolledBack") and new.message("RolledBack") != old.message("RolledBack"):
        it.plan.add(Notify(it.actor, "RolledBack", new.message("RolledBack"), warning=True))
    if new.reason("Paused") == Reason.CHECKPOINT_FAILED != old.reason("Paused"):
        it.plan.add(Notify(it.actor, Reason.CHECKPOINT_FAILED, new.message("Paused"), warning=True))


def _act(it: Situation) -> None:
    """What the state still asks for, given what the agent reports. All of it can be repeated."""
    if it.status.snapshot and it.snapshot is None and is_own(it.actor, it.status.snapshot):
        it.plan.add(manifests.snapshot(it.actor, it.status.snapshot))  # its copies are then adopted again
    state = state_of(it.status)
    if it.status.run is None or not it.run.launched or not it.heard:
        return
    report, node = it.report, it.run.node
    stop = Tell(node, StopRun(namespace=it.namespace, id=it.run_id, actor=it.actor.metadata.name))
    if report is None and state is State.LAUNCHING and it.site.disk == it.run.disk:
        cancel = CancelRun(namespace=it.namespace, id=it.run_id, actor=it.actor.metadata.name)
        start = _start_command(it)
        if not start or it.has_passed(
            it.view.requests.slot_is_clear_at(it.run.worker_uid, it.run.slot, it.actor)
        ):
            it.plan.add(Tell(node, start or cancel))
    elif report is None:
        it.plan.add(stop)  # the agent lost its records, and must still give its word
    elif progress.left_a_snapshot(it):
        _record_snapshot(it, it.pause_number)
    elif report.state in (RunState.STARTING, RunState.RUNNING) and it.worker_is_lost:
        worker = Key(Kind.POD, it.namespace, it.run.worker)
        it.plan.add(Confirm(worker, it.view.get(worker)), stop)
    elif (
        state is State.PAUSING
        and report.state is RunState.RUNNING
        and report.pause_attempt < it.run.pause_attempt
        and it.requests_have_ended()
    ):
        pause = PauseRun(
            namespace=it.namespace, id=it.run_id, attempt=it.run.pause_attempt, hand_over=handover.id_of(it)
        )
        it.plan.add(Tell(node, pause))
    elif it.run.handover and (copy := handover.copy_in_memory(it)):
        _record_snapshot(it, it.run.handover.number)
        if it.run.handover.finishing and handover.is_on_disk(it):
            it.plan.add(Tell(node, FinishHandover(namespace=it.namespace, id=it.run_id, snapshot=copy.id)))


def _record_snapshot(it: Situation, number: int) -> None:
    name = snapshot_name(it.actor, number)
    if (named := it.view.snapshot(it.namespace, name)) is None:
        it.plan.add(manifests.snapshot(it.actor, name))
    elif it.snapshot_numbered(number) is None:
        retention.make_way(it.view, it.actor, named, it.now, it.plan)
        it.plan.look_again(it.now + _LOOK_AT_A_TAKEN_NAME_EVERY)


def _start_command(it: Situation) -> StartRun | None:
    revision = find_revision(it.pool, it.run.revision) if it.pool else None
    if not (progress.placement_stands(it) and it.pool and revision and it.worker and it.site.machine):
        return None
    metadata, restore = it.actor.metadata, it.snapshot.status if it.snapshot else None
    origin = Origin(
        actor=metadata.name,
        actor_uid=metadata.uid,
        pool=it.actor.spec.pool,
        revision=revision.name,
        image=it.worker.image_id,
        machine=it.site.machine,
    )
    return StartRun(
        namespace=it.namespace,
        id=it.run_id,
        origin=origin,
        worker_uid=it.run.worker_uid,
        container_id=it.worker.container_id,
        slot=it.run.slot,
        slots=it.worker.slots,
        container=pod_spec(it.pool, revision)["containers"][0],
        snapshot=restore.id if restore else None,
        digest=(restore.digest or "") if restore else "",
        idle_digest=it.worker.idle_digest,
    )


def _delete(it: Situation) -> None:
    run = it.status.run
    if run and run.launched and state_of(it.status) is not State.HELD:
        if it.heard:
            it.plan.add(
                Tell(run.node, StopRun(namespace=it.namespace, id=it.run_id, actor=it.actor.metadata.name))
            )
        elif not it.has_passed(it.view.gone_at(run.node, run.node_uid)):
            it.plan.write_status(it.actor, actor_status.finish(it))
            return
    if (last := actor_status.deleted(it)) != it.actor.status:
        it.plan.add(*retention.discard_unrecorded(it.view, it.actor))
        if will_linger(it.actor) or not it.actor.metadata.deleting:
            it.plan.write_status(it.actor, last)  # or it would keep its slot, its node and its turn
            return
    if names.FINALIZER in it.actor.metadata.finalizers and it.actor.metadata.deleting:
        it.plan.add(without_finalizer(it.actor))


def _is_worth_keeping(report: RunReport, actor: PausedActor | None) -> bool:
    """One that cannot be saved runs on only while an actor's status can say so."""
    return report.state is not RunState.STARTING and bool(actor or not restored.could_not_be_saved(report))


def _clear_other_runs(view: View, key: Key, actor: PausedActor | None, plan: Plan, save: bool) -> None:
    """Forget runs that are over, and stop any that a node brought back after it was given up.

    With `save`, a run's record may only have been lost, so it is paused instead.
    """
    for node, report in view.runs_of(key):
        number = number_of(report.id)
        if actor and report.id == run_id(actor.metadata.uid, number):
            current = actor.status.run is not None and actor.status.run.number == number
            if current or number > actor.status.runs:
                continue
        elif not report.is_over:
            plan.actions.insert(0, Confirm(key, actor))
        if report.is_over:
            plan.add(Tell(node, ForgetRun(namespace=key.namespace, id=report.id)))
        elif save and _is_worth_keeping(report, actor):
            if report.pause_attempt < restored.SAVING_ATTEMPT:
                pause = PauseRun(
                    namespace=key.namespace, id=report.id, attempt=restored.SAVING_ATTEMPT, orphaned=True
                )
                plan.add(Tell(node, pause))
        else:
            # Before anything else, such as the start of its successor.
            stop = Tell(node, StopRun(namespace=key.namespace, id=report.id, actor=key.name))
            plan.actions.insert(sum(isinstance(action, Confirm) for action in plan.actions[:1]), stop)
