"""Puts news into the view, and says whose decisions it may change."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from unpin.api.actor import ActorPhase, PausedActor
from unpin.api.agent import Holding, Machine, Report
from unpin.api.gateway import GatewayReport
from unpin.api.leftovers import Leftover
from unpin.api.pool import WorkerPool
from unpin.api.snapshot import CopyState, Snapshot
from unpin.core.cluster.chores import Subject, cache_clearing, leftover_collection, store_scan
from unpin.core.cluster.ids import origin_pool, pool_key, snapshot_id
from unpin.core.cluster.ledger import By
from unpin.core.cluster.nodes import NodeFacts
from unpin.core.cluster.objects import (
    Key,
    Kind,
    Node,
    Object,
    Pod,
    Role,
    key_of,
    node_key,
)
from unpin.core.cluster.processors import least_difference
from unpin.core.cluster.view import NodeNotes, Remaining, View
from unpin.core.drain_machine import DrainState
from unpin.core.pool import seals
from unpin.core.snapshot import leftovers, quota, retention


class ViewUpdater:
    def __init__(self, view: View, wake: Callable[[Subject], None]) -> None:
        self.view = view
        self._wake = wake
        self._find = view.ledger.find
        self._machines: frozenset[Machine] = frozenset()

    def wake(self, keys: Iterable[Subject]) -> None:
        for key in list(keys):
            self._wake(key)

    def observe(self, new: Object, now: float) -> None:
        key, metadata = key_of(new), new.metadata
        if self.view.is_news(key, metadata.uid, metadata.resource_version):
            old = self.view.get(key)
            if isinstance(new, Pod):
                new = seals.checked(self.view, new, old if isinstance(old, Pod) else None)
            self._change(old, new, now)

    def use_seal_key(self, key: bytes, now: float) -> None:
        if key != self.view.seal_key:
            self.view.seal_key = key
            self._check_again(self.view.objects[Kind.POD], now)
            self.wake(self.view.objects[Kind.POOL])

    def _check_again(self, pods: Iterable[Key], now: float) -> None:
        for pod in [self.view.get(key) for key in pods]:
            if isinstance(pod, Pod) and (checked := seals.checked(self.view, pod, pod)) != pod:
                self._change(pod, checked, now)

    def lose_sight_of(self, worker: Key) -> None:
        """It left the watch, as it does when it is deleted and when it only loses its label."""
        self.view.ledger.mark_uncertain(worker, worker)
        self._wake(worker)

    def see_deletion(self, obj: Object, now: float) -> None:
        """Unlike a list that lacks the object, this cannot come from a restore of etcd."""
        self.add_leftovers(leftovers.after_deletion(self.view, obj, now))

    def recall_leftovers(self, saved: Iterable[Leftover], now: float) -> None:
        """For a new leader. The last one has dealt with all that this one noted, unless that was just now."""
        noted = [
            each for each in self.view.leftovers.values() if now < each.since + leftovers.HANDED_ON_WITHIN
        ]
        self.view.leftovers.clear()
        self.add_leftovers([*saved, *noted])

    def add_leftovers(self, noted: Iterable[Leftover]) -> None:
        for leftover in list(noted):
            leftovers.add(self.view, leftover)
            self._wake(leftover_collection(leftover.namespace, leftover.id))

    def namespace_ends(self, namespace: str, deleted_at: float | None) -> None:
        if deleted_at is None:
            self.view.ending_namespaces.pop(namespace, None)
        elif self.view.ending_namespaces.get(namespace) != deleted_at:
            self.view.ending_namespaces[namespace] = deleted_at
            self.wake(key for key in self.view.objects[Kind.ACTOR] if key.namespace == namespace)
            self.wake(map(node_key, self.view.nodes))

    def forget(self, key: Key, uid: str, now: float) -> None:
        self.view.remember_deletion(uid)
        if (old := self.view.get(key)) and old.metadata.uid == uid:
            self._change(old, None, now)
            if old.metadata.deleting:
                self.see_deletion(old, now)

    def prune(
        self, kind: Kind, listed: Collection[Key], resource_version: int, began: int, now: float
    ) -> None:
        """After a whole list: drop what it lacks, since a watch that starts again reports no deletions."""
        for key, obj in list(self.view.objects[kind].items()):
            if key not in listed and obj.metadata.resource_version <= resource_version:
                self.forget(key, obj.metadata.uid, now)
        for key in [key for key in self.view.ledger.uncertain if key.kind is kind]:
            self.settle(key, began)

    def settle(self, key: Key, read_began: int) -> None:
        reservation = self.view.ledger.reservations.get(key)
        self.view.ledger.settle(key, read_began)
        if reservation:
            self.wake([node_key(reservation.node), *self._pool_and_heads(reservation.pool)])

    def release_reservation(self, actor: Key) -> None:
        if reservation := self.view.ledger.reservations.pop(actor, None):
            self.wake([node_key(reservation.node), *self._pool_and_heads(reservation.pool)])

    def report(self, report: Report, now: float, watched: bool) -> None:
        """Only the watch connects a link: the answer to a command may come from an agent that has since died."""
        changes = self.view.take_report(report, now)
        if changes is None:
            return
        if watched:
            self.view.inventories[report.node].lost_at = None
        self.refresh_node(report.node, now)
        self.wake(Key(Kind.ACTOR, run.namespace, run.actor) for run in changes.runs)
        for copy in changes.copies:
            for snapshot in self._find(By.SNAPSHOT_WITH_ID, (copy.namespace, copy.id)):
                self.wake([*self._find(By.USERS_OF_SNAPSHOT, snapshot), snapshot])
            if copy.origin and not self._find(By.SNAPSHOT_WITH_ID, (copy.namespace, copy.id)):
                self._wake(Key(Kind.ACTOR, copy.namespace, copy.origin.actor))
            if retention.is_useless_cache(self.view, copy):
                self._wake(cache_clearing(copy.origin.actor_uid if copy.origin else ""))
            if (address := (copy.namespace, copy.id)) not in self.view.inventories[report.node].copies:
                self.view.unclaimed.forget(report.node, address)
        for news in (changes.runs, changes.copies, changes.jobs):
            self.wake(key for each in news for key in self._leftover(each.namespace, each.id))
        for job in changes.jobs:
            self.wake(self._find(By.SNAPSHOT_WITH_ID, (job.namespace, job.id)))
        for run in changes.runs:
            self.wake(self._find(By.SNAPSHOTS_TO_TAKE, Key(Kind.ACTOR, run.namespace, run.actor)))
        if changes.runs or any(copy.state is not Holding.TRANSFERRING for copy in changes.copies):
            self._wake(node_key(report.node))

    def _leftover(self, namespace: str, id_: str) -> list[Subject]:
        return [leftover_collection(namespace, id_)] if (namespace, id_) in self.view.leftovers else []

    def lose_agent(self, node: str, now: float) -> None:
        inventory = self.view.inventories.get(node)
        if inventory and inventory.lost_at is None:
            inventory.lost_at = now
            self.refresh_node(node, now)

    def gateway_report(self, pod_uid: str, report: GatewayReport, now: float) -> None:
        self.wake(self.view.requests.take(pod_uid, report, now))

    def lose_gateway(self, pod_uid: str, now: float) -> None:
        if pod_uid in self.view.requests.reports:
            self.wake([*self.view.requests.take(pod_uid, None, now), *self._pausing()])

    def _pausing(self) -> Iterator[Key]:
        """The actors that may be waiting to hear from a gateway."""
        for pool in self.view.objects[Kind.POOL]:
            automatic = self.view.actors(By.AUTO_IN_POOL, pool)
            yield from (key_of(actor) for actor in automatic if actor.status.phase is ActorPhase.PAUSING)

    def note(self, node: str, notes: NodeNotes) -> None:
        old = self.view.notes.pop(node, NodeNotes())
        if notes != NodeNotes():
            self.view.notes[node] = notes
        self.wake([*old.remaining, *notes.remaining])

    def recall_drains(self) -> None:
        """A new leader goes on from what the pools show, and not from what it noted in an earlier term."""
        notes = self.view.notes = {}
        for key in self.view.objects[Kind.POOL]:
            for drain in pool.status.drains if (pool := self.view.pool(key)) else ():
                if not drain.worker:
                    left = Remaining(drain.actors_left, drain.snapshots_left, drain.bytes_left, drain.message)
                    notes.setdefault(drain.node, NodeNotes(DrainState(drain.phase))).remaining[key] = left
        self.wake(map(node_key, notes))

    def refresh_node(self, name: str, now: float) -> None:
        old = self.view.node(name)
        new = self.view.refresh_node(name, now)
        if old != new:
            self.wake(self._after_node(old, new))
        if (old.machine, old.uid) != (new.machine, new.uid):
            self.wake(self._after_machines())

    def _after_machines(self) -> Iterator[Key]:
        """The actors that no node could resume and now one can, or the reverse, or for another cause."""
        before, self._machines = self._machines, self.view.machines()
        for needed in self.view.ledger.taken_on:
            if least_difference(needed, before) != least_difference(needed, self._machines):
                yield from self._users_of(self._find(By.SNAPSHOTS_TAKEN_ON, needed))

    def _users_of(self, snapshots: Iterable[Key]) -> Iterator[Key]:
        for snapshot in snapshots:
            yield from self._find(By.USERS_OF_SNAPSHOT, snapshot)

    def _on_unguardable_nodes(self) -> Iterator[Key]:
        """These take any better node that turns up, even if they have all their copies."""
        for node in self.view.nodes.values():
            if node.guard_trouble:
                yield from self._find(By.SNAPSHOTS_ON_NODE, node.name)

    def _away_from(self, pool_nodes: Collection[str], pool: Key) -> Iterator[Key]:
        """The pool's snapshots with a copy on any other node. The rest are where they should be already."""
        for node in self.view.nodes:
            if node not in pool_nodes:
                yield from self._find(By.SNAPSHOTS_OF_POOL_ON_NODE, (pool, node))

    def _change(self, old: Object | None, new: Object | None, now: float) -> None:
        versions = [obj for obj in (old, new) if obj is not None]
        pools = {pod.pool: None for pod in versions if isinstance(pod, Pod) and pod.role is Role.WORKER}
        pool_nodes = {pool: self.view.pool_nodes(pool) for pool in pools}
        namespace = versions[0].metadata.namespace
        was_full = quota.is_full(self.view, namespace)
        if isinstance(old, PausedActor):
            self.view.requests.follow(old, new if isinstance(new, PausedActor) else None, now)
        if new is not None:
            self.view.put(new, now)
            self.add_leftovers(leftovers.after_change(self.view, old, new, now))
            if isinstance(new, Snapshot):
                self.view.unclaimed.claim((namespace, snapshot_id(new)))
        elif old is not None:
            self.view.remove(old, now)

        for obj in versions:
            match obj:
                case Node():
                    self.refresh_node(obj.metadata.name, now)
                case Pod():
                    self.wake(self._after_pod(obj, now))
                case PausedActor():
                    self.wake(self._after_actor(obj, gone=new is None))
                case Snapshot():
                    self.wake(self._after_snapshot(obj))
                case WorkerPool():
                    self._wake(key_of(obj))
        if isinstance(versions[0], WorkerPool):
            self.wake(self._after_pool(key_of(versions[0]), old, new))
        for pool, before in pool_nodes.items():
            if (after := self.view.pool_nodes(pool)) != before:
                self.wake(self._away_from(before & after, pool))
                if any(self.view.node(node).control_plane for node in after - before):
                    self.wake([*self._find(By.SNAPSHOTS_UNPROTECTED), *self._on_unguardable_nodes()])
        if quota.is_full(self.view, namespace) != was_full:
            self.wake(self._pending_in(namespace))
        self._check_again(self._pods_judged_by(old, new), now)

    def _pods_judged_by(self, old: Object | None, new: Object | None) -> Collection[Key]:
        """The pods whose seal's check depends on this object."""
        if isinstance(new, PausedActor) and (run := new.status.run):
            pod = self.view.pod(new.metadata.namespace, run.worker, run.worker_uid)
            return [pod.key] if pod and pod.role is not Role.WORKER else []
        if isinstance(pool := new or old, WorkerPool) and _sealing(old) != _sealing(new):
            return self._find(By.WORKERS_OF_POOL, key_of(pool))
        return []

    def _pending_in(self, namespace: str) -> Iterator[Key]:
        for pool in self.view.objects[Kind.POOL]:
            if pool.namespace == namespace:
                yield from self._find(By.PENDING_IN_POOL, pool)

    def _pool_and_heads(self, pool: Key) -> Iterator[Key]:
        """The longest waiters hear of a free slot at once. The pool's own decision wakes the others."""
        yield from (key for _, key in sorted(queue[0] for queue in self.view.ledger.waiters(pool).values()))
        yield pool

    def _after_node(self, old: NodeFacts, new: NodeFacts) -> Iterator[Subject]:
        name = new.name
        yield from self._find(By.ACTORS_ON_NODE, name)
        yield from self._find(By.ACTORS_LOST_ON_NODE, name)
        for worker in self.view.pods(By.WORKERS_ON_NODE, name):
            yield from self._pool_and_heads(worker.pool)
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

    def _after_pod(self, pod: Pod, now: float) -> Iterator[Key]:
        if pod.role is Role.WORKER:
            yield from self._find(By.ACTORS_IN_WORKER, pod.metadata.uid)
            yield from self._pool_and_heads(pod.pool)
            if pod.change:
                yield pod.key
        elif pod.role is Role.GATEWAY:
            yield from self._pausing()
        elif pod.role and pod.node:
            self.refresh_node(pod.node, now)
        if pod.role and pod.node:
            yield node_key(pod.node)

    def _after_actor(self, actor: PausedActor, gone: bool) -> Iterator[Subject]:
        yield key_of(actor)
        yield from self._find(By.SNAPSHOTS_OF_ACTOR, actor.metadata.uid)
        yield from self._find(By.SNAPSHOTS_TO_TAKE, key_of(actor))
        for name in filter(None, (actor.status.snapshot, actor.spec.from_snapshot)):
            yield Key(Kind.SNAPSHOT, actor.metadata.namespace, name)
        yield from self._pool_and_heads(pool_key(actor))
        if run := actor.status.run:
            yield node_key(run.node)
            if (
                worker := self.view.pod(actor.metadata.namespace, run.worker, run.worker_uid)
            ) and worker.change:
                yield worker.key
        if gone:
            self.view.requests.last_used.pop(key_of(actor), None)
            if any(actor.metadata.uid in held.cached for held in self.view.inventories.values()):
                yield cache_clearing(actor.metadata.uid)

    def _after_snapshot(self, snapshot: Snapshot) -> Iterator[Subject]:
        status = snapshot.status
        if snapshot.spec.actor:
            yield (actor := Key(Kind.ACTOR, snapshot.metadata.namespace, snapshot.spec.actor))
            yield from self._find(By.SNAPSHOTS_TO_TAKE, actor)
        yield from self._find(By.USERS_OF_SNAPSHOT, key_of(snapshot))
        yield key_of(snapshot)
        yield from self._leftover(snapshot.metadata.namespace, snapshot_id(snapshot))
        yield from quota.first_in_line(self.view, snapshot.metadata.namespace)
        if owner := snapshot.metadata.controller(Kind.ACTOR):
            yield from self._find(By.SNAPSHOTS_OF_ACTOR, owner.uid)
            fork = self.view.actor(snapshot.metadata.namespace, owner.name)
            origin = fork and self.view.snapshot(fork.metadata.namespace, fork.spec.from_snapshot)
            if origin and origin.metadata.deleting:
                yield key_of(origin)
        holders = (copy.node for copy in status.copies if copy.state is not CopyState.TRANSFERRING)
        yield from map(node_key, filter(None, (*holders, status.keeper, status.next_keeper)))
        if snapshot.metadata.deleting and (pool := origin_pool(snapshot)):
            yield pool  # it may have been the last to need its revision

    def _after_pool(self, key: Key, old: Object | None, new: Object | None) -> Iterator[Key]:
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
            yield from self._find(By.SNAPSHOTS_OF_POOL, key)
        yield from self._pool_and_heads(key)


def _for_snapshots(node: NodeFacts) -> NodeFacts:
    """Without what no snapshot that has been taken depends on."""
    return replace(
        node, room=None, guard_runs=False, has_guard=False, guard_trouble=node.guard_trouble and "some"
    )


def _takes_copies(node: NodeFacts) -> bool:
    return node.connected and not node.leaving and not node.disk_full


def _identity(pool: WorkerPool | None) -> tuple[str, bool] | None:
    return (pool.metadata.uid, pool.metadata.deleting) if pool else None


def _sealing(pool: Object | None) -> tuple[str, bool, str | None] | None:
    if not isinstance(pool, WorkerPool):
        return None
    return pool.metadata.uid, bool(pool.status.conditions), pool.status.seal_key


def _revisions(pool: WorkerPool) -> list[str]:
    return [revision.name for revision in pool.status.revisions]
