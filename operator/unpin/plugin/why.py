"""Implements `why`, which says what an actor waits for, and what to do."""

from datetime import UTC, datetime

from unpin.api.actor import ActorPhase, PausedActor
from unpin.api.pool import WorkerPool
from unpin.api.reasons import Reason
from unpin.api.snapshot import Snapshot
from unpin.client.remedies import is_current, remedies
from unpin.client.waiting import NOT_ACTED_ON
from unpin.core.cluster.objects import Node
from unpin.core.conditions import counted
from unpin.plugin.actors import explained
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
    steps = remedies(actor, pool, reason)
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
    if status.condition("Reverted") and not status.holds("Reverted"):
        facts.append(f"It has not been reverted. {explained(status, 'Reverted')}")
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
