"""Builds a View from pieces of news, through the ViewUpdater, as the operator does.

Each function here describes one piece of news, and `Cluster(*news)` takes them in, in order. A later piece
about the same object is a newer version of it. An object's UID is its name, so alice's second run, and the
snapshot that ends it, have the id `alice-2`. The disk of node `a` is `disk-a`.
"""

from datetime import UTC, datetime
from functools import cache, wraps
from itertools import count

from unpin.api import names
from unpin.api.actor import ActorSpec, ActorStatus, Needs, PausedActor, PreCopy, Run, Setback, Waiting
from unpin.api.agent import CopyReport, JobReport, Machine, Origin, Report, RunReport
from unpin.api.gateway import GatewayReport, Traffic
from unpin.api.leftovers import Leftover
from unpin.api.object_store import ObjectStore, StoreAccess
from unpin.api.pool import PoolSpec, PoolStatus, WorkerPool
from unpin.api.resource import Condition
from unpin.api.snapshot import Copy, Snapshot, SnapshotSpec, SnapshotStatus
from unpin.core import manifests
from unpin.core.cluster.objects import Key, Kind, node_key, parse
from unpin.core.cluster.revisions import current_revision
from unpin.core.cluster.view import NodeNotes, Rejection, StoreSecret, View
from unpin.core.drain_machine import DrainState
from unpin.core.pool import seals
from unpin.core.settings import Settings
from unpin.core.updates.updater import ViewUpdater

NOW, HOUR, MIB = 1_800_000_000.0, 3600, 1 << 20
NAMESPACE, CAP, SIZE = "team", 1000 * MIB, 100 * MIB
AMD, ARM = Machine(architecture="amd64", cpu_features="sse"), Machine(architecture="arm64", cpu_features="fp")
STORE = {"url": "s3://bucket/a", "secretRef": {"name": "keys"}}
FIRST, SECOND, THIRD = "alice-alice-1", "alice-alice-2", "alice-alice-3"  # the Snapshots of alice's pauses
POOL = Key(Kind.POOL, NAMESPACE, "pool")
SPOT_NOTICE = "cloud.google.com/impending-node-termination"


class Cluster:
    def __init__(self, *news):
        self.view, self.woken, self._versions = View(Settings(namespace_cap=CAP)), [], count(1)
        self.view.synced_at, self.view.is_leading = NOW - HOUR, lambda: True
        self.updater = ViewUpdater(self.view, self.woken.append)
        self.updater.use_seal_key(b"key", NOW)
        self.hear(*news)

    def hear(self, *news):
        for piece in news:
            if isinstance(piece, list):
                self.hear(*piece)
            else:
                piece(self)
        return self

    def observe(self, obj):
        self.updater.observe(obj, NOW)

    def metadata(self, name, namespace=NAMESPACE, age=HOUR, deleted=None, owner=None, **more):
        """`age` and `deleted` are in seconds before now. `owner` is the kind and the name of a controller."""
        owners = [{"kind": owner[0], "name": owner[1], "uid": owner[1], "controller": True}] if owner else []
        return {
            "name": name,
            "namespace": namespace,
            "uid": name,
            "resourceVersion": next(self._versions),
            "generation": 1,
            "creationTimestamp": ago(age).isoformat(),
            "deletionTimestamp": None if deleted is None else ago(deleted).isoformat(),
            "ownerReferences": owners,
            **more,
        }


def _news(tell):
    """Turn a function that tells a cluster something into one that describes that news, for a table."""
    return wraps(tell)(lambda *args, **named: lambda cluster: tell(cluster, *args, **named))


def _made(model, fields):
    assert fields.keys() <= model.model_fields.keys()  # a model would ignore a misspelt field
    return model(**fields)


def ago(seconds):
    return datetime.fromtimestamp(NOW - seconds, UTC)


# Parts of objects


def condition(type_, reason, holds=False, message=""):
    status = str(holds)
    return Condition(
        type=type_, status=status, reason=reason, message=message, last_transition_time=ago(HOUR)
    )


def setback(reason, count=1, due_in=0, node="a", generation=1):
    return Setback(
        reason=reason, message="ouch", count=count, node=node, generation=generation, retry_at=ago(-due_in)
    )


def pre_copy(**fields):
    """The first round of a live drain to worker w2 on node b."""
    return _made(PreCopy, {"since": ago(5), "node": "b", "worker": "w2", "worker_uid": "w2"} | fields)


