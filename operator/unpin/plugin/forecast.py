"""Implements `drain --dry-run`: whether the target can go, what would move, and how long that would take."""

import math
from collections import Counter
from collections.abc import Sequence

from unpin.api import names
from unpin.api.actor import PausedActor
from unpin.api.model import Model
from unpin.api.pool import WorkerPool
from unpin.api.reasons import Reason
from unpin.api.snapshot import Snapshot
from unpin.core.cluster.nodes import is_control_plane
from unpin.core.cluster.objects import Node, Pod, Role
from unpin.core.conditions import counted, sized
from unpin.core.snapshot.only_copy import is_only_copy
from unpin.plugin.cluster import Cluster
from unpin.plugin.copies import size_of, why_leaving
from unpin.plugin.drain import find_target
from unpin.plugin.errors import Failure
from unpin.plugin.output import say, say_json, table

# Assumptions, which the forecast states.
UNKNOWN_ACTOR_BYTES = 256 << 20
FIXED_SECONDS = 5


class Move(Model):
    kind: str
    namespace: str
    name: str
    bytes: int
    size_from: str


class Forecast(Model):
    can_go: bool
    obstacles: list[str]
    warnings: list[str]
    moves: list[Move]
    bytes: int
    seconds: int
    basis: str


async def forecast(cluster: Cluster, target: str, mib_per_second: float, as_json: bool) -> None:
    found = await find_target(cluster, target)
    scope = "" if isinstance(found, Node) else cluster.namespace
    result = forecast_of(
        found,
        await cluster.list(Node) if isinstance(found, Node) else [],
        await cluster.list(Pod, scope, labelSelector=names.ROLE_LABEL),
        await cluster.list(WorkerPool, scope),
        await cluster.list(PausedActor, scope),
        await cluster.list(Snapshot, scope),
        mib_per_second,
    )
    name = found.metadata.name
    if as_json:
        say_json(result.to_json())
    else:
        _print(name, result)
    if not result.can_go:
        raise Failure(f"{name} cannot go yet: {result.obstacles[0]}")


def forecast_of(
    target: Node | Pod,
    nodes: Sequence[Node],
    pods: Sequence[Pod],
    pools: Sequence[WorkerPool],
    actors: Sequence[PausedActor],
    snapshots: Sequence[Snapshot],
    mib_per_second: float,
) -> Forecast:
    """Work out from the objects' statuses what a drain of the target would do."""
    name, is_node = target.metadata.name, isinstance(target, Node)
    running = [actor for actor in actors if (actor.status.node if is_node else actor.status.worker) == name]
    sizes = {(each.metadata.namespace, each.metadata.name): size_of(each) for each in snapshots}
    moves = [_actor_move(actor, sizes) for actor in running]
    obstacles = [
        f"Actor {actor.metadata.namespace}/{actor.metadata.name}: {actor.status.message('Paused')}"
        for actor in running
        if actor.status.reason("Paused") == Reason.CHECKPOINT_FAILED
    ]
    if isinstance(target, Node):
        agents = {pod.node for pod in pods if pod.role is Role.AGENT and pod.ready}
        others = {node.metadata.name for node in nodes if node.ready and not why_leaving(node)} & agents - {
            name
        }
        only_copies = [s for s in snapshots if is_only_copy(s.status, name, lambda node: node in others)]
        moves += [_snapshot_move(snapshot) for snapshot in only_copies]
        if moves and not (target.ready and name in agents):
            obstacles.append("Its agent is not running, so nothing can leave it. Bring the node back.")
        with_store = {_key(pool) for pool in pools if pool.spec.durability.object_store}
        origins = set(map(_origin_of, only_copies))
        without_store = (origins | {_pool_of(actor) for actor in running}) - with_store
        destinations = [node for node in nodes if node.metadata.name in others]
        if any(not _has_destination(pool, destinations, pods, only_copies) for pool in without_store):
            obstacles.append("No other node can take a copy. Add or uncordon a node.")

    # An actor's state is written to disk first, and then sent.
    total = sum(move.bytes for move in moves)
    handled = total + sum(move.bytes for move in moves if move.kind == "actor")
    return Forecast(
        can_go=not obstacles,
        obstacles=obstacles,
        warnings=_shortages(target, pods, pools, actors, running),
        moves=moves,
        bytes=total,
        seconds=math.ceil(FIXED_SECONDS + handled / (mib_per_second * 2**20)),
        basis=f"Nothing was measured. It assumes {mib_per_second:g} MiB/s (--rate) for disk and network, whole "
        f"copies with no page deltas, that each actor can be checkpointed, and {FIXED_SECONDS} s of fixed cost.",
    )


