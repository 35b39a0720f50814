"""Reconciles workers that someone has changed. `unpin.core.pool.changed_workers` decides.

The watch carries all of unpin's pods, and no others. An event of a guard, an agent, a gateway or an unchanged
worker only updates the view, and wakes the nodes, pools and actors that it affects.
"""

from typing import Any

import kopf

from unpin.controller.context import Context, Reconciler
from unpin.controller.handlers.registry import REGISTRY
from unpin.core.cluster.objects import Key, Kind
from unpin.core.plan import NoteChange
from unpin.core.pool.changed_workers import decide_for_worker


@kopf.on.event("", "v1", "pods", registry=REGISTRY)
async def on_pod_event(event: kopf.RawEvent, memo: kopf.Memo, **_: Any) -> None:
    context: Context = memo.context
    if key := context.receive(Kind.POD, event):
        context.start(key, replace_changed_worker)


async def replace_changed_worker(context: Context, key: Key) -> None:
    """Mark a worker that is not as it was made, and delete it once it is empty. Its pool makes another."""
    now = context.clock()
    plan = decide_for_worker(context.view, key, now)
    context.schedule(key, plan, now)
    for step in context.steps(plan):
        match step:
            case NoteChange(pool, changes):
                context.view.worker_changes[pool] = changes
            case _:
                await context.executor.carry_out(key, step)


RECONCILER = Reconciler(replace_changed_worker, least_rest=0.02)
