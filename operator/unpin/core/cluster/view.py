"""One view of the cluster, made from watches, answers to writes, and the reports of agents and gateways."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from math import inf
from typing import cast

from unpin.api.actor import PausedActor
from unpin.api.agent import CopyReport, Holding, JobReport, Machine, Report, RunReport
from unpin.api.leftovers import Leftover
from unpin.api.object_store import ObjectStore, StoreAccess
from unpin.api.pod_fields import PodFields
from unpin.api.pool import WorkerPool
from unpin.api.snapshot import Snapshot, SnapshotStatus
from unpin.core.cluster.inventory import Address, Changes, Inventory
from unpin.core.cluster.ledger import By, Ledger
from unpin.core.cluster.nodes import Link, NodeFacts, describe
from unpin.core.cluster.objects import Key, Kind, Node, Object, Pod, key_of, node_key
from unpin.core.cluster.totals import Totals
from unpin.core.cluster.traffic import Requests
from unpin.core.cluster.unclaimed import Unclaimed
from unpin.core.drain_machine import DrainState
from unpin.core.settings import GONE_AFTER, Settings

_REMEMBERED_DELETIONS = 20_000


@dataclass(frozen=True, slots=True)
class Remaining:
    actors: int = 0
    snapshots: int = 0
    bytes: int = 0
    obstacle: str = ""  # why it cannot go on


@dataclass(frozen=True, slots=True)
class NodeNotes:
    """What was last found out about a node. It can all be derived again."""

    state: DrainState = DrainState.SERVING
    remaining: dict[Key | None, Remaining] = field(default_factory=dict)  # by pool, if any
    warned: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Rejection:
    generation: int
    message: str
    at: float


@dataclass(frozen=True, slots=True)
class WorkerChanges:
    """The last of a pool's workers that was found changed."""

    in_a_row: int
    at: float
    message: str


@dataclass(frozen=True, slots=True)
class StoreSecret:
    """An object store's Secret, as last read."""

    access: StoreAccess | None = None  # the last that was accepted, which outlives a deleted Secret
    refusal: str = ""
    deleted: bool = False
    read_at: float = -inf


@dataclass(frozen=True, slots=True)
class EnvReading:
    """An actor's spec.env, as last read."""

    uid: str
    generation: int
    run: int = 0  # the number of the launch that has these values, if it was read for one
    values: dict[str, str] = field(default_factory=dict, repr=False)
    refusal: str = ""
    refused_since: float = inf
    due: float = inf  # when to read it again


@dataclass(frozen=True, slots=True)
class Vanishing:
    uid: str = ""
    at: float = -inf


