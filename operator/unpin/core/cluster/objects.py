"""The cluster's objects, cut down to what decisions need."""

import hashlib
import json
import re
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from unpin.api import names
from unpin.api.actor import PausedActor
from unpin.api.model import Json
from unpin.api.pool import MAX_ACTORS_PER_WORKER, WorkerPool
from unpin.api.reasons import Reason
from unpin.api.resource import Metadata
from unpin.api.seal import Seal
from unpin.api.snapshot import Snapshot
from unpin.core.cluster.sidecars import sidecar_ports


class Kind(StrEnum):
    NODE = "Node"
    POD = "Pod"
    POOL = "WorkerPool"
    SNAPSHOT = "Snapshot"
    ACTOR = "PausedActor"


class Key(NamedTuple):
    kind: Kind
    namespace: str
    name: str

    def __str__(self) -> str:
        return "/".join(filter(None, self))


def node_key(name: str) -> Key:
    return Key(Kind.NODE, "", name)


class Role(StrEnum):
    WORKER = "worker"
    GUARD = "guard"
    AGENT = "agent"
    GATEWAY = "gateway"


@dataclass(frozen=True, slots=True)
class Node:
    metadata: Metadata
    ready: bool
    cordoned: bool
    taints: tuple[str, ...]
    abandoned: bool
    shutting_down: bool = False  # gracefully: its kubelet is ending its pods


@dataclass(frozen=True, slots=True)
class Pod:
    metadata: Metadata
    labels: dict[str, str]
    annotations: dict[str, str]
    node: str
    ip: str
    ready: bool
    unready_since: float
    finished: bool
    grace_over: bool
    stop_may_be_missed_at: float | None  # when it was told to stop, if its container was only just starting
    container_id: str  # of the running container that hosts actors
    image: str  # as the spec names it
    image_id: str  # as the runtime resolved it
    trouble: tuple[Reason, str] | None  # why it does not start
    failure: str = ""  # why the kubelet refused or ended it, unless the node was shutting down
    grace: int = 0  # the seconds that it was given to end, once it is being deleted
    pull_secrets: tuple[str, ...] = ()
    pool_name: str = ""  # of the pool whose worker it is, was, or claims to be
    idle_digest: str = ""  # of the program that it was made to run
    changeable_spec: str = ""  # a hash of the parts of its spec that the API server lets anyone change
    tolerations: str = ""  # the same
    gated: bool = False
    open_ports: tuple[int, ...] | None = None  # its sidecars', if only the gateway may call the others
    seal: Seal | None = None  # unchecked
    # These two are the result of the seal's check.
    change: str = ""  # how it differs from what the operator made
    unsealed: bool = False  # its seal may be the next thing that its pool writes

    @property
    def key(self) -> Key:
        return key_of(self)

    @property
    def role(self) -> Role | None:
        """What the pod is to unpin. The role label counts only in the namespace that no tenant can write to."""
        if self.pool_name:
            return Role.WORKER
        label = self.labels.get(names.ROLE_LABEL)
        if (
            label in (Role.GUARD, Role.AGENT, Role.GATEWAY)
            and self.metadata.namespace == names.SYSTEM_NAMESPACE
        ):
            return Role(label)
        return None

    @property
    def pool(self) -> Key:
        return Key(Kind.POOL, self.metadata.namespace, self.pool_name)

    @property
    def running(self) -> bool:
        """Whether its container runs. Unlike `ready`, this stays true while the Node is not ready."""
        return bool(self.container_id) and not self.finished

    @property
    def revision(self) -> str:
        return self.labels.get(names.REVISION_LABEL, "")

    @property
    def slots(self) -> int:
        """How many actors the worker takes. That is fixed when it is made, as its resources are."""
        label = self.labels.get(names.SLOTS_LABEL, "")
        return min(int(label), MAX_ACTORS_PER_WORKER) if label.isascii() and label.isdecimal() else 1

    @property
    def drain_requested(self) -> bool:
        return self.retiring or bool(self.change) or is_true(self.annotations.get(names.DRAIN_ANNOTATION))

    @property
    def retiring(self) -> bool:
        return self.annotations.get(names.DRAIN_ANNOTATION) == names.RETIRING

    @property
    def going(self) -> bool:
        """Whether it is on its way out, and so no longer counts as one of its pool's workers."""
        return self.metadata.deleting or self.retiring or bool(self.change)


type Resource = WorkerPool | PausedActor | Snapshot
type Object = Node | Pod | Resource

