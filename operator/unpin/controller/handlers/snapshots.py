"""Reconciles Snapshots: takes, copies, migrates and deletes them. `unpin.core.snapshot` decides."""

from typing import Any

import kopf

from unpin.api.names import GROUP, VERSION
from unpin.controller.context import Context, Reconciler
from unpin.controller.handlers import actors
from unpin.controller.handlers.registry import REGISTRY
from unpin.controller.queue import Urgency
from unpin.core.cluster.chores import Subject
from unpin.core.cluster.objects import Key, Kind
from unpin.core.cluster.view import StoreSecret, View
from unpin.core.plan import Plan
from unpin.core.snapshot.decide import decide_for_snapshot
from unpin.kube.errors import NotFound, Rejected


@kopf.on.event(GROUP, VERSION, "snapshots", registry=REGISTRY)
async def on_snapshot_event(event: kopf.RawEvent, memo: kopf.Memo, **_: Any) -> None:
    context: Context = memo.context
    if key := context.receive(Kind.SNAPSHOT, event):
        context.start(key, migrate_snapshot)


async def migrate_snapshot(context: Context, key: Key) -> None:
    """Bring a snapshot's copies to where they should be, and delete those that are no longer needed."""
    now = context.clock()
    plan = decide_for_snapshot(context.view, key, now)
    context.schedule(key, plan, now)
    for step in context.steps(plan):
        await context.executor.carry_out(key, step)
    await read_store_secrets(context, key, plan)


async def read_store_secrets(context: Context, key: Subject, plan: Plan) -> None:
    """Read the Secrets of the object stores that a plan asks for, and queue its key to be decided again.

    If a Secret is refused or deleted, the view keeps the last access that was accepted.
    """
    view = context.view
    for place in dict.fromkeys(plan.stores_to_open):
        last = view.store_secrets.get(place, StoreSecret())
        try:
            secret = StoreSecret(await context.install.store_access(*place), read_at=context.clock())
        except (NotFound, Rejected) as error:
            secret = StoreSecret(last.access, str(error), isinstance(error, NotFound), context.clock())
        view.store_secrets[place] = secret
        context.wake(key)


def urgency(view: View, key: Key) -> Urgency:
    """Give a snapshot the urgency of its actor, whose pause or resume may be waiting for it."""
    snapshot = view.snapshot(key.namespace, key.name)
    if snapshot is None:
        return Urgency.BACKGROUND
    if not snapshot.metadata.controller(Kind.ACTOR):
        return Urgency.NORMAL  # a user's own, which any number of forks may wait for
    return actors.urgency(view, Key(Kind.ACTOR, key.namespace, snapshot.spec.actor or ""))


RECONCILER = Reconciler(migrate_snapshot, urgency)
