"""Says what a person can do about each of an actor's reasons. `kubectl unpin why` prints the same."""

from unpin.api import names
from unpin.api.actor import ActorPhase, PausedActor, WantedState
from unpin.api.pool import WorkerPool
from unpin.api.reasons import Reason
from unpin.api.snapshot import Snapshot


def is_current(resource: PausedActor | Snapshot) -> bool:
    """Tell whether the status reflects the latest change to the spec."""
    return resource.status.observed_generation >= resource.metadata.generation


def remedies(actor: PausedActor, pool: WorkerPool | None, reason: str) -> list[str]:
    """Return what a person can do about the actor's present reason."""
    name, pool_name, here = actor.metadata.name, actor.spec.pool, f"-n {actor.metadata.namespace}"
    doctor = "Check the operator and the agents: kubectl unpin doctor"
    if not actor.status.conditions or not is_current(actor):
        return [doctor]
    if actor.status.phase is ActorPhase.LOST:
        return [f"Accept the loss, and go on from an older state: kubectl unpin resume --retry {name} {here}"]
    if actor.status.phase is ActorPhase.FAILED:
        return [f"Mend the cause, then: kubectl unpin resume --retry {name} {here}"]
    match reason:
        case Reason.RUNNING:
            return []
        case Reason.PAUSED if actor.spec.state is WantedState.AUTO:
            return ["Send it a request through the gateway, which resumes it."]
        case Reason.PAUSED:
            return [f"To run it: kubectl unpin resume {name} {here}"]
        case Reason.NO_CAPACITY:
            return [
                _grow(pool, pool_name, here),
                f"Or pause an actor that this lists: kubectl unpin status {here}",
            ]
        case Reason.POOL_NOT_FOUND:
            return [
                f"Apply a WorkerPool named {pool_name}. To see those there are: kubectl get workerpools {here}"
            ]
        case Reason.WORKERS_STARTING | Reason.NO_COMPATIBLE_WORKER:
            return [f"Look at the workers: kubectl describe pods -l {names.POOL_LABEL}={pool_name} {here}"]
        case Reason.STARTING | Reason.RESTORING | Reason.PROBE_FAILED:
            return [f"Wait, or read its output: kubectl unpin logs {name} {here}"]
        case Reason.CHECKPOINT_FAILED:
            return [f"Have the actor give up what the cause names, then: kubectl unpin pause {name} {here}"]
        case Reason.START_FAILED | Reason.RESTORE_FAILED:
            return [f"Mend the cause. For earlier tries: kubectl events --for pausedactor/{name} {here}"]
        case Reason.SNAPSHOT_UNAVAILABLE if actor.status.snapshot == actor.spec.from_snapshot:
            return [
                f"Do as the message says. To see the Snapshots there are: kubectl get snapshots.unpin.dev {here}"
            ]
        case Reason.ENV_UNAVAILABLE | Reason.QUOTA_EXCEEDED | Reason.SAVING_FILES | Reason.REVERTING:
            return ["Do as the message says, if it asks for anything."]
        case Reason.NOT_LISTENING:
            return [f"Do as the message says. To read its output: kubectl unpin logs {name} {here}"]
        case Reason.REVERT_REFUSED:
            return [f"Choose another of its Snapshots: kubectl get snapshots.unpin.dev {here}"]
        case Reason.DELETING:
            return []
        case Reason.SNAPSHOT_UNAVAILABLE | Reason.SNAPSHOT_LOST | Reason.WORKER_UNREACHABLE:
            return ["Bring the node back, or give it up as the message says.", doctor]
    return ["Wait: this is under way."]


def _grow(pool: WorkerPool | None, name: str, here: str) -> str:
    if pool and pool.spec.autoscaling:
        return f"Raise spec.autoscaling.maxReplicas: kubectl edit workerpool/{name} {here}"
    return f"Add a worker: kubectl scale workerpool/{name} --replicas={pool.spec.replicas + 1 if pool else 'N'} {here}"
