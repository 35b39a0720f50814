"""Reconciles Nodes: guards them and drains them. `unpin.core.drain` decides. No Node is ever written to."""

from typing import Any

import kopf

from unpin.api.model import Json
from unpin.controller.context import Context, Reconciler
from unpin.controller.handlers.registry import REGISTRY
from unpin.core.cluster.objects import Key, Kind
from unpin.core.drain.decide import decide_for_node
from unpin.core.plan import Create, NoteNode
from unpin.kube.errors import Rejected


@kopf.on.event("", "v1", "nodes", registry=REGISTRY)
async def on_node_event(event: kopf.RawEvent, memo: kopf.Memo, **_: Any) -> None:
    context: Context = memo.context
    if key := context.receive(Kind.NODE, event):
        context.start(key, drain_node)


async def drain_node(context: Context, key: Key) -> None:
    """Keep a node guarded while it has something to protect, and take its drain one step further."""
    now = context.clock()
    # Some facts change with time alone, such as whether the agent has been silent for too long.
    context.updater.refresh_node(key.name, now)
    plan = decide_for_node(context.view, key, now)
    context.schedule(key, plan, now)
    for step in context.steps(plan):
        match step:
            case Create():
                await _create_guard(context, key, step)
            case NoteNode(node, notes):
                context.updater.note(node, notes)
            case _:
                await context.executor.carry_out(key, step)


async def _create_guard(context: Context, node: Key, guard: Create) -> None:
    """Create a guard's pod, owned by the ConfigMap that owns every guard."""

    async def request() -> Json:
        metadata = guard.body["metadata"] | {"ownerReferences": [await context.install.guard_owner()]}
        return await context.api.create(Kind.POD, guard.key.namespace, guard.body | {"metadata": metadata})

    def describe(refusal: Rejected) -> str:
        # Each try at a guard has a new name, which would make each refusal look like a new one.
        return str(refusal).replace(guard.key.name, "unpin-guard")

    await context.executor.create(node, guard, request(), describe)


# A node sums up all that is on it, so it rests between reconciles.
RECONCILER = Reconciler(drain_node, least_rest=0.02)