def _template(image):
    return {"spec": {"containers": [{"name": "actor", "image": f"app:{image}", "command": ["serve"]}]}}


def _pool(image, spec):
    metadata = {"name": "pool", "namespace": NAMESPACE, "uid": "pool", "resourceVersion": 0}
    return WorkerPool(
        metadata=metadata | {"creationTimestamp": ago(HOUR)},
        spec=_made(PoolSpec, {"template": _template(image), **spec}),
    )


@cache
def revision(image):
    return current_revision(_pool(image, {}))


def needs(image="v1", machine=AMD):
    return Needs(revision=revision(image).name, image=f"app@sha256:{image}", machine=machine)


def origin(actor="alice", image="v1", machine=AMD):
    return Origin(actor=actor, actor_uid=actor, pool="pool", **needs(image, machine).model_dump())


# Nodes


@_news
def node(cluster, name, cordoned=False, taint=None, abandoned=False, shutting_down=False, deleted=None):
    annotations = {names.ABANDON_ANNOTATION: "true"} if abandoned else {}
    ready = {"status": "False", "message": "node is shutting down"} if shutting_down else {"status": "True"}
    body = {
        "metadata": cluster.metadata(name, "", deleted=deleted, annotations=annotations),
        "spec": {"unschedulable": cordoned, "taints": [{"key": taint}] if taint else []},
        "status": {"conditions": [{"type": "Ready", **ready}]},
    }
    cluster.observe(parse(Kind.NODE, body))


def _pod_status(state, container="main", image_id="", ip="192.0.2.1"):
    """`state` is Running, Starting, Failed, or the reason why the container waits."""
    if state == "Running":
        status = {"name": container, "state": {"running": {}}, "containerID": "c", "imageID": image_id}
        return {
            "podIP": ip,
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [status],
        }
    if state == "Failed":
        return {"phase": "Failed", "reason": "OutOfpods"}
    reason = "ContainerCreating" if state == "Starting" else state
    return {"containerStatuses": [{"name": container, "state": {"waiting": {"reason": reason}}}]}


def _system_pod(cluster, role, name, on, status, **metadata):
    metadata = cluster.metadata(name, names.SYSTEM_NAMESPACE, labels={names.ROLE_LABEL: role}, **metadata)
    spec = {"nodeName": on, "containers": [{"name": "main", "image": f"{role}-image"}]}
    cluster.observe(parse(Kind.POD, {"metadata": metadata, "spec": spec, "status": status}))


@_news
def guard(cluster, on, state="Running", name=None, evicted=False, mark=None, age=HOUR, attempt=1):
    annotations = {names.ATTEMPT_ANNOTATION: str(attempt), **({names.GUARD_ANNOTATION: mark} if mark else {})}
    metadata = {
        "finalizers": [names.FINALIZER],
        "annotations": annotations,
        "deleted": 1 if evicted else None,
    }
    _system_pod(cluster, "guard", name or f"guard-{on}", on, _pod_status(state), age=age, **metadata)


@_news
def agent(cluster, on, age=2 * HOUR):
    """A connected agent. Its address is the name of its node."""
    _system_pod(cluster, "agent", f"agent-{on}", on, _pod_status("Running", ip=on), age=age)
    cluster.hear(report(on))


def host(name, **node_fields):
    """A node with a connected agent and a running guard."""
    return [node(name, **node_fields), agent(name), guard(name)]


def unguarded(name):
    return gone(Kind.POD, f"guard-{name}", names.SYSTEM_NAMESPACE)


@_news
def silent(cluster, on, seconds=60):
    """The connection to the node's agent was lost this long ago."""
    cluster.updater.lose_agent(on, NOW - seconds)
    cluster.updater.refresh_node(on, NOW)


def dead(name):
    """A node that is gone: its agent is silent, and it has the out-of-service taint."""
    return [silent(name), node(name, taint="node.kubernetes.io/out-of-service")]


@_news
def drain_state(cluster, on, state, remaining=None):
    cluster.updater.note(on, NodeNotes(DrainState(state), {POOL: remaining} if remaining else {}))


@_news
def gone(cluster, kind, name, namespace=NAMESPACE, seconds=0):
    key = node_key(name) if kind is Kind.NODE else Key(kind, namespace, name)
    cluster.updater.forget(key, cluster.view.get(key).metadata.uid, NOW - seconds)
    if kind is Kind.NODE:
        cluster.updater.refresh_node(name, NOW)


@_news
def rejected(cluster, key, seconds=0, generation=1):
    """The API server refused what was to be made for this object."""
    cluster.view.rejections[key] = Rejection(generation, "forbidden", NOW - seconds)


