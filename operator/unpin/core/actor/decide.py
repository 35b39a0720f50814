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
from unpin.core import manifests
from unpin.core.actor import handover, progress
from unpin.core.actor import status as actor_status
from unpin.core.actor.facts import ActorFacts
from unpin.core.cluster.ids import is_own, number_of, run_id, snapshot_name
from unpin.core.cluster.objects import Key, Kind, key_of
from unpin.core.cluster.revisions import find_revision, pod_spec
from unpin.core.cluster.view import View
from unpin.core.conditions import recorded
from unpin.core.plan import (
    Confirm,
    Patch,
    Plan,
    PostEvent,
    SendCommand,
    will_linger,
    with_finalizer,
    without_finalizer,
)
from unpin.core.pool import seals
from unpin.core.resume_machine import PHASES, TRANSITIONS, Event, State, state_of
from unpin.core.snapshot import restored, retention

_LAUNCH_SETBACKS = (Reason.START_FAILED, Reason.RESTORE_FAILED, Reason.SNAPSHOT_MIGRATING)
_ORDINARY = {Reason.RUNNING, Reason.PAUSED, Reason.SNAPSHOT_MIGRATING, Reason.WORKERS_STARTING}
_LOOK_AT_A_TAKEN_NAME_EVERY = 2.0
_PASSING = {Reason.PAUSING, Reason.STARTING, Reason.RESTORING}


def decide_for_actor(view: View, key: Key, now: float) -> Plan:
    plan, actor = Plan(), view.actor(key.namespace, key.name)
    orphaned = not view.saw_deletion_of(key) if actor is None else _is_orphaned(actor, actor.status)
    if actor and _is_in_our_care(actor):
        rolled_back = recorded(actor.status, "RolledBack") or progress.NO_ROLLBACK
        status = actor.status
        if actor.spec.from_snapshot and not status.conditions:
            status = status.but(snapshot=actor.spec.from_snapshot)
        facts = ActorFacts(view, actor, now, plan, status, rolled_back)
        if facts.is_ending:
            _delete(facts)
        else:
            _advance(facts)
        orphaned = _is_orphaned(actor, facts.status)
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


def _advance(facts: ActorFacts) -> None:
    _break_the_seal_if_refused(facts)
    # Several steps make one write. Coming round to a state again would only repeat them.
    seen: set[tuple[State, Event]] = set()
    while step := progress.NEXT_STEP[state := state_of(facts.status)](facts):
        if (state, step.event) in seen:
            break
        seen.add((state, step.event))
        facts.status = facts.status.but(phase=PHASES[TRANSITIONS[state][step.event]], **step.changes)
        facts.rolled_back = step.rolled_back or facts.rolled_back
        # A change of retry is spent on the state that it was made in.
        facts.status = facts.status.but(retry=facts.actor.spec.retry)
    _take_in_facts(facts)
    status = actor_status.finish(facts)
    _discard_a_failed_handover(facts)
    facts.plan.write_status(facts.actor, status)
    facts.status = status
    _notify(facts)
    if names.FINALIZER in facts.actor.metadata.finalizers:
        _act(facts)


def _break_the_seal_if_refused(facts: ActorFacts) -> None:
    if (
        facts.status.run
        and facts.report
        and facts.report.worker_refused
        and facts.worker
        and not facts.worker.going
    ):
        facts.plan.add(Patch(facts.worker, seals.broken(facts.worker)))


def _discard_a_failed_handover(facts: ActorFacts) -> None:
    """Before the status forgets it. The Snapshot stays for as long as the status names it."""
    before = facts.actor.status.run.handover if facts.actor.status.run else None
    after = facts.status.run.handover if facts.status.run else None
    if before is None or (after and after.number == before.number):
        return
    if facts.status.snapshot != snapshot_name(facts.actor, before.number):
        facts.plan.add(Confirm(key_of(facts.actor), facts.actor))
        facts.plan.add(*retention.discard_handover(facts.view, facts.actor, before.number))


def _take_in_facts(facts: ActorFacts) -> None:
    facts.status = facts.status.but(retry=facts.actor.spec.retry)
    state, setback = state_of(facts.status), facts.status.setback
    if state not in (State.RUNNING, State.PAUSING):
        return
    if facts.report and facts.node.uid:
        # The agent confirms the run, so a Node that registered again adopts it.
        facts.status = facts.status.but(run=facts.run.but(node_uid=facts.node.uid))
    if setback and setback.reason == Reason.CHECKPOINT_FAILED:
        overcome = not progress.pause_cause(facts)
    else:
        overcome = bool(
            setback and setback.reason in _LAUNCH_SETBACKS and facts.report and facts.report.was_ready
        )
    if overcome:
        facts.status = facts.status.but(setback=None)


def _notify(facts: ActorFacts) -> None:
    old, new = facts.actor.status, facts.status
    reason = new.reason("Ready")
    if reason != old.reason("Ready") and reason not in _PASSING:
        message = new.message("Paused" if reason == Reason.PAUSED else "Ready")
        facts.plan.add(PostEvent(facts.actor, reason, message, warning=reason not in _ORDINARY))
    if new.holds("RolledBack") and new.message("RolledBack") != old.message("RolledBack"):
        facts.plan.add(PostEvent(facts.actor, "RolledBack", new.message("RolledBack"), warning=True))
    if new.reason("Paused") == Reason.CHECKPOINT_FAILED != old.reason("Paused"):
        facts.plan.add(PostEvent(facts.actor, Reason.CHECKPOINT_FAILED, new.message("Paused"), warning=True))