def _has_destination(
    pool: tuple[str, str], nodes: Sequence[Node], pods: Sequence[Pod], only_copies: Sequence[Snapshot]
) -> bool:
    """Tell whether any of these nodes can take a copy of the pool's snapshots.

    A control-plane node takes one only where the pool has a worker, or a Snapshot names it.
    """
    allowed = {pod.node for pod in pods if pod.role is Role.WORKER and pod.pool[1:] == pool and not pod.going}
    if named := [set(snapshot.spec.place_on) for snapshot in only_copies if _origin_of(snapshot) == pool]:
        allowed |= set.intersection(*named)
    return any(not is_control_plane(node) or node.metadata.name in allowed for node in nodes)


def _origin_of(snapshot: Snapshot) -> tuple[str, str]:
    return snapshot.metadata.namespace, snapshot.status.origin.pool if snapshot.status.origin else ""


def _key(pool: WorkerPool) -> tuple[str, str]:
    return pool.metadata.namespace, pool.metadata.name


def _pool_of(actor: PausedActor) -> tuple[str, str]:
    return actor.metadata.namespace, actor.spec.pool


def _actor_move(actor: PausedActor, sizes: dict[tuple[str, str], int]) -> Move:
    namespace = actor.metadata.namespace
    last = sizes.get((namespace, actor.status.snapshot or ""))
    return Move(
        kind="actor",
        namespace=namespace,
        name=actor.metadata.name,
        bytes=last or UNKNOWN_ACTOR_BYTES,
        size_from="its last snapshot" if last else "a guess: it has no snapshot",
    )


def _snapshot_move(snapshot: Snapshot) -> Move:
    metadata, size = snapshot.metadata, size_of(snapshot)
    return Move(
        kind="snapshot", namespace=metadata.namespace, name=metadata.name, bytes=size, size_from="its status"
    )


def _shortages(
    target: Node | Pod,
    pods: Sequence[Pod],
    pools: Sequence[WorkerPool],
    actors: Sequence[PausedActor],
    moving: Sequence[PausedActor],
) -> list[str]:
    """Return a warning for each pool that lacks the slots for the actors that would move.

    A shortage does not stop a drain: an actor that finds no slot waits, paused.
    """
    taken = Counter(actor.status.run.worker_uid for actor in actors if actor.status.run)
    needed, warnings = Counter(map(_pool_of, moving)), []
    is_node = isinstance(target, Node)
    # The pool's figure already leaves out what is leaving.
    already_leaving = bool(why_leaving(target)) if isinstance(target, Node) else target.drain_requested
    going = [
        pod
        for pod in pods
        if pod.role is Role.WORKER and (pod.node if is_node else pod.metadata.name) == target.metadata.name
    ]
    for pool in pools:
        own = [pod for pod in going if pod.pool[1:] == _key(pool) and pod.ready and not pod.drain_requested]
        lost = (
            0
            if already_leaving
            else sum(pool.spec.actors_per_worker - taken[pod.metadata.uid] for pod in own)
        )
        free = max(0, pool.status.free_slots - lost)
        if (short := needed[_key(pool)] - free) > 0:
            until = "its workers have started on other nodes" if is_node else "a slot is free"
            warnings.append(
                f"Pool {'/'.join(_key(pool))} has {counted(free, 'free slot')} elsewhere, so "
                f"{counted(short, 'actor')} would stay paused until {until}."
            )
    return warnings


def _print(name: str, result: Forecast) -> None:
    say(f"{name} can go." if result.can_go else f"{name} cannot go yet.")
    for line in (*result.obstacles, *result.warnings):
        say(f"  {line}")
    if not result.moves:
        say("Nothing would move.")
        return
    say()
    rows = (
        (move.kind, move.namespace, move.name, sized(move.bytes), move.size_from) for move in result.moves
    )
    table(("WOULD-MOVE", "NAMESPACE", "NAME", "SIZE", "SIZE-FROM"), rows)
    say()
    say(f"About {result.seconds} s for {sized(result.bytes)}. {result.basis}")
