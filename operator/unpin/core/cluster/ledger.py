"""Who holds which slot, who waits, and what is where: indexes that always equal a rebuild from the objects."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto

from unpin.api.actor import ActorPhase, Needs, PausedActor, RevertState, WantedState
from unpin.api.agent import Machine
from unpin.api.reasons import Reason
from unpin.api.snapshot import Snapshot
from unpin.core.cluster.chores import Subject
from unpin.core.cluster.ids import checkpoint_of, made_by_a_pause, origin_pool, pool_key, snapshot_id
from unpin.core.cluster.objects import Key, Kind, Object, Pod, Role, key_of, node_key


class By(Enum):
    """The indexes. Each finds objects by a pool's or a snapshot's key, or by a node's name, unless it says
    otherwise.
    """

    WORKERS_OF_POOL = auto()
    WORKERS_ON_NODE = auto()
    GUARDS_ON_NODE = auto()
    AGENTS_ON_NODE = auto()
    GATEWAYS = auto()  # by None
    ACTORS_OF_POOL = auto()
    ACTORS_ON_NODE = auto()
    ACTORS_IN_WORKER = auto()  # by the worker's UID
    ACTORS_LOST_ON_NODE = auto()
    ACTORS_BOUND_FOR_WORKER = auto()  # by the UID of their live drain's target
    ACTOR_WITH_DRAFTS = auto()  # by its UID, if its run has had a live drain
    SEEKING_IN_POOL = auto()  # those whose live drain has no target
    PLACED_IN_POOL = auto()
    PENDING_IN_POOL = auto()
    AUTO_IN_POOL = auto()  # those that are placed
    USERS_OF_SNAPSHOT = auto()
    FORKS_OF_SNAPSHOT = auto()  # those that have a snapshot of their own
    USERS_OF_REVISION = auto()  # by (pool, revision)
    SNAPSHOT_WITH_ID = auto()  # by (namespace, id)
    SNAPSHOTS_OF_ACTOR = auto()  # by the actor's UID
    PAUSES_OF_ACTOR = auto()  # the same, by their status, whoever owns them now
    CHECKPOINTS_OF_ACTOR = auto()  # by the actor's UID: those that the operator took during its runs
    SNAPSHOTS_OF_RUN = auto()  # by (namespace, the run's id): taken during it, by anybody
    SNAPSHOTS_OF_POOL = auto()
    SNAPSHOTS_OF_POOL_ON_NODE = auto()  # by (pool, node)
    SNAPSHOTS_ON_NODE = auto()
    SNAPSHOTS_TAKEN_ON = auto()  # by the kind of processor
    SNAPSHOTS_KEPT_BY = auto()
    SNAPSHOTS_TO_BE_KEPT_BY = auto()
    SNAPSHOTS_TO_TAKE = auto()  # by the key of the actor or node that they come from
    SNAPSHOTS_IN_LINE = auto()  # by namespace: to be taken, with nothing else to wait for
    SNAPSHOTS_TO_PLACE_ON = auto()
    SNAPSHOTS_UNPROTECTED = auto()  # by None


type Tag = tuple[By, Hashable]
type Waiter = tuple[float, Key]


@dataclass(frozen=True, slots=True)
class Reservation:
    """A slot, from the moment it is chosen until the actor's status is known to hold it or not."""

    pool: Key
    node: str
    node_uid: str
    worker_uid: str
    slot: int
    deadline: float


