"""Decides for a PausedActor: runs the resume machine, records the result, and only then commands an agent."""

from unpin.api import names
from unpin.api.actor import ActorStatus, PausedActor, WantedState
from unpin.api.reasons import Reason
from unpin.core import manifests
from unpin.core.actor import commands, events, expiring, pre_copying, reverting, saving, stray_runs
from unpin.core.actor import status as actor_status
from unpin.core.actor.facts import ActorFacts
from unpin.core.actor.states import rules_of
from unpin.core.actor.step import NO_ROLLBACK
from unpin.core.cluster.ids import is_own, snapshot_name
from unpin.core.cluster.objects import Key, key_of
from unpin.core.cluster.view import View
from unpin.core.conditions import moment, recorded
from unpin.core.plan import (
    Confirm,
    Patch,
    Plan,
    will_linger,
    with_finalizer,
    without_finalizer,
)
from unpin.core.pool import seals
from unpin.core.resume_machine import PHASES, TRANSITIONS, Event, State, state_of
from unpin.core.snapshot import retention

_LAUNCH_SETBACKS = (Reason.START_FAILED, Reason.RESTORE_FAILED, Reason.SNAPSHOT_MIGRATING)


def decide_for_actor(view: View, key: Key, now: float) -> Plan:
    """Pause, resume or delete one actor. The key may be that of an actor that no longer exists."""
    plan, actor = Plan(), view.actor(key.namespace, key.name)
    orphaned = not view.saw_deletion_of(key) if actor is None else _is_orphaned(actor, actor.status)
    if actor and _is_in_our_care(actor):
        rolled_back = recorded(actor.status, "RolledBack") or NO_ROLLBACK
        status = actor.status
        if not status.conditions:
            status = status.but(
                snapshot=actor.spec.from_snapshot or status.snapshot, restart=actor.spec.restart
            )
        facts = ActorFacts(view, actor, now, plan, status, rolled_back)
        if facts.is_ending:
            _delete(facts)
        else:
            _pause_or_resume(facts)
        orphaned = _is_orphaned(actor, facts.status)
    elif actor and not actor.metadata.deleting:
        plan.add(with_finalizer(actor))
    stray_runs.clear(view, key, actor, plan, save=orphaned)
    return plan


def _is_in_our_care(actor: PausedActor) -> bool:
    """Whether to decide for the actor now, and not first add the finalizer.

    A new actor gets its first status before its finalizer. That is what tells it from a restored one.
    """
    if names.FINALIZER in actor.metadata.finalizers:
        return True
    return will_linger(actor) if actor.metadata.deleting else not actor.status.conditions


def _is_orphaned(actor: PausedActor, status: ActorStatus) -> bool:
    return state_of(status) is State.ORPHANED and not actor.metadata.deleting


def _pause_or_resume(facts: ActorFacts) -> None:
    """Move to the state that the facts call for, record it, and only then act on it."""
    _break_the_seal_if_refused(facts)
    reverting.take_up(facts)
    _run_machine(facts)
    if _must_read_env_first(facts):
        facts.status = facts.actor.status
        return
    _note_what_the_agent_confirms(facts)
    status = actor_status.complete(facts)
    _discard_a_failed_handover(facts)
    facts.plan.write_status(facts.actor, status)
    facts.status = status
    events.post(facts)
    if names.FINALIZER in facts.actor.metadata.finalizers:
        _act(facts)


def _run_machine(facts: ActorFacts) -> None:
    """Take steps until no event applies. All of them make one write of the status."""
    taken: set[tuple[State, Event]] = set()
    while step := next(filter(None, (event(facts) for event in rules_of(facts.state).until)), None):
        state = facts.state
        if (state, step.event) in taken:
            break  # it has come full circle
        taken.add((state, step.event))
        target = TRANSITIONS[state][step.event]
        # A change of retry is spent on the state that it was made in.
        facts.status = step.status.but(phase=PHASES[target], retry=facts.actor.spec.retry)
        assert facts.state is target, (
            f"after '{step.event}', the status stands for {facts.state}, not {target}"
        )
        facts.rolled_back = step.rolled_back or facts.rolled_back
    facts.status = facts.status.but(retry=facts.actor.spec.retry)


