"""Words for what a person can do, where they depend on the actor's spec."""

from unpin.api.actor import PausedActor
from unpin.core.cluster.view import View

FORK_AGAIN = "delete this actor and apply it again, as spec.fromSnapshot cannot be changed"


def to_retry(actor: PausedActor) -> str:
    """How to release the actor. With spec.revertTo still set, a retry would repeat the revert instead."""
    return "remove spec.revertTo and change spec.retry" if actor.spec.revert_to else "change spec.retry"


def no_origin(view: View, actor: PausedActor) -> str:
    """For a fork whose fromSnapshot does not exist."""
    namespace, name = actor.metadata.namespace, actor.spec.from_snapshot or ""
    source = (
        f"{name} is an actor: to fork it, apply a Snapshot of that name with spec.actor: {name}."
        if name != actor.metadata.name and view.actor(namespace, name)
        else "To take it, apply a Snapshot of that name whose spec.actor is the actor to fork."
    )
    return (
        f"There is no Snapshot {name} in namespace {namespace}. {source} If the name is wrong, {FORK_AGAIN}."
    )


def no_pool(actor: PausedActor) -> str:
    missing = f"There is no WorkerPool {actor.spec.pool} in namespace {actor.metadata.namespace}. Apply it."
    if actor.status.runs or actor.status.snapshot not in (None, actor.spec.from_snapshot):
        return missing  # deleting it would lose its state
    return f"{missing} If the name is wrong, delete this actor and apply it again, as spec.pool cannot be changed."