# What agents and gateways report


@_news
def report(cluster, on, **fields):
    last = cluster.view.inventory(on, NOW).header
    first = {"node": on, "disk": f"disk-{on}", "session": "s", "sequence": 1, "machine": AMD}
    header = dict(last) | {"since": last.sequence, "sequence": last.sequence + 1} if last else first
    cluster.updater.report(_made(Report, header | fields), NOW, watched=True)


def process(state="Running", id="alice-2", on="a", **fields):
    """A run as its agent reports it. Unless told otherwise, it has been ready, and a running one still is."""
    run = {"id": id, "namespace": NAMESPACE, "actor": "alice", "state": state, "port": 8080}
    ran = {"ran": True, "was_ready": True, "ready": state == "Running"}
    return report(on, runs=[_made(RunReport, run | ran | fields)])


def copy(on, state="Verified", id="alice-1", **fields):
    whole = {"digest": "digest", "size_bytes": SIZE, "origin": origin(id.rpartition("-")[0])}
    reported = _made(CopyReport, {"id": id, "namespace": NAMESPACE, "state": state} | whole | fields)
    return report(on, copies=[reported])


def no_copy(on, id="alice-1"):
    return report(on, removed_copies=[(NAMESPACE, id)])


def job(on, kind, state, id="alice-1", attempt=1, **fields):
    named = {"id": id, "namespace": NAMESPACE, "kind": kind, "state": state, "attempt": attempt}
    return report(on, jobs=[_made(JobReport, named | fields)])


@_news
def gateway(cluster, name="gateway", reports=True, **traffic):
    """A gateway, and its traffic for each actor that is named, as in `alice={"held": 1}`."""
    if not cluster.view.pod(names.SYSTEM_NAMESPACE, name, name):
        _system_pod(cluster, "gateway", name, "", _pod_status("Running"))
    actors = [
        _made(Traffic, {"namespace": NAMESPACE, "actor": actor, "uid": actor, **fields})
        for actor, fields in traffic.items()
    ]
    if reports:
        cluster.updater.gateway_report(name, GatewayReport(actors=actors), NOW)


@_news
def secret(cluster, refusal="", deleted=False, age=0):
    """The Secret of the object store, as it was last read."""
    access = StoreAccess(url=STORE["url"], options={}) if deleted or not refusal else None
    read = StoreSecret(access, refusal, deleted, NOW - age)
    cluster.view.store_secrets[NAMESPACE, ObjectStore(**STORE)] = read


@_news
def leftover(cluster, id="alice-1", on="a", age=0, **fields):
    noted = {"namespace": NAMESPACE, "id": id, "actor": "alice", "disks": [f"disk-{on}"], "since": NOW - age}
    cluster.updater.add_leftovers([_made(Leftover, noted | fields)])


# Pools, workers, actors and Snapshots


@_news
def pool(cluster, image="v1", older=(), status=None, deleted=None, **spec):
    """The pool. `older` has the images of the earlier templates that its status still knows."""
    status = _made(PoolStatus, {"revisions": [revision(each) for each in (image, *older)], **(status or {})})
    metadata = cluster.metadata("pool", deleted=deleted)
    cluster.observe(WorkerPool(metadata=metadata, spec=_pool(image, spec).spec, status=status))


@_news
def worker(
    cluster,
    name,
    on="a",
    state="Running",
    image="v1",
    slots=1,
    age=HOUR,
    deleted=None,
    drain=None,
    labels=None,
    sealed=True,
    edit=None,
):
    """A worker as the operator makes and seals it. `edit` changes the pod's JSON after that."""
    template = _pool(image, {"actors_per_worker": slots})
    body = manifests.worker(template, revision(image), "", labels or {}).body
    metadata = body["metadata"] | cluster.metadata(name, age=age, deleted=deleted, owner=(Kind.POOL, "pool"))
    status = _pod_status(state, "actor", f"app@sha256:{image}")
    body = {"metadata": metadata, "spec": body["spec"] | {"nodeName": on}, "status": status}
    annotations = metadata["annotations"]
    if sealed:
        seal = seals.sealed(cluster.view, parse(Kind.POD, body), metadata["labels"], annotations)
        annotations |= seal["annotations"]
    if drain:
        annotations[names.DRAIN_ANNOTATION] = drain
    if edit:
        edit(body)
    cluster.observe(parse(Kind.POD, body))


