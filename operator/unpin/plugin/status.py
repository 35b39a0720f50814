"""Implements `status`, which shows pools, nodes, actors, and the bytes that have only one copy."""

import asyncio
from collections import Counter
from collections.abc import Sequence

from unpin.api.actor import PausedActor
from unpin.api.model import Json
from unpin.api.pool import WorkerPool
from unpin.api.snapshot import Snapshot
from unpin.core.cluster.objects import Node
from unpin.core.conditions import counted, sized
from unpin.core.snapshot.only_copy import nodes_with_copy
from unpin.plugin.cluster import Cluster, if_visible
from unpin.plugin.copies import only_copy_on, size_of, why_leaving
from unpin.plugin.output import say, say_json, table, warn


async def status(cluster: Cluster, as_json: bool) -> None:
    actors = await cluster.list(PausedActor)
    pools, snapshots, nodes = await asyncio.gather(
        if_visible(cluster.list(WorkerPool)),
        if_visible(cluster.list(Snapshot)),
        if_visible(cluster.list(Node)),
    )
    single = [snapshot for snapshot in snapshots or () if only_copy_on(snapshot)]
    seen = {"workerpools": pools, "snapshots": snapshots, "nodes": nodes}
    report: Json = {
        "pools": [_pool(pool) for pool in pools or ()],
        "nodes": _nodes(nodes or (), pools or (), actors, snapshots or ()),
        "actors": [_actor(actor) for actor in actors],
        "oneCopy": None
        if snapshots is None
        else {"snapshots": len(single), "bytes": sum(map(size_of, single))},
        "forbidden": [kind for kind, found in seen.items() if found is None],
    }
    if as_json:
        say_json(report)
    else:
        _print(report, cluster.namespace)


def _pool(pool: WorkerPool) -> Json:
    return {
        "namespace": pool.metadata.namespace,
        "name": pool.metadata.name,
        "replicas": pool.status.replicas,
        "readyReplicas": pool.status.ready_replicas,
        "freeSlots": pool.status.free_slots,
        "waitingActors": pool.status.waiting_actors,
        "reason": pool.status.reason("Draining" if pool.status.holds("Draining") else "Ready"),
    }


def _actor(actor: PausedActor) -> Json:
    return {
        "namespace": actor.metadata.namespace,
        "name": actor.metadata.name,
        "pool": actor.spec.pool,
        "state": actor.spec.state,
        "phase": actor.status.phase,
        "reason": actor.status.reason("Ready"),
        "node": actor.status.node,
        "worker": actor.status.worker,
    }


def _nodes(
    nodes: Sequence[Node],
    pools: Sequence[WorkerPool],
    actors: Sequence[PausedActor],
    snapshots: Sequence[Snapshot],
) -> list[Json]:
    """Return a row for each node. A caller who may not list nodes still sees those that its own objects name."""
    running = Counter(actor.status.node for actor in actors if actor.status.node)
    copies, stored, single = Counter[str](), Counter[str](), Counter[str]()
    for snapshot in snapshots:
        copies.update(nodes_with_copy(snapshot.status))
        stored.update(dict.fromkeys(nodes_with_copy(snapshot.status), size_of(snapshot)))
        single.update(dict.fromkeys(only_copy_on(snapshot), size_of(snapshot)))
    states: dict[str, str] = {
        node.metadata.name: "NotReady" if not node.ready else "Leaving" if why_leaving(node) else "Ready"
        for node in nodes
    }
    drains = [drain for pool in pools for drain in pool.status.drains if not drain.worker]
    states |= {
        drain.node: drain.phase for drain in sorted(drains, key=lambda drain: drain.phase != "Drained")
    }
    return [
        {
            "name": name,
            "state": states.get(name),
            "actors": running[name],
            "copies": copies[name],
            "bytes": stored[name],
            "oneCopyBytes": single[name],
        }
        for name in sorted({*states, *running, *copies})
    ]


def _print(report: Json, namespace: str) -> None:
    def section(rows: list[Json], header: list[str], cells: list[list[object]], namespaced: bool) -> None:
        if namespaced and not namespace:
            header = ["NAMESPACE", *header]
            cells = [[row["namespace"], *rest] for row, rest in zip(rows, cells, strict=True)]
        if rows:
            table(header, cells)
            say()

    pools, nodes, actors = report["pools"], report["nodes"], report["actors"]
    section(
        pools,
        ["POOL", "WORKERS", "FREE-SLOTS", "WAITING", "STATUS"],
        [
            [
                p["name"],
                f"{p['readyReplicas']}/{p['replicas']}",
                p["freeSlots"],
                p["waitingActors"],
                p["reason"],
            ]
            for p in pools
        ],
        namespaced=True,
    )
    section(
        nodes,
        ["NODE", "STATE", "ACTORS", "COPIES", "SIZE", "ONE-COPY"],
        [
            [n["name"], n["state"], n["actors"], n["copies"], sized(n["bytes"]), sized(n["oneCopyBytes"])]
            for n in nodes
        ],
        namespaced=False,
    )
    fields = ("name", "pool", "state", "phase", "reason", "node", "worker")
    section(
        actors,
        ["ACTOR", *map(str.upper, fields[1:])],
        [[actor[field] for field in fields] for actor in actors],
        namespaced=True,
    )
    scope = f"namespace {namespace}" if namespace else "any namespace"
    if not pools and not actors:
        warn(f"No pools or actors found in {scope}.")
    if single := report["oneCopy"]:
        say(
            f"With only one copy, in {scope}: {sized(single['bytes'])} in {counted(single['snapshots'], 'snapshot')}."
        )
    if report["forbidden"]:
        warn(f"Some of this is incomplete, as you may not list {' or '.join(report['forbidden'])}.")
