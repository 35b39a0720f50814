"""Finds the objects whose decisions a piece of news may change. It looks at no others, so that cost follows news."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from unpin.api.actor import ActorPhase, PausedActor
from unpin.api.agent import Holding, Machine
from unpin.api.pool import WorkerPool
from unpin.api.snapshot import CopyState, Snapshot
from unpin.core.cluster.chores import Subject, cache_clearing, leftover_collection, store_scan
from unpin.core.cluster.ids import draft_of, origin_pool, pool_key, snapshot_id
from unpin.core.cluster.inventory import Changes
from unpin.core.cluster.ledger import By
from unpin.core.cluster.nodes import NodeFacts
from unpin.core.cluster.objects import (
    Key,
    Kind,
    Object,
    Pod,
    Role,
    key_of,
    node_key,
)
from unpin.core.cluster.processors import least_difference
from unpin.core.cluster.view import View
from unpin.core.snapshot import quota, retention


class Affected:
    """Answers, for each kind of news, whose decisions to make again. Ask it after the view has taken the news
    in.
    """

    def __init__(self, view: View) -> None:
        self.view = view
        self._find = view.ledger.find
        self._machines: frozenset[Machine] = frozenset()

    def by_report(self, node: str, changes: Changes) -> Iterator[Subject]:
        yield from (Key(Kind.ACTOR, run.namespace, run.actor) for run in changes.runs)
        for copy in changes.copies:
            snapshots = self._find(By.SNAPSHOT_WITH_ID, (copy.namespace, copy.id))
            for snapshot in snapshots:
                yield from (*self._find(By.USERS_OF_SNAPSHOT, snapshot), snapshot)
            if copy.origin and not snapshots:
                yield Key(Kind.ACTOR, copy.namespace, copy.origin.actor)
            if retention.is_useless_cache(self.view, copy):
                yield cache_clearing(copy.origin.actor_uid if copy.origin else "")
        for news in (changes.runs, changes.copies, changes.jobs):
            yield from (key for each in news for key in self._leftover(each.namespace, each.id))
        for job in changes.jobs:
            yield from self._find(By.SNAPSHOT_WITH_ID, (job.namespace, job.id))
            if draft := draft_of(job.id):
                yield from self._find(By.ACTOR_WITH_DRAFTS, draft.actor_uid)
                yield cache_clearing(draft.actor_uid)
        for run in changes.runs:
            yield from self._find(By.SNAPSHOTS_TO_TAKE, Key(Kind.ACTOR, run.namespace, run.actor))
        if changes.runs or any(copy.state is not Holding.TRANSFERRING for copy in changes.copies):
            yield node_key(node)

    def by_pool_nodes(self, pool: Key, before: frozenset[str], after: frozenset[str]) -> Iterator[Key]:
        """The snapshots that may move, now that the pool has its workers on other nodes."""
        yield from self._away_from(before & after, pool)
        if any(self.view.node(name).control_plane for name in after - before):
            yield from (*self._find(By.SNAPSHOTS_UNPROTECTED), *self._on_unguardable_nodes())

    def by_node(self, old: NodeFacts, new: NodeFacts) -> Iterator[Subject]:
        name = new.name
        yield from self._find(By.ACTORS_ON_NODE, name)
        yield from self._find(By.ACTORS_LOST_ON_NODE, name)
        for worker in self.view.pods(By.WORKERS_ON_NODE, name):
            yield from self._find(By.ACTORS_BOUND_FOR_WORKER, worker.metadata.uid)
            yield from self.by_free_slots(worker.pool)
        yield from map(node_key, [name, *self.view.notes])
        if new.safe and not old.safe:  # another node may be guarded only because this one was not
            yield from (node_key(node.name) for node in self.view.nodes.values() if node.has_guard)
        yield from self._find(By.SNAPSHOTS_TO_TAKE, node_key(name))
        yield from self._find(By.SNAPSHOTS_TO_BE_KEPT_BY, name)
        yield from self._find(By.SNAPSHOTS_TO_PLACE_ON, name)
        if new.connected and not old.connected:
            inventory = self.view.inventories[name]
            yield store_scan(name)
            for address, leftover in self.view.leftovers.items():
                if new.disk in leftover.disks or leftover.store or address in inventory.copies:
                    yield leftover_collection(*address)
            yield from (Key(Kind.ACTOR, run.namespace, run.actor) for run in inventory.runs.values())
            for address in inventory.copies:
                yield from self._find(By.SNAPSHOT_WITH_ID, address)
        if _for_snapshots(old) != _for_snapshots(new):
            for snapshot in self._find(By.SNAPSHOTS_ON_NODE, name):
                if old.connected != new.connected:
                    yield from self._find(By.USERS_OF_SNAPSHOT, snapshot)
                yield snapshot
        opened = _takes_copies(new) and not _takes_copies(old)
        if old.connected != new.connected or opened or old.control_plane != new.control_plane:
            yield from self._find(By.SNAPSHOTS_UNPROTECTED)
        mended = bool(old.guard_trouble and not new.guard_trouble)
        if opened or mended or old.control_plane != new.control_plane:
            yield from self._on_unguardable_nodes()
        if opened or mended:
            for pool in {worker.pool: None for worker in self.view.pods(By.WORKERS_ON_NODE, name)}:
                yield from self._away_from(self.view.pool_nodes(pool), pool)

    def by_machines(self) -> Iterator[Key]:
        """The actors that no node could resume and now one can, or the reverse, or for another cause."""
        before, self._machines = self._machines, self.view.machines()
        for needed in self.view.ledger.taken_on:
            if least_difference(needed, before) != least_difference(needed, self._machines):
                yield from self._users_of(self._find(By.SNAPSHOTS_TAKEN_ON, needed))

    def by_pod(self, pod: Pod) -> Iterator[Key]:
        if pod.role is Role.WORKER:
            yield from self._find(By.ACTORS_IN_WORKER, pod.metadata.uid)
            yield from self._find(By.ACTORS_BOUND_FOR_WORKER, pod.metadata.uid)
            yield from self.by_free_slots(pod.pool)
            if pod.change:
                yield pod.key
        elif pod.role is Role.GATEWAY:
            yield from self.by_gateway()
        if pod.role and pod.node:
            yield node_key(pod.node)

    def by_actor(self, actor: PausedActor, gone: bool) -> Iterator[Subject]:
        yield key_of(actor)
        yield from self._find(By.SNAPSHOTS_OF_ACTOR, actor.metadata.uid)
        yield from self._find(By.CHECKPOINTS_OF_ACTOR, actor.metadata.uid)
        yield from self._find(By.SNAPSHOTS_TO_TAKE, key_of(actor))
        revert = actor.status.revert
        for name in filter(
            None, (actor.status.snapshot, actor.spec.from_snapshot, revert.to if revert else None)
        ):
            yield Key(Kind.SNAPSHOT, actor.metadata.namespace, name)
        yield from self.by_free_slots(pool_key(actor))
        if run := actor.status.run:
            yield node_key(run.node)
            for uid in (run.worker_uid, run.pre_copy and run.pre_copy.worker_uid):
                yield from self._find(By.ACTORS_BOUND_FOR_WORKER, uid)
            if run.drafts:
                yield cache_clearing(actor.metadata.uid)
            if (
                worker := self.view.pod(actor.metadata.namespace, run.worker, run.worker_uid)
            ) and worker.change:
                yield worker.key
        if gone:
            self.view.requests.last_used.pop(key_of(actor), None)
            if any(actor.metadata.uid in each.cached for each in self.view.inventories.values()):
                yield cache_clearing(actor.metadata.uid)

    def by_snapshot(self, snapshot: Snapshot) -> Iterator[Subject]:
        status = snapshot.status
        if snapshot.spec.actor:
            yield (actor := Key(Kind.ACTOR, snapshot.metadata.namespace, snapshot.spec.actor))
            yield from self._find(By.SNAPSHOTS_TO_TAKE, actor)
        yield from self._find(By.USERS_OF_SNAPSHOT, key_of(snapshot))
        yield key_of(snapshot)
        yield from self._leftover(snapshot.metadata.namespace, snapshot_id(snapshot))
        yield from quota.first_in_line(self.view, snapshot.metadata.namespace)
        source = self.view.actor(snapshot.metadata.namespace, snapshot.spec.actor or "")
        actors = snapshot.metadata.controller(Kind.ACTOR), source.metadata if source else None
        for uid in {actor.uid: None for actor in actors if actor}:  # they differ if its owner was changed
            yield from (*self._find(By.SNAPSHOTS_OF_ACTOR, uid), *self._find(By.CHECKPOINTS_OF_ACTOR, uid))
        origin = source and self.view.snapshot(source.metadata.namespace, source.spec.from_snapshot)
        if origin and origin.metadata.deleting:
            yield key_of(origin)
        holders = (copy.node for copy in status.copies if copy.state is not CopyState.TRANSFERRING)
        yield from map(node_key, filter(None, (*holders, status.keeper, status.next_keeper)))
        if snapshot.metadata.deleting and (pool := origin_pool(snapshot)):
            yield pool  # it may have been the last to need its revision

    def by_pool(self, key: Key, old: Object | None, new: Object | None) -> Iterator[Key]:
        before, after = (pool if isinstance(pool, WorkerPool) else None for pool in (old, new))
        if _identity(before) != _identity(after):
            yield from self._find(By.ACTORS_OF_POOL, key)
        elif before and after and (known := _revisions(before)) != (now_known := _revisions(after)):
            yield from (*self._find(By.PENDING_IN_POOL, key), *self._find(By.PLACED_IN_POOL, key))
            for revision in sorted({*known} ^ {*now_known}):
                yield from self._users_of(self._find(By.USERS_OF_REVISION, (key, revision)))
        if (before and before.spec.idle_timeout) != (after and after.spec.idle_timeout):
            yield from self._find(By.AUTO_IN_POOL, key)
        if (before and before.spec.durability) != (after and after.spec.durability):
            yield from (*self._find(By.SNAPSHOTS_OF_POOL, key), *self._find(By.PLACED_IN_POOL, key))
        yield from self.by_free_slots(key)

    def by_free_slots(self, pool: Key) -> Iterator[Key]:
        """The pool, its live drains that have no target, and the first actor in each of its queues. The pool's
        own decision wakes the others.
        """
        yield from (key for _, key in sorted(queue[0] for queue in self.view.ledger.waiters(pool).values()))
        yield from self._find(By.SEEKING_IN_POOL, pool)
        yield pool

    def by_gateway(self) -> Iterator[Key]:
        """The actors that may be waiting to hear from a gateway."""
        for pool in self.view.objects[Kind.POOL]:
            automatic = self.view.actors(By.AUTO_IN_POOL, pool)
            yield from (key_of(actor) for actor in automatic if actor.status.phase is ActorPhase.PAUSING)

    def _leftover(self, namespace: str, id_: str) -> list[Subject]:
        return [leftover_collection(namespace, id_)] if (namespace, id_) in self.view.leftovers else []

    def by_quota(self, namespace: str) -> Iterator[Key]:
        for pool in self.view.objects[Kind.POOL]:
            if pool.namespace == namespace:
                yield from self._find(By.PENDING_IN_POOL, pool)

    def _users_of(self, snapshots: Iterable[Key]) -> Iterator[Key]:
        for snapshot in snapshots:
            yield from self._find(By.USERS_OF_SNAPSHOT, snapshot)

    def _on_unguardable_nodes(self) -> Iterator[Key]:
        """The snapshots on nodes where no guard can run. They move to any better node that turns up."""
        for node in self.view.nodes.values():
            if node.guard_trouble:
                yield from self._find(By.SNAPSHOTS_ON_NODE, node.name)

    def _away_from(self, pool_nodes: Collection[str], pool: Key) -> Iterator[Key]:
        """The pool's snapshots with a copy on any other node. The rest are where they should be already."""
        for node in self.view.nodes:
            if node not in pool_nodes:
                yield from self._find(By.SNAPSHOTS_OF_POOL_ON_NODE, (pool, node))


def _for_snapshots(node: NodeFacts) -> NodeFacts:
    """The node's facts, without those on which no finished snapshot depends."""
    return replace(
        node, room=None, guard_runs=False, has_guard=False, guard_trouble=node.guard_trouble and "some"
    )


def _takes_copies(node: NodeFacts) -> bool:
    return node.connected and not node.leaving and not node.disk_full


def _identity(pool: WorkerPool | None) -> tuple[str, bool] | None:
    return (pool.metadata.uid, pool.metadata.deleting) if pool else None


def _revisions(pool: WorkerPool) -> list[str]:
    return [revision.name for revision in pool.status.revisions]