class View:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.objects: dict[Kind, dict[Key, Object]] = {kind: {} for kind in Kind}
        self.ledger = Ledger()
        self.totals = Totals()
        self.inventories: dict[str, Inventory] = {}
        self.nodes: dict[str, NodeFacts] = {}
        self.notes: dict[str, NodeNotes] = {}
        self.rejections: dict[Key, Rejection] = {}  # of what was to be made for a pool, an actor or a node
        self.unknown_copies: dict[str, frozenset[str]] = {}  # by node
        self.store_secrets: dict[tuple[str, ObjectStore], StoreSecret] = {}  # by namespace and store
        self.env_readings: dict[Key, EnvReading] = {}  # of the actors that are about to start afresh
        self.env_outages: dict[Key, float] = {}  # by actor: since when reads for its env get no answer
        self.worker_changes: dict[Key, WorkerChanges] = {}  # by pool
        self.idle_program_checks: dict[Key, float] = {}  # by pool: when its ConfigMap was last put right
        self.pod_fields: PodFields = {}  # those that the API server knows; empty until they are read
        self.unclaimed = Unclaimed()
        self.leftovers: dict[Address, Leftover] = {}  # oldest first
        self.ending_namespaces: dict[str, float] = {}  # when each was deleted
        self.vanished: dict[Key, Vanishing] = {}
        self.last_statuses: dict[Address, SnapshotStatus] = {}  # of Snapshots that are to be made again
        self.seal_key = b""
        self.is_leading: Callable[[], bool] = lambda: False
        self.requests = Requests()
        self.synced_at = inf
        self._deleted: dict[str, None] = {}  # UIDs, so that a late event brings nothing back
        self._protected_again: dict[str, float] = {}  # by UID, when its finalizer came back
        self._deleted_actors: dict[Key, None] = {}
        self._departures: dict[str, float] = {}  # by name: an agent counts from the latest deletion
        self._nodes_running: dict[Key, dict[tuple[str, str], None]] = {}

    def get(self, key: Key) -> Object | None:
        return self.objects[key.kind].get(key)

    def pool(self, key: Key | None) -> WorkerPool | None:
        return cast(WorkerPool | None, self.get(key)) if key else None

    def actor(self, namespace: str, name: str) -> PausedActor | None:
        return cast(PausedActor | None, self.get(Key(Kind.ACTOR, namespace, name)))

    def snapshot(self, namespace: str, name: str | None) -> Snapshot | None:
        return cast(Snapshot | None, self.get(Key(Kind.SNAPSHOT, namespace, name or "")))

    def pod(self, namespace: str, name: str, uid: str) -> Pod | None:
        pod = self.get(Key(Kind.POD, namespace, name))
        return cast(Pod, pod) if pod and pod.metadata.uid == uid else None

    def node_object(self, name: str) -> Node | None:
        return cast(Node | None, self.get(node_key(name)))

    def pods(self, by: By, value: Hashable) -> list[Pod]:
        return cast(list[Pod], [self.objects[Kind.POD][key] for key in self.ledger.find(by, value)])

    def actors(self, by: By, value: Hashable) -> list[PausedActor]:
        return cast(list[PausedActor], [self.objects[Kind.ACTOR][key] for key in self.ledger.find(by, value)])

    def snapshots(self, by: By, value: Hashable) -> list[Snapshot]:
        return cast(list[Snapshot], [self.objects[Kind.SNAPSHOT][key] for key in self.ledger.find(by, value)])

    def node(self, name: str) -> NodeFacts:
        return self.nodes.get(name) or NodeFacts(name)

    def machines(self) -> frozenset[Machine]:
        return frozenset(node.machine for node in self.nodes.values() if node.machine and node.uid)

    def pool_nodes(self, pool: Key | None) -> frozenset[str]:
        """The nodes that have a worker of the pool."""
        workers = self.pods(By.WORKERS_OF_POOL, pool)
        return frozenset(pod.node for pod in workers if pod.node and not pod.going)

    def copy_on(self, node: str, namespace: str, id_: str) -> CopyReport | None:
        """The node's copy, as its agent reports it now. An agent that is not connected reports nothing."""
        return self.inventories[node].copies.get((namespace, id_)) if self.node(node).connected else None

    def evidence_for(self, namespace: str, id_: str) -> dict[str, CopyReport]:
        """What each connected agent says of its copy, unless that is only cached."""
        reports = ((node, self.copy_on(node, namespace, id_)) for node in self.nodes)
        return {node: report for node, report in reports if report and report.state is not Holding.CACHED}

    def job_on(self, node: str, address: Address) -> JobReport | None:
        return self.inventories[node].jobs.get(address) if self.node(node).connected else None

    def gateway_pods(self) -> list[Pod]:
        """The gateways that may be serving requests. One that is terminating still is."""
        return [pod for pod in self.pods(By.GATEWAYS, None) if pod.ip and not pod.finished]

    def runs_of(self, actor: Key) -> Iterator[tuple[str, RunReport]]:
        """Every run under this actor's name that a connected agent reports, with its node."""
        for node, id_ in self._nodes_running.get(actor, ()):
            if self.node(node).connected:
                yield node, self.inventories[node].runs[actor.namespace, id_]

    def gone_at(self, name: str, node_uid: str) -> float:
        """When whatever was on that Node counts as stopped and lost, unless its agent speaks."""
        node = self.node(name)
        if node.written_off and node.link is Link.SILENT:
            return 0.0
        # A Node that registered again may be the same machine, until its agent shows another disk.
        if node.uid and (node.uid == node_uid or not node.connected):
            return inf
        return self._departures.get(name, self.synced_at) + GONE_AFTER

    def is_in_ending_namespace(self, obj: Object) -> bool:
        """Whether its namespace is being deleted. A later namespace of that name does not count."""
        metadata = obj.metadata
        return metadata.creation_timestamp.timestamp() <= self.ending_namespaces.get(metadata.namespace, -inf)

    def is_news(self, key: Key, uid: str, resource_version: int) -> bool:
        known = self.get(key)
        return uid not in self._deleted and (not known or known.metadata.resource_version < resource_version)

    def put(self, new: Object, now: float) -> None:
        key = key_of(new)
        old = self.get(key)
        if old and old.metadata.uid != new.metadata.uid:
            self._note_removal(old, now)
        self.objects[key.kind][key] = new
        self.ledger.replace(key, old, new)
        self.totals.replace(old, new)

    def remove(self, old: Object, now: float) -> None:
        key = key_of(old)
        del self.objects[key.kind][key]
        self.ledger.replace(key, old, None)
        self.totals.replace(old, None)
        self._note_removal(old, now)

    def remember_deletion(self, uid: str) -> None:
        _remember(self._deleted, uid, None)

    def remember_vanishing(self, key: Key, uid: str, now: float) -> None:
        """Note that an object is gone, though it was never seen being deleted."""
        _remember(self.vanished, key, Vanishing(uid, now))

    def remember_return_of_finalizer(self, uid: str, now: float) -> None:
        _remember(self._protected_again, uid, now)

    def finalizer_came_back_at(self, uid: str) -> float:
        return self._protected_again.get(uid, -inf)

    def remember_status(self, address: Address, status: SnapshotStatus) -> None:
        _remember(self.last_statuses, address, status)

    def saw_deletion_of(self, actor: Key) -> bool:
        """Whether this process has seen an actor of that name go."""
        return actor in self._deleted_actors

    def _note_removal(self, old: Object, now: float) -> None:
        self.remember_deletion(old.metadata.uid)
        if isinstance(old, PausedActor):
            _remember(self._deleted_actors, key_of(old), None)
        self.rejections.pop(key_of(old), None)
        self.idle_program_checks.pop(key_of(old), None)
        self.worker_changes.pop(key_of(old), None)
        if isinstance(old, Node):
            recent = {name: at for name, at in self._departures.items() if now < at + GONE_AFTER}
            self._departures = recent | {old.metadata.name: now}

    def inventory(self, node: str, now: float) -> Inventory:
        if node not in self.inventories:
            self.inventories[node] = Inventory(now)
        return self.inventories[node]

    def take_report(self, report: Report, now: float) -> Changes | None:
        inventory = self.inventory(report.node, now)
        changes = inventory.apply(report)
        for run in changes.runs if changes else ():
            self._index_run(report.node, run, present=(run.namespace, run.id) in inventory.runs)
        return changes

    def _index_run(self, node: str, run: RunReport, present: bool) -> None:
        actor = Key(Kind.ACTOR, run.namespace, run.actor)
        places = self._nodes_running.setdefault(actor, {})
        places[node, run.id] = None
        if not present:
            del places[node, run.id]
        if not places:
            del self._nodes_running[actor]

    def refresh_node(self, name: str, now: float) -> NodeFacts:
        """Work out a node's facts again. A node of which nothing is left is forgotten."""
        inventory = self.inventory(name, now)
        agents, guards = self.pods(By.AGENTS_ON_NODE, name), self.pods(By.GUARDS_ON_NODE, name)
        refusal = rejection.message if (rejection := self.rejections.get(node_key(name))) else ""
        node = describe(name, self.node_object(name), inventory, agents, guards, self.settings, now, refusal)
        self.ledger.drop_reservations(name, node.uid, now)
        self.nodes[name] = node
        if not node.uid and not node.host and not node.has_guard and node.link is Link.SILENT:
            for run in inventory.runs.values():
                self._index_run(name, run, present=False)
            del self.nodes[name], self.inventories[name]
            self.unclaimed.replace(name, {})
        return self.node(name)


def _remember[K, V](recent: dict[K, V], item: K, value: V) -> None:
    recent[item] = value
    if len(recent) > _REMEMBERED_DELETIONS:
        del recent[next(iter(recent))]
