"""Reconciles PausedActors: starts, pauses and resumes them. `unpin.core.actor` decides."""

from contextlib import suppress
from typing import Any

import kopf

from unpin.api.actor import PausedActor
from unpin.api.names import GROUP, VERSION
from unpin.controller.context import Context, Reconciler
from unpin.controller.handlers.registry import REGISTRY
from unpin.controller.queue import Urgency
from unpin.core.actor import env
from unpin.core.actor.decide import decide_for_actor
from unpin.core.cluster.objects import Key, Kind, key_of
from unpin.core.cluster.view import View
from unpin.core.plan import WriteStatus
from unpin.kube.errors import KubeError, NotFound, Unavailable

# A pool's count of free slots can wait, or its write would race the one that a resume is waiting for.
_POSTPONE_POOL_FOR = 0.25
# Until then a failed read of a Secret is only tried again. After it the status says so, and the slot is given up.
_OUTAGE_LASTS = 30.0


@kopf.on.event(GROUP, VERSION, "pausedactors", registry=REGISTRY)
async def on_actor_event(event: kopf.RawEvent, memo: kopf.Memo, **_: Any) -> None:
    context: Context = memo.context
    if key := context.receive(Kind.ACTOR, event):
        context.start(key, pause_or_resume_actor)


async def pause_or_resume_actor(context: Context, key: Key) -> None:
    """Take an actor one step towards the state that its spec asks for."""
    ledger, timer, now = context.view.ledger, context.resume_timer, context.clock()
    plan = decide_for_actor(context.view, key, now)
    timer.decided(key, plan, now)
    context.schedule(key, plan, now)

    # The slot is reserved before anything is awaited, so that no other actor's decision can choose it.
    if plan.reservation:
        ledger.reservations[key] = plan.reservation
        context.postpone(plan.reservation.pool, now + _POSTPONE_POOL_FOR)
    try:
        for step in context.steps(plan):
            began = context.clock()
            await context.executor.carry_out(key, step)
            if isinstance(step, WriteStatus):
                timer.recorded(step, began, context.clock())
    finally:
        # By now the status records the slot, or the slot is free. Only an unanswered write leaves that open.
        if key not in ledger.uncertain:
            context.updater.release_reservation(key)

    actor = context.view.actor(key.namespace, key.name)
    if actor and plan.reads_env:
        outcome = await _read_env(context, actor)
        context.view.env_readings[key] = env.new_reading(context.view, actor, outcome, context.clock())
        context.wake(key)
    elif not env.is_on_its_way(actor):
        context.view.env_readings.pop(key, None)
        context.view.env_outages.pop(key, None)


async def _read_env(context: Context, actor: PausedActor) -> dict[str, str] | env.Unusable:
    """Read the Secrets and ConfigMaps of the actor's spec.env, and return its variables or why it has none."""
    objects, key, outages = {}, key_of(actor), context.view.env_outages
    for source in env.sources(actor):
        try:
            with suppress(NotFound):
                objects[source] = await context.api.get(source.kind, actor.metadata.namespace, source.name)
        except KubeError as error:
            now = context.clock()
            if isinstance(error, Unavailable) and now < outages.setdefault(key, now) + _OUTAGE_LASTS:
                raise
            return env.Unusable(f"{source.kind} {source.name} cannot be read, and is tried again: {error}")
    outages.pop(key, None)
    try:
        return env.resolve(actor, objects)
    except env.Unusable as refusal:
        return refusal


def urgency(view: View, key: Key) -> Urgency:
    """Put an actor first while someone waits for it: for a change of its spec, a resume, a round or a request."""
    actor = view.actor(key.namespace, key.name)
    if actor is None:
        return Urgency.BACKGROUND
    if not actor.status.conditions:
        return Urgency.NORMAL  # it is new
    changed = actor.status.observed_generation != actor.metadata.generation
    run = actor.status.run
    under_way = run is not None and (run.pre_copy is not None or not actor.status.holds("Ready"))
    awaited = actor.status.waiting or view.requests.has_waiting(actor)
    return Urgency.RESUME if changed or under_way or awaited else Urgency.BACKGROUND


def _note_wake(context: Context, key: Key) -> None:
    """Note when the actor was queued, since a resume is timed from then."""
    if context.leading():
        context.resume_timer.woken(key, context.clock())


RECONCILER = Reconciler(pause_or_resume_actor, urgency, on_wake=_note_wake)