def _act(facts: ActorFacts) -> None:
    """What the state still asks for, given what the agent reports. All of it can be repeated."""
    if facts.status.snapshot and facts.snapshot is None and is_own(facts.actor, facts.status.snapshot):
        facts.plan.add(
            manifests.snapshot(facts.actor, facts.status.snapshot)
        )  # its copies are then adopted again
    state = state_of(facts.status)
    if facts.status.run is None or not facts.run.launched or not facts.agent_is_connected:
        return
    report, node = facts.report, facts.run.node
    stop = SendCommand(
        node, StopRun(namespace=facts.namespace, id=facts.run_id, actor=facts.actor.metadata.name)
    )
    if report is None and state is State.LAUNCHING and facts.node.disk == facts.run.disk:
        cancel = CancelRun(namespace=facts.namespace, id=facts.run_id, actor=facts.actor.metadata.name)
        start = _start_command(facts)
        if not start or facts.has_passed(
            facts.view.requests.slot_is_clear_at(facts.run.worker_uid, facts.run.slot, facts.actor)
        ):
            facts.plan.add(SendCommand(node, start or cancel))
    elif report is None:
        facts.plan.add(stop)  # the agent lost its records, and must still give its word
    elif progress.left_a_snapshot(facts):
        _record_snapshot(facts, facts.pause_number)
    elif report.state in (RunState.STARTING, RunState.RUNNING) and facts.worker_is_lost:
        worker = Key(Kind.POD, facts.namespace, facts.run.worker)
        facts.plan.add(Confirm(worker, facts.view.get(worker)), stop)
    elif (
        state is State.PAUSING
        and report.state is RunState.RUNNING
        and report.pause_attempt < facts.run.pause_attempt
        and facts.requests_have_ended()
    ):
        pause = PauseRun(
            namespace=facts.namespace,
            id=facts.run_id,
            attempt=facts.run.pause_attempt,
            hand_over=handover.id_of(facts),
        )
        facts.plan.add(SendCommand(node, pause))
    elif facts.run.handover and (copy := handover.copy_in_memory(facts)):
        _record_snapshot(facts, facts.run.handover.number)
        if facts.run.handover.finishing and handover.is_on_disk(facts):
            facts.plan.add(
                SendCommand(
                    node, FinishHandover(namespace=facts.namespace, id=facts.run_id, snapshot=copy.id)
                )
            )


def _record_snapshot(facts: ActorFacts, number: int) -> None:
    name = snapshot_name(facts.actor, number)
    if (named := facts.view.snapshot(facts.namespace, name)) is None:
        facts.plan.add(manifests.snapshot(facts.actor, name))
    elif facts.snapshot_numbered(number) is None:
        retention.make_way(facts.view, facts.actor, named, facts.now, facts.plan)
        facts.plan.look_again(facts.now + _LOOK_AT_A_TAKEN_NAME_EVERY)


def _start_command(facts: ActorFacts) -> StartRun | None:
    revision = find_revision(facts.pool, facts.run.revision) if facts.pool else None
    if not (
        progress.placement_stands(facts) and facts.pool and revision and facts.worker and facts.node.machine
    ):
        return None
    metadata, restore = facts.actor.metadata, facts.snapshot.status if facts.snapshot else None
    origin = Origin(
        actor=metadata.name,
        actor_uid=metadata.uid,
        pool=facts.actor.spec.pool,
        revision=revision.name,
        image=facts.worker.image_id,
        machine=facts.node.machine,
    )
    return StartRun(
        namespace=facts.namespace,
        id=facts.run_id,
        origin=origin,
        worker_uid=facts.run.worker_uid,
        container_id=facts.worker.container_id,
        slot=facts.run.slot,
        slots=facts.worker.slots,
        container=pod_spec(facts.pool, revision)["containers"][0],
        snapshot=restore.id if restore else None,
        digest=(restore.digest or "") if restore else "",
        idle_digest=facts.worker.idle_digest,
    )


def _delete(facts: ActorFacts) -> None:
    run = facts.status.run
    if run and run.launched and state_of(facts.status) is not State.HELD:
        if facts.agent_is_connected:
            facts.plan.add(
                SendCommand(
                    run.node,
                    StopRun(namespace=facts.namespace, id=facts.run_id, actor=facts.actor.metadata.name),
                )
            )
        elif not facts.has_passed(facts.view.gone_at(run.node, run.node_uid)):
            facts.plan.write_status(facts.actor, actor_status.finish(facts))
            return
    if (last := actor_status.deleted(facts)) != facts.actor.status:
        facts.plan.add(*retention.discard_unrecorded(facts.view, facts.actor))
        if will_linger(facts.actor) or not facts.actor.metadata.deleting:
            facts.plan.write_status(facts.actor, last)  # or it would keep its slot, its node and its turn
            return
    if names.FINALIZER in facts.actor.metadata.finalizers and facts.actor.metadata.deleting:
        facts.plan.add(without_finalizer(facts.actor))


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
            plan.add(SendCommand(node, ForgetRun(namespace=key.namespace, id=report.id)))
        elif save and _is_worth_keeping(report, actor):
            if report.pause_attempt < restored.SAVING_ATTEMPT:
                pause = PauseRun(
                    namespace=key.namespace, id=report.id, attempt=restored.SAVING_ATTEMPT, orphaned=True
                )
                plan.add(SendCommand(node, pause))
        else:
            # Before anything else, such as the start of its successor.
            stop = SendCommand(node, StopRun(namespace=key.namespace, id=report.id, actor=key.name))
            plan.actions.insert(sum(isinstance(action, Confirm) for action in plan.actions[:1]), stop)
