"""Reconciles WorkerPools: creates and removes their workers. `unpin.core.pool` decides."""

from typing import Any

import kopf

from unpin.api.model import Json
from unpin.api.names import GROUP, VERSION
from unpin.api.pool import WorkerPool
from unpin.controller.context import Context, Reconciler
from unpin.controller.handlers.registry import REGISTRY
from unpin.controller.handlers.snapshots import read_store_secrets
from unpin.core.cluster.objects import Key, Kind, Pod, parse
from unpin.core.plan import Create, NoteChange, ProvideIdleProgram
from unpin.core.pool import seals
from unpin.core.pool.decide import decide_for_pool
from unpin.kube.errors import Rejected


@kopf.on.event(GROUP, VERSION, "workerpools", registry=REGISTRY)
async def on_pool_event(event: kopf.RawEvent, memo: kopf.Memo, **_: Any) -> None:
    context: Context = memo.context
    if key := context.receive(Kind.POOL, event):
        context.start(key, reconcile_pool)


async def reconcile_pool(context: Context, key: Key) -> None:
    """Give a pool the workers that it needs, wake the actors that wait for them, and write its status."""
    now = context.clock()
    plan = decide_for_pool(context.view, key, now)
    context.schedule(key, plan, now)
    for step in context.steps(plan):
        match step:
            case ProvideIdleProgram(pool):
                await _provide_idle_program(context, key, pool)
            case Create():
                await context.executor.create(key, step, _create_sealed_worker(context, step))
            case NoteChange(pool_key, changes):
                context.view.worker_changes[pool_key] = changes
            case _:
                await context.executor.carry_out(key, step)
    await read_store_secrets(context, key, plan)


async def _provide_idle_program(context: Context, key: Key, pool: WorkerPool) -> None:
    """Create the ConfigMap that workers run the idle program from. A refusal shows in the pool's status."""
    context.view.idle_program_checks[key] = context.clock()
    try:
        await context.install.provide_idle_program(pool)
    except Rejected as error:
        context.executor.note_rejection(key, str(error))
        raise


async def _create_sealed_worker(context: Context, worker: Create) -> Json:
    """Create a worker's pod, add its seal, and return the sealed pod.

    The seal covers the pod as the API server made it, and not as it is by now, so even the first change shows.
    """
    made = await context.api.create(Kind.POD, worker.key.namespace, worker.body)
    key, pod = context.mirror.observe(Kind.POD, made), parse(Kind.POD, made)
    assert isinstance(pod, Pod)
    asked = worker.body["metadata"]
    seal = seals.sealed(context.view, pod, asked["labels"], asked["annotations"])
    return await context.api.patch(*key, {"metadata": seal | {"uid": pod.metadata.uid}})


# A pool sums up all its workers and actors, so it rests between reconciles.
RECONCILER = Reconciler(reconcile_pool, least_rest=0.1)