def _must_read_env_first(facts: ActorFacts) -> bool:
    """Have spec.env read when that is due. Until the first read, no status could say what the actor waits for."""
    if not (facts.state is State.WAITING and facts.takes_env and facts.pool):
        return False
    reading = facts.env_reading
    facts.plan.reads_env = reading is None or facts.has_passed(reading.due)
    return reading is None


def _act(facts: ActorFacts) -> None:
    actor, name = facts.actor, facts.status.snapshot
    if name and facts.snapshot is None and is_own(actor, name):
        facts.plan.add(manifests.snapshot(actor, name))  # it was deleted; the new one adopts its copies
    if facts.status.run and facts.run.launched and facts.agent_is_connected:
        for command in rules_of(facts.state).does:
            if command(facts):
                break
    expiring.delete_when_due(facts)


def _break_the_seal_if_refused(facts: ActorFacts) -> None:
    """Mark a worker that its agent refused to use as changed, so that it is replaced."""
    if (
        facts.status.run
        and facts.report
        and facts.report.worker_refused
        and facts.worker
        and not facts.worker.going
    ):
        facts.plan.add(Patch(facts.worker, seals.broken(facts.worker)))


def _discard_a_failed_handover(facts: ActorFacts) -> None:
    """Delete the Snapshot of a handover that was called off, before the status stops naming it."""
    before = facts.actor.status.run.handover if facts.actor.status.run else None
    after = facts.status.run.handover if facts.status.run else None
    if before is None or (after and after.number == before.number):
        return
    if facts.status.snapshot != snapshot_name(facts.actor, before.number):
        facts.plan.add(Confirm(key_of(facts.actor), facts.actor))
        facts.plan.add(*retention.discard_handover(facts.view, facts.actor, before.number))


def _note_what_the_agent_confirms(facts: ActorFacts) -> None:
    """Update the status of a running actor in the ways that change no state."""
    setback = facts.status.setback
    if facts.state.is_running or facts.actor.spec.state is not WantedState.AUTO:
        facts.status = facts.status.but(interrupted=None)
    if facts.status.run and not facts.run.ended_at and saving.awaits_files(facts):
        facts.status = facts.status.but(run=facts.run.but(ended_at=moment(facts.now)))
    if not (facts.state.is_running or facts.state is State.PAUSING):
        return
    if facts.state is State.PRE_COPYING:
        pre_copy = facts.pre_copy.but(bytes_left=pre_copying.bytes_left(facts))
        facts.status = facts.status.but(run=facts.run.but(pre_copy=pre_copy))
    if facts.report and facts.node.uid:
        # The agent confirms the run, so a Node that registered again adopts it.
        facts.status = facts.status.but(run=facts.run.but(node_uid=facts.node.uid))
    if setback and setback.reason == Reason.CHECKPOINT_FAILED:
        overcome = not facts.pause_cause() and not (facts.report and facts.report.is_over)
    else:
        overcome = bool(
            setback and setback.reason in _LAUNCH_SETBACKS and facts.report and facts.report.was_ready
        )
    if overcome:
        facts.status = facts.status.but(setback=None)


def _delete(facts: ActorFacts) -> None:
    """Stop the actor's process, delete its Snapshots, and then let the object go."""
    actor, run = facts.actor, facts.status.run
    if run and run.launched and facts.state is not State.HELD:
        if facts.agent_is_connected:
            facts.plan.add(commands.stop_command(facts))
        elif not facts.node_is_gone():
            facts.plan.write_status(actor, actor_status.complete(facts))
            return
    if (last := actor_status.deleted(facts)) != actor.status:
        facts.plan.add(*retention.discard_unrecorded(facts.view, actor))
        if will_linger(actor) or not actor.metadata.deleting:
            facts.plan.write_status(actor, last)  # or it would keep its slot, its node and its turn
            return
    if names.FINALIZER in actor.metadata.finalizers and actor.metadata.deleting:
        facts.plan.add(without_finalizer(actor))