_KINDS = {
    Node: Kind.NODE,
    Pod: Kind.POD,
    WorkerPool: Kind.POOL,
    PausedActor: Kind.ACTOR,
    Snapshot: Kind.SNAPSHOT,
}
_PULL_ERRORS = {"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}
_ORDINARY_WAITS = {"ContainerCreating", "PodInitializing"}
_CLOCK_SKEW = 10.0
_IDLE_CONFIG_MAP = re.compile("unpin-idle-2-([0-9a-f]+)-.*")
# A kubelet shows a graceful shutdown only in the message of the Node's Ready condition, among any other errors.
_SHUTTING_DOWN = "node is shutting down"
_SHUTDOWN_REASONS = {"Terminated", "NodeShutdown"}  # of the pods that it ends, and those that it refuses


def key_of(obj: Object) -> Key:
    return Key(_KINDS[type(obj)], obj.metadata.namespace, obj.metadata.name)


def is_true(annotation: str | None) -> bool:
    return (annotation or "").strip().lower() == "true"


def parse(kind: Kind, body: Json) -> Object:
    match kind:
        case Kind.NODE:
            return _parse_node(body)
        case Kind.POD:
            return _parse_pod(body)
        case Kind.POOL:
            return WorkerPool.model_validate(body)
        case Kind.ACTOR:
            return PausedActor.model_validate(body)
        case Kind.SNAPSHOT:
            return Snapshot.model_validate(body)


def _conditions(body: Json) -> dict[str, Json]:
    return {condition["type"]: condition for condition in body.get("status", {}).get("conditions", ())}


def _parse_node(body: Json) -> Node:
    spec, ready = body.get("spec", {}), _conditions(body).get("Ready", {})
    return Node(
        metadata=Metadata.model_validate(body["metadata"]),
        ready=ready.get("status") == "True",
        cordoned=spec.get("unschedulable", False),
        taints=tuple(taint["key"] for taint in spec.get("taints", ())),
        abandoned=is_true(body["metadata"].get("annotations", {}).get(names.ABANDON_ANNOTATION)),
        shutting_down=ready.get("status") == "False" and _SHUTTING_DOWN in ready.get("message", ""),
    )


def _parse_pod(body: Json) -> Pod:
    metadata, spec, status = body["metadata"], body["spec"], body.get("status", {})
    annotations = metadata.get("annotations", {})
    name = annotations.get(names.CONTAINER_ANNOTATION, spec["containers"][0]["name"])
    container: Json = next((c for c in status.get("containerStatuses", ()) if c["name"] == name), {})
    running = "running" in container.get("state", {})
    ready = _conditions(body).get("Ready", {})
    since = ready.get("lastTransitionTime") or metadata["creationTimestamp"]
    parsed, seal = Metadata.model_validate(metadata), _seal(metadata)
    owner = parsed.controller(Kind.POOL)
    return Pod(
        metadata=parsed,
        labels=metadata.get("labels", {}),
        annotations=annotations,
        node=spec.get("nodeName", ""),
        ip=status.get("podIP", ""),
        ready=running and ready.get("status") == "True" and "podIP" in status,
        unready_since=datetime.fromisoformat(since).timestamp(),
        finished=status.get("phase") in ("Failed", "Succeeded"),
        grace_over=metadata.get("deletionGracePeriodSeconds") == 0,
        grace=metadata.get("deletionGracePeriodSeconds") or 0,
        stop_may_be_missed_at=_stop_may_be_missed_at(metadata, container),
        container_id=container.get("containerID", "") if running else "",
        image=spec["containers"][0].get("image", ""),
        image_id=container.get("imageID", ""),
        trouble=_trouble(body),
        failure=_failure(status),
        pull_secrets=tuple(
            secret["name"] for secret in spec.get("imagePullSecrets", ()) if secret.get("name")
        ),
        pool_name=seal.pool if seal else owner.name if owner else _pool_at_creation(metadata),
        idle_digest=_idle_digest(spec),
        changeable_spec=_changeable_spec(spec),
        tolerations=_hashed(spec.get("tolerations")),
        gated=bool(spec.get("schedulingGates")),
        open_ports=sidecar_ports(spec, name) if names.EXCLUSIVE_ANNOTATION in annotations else None,
        seal=seal,
    )


def _pool_at_creation(metadata: Json) -> str:
    """The pool of a worker that lost its owner before it was sealed. A copy of one has another name, and no pool."""
    is_ours = metadata.get("annotations", {}).get(names.MADE_AS_ANNOTATION) == metadata["name"]
    return str(metadata.get("labels", {}).get(names.POOL_LABEL, "")) if is_ours else ""


def _seal(metadata: Json) -> Seal | None:
    try:
        seal = Seal.model_validate_json(metadata["annotations"][names.SEAL_ANNOTATION])
    except (KeyError, ValueError):
        return None
    return seal if seal.uid == metadata["uid"] else None


def _idle_digest(spec: Json) -> str:
    volume: Json = next((each for each in spec.get("volumes") or () if each["name"] == "unpin"), {})
    match = _IDLE_CONFIG_MAP.fullmatch(volume.get("configMap", {}).get("name", ""))
    return match[1] if match else ""


def _changeable_spec(spec: Json) -> str:
    """A hash of the fields that can be edited. A newer API server may add defaults to the rest of the spec."""
    lists = ("initContainers", "containers", "ephemeralContainers")
    containers = [
        (c["name"], c.get("image"), c.get("resources")) for name in lists for c in spec.get(name, ())
    ]
    fields = ("activeDeadlineSeconds", "terminationGracePeriodSeconds", "resources")
    return _hashed([containers, *map(spec.get, fields)])


def _hashed(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def _failure(status: Json) -> str:
    if status.get("phase") != "Failed" or status.get("reason") in _SHUTDOWN_REASONS:
        return ""
    return ": ".join(filter(None, (status.get("reason", "Failed"), status.get("message", "").strip())))


def _stop_may_be_missed_at(metadata: Json, container: Json) -> float | None:
    grace = metadata.get("deletionGracePeriodSeconds") or 0
    started = container.get("state", {}).get("running", {}).get("startedAt")
    if not grace or not started:
        return None
    deleted_at = datetime.fromisoformat(metadata["deletionTimestamp"]).timestamp() - grace
    started_at = datetime.fromisoformat(started).timestamp()
    return max(deleted_at, started_at) if started_at > deleted_at - _CLOCK_SKEW else None


def _trouble(body: Json) -> tuple[Reason, str] | None:
    scheduled = _conditions(body).get("PodScheduled", {})
    if scheduled.get("status") == "False":
        return Reason.UNSCHEDULABLE, scheduled.get("message", "")
    status = body.get("status", {})
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        waiting = container.get("state", {}).get("waiting", {})
        if (reason := waiting.get("reason")) and reason not in _ORDINARY_WAITS:
            kind = Reason.IMAGE_PULL_FAILED if reason in _PULL_ERRORS else Reason.WORKERS_FAILING
            return kind, f"{reason}: {waiting.get('message', '')}"
    return None