def _actor_tags(actor: PausedActor) -> Iterator[Tag]:
    pool, status = pool_key(actor), actor.status
    yield By.ACTORS_OF_POOL, pool
    if snapshot := status.snapshot if status.conditions else actor.spec.from_snapshot:
        yield By.USERS_OF_SNAPSHOT, Key(Kind.SNAPSHOT, pool.namespace, snapshot)
    if status.revert and status.revert.state is RevertState.STOPPING:
        yield By.USERS_OF_SNAPSHOT, Key(Kind.SNAPSHOT, pool.namespace, status.revert.to)
    if (origin := actor.spec.from_snapshot) and status.snapshot not in (None, origin):
        yield By.FORKS_OF_SNAPSHOT, Key(Kind.SNAPSHOT, pool.namespace, origin)
    if status.phase is ActorPhase.PENDING and status.conditions:
        yield By.PENDING_IN_POOL, pool
    if run := status.run:
        yield By.USERS_OF_REVISION, (pool, run.revision)
        if run.drafts:
            yield By.ACTOR_WITH_DRAFTS, actor.metadata.uid
        if run.pre_copy:
            target = run.pre_copy.worker_uid
            yield (By.ACTORS_BOUND_FOR_WORKER, target) if target else (By.SEEKING_IN_POOL, pool)
        if status.phase is ActorPhase.LOST:
            yield By.ACTORS_LOST_ON_NODE, run.node
        else:
            yield from ((By.PLACED_IN_POOL, pool), (By.ACTORS_ON_NODE, run.node))
            yield By.ACTORS_IN_WORKER, run.worker_uid
            if actor.spec.state is WantedState.AUTO:
                yield By.AUTO_IN_POOL, pool


def _snapshot_tags(snapshot: Snapshot) -> Iterator[Tag]:
    namespace, spec, status = snapshot.metadata.namespace, snapshot.spec, snapshot.status
    yield By.SNAPSHOT_WITH_ID, (namespace, snapshot_id(snapshot))
    yield from ((By.SNAPSHOTS_TO_PLACE_ON, node) for node in spec.place_on)
    if not status.holds("Protected"):
        yield By.SNAPSHOTS_UNPROTECTED, None
    if made_by_a_pause(snapshot) and (owner := snapshot.metadata.controller(Kind.ACTOR)):
        yield By.SNAPSHOTS_OF_ACTOR, owner.uid
    elif not status.digest:
        source = node_key(spec.source.node) if spec.source else Key(Kind.ACTOR, namespace, spec.actor or "")
        yield By.SNAPSHOTS_TO_TAKE, source
        goes_on = (
            not status.taking.message if status.taking else status.reason("Ready") in ("", Reason.QUEUED)
        )
        if goes_on and not snapshot.metadata.deleting:
            yield By.SNAPSHOTS_IN_LINE, namespace
    if checkpoint := checkpoint_of(snapshot):
        yield By.CHECKPOINTS_OF_ACTOR, checkpoint.actor_uid
    if status.origin:
        if status.origin.run:
            yield By.SNAPSHOTS_OF_RUN, (namespace, status.origin.run)
        if (status.id or "").startswith(status.origin.actor_uid) and status.copies:
            yield By.PAUSES_OF_ACTOR, status.origin.actor_uid
        yield By.SNAPSHOTS_OF_POOL, origin_pool(snapshot)
        yield from ((By.SNAPSHOTS_OF_POOL_ON_NODE, (origin_pool(snapshot), c.node)) for c in status.copies)
        yield By.SNAPSHOTS_TAKEN_ON, status.origin.machine
        yield By.USERS_OF_REVISION, (origin_pool(snapshot), status.origin.revision)
    yield from ((By.SNAPSHOTS_ON_NODE, copy.node) for copy in status.copies)
    if status.keeper:
        yield By.SNAPSHOTS_KEPT_BY, status.keeper
    if status.next_keeper:
        yield By.SNAPSHOTS_TO_BE_KEPT_BY, status.next_keeper


def _pod_tags(pod: Pod) -> Iterator[Tag]:
    match pod.role:
        case Role.WORKER:
            yield from ((By.WORKERS_OF_POOL, pod.pool), (By.WORKERS_ON_NODE, pod.node))
            yield By.USERS_OF_REVISION, (pod.pool, pod.revision)
        case Role.GUARD:
            yield By.GUARDS_ON_NODE, pod.node
        case Role.AGENT:
            yield By.AGENTS_ON_NODE, pod.node
        case Role.GATEWAY:
            yield By.GATEWAYS, None


