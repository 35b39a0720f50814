"""Implements `why`, which says what an actor waits for, and what to do."""

from datetime import UTC, datetime

from unpin.api import names
from unpin.api.actor import ActorPhase, PausedActor, WantedState
from unpin.api.pool import WorkerPool
from unpin.api.reasons import Reason
from unpin.api.snapshot import Snapshot
from unpin.core.cluster.objects import Node
from unpin.core.conditions import counted
from unpin.plugin.actors import NOT_ACTED_ON, explained, is_current
from unpin.plugin.cluster import Cluster, if_visible
from unpin.plugin.copies import why_leaving
from unpin.plugin.output import say, say_json


async def why(cluster: Cluster, name: str, as_json: bool) -> None:
    actor = await cluster.get(PausedActor, name)
    status = actor.status
    pool = await if_visible(cluster.get(WorkerPool, actor.spec.pool))
    snapshot_name = status.snapshot or actor.spec.from_snapshot
    snapshot = await if_visible(cluster.get(Snapshot, snapshot_name)) if snapshot_name else None
    node = await if_visible(cluster.get(Node, status.node)) if status.node else None

    failed_pause = status.reason("Paused") == Reason.CHECKPOINT_FAILED
    condition = status.condition("Paused" if failed_pause else "Ready")
    reason, message = (condition.reason, condition.message) if condition else ("", f"So far, {NOT_ACTED_ON}.")
    facts = [*_about_actor(actor), *_about_pool(actor, pool), *_about_snapshot(snapshot), *_about_node(node)]
    steps = _steps(actor, pool, reason)
    if as_json:
        summary = {"name": name, "state": actor.spec.state, "phase": status.phase, "reason": reason}
        say_json(summary | {"message": message, "facts": facts, "steps": steps})
        return
    say(f"{name} is {status.phase}, and its state is {actor.spec.state}.")
    say(f"{reason}: {message}" if reason else message)
    for fact in facts:
        say(f"  {fact}")
    say("What to do:" if steps else "Nothing needs to be done.")
    for step in steps:
        say(f"  {step}")


def _about_actor(actor: PausedActor) -> list[str]:
    status, now, facts = actor.status, datetime.now(UTC), []
    if status.conditions and not is_current(actor):
        facts.append(f"That was before the last change to its spec: {NOT_ACTED_ON}.")
    if status.waiting:
        facts.append(f"It has waited {(now - status.waiting.since).total_seconds():.0f} s for a slot.")
    if status.setback and status.phase not in (ActorPhase.FAILED, ActorPhase.LOST):
        due = max(0, (status.setback.retry_at - now).total_seconds())
        facts.append(
            f"It has failed {counted(status.setback.count, 'time')}; the next try is in {due:.0f} s."
        )
    if status.holds("RolledBack"):
        facts.append(f"It has gone back to an older state. {status.message('RolledBack')}")
    if (
        status.conditions
        and not status.holds("Resumable")
        and status.reason("Resumable") != status.reason("Ready")
    ):
        facts.append(f"It could not be resumed now. {explained(status, 'Resumable')}")
    return facts


def _about_pool(actor: PausedActor, pool: WorkerPool | None) -> list[str]:
    if pool is None:
        return []
    name, status, facts = pool.metadata.name, pool.status, []
    if actor.status.waiting:
        facts.append(
            f"Pool {name} has {status.ready_replicas} of {counted(status.replicas, 'worker')} ready, "
            f"{counted(status.free_slots, 'free slot')} and {counted(status.waiting_actors, 'waiting actor')}."
        )
    if status.conditions and not status.holds("Ready") and not actor.status.holds("Ready"):
        facts.append(f"Pool {name}: {explained(status, 'Ready')}")
    if status.holds("Draining"):
        facts.append(f"Pool {name}: {explained(status, 'Draining')}")
    return facts


def _about_snapshot(snapshot: Snapshot | None) -> list[str]:
    if snapshot is None or snapshot.status.holds("Protected") or not snapshot.status.conditions:
        return []
    return [f"Snapshot {snapshot.metadata.name} is not protected. {explained(snapshot.status, 'Protected')}"]


def _about_node(node: Node | None) -> list[str]:
    if node and not node.ready and not node.shutting_down:
        return [f"Node {node.metadata.name} is not ready."]
    return (
        [f"Node {node.metadata.name} is leaving, as {why_leaving(node)}."]
        if node and why_leaving(node)
        else []
    )


def _steps(actor: PausedActor, pool: WorkerPool | None, reason: str) -> list[str]:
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
        case Reason.SNAPSHOT_UNAVAILABLE | Reason.SNAPSHOT_LOST | Reason.WORKER_UNREACHABLE:
            return ["Bring the node back, or give it up as the message says.", doctor]
    return ["Wait: this is under way."]


def _grow(pool: WorkerPool | None, name: str, here: str) -> str:
    if pool and pool.spec.autoscaling:
        return f"Raise spec.autoscaling.maxReplicas: kubectl edit workerpool/{name} {here}"
    return f"Add a worker: kubectl scale workerpool/{name} --replicas={pool.spec.replicas + 1 if pool else 'N'} {here}"
