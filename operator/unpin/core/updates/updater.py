"""Puts news into the view, and wakes the objects whose decisions it may change."""

from collections.abc import Callable, Collection, Iterable

from unpin.api.actor import PausedActor
from unpin.api.agent import Report
from unpin.api.gateway import GatewayReport
from unpin.api.leftovers import Leftover
from unpin.api.pool import WorkerPool
from unpin.api.snapshot import Snapshot
from unpin.core.cluster.chores import Subject, leftover_collection
from unpin.core.cluster.ids import snapshot_id
from unpin.core.cluster.ledger import By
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
from unpin.core.cluster.view import NodeNotes, Remaining, View
from unpin.core.drain_machine import DrainState
from unpin.core.pool import idling, seals
from unpin.core.snapshot import leftovers, quota, usage
from unpin.core.updates.affected import Affected


class ViewUpdater:
    def __init__(self, view: View, wake: Callable[[Subject], None]) -> None:
        self.view = view
        self._wake = wake
        self._affected = Affected(view)

    def wake(self, keys: Iterable[Subject]) -> None:
        for key in list(keys):
            self._wake(key)

    def observe(self, new: Object, now: float) -> None:
        """Take in a version of an object, unless a later one is known."""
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
        """Have a worker read live. It has left the watch, as it does both when it is deleted and when it
        loses its label.
        """
        self.view.ledger.mark_uncertain(worker, worker)
        self._wake(worker)

    def see_deletion(self, obj: Object, now: float) -> None:
        """Note the copies that a deleted object leaves behind.

        Call it only for a deletion that was seen. A list that merely lacks the object may come from a
        restored etcd.
        """
        self.add_leftovers(leftovers.after_deletion(self.view, obj, now))

    def recall_leftovers(self, saved: Iterable[Leftover], now: float) -> None:
        """Start a term with the leftovers that the last leader saved, and those that it had no time to see."""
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
            else:
                self.view.remember_vanishing(key, uid, now)

    def prune(
        self, kind: Kind, listed: Collection[Key], resource_version: int, began: int, now: float
    ) -> None:
        """Forget the objects that a whole list lacks. A watch that starts again reports no deletions."""
        for key, obj in list(self.view.objects[kind].items()):
            if key not in listed and obj.metadata.resource_version <= resource_version:
                self.forget(key, obj.metadata.uid, now)
        for key in [key for key in self.view.ledger.uncertain if key.kind is kind]:
            self.settle(key, began)

    def settle(self, key: Key, read_began: int) -> None:
        reservation = self.view.ledger.reservations.get(key)
        self.view.ledger.settle(key, read_began)
        if reservation:
            self.wake([node_key(reservation.node), *self._affected.by_free_slots(reservation.pool)])

    def release_reservation(self, actor: Key) -> None:
        if reservation := self.view.ledger.reservations.pop(actor, None):
            self.wake([node_key(reservation.node), *self._affected.by_free_slots(reservation.pool)])

    def report(self, report: Report, now: float, watched: bool) -> None:
        """Take in an agent's report.

        Only one from the watch shows that the agent is connected: the answer to a command may come from one
        that has since died.
        """
        idling.note_computing(self.view, report, now)
        changes = self.view.take_report(report, now)
        if changes is None:
            return
        if watched:
            self.view.inventories[report.node].lost_at = None
        self.refresh_node(report.node, now)
        for copy in changes.copies:
            if (address := (copy.namespace, copy.id)) not in self.view.inventories[report.node].copies:
                self.view.unclaimed.forget(report.node, address)
        self.wake(self._affected.by_report(report.node, changes))

    def lose_agent(self, node: str, now: float) -> None:
        inventory = self.view.inventories.get(node)
        if inventory and inventory.lost_at is None:
            inventory.lost_at = now
            self.refresh_node(node, now)

    def gateway_report(self, pod_uid: str, report: GatewayReport, now: float) -> None:
        self.wake(self.view.requests.take(pod_uid, report, now))

    def lose_gateway(self, pod_uid: str, now: float) -> None:
        if pod_uid in self.view.requests.reports:
            self.wake([*self.view.requests.take(pod_uid, None, now), *self._affected.by_gateway()])

    def note(self, node: str, notes: NodeNotes) -> None:
        old = self.view.notes.pop(node, NodeNotes())
        if notes != NodeNotes():
            self.view.notes[node] = notes
        self.wake(filter(None, [*old.remaining, *notes.remaining]))

    def recall_drains(self) -> None:
        """Start a term with the drains that the pools show, in place of what this replica noted in an earlier
        term.
        """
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
            self.wake(self._affected.by_node(old, new))
        if (old.machine, old.uid) != (new.machine, new.uid):
            self.wake(self._affected.by_machines())

    def _change(self, old: Object | None, new: Object | None, now: float) -> None:
        versions = [obj for obj in (old, new) if obj is not None]
        pools = {pod.pool: None for pod in versions if isinstance(pod, Pod) and pod.role is Role.WORKER}
        pool_nodes = {pool: self.view.pool_nodes(pool) for pool in pools}
        namespace = versions[0].metadata.namespace
        was_full = quota.is_full(self.view, namespace)
        if isinstance(old, PausedActor):
            self.view.requests.follow(old, new if isinstance(new, PausedActor) else None, now)
        if isinstance(old, WorkerPool | None) and isinstance(new, WorkerPool | None):
            self.view.requests.follow_pool(old, new, now)
        self._keep_last_status(old, new)
        if new is not None:
            self.view.put(new, now)
            self.add_leftovers(leftovers.after_change(self.view, old, new, now))
            if leftovers.finalizer_came_back(old, new):
                self.view.remember_return_of_finalizer(new.metadata.uid, now)
            if isinstance(new, Snapshot):
                self.view.unclaimed.claim((namespace, snapshot_id(new)))
        elif old is not None:
            self.view.remove(old, now)

        for obj in versions:
            match obj:
                case Node():
                    self.refresh_node(obj.metadata.name, now)
                case Pod():
                    if obj.role in (Role.GUARD, Role.AGENT) and obj.node:
                        self.refresh_node(obj.node, now)
                    self.wake(self._affected.by_pod(obj))
                case PausedActor():
                    self.wake(self._affected.by_actor(obj, gone=new is None))
                case Snapshot():
                    self.wake(self._affected.by_snapshot(obj))
                case WorkerPool():
                    self._wake(key_of(obj))
        if isinstance(versions[0], WorkerPool):
            self.wake(self._affected.by_pool(key_of(versions[0]), old, new))
        for pool, before in pool_nodes.items():
            if (after := self.view.pool_nodes(pool)) != before:
                self.wake(self._affected.by_pool_nodes(pool, before, after))
        if quota.is_full(self.view, namespace) != was_full:
            self.wake(self._affected.by_quota(namespace))
        self._check_again(self._pods_judged_by(old, new), now)

    def _keep_last_status(self, old: Object | None, new: Object | None) -> None:
        """Keep the status of a Snapshot that goes while its actor needs it, until its replacement has one.

        It is the only record of the copies on silent nodes and in the object store.
        """
        goes = old is not None and (new is None or new.metadata.uid != old.metadata.uid)
        if goes and isinstance(old, Snapshot) and old.status.digest and usage.is_made_again(self.view, old):
            self.view.remember_status((old.metadata.namespace, snapshot_id(old)), old.status)
        if isinstance(new, Snapshot) and new.status.digest:
            self.view.last_statuses.pop((new.metadata.namespace, snapshot_id(new)), None)

    def _pods_judged_by(self, old: Object | None, new: Object | None) -> Collection[Key]:
        """The pods whose seal's check depends on this object."""
        if isinstance(new, PausedActor) and (run := new.status.run):
            pod = self.view.pod(new.metadata.namespace, run.worker, run.worker_uid)
            return [pod.key] if pod and pod.role is not Role.WORKER else []
        if isinstance(pool := new or old, WorkerPool) and _sealing(old) != _sealing(new):
            return self.view.ledger.find(By.WORKERS_OF_POOL, key_of(pool))
        return []


def _sealing(pool: Object | None) -> tuple[str, bool, str | None] | None:
    if not isinstance(pool, WorkerPool):
        return None
    return pool.metadata.uid, bool(pool.status.conditions), pool.status.seal_key