def _tags(obj: Object | None) -> set[Tag]:
    match obj:
        case PausedActor():
            return set(_actor_tags(obj))
        case Snapshot():
            return set(_snapshot_tags(obj))
        case Pod():
            return set(_pod_tags(obj))
    return set()


def _count[T](counts: Counter[T], item: T, growth: int) -> None:
    counts[item] += growth
    if not counts[item]:
        del counts[item]


class Ledger:
    def __init__(self) -> None:
        # Dicts stand for sets, because their order does not change from process to process.
        self.index: dict[Tag, dict[Key, None]] = {}
        self.queues: dict[Key, dict[Needs | None, list[Waiter]]] = {}
        self.reservations: dict[Key, Reservation] = {}
        self.uncertain: dict[Key, tuple[int, Subject]] = {}
        self.stored_bytes = Counter[str]()  # by namespace
        self.pool_bytes = Counter[tuple[Key | None, str]]()  # by pool and node
        self.taken_on = Counter[Machine]()  # snapshots
        self._ticks = 0

    def find(self, by: By, value: Hashable = None) -> Collection[Key]:
        return self.index.get((by, value), {}).keys()

    def waiters(self, pool: Key) -> Mapping[Needs | None, list[Waiter]]:
        """The pool's queues, one for each kind of worker that is needed, longest wait first."""
        return self.queues.get(pool, {})

    def replace(self, key: Key, old: Object | None, new: Object | None) -> None:
        """Bring the indexes, the queues and the byte counts up to date with one object's change."""
        before, after = _tags(old), _tags(new)
        for tag in before - after:
            del self.index[tag][key]
            if not self.index[tag]:
                del self.index[tag]
        for tag in after - before:
            self.index.setdefault(tag, {})[key] = None
        for obj, sign in ((old, -1), (new, 1)):
            if isinstance(obj, Snapshot):
                self._count_snapshot(obj, sign)
        if isinstance(old, PausedActor):
            self._leave_queue(old)
        if isinstance(new, PausedActor) and (waiting := new.status.waiting):
            queue = self.queues.setdefault(pool_key(new), {}).setdefault(waiting.needs, [])
            insort(queue, (waiting.since.timestamp(), key))

    def _count_snapshot(self, snapshot: Snapshot, sign: int) -> None:
        status, growth = snapshot.status, sign * (snapshot.status.size_bytes or 0)
        _count(self.stored_bytes, snapshot.metadata.namespace, growth)
        if status.origin:
            _count(self.taken_on, status.origin.machine, sign)
            for copy in status.copies:
                _count(self.pool_bytes, (origin_pool(snapshot), copy.node), growth)

    def _leave_queue(self, actor: PausedActor) -> None:
        if waiting := actor.status.waiting:
            queues = self.queues[pool_key(actor)]
            queue = queues[waiting.needs]
            del queue[bisect_left(queue, (waiting.since.timestamp(), key_of(actor)))]
            if not queue:
                del queues[waiting.needs]
            if not queues:
                del self.queues[pool_key(actor)]

    def tick(self) -> int:
        """A number that only grows. A live read takes one first, which shows later when the read began."""
        self._ticks += 1
        return self._ticks

    def mark_uncertain(self, key: Key, writer: Subject) -> None:
        """Note that a write to `key` may or may not have landed. `writer` must read it before deciding again."""
        self.uncertain[key] = (self.tick(), writer)

    def settle(self, key: Key, read_began: int) -> None:
        """Clear the uncertainty about a write, if the read began after it. An earlier read says nothing of
        the write.
        """
        if key in self.uncertain and self.uncertain[key][0] < read_began:
            del self.uncertain[key]
            self.reservations.pop(key, None)

    def drop_reservations(self, node: str, node_uid: str, now: float) -> None:
        """Drop the reservations on this node that are overdue, or were made on a Node that has since been
        deleted.
        """
        for actor, reservation in list(self.reservations.items()):
            if reservation.node == node and (reservation.node_uid != node_uid or reservation.deadline <= now):
                del self.reservations[actor]
