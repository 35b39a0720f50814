"""Kopf's handlers. Each kind's module has its handler, and the reconcile that the handler runs.

A handler puts its event into the view, and starts the reconcile if the object may go at once. Otherwise the
key stays in the queue, which later calls the same function. The queue also does what Kopf cannot: it wakes
the other objects that an event affects, and keeps deadlines, retries and chores.

All handlers of objects are `on.event`, for which Kopf keeps no annotation or finalizer on the object.
"""

from typing import Any

from unpin.controller.context import Reconciler
from unpin.controller.handlers import actors, chores, lifecycle, namespaces, nodes, pools, snapshots, workers
from unpin.controller.handlers.registry import REGISTRY
from unpin.core.cluster.chores import ChoreKind
from unpin.core.cluster.objects import Kind

__all__ = ["RECONCILERS", "REGISTRY", "lifecycle", "namespaces"]

RECONCILERS: dict[Kind | ChoreKind, Reconciler[Any]] = {
    Kind.POOL: pools.RECONCILER,
    Kind.ACTOR: actors.RECONCILER,
    Kind.SNAPSHOT: snapshots.RECONCILER,
    Kind.NODE: nodes.RECONCILER,
    Kind.POD: workers.RECONCILER,
    **dict.fromkeys(ChoreKind, chores.RECONCILER),
}