_PHASES = {"Waiting": "Pending", "Fetching": "Resuming", "Launching": "Resuming", "PreCopying": "Running"}
_PHASES |= dict.fromkeys(("Held", "Stranded", "Orphaned"), "Lost")


@_news
def actor(
    cluster, state, wanted="Running", name="alice", worker="w1", run=None, spec=None, metadata=None, **status
):
    """An actor in a state of the resume machine, or with no status if `state` is None.

    A state that has a run has the actor's second, in `worker`. The actor has no snapshot unless one is given.
    """
    metadata = cluster.metadata(name, **{"finalizers": [names.FINALIZER], **(metadata or {})})
    spec = _made(ActorSpec, {"pool": "pool", "state": wanted, **(spec or {})})
    reason = {"Running": "Running", "PreCopying": "Running", "Orphaned": "RecoveryNeeded"}.get(
        state, "Paused"
    )
    ready = condition("Ready", reason, holds=reason == "Running")
    fields = {"phase": _PHASES.get(state, state), "runs": int(state != "Orphaned"), "conditions": [ready]}
    if state in ("Fetching", "Launching", "Running", "PreCopying", "Pausing", "Held"):
        pod = cluster.view.get(Key(Kind.POD, NAMESPACE, worker))
        place = {"node": pod.node, "node_uid": pod.node, "disk": f"disk-{pod.node}", "revision": pod.revision}
        place |= {"worker": worker, "worker_uid": worker, "number": 2, "launched": state != "Fetching"}
        pause = {"pause_attempt": 1, "pause_since": ago(0)} if state == "Pausing" else {}
        if state == "PreCopying":
            place |= {"drafts": 1, "pre_copy": pre_copy()}
        fields |= {"runs": 2, "run": _made(Run, place | {"since": ago(30)} | pause | (run or {}))}
        if state != "Held":
            fields |= {"worker": worker, "node": pod.node}
    status = _made(ActorStatus, fields | status) if state else ActorStatus()
    cluster.observe(PausedActor(metadata=metadata, spec=spec, status=status))


def queued(name, seconds=1, needs=None, **fields):
    """An actor that has waited this long for a slot."""
    return actor("Waiting", name=name, waiting=Waiting(since=ago(seconds), needs=needs), **fields)


@_news
def snapshot(
    cluster,
    on="a",
    number=1,
    actor="alice",
    name=None,
    ready="Verified",
    protected="NotEnoughNodes",
    records=(),
    spec=None,
    metadata=None,
    **status,
):
    """The Snapshot of an actor's pause or, with `name`, one that a user applied.

    Each letter of `on` is a node with a verified copy, both on record and by its agent's word. The first is
    the keeper. `records` are further entries of `status.copies`. With `ready=None` nothing is taken yet.
    """
    id_, owner = (f"{name}-s", None) if name else (f"{actor}-{number}", (Kind.ACTOR, actor))
    metadata = {"finalizers": [names.FINALIZER], "owner": owner, **(metadata or {})}
    fields = {"id": id_, "copies": [*map(record, on), *records]}
    if ready:
        conditions = [
            condition("Ready", ready, ready == "Verified"),
            condition("Protected", protected, protected == "Protected"),
        ]
        fields |= {"digest": "digest", "size_bytes": SIZE, "origin": origin(actor), "keeper": on[:1] or None}
        fields |= {"conditions": conditions}
    cluster.hear([copy(each, id=id_, origin=origin(actor)) for each in on])
    cluster.observe(
        Snapshot(
            metadata=cluster.metadata(name or f"{actor}-{actor[:5]}-{number}", **metadata),
            spec=_made(SnapshotSpec, {"actor": actor, **(spec or {})}),
            status=_made(SnapshotStatus, fields | status),
        )
    )


def record(on, state="Verified", attempt=1, age=0, purpose="Background", message=None):
    """An entry of a Snapshot's `status.copies`."""
    transfer = (
        {"purpose": purpose, "attempt": attempt, "since": ago(age)} if state == "Transferring" else None
    )
    return Copy(node=on, state=state, node_uid=on, disk=f"disk-{on}", transfer=transfer, message=message)


def stored(state="Stored", by=None, age=0, **job_fields):
    """A Snapshot's `status.objectStore`. `by` is the node whose agent has the job."""
    return STORE | {"state": state, "errand": by and {"node": by, "since": ago(age), **job_fields}}


# Two guarded nodes, and a pool with one worker on the first.
BASE = [host("a"), host("b"), pool(), worker("w1")]
