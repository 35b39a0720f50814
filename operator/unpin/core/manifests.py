"""The manifests of workers, guards and the Snapshots that the operator makes."""

import re
from collections.abc import Sequence
from decimal import Decimal

from unpin.api import names
from unpin.api.actor import PausedActor
from unpin.api.model import Json
from unpin.api.pool import Revision, WorkerPool
from unpin.core.cluster.objects import Key, Kind, Resource, Role, key_of
from unpin.core.cluster.revisions import PROBES, fingerprint, pod_spec
from unpin.core.plan import Create

DEFAULT_GRACE = 600
IDLE_FILE = "unpin-idle"
_SAFE_TO_EVICT = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
_ISTIO_INJECT = "sidecar.istio.io/inject"
_NO_ISTIO = {_ISTIO_INJECT: "false"}  # a label
_NO_LINKERD = {"linkerd.io/inject": "disabled"}  # an annotation
MESH_MARKS = (*_NO_ISTIO, *_NO_LINKERD)
# Velero would restore a pod without its owner and its node.
NO_BACKUP = {"velero.io/exclude-from-backup": "true"}


def owned_by(owner: Resource) -> list[Json]:
    metadata = owner.metadata
    reference = {"apiVersion": names.API_VERSION, "kind": key_of(owner).kind, "name": metadata.name}
    return [reference | {"uid": metadata.uid, "controller": True}]


def idle_config_map(pool: WorkerPool, digest: str = "") -> str:
    """The name of the ConfigMap with the idle program.

    It contains the program's digest. Nobody can change it in a worker's spec, so it says what the agent must
    find.
    """
    return f"unpin-idle-{f'2-{digest}' if digest else 1}-{pool.metadata.uid[:13]}"


def template_hash(pool: WorkerPool) -> str:
    # Left out unless it is set, so that the workers of earlier releases keep their hash.
    exclusive = ["exclusive"] if pool.spec.gateway.exclusive else []
    return fingerprint(pool.spec.template, pool.spec.actors_per_worker, *exclusive)


def _times(quantity: object, factor: int) -> str:
    """A resource quantity, multiplied. One that is malformed is left for the API server to name."""
    return re.sub(r"^\+?(\d+\.?\d*|\.\d+)", lambda number: f"{Decimal(number[1]) * factor:f}", str(quantity))


def _resources_for(slots: int, resources: object) -> object:
    if not isinstance(resources, dict):
        return resources
    each = {part: resources[part] for part in ("requests", "limits") if isinstance(resources.get(part), dict)}
    return resources | {
        part: {name: _times(quantity, slots) for name, quantity in amounts.items()}
        for part, amounts in each.items()
    }


def _chooses_istio(template: Json) -> bool:
    """Whether the template sets Istio's older annotation or a revision, either of which our label would
    override.
    """
    return _ISTIO_INJECT in (template.get("annotations") or {}) or "istio.io/rev" in (
        template.get("labels") or {}
    )


def worker(
    pool: WorkerPool, revision: Revision, suffix: str, labels: Json, image: str = "", idle_digest: str = ""
) -> Create:
    """A worker pod: the pool's template at a revision, with the idle program in place of the actor's command."""
    spec = pod_spec(pool, revision)
    actor, *sidecars = spec["containers"]
    # The command and the probes are the actor's. The container itself only idles.
    container = {name: value for name, value in actor.items() if name not in ("args", *PROBES)} | {
        "image": image or actor["image"],
        "resources": _resources_for(pool.spec.actors_per_worker, actor.get("resources") or {}),
        "command": [f"{names.WORKER_IDLE_DIR}/{IDLE_FILE}"],
        "volumeMounts": [
            *actor.get("volumeMounts", ()),
            {"name": "unpin", "mountPath": names.WORKER_IDLE_DIR, "readOnly": True},
        ],
    }
    # A ConfigMap, since a plain `kubectl drain` refuses a pod with an emptyDir.
    idle = {"name": "unpin", "configMap": {"name": idle_config_map(pool, idle_digest), "defaultMode": 0o555}}
    template = pool.spec.template.get("metadata") or {}
    shared = pool.spec.actors_per_worker > 1  # a mesh's rules would take its actors' calls for incoming ones
    key = Key(Kind.POD, pool.metadata.namespace, f"{pool.metadata.name[:56].rstrip('-')}-{suffix[:6]}")
    metadata = {
        "name": key.name,
        "ownerReferences": owned_by(pool),
        "labels": {
            **(_NO_ISTIO if shared and not _chooses_istio(template) else {}),
            **(template.get("labels") or {}),
            **NO_BACKUP,
            names.ROLE_LABEL: Role.WORKER,
            names.POOL_LABEL: pool.metadata.name,
            names.REVISION_LABEL: revision.name,
            names.TEMPLATE_LABEL: template_hash(pool),
            names.SLOTS_LABEL: str(pool.spec.actors_per_worker),
            **labels,
        },
        "annotations": {
            **_SAFE_TO_EVICT,
            **(_NO_LINKERD if shared else {}),
            **(template.get("annotations") or {}),
            **({names.EXCLUSIVE_ANNOTATION: "true"} if pool.spec.gateway.exclusive else {}),
            names.CONTAINER_ANNOTATION: actor["name"],
            names.MADE_AS_ANNOTATION: key.name,
        },
    }
    spec = {
        "terminationGracePeriodSeconds": DEFAULT_GRACE,
        **spec,
        "containers": [container, *sidecars],
        "volumes": [*spec["volumes"], idle],
    }
    return Create(key, {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})


def guard(node: str, image: str, suffix: str, pull_secrets: Sequence[str] = (), attempt: int = 1) -> Create:
    """A guard pod for the node. The caller adds its owner, which must be a controller, and no DaemonSet or
    Node.
    """
    key = Key(Kind.POD, names.SYSTEM_NAMESPACE, f"unpin-guard-{node[:40].rstrip('.-')}-{suffix[:6]}")
    metadata = {
        "name": key.name,
        "labels": {
            names.ROLE_LABEL: Role.GUARD,
            **NO_BACKUP,
            **_NO_ISTIO,
            "istio.io/dataplane-mode": "none",
        },
        "annotations": {**_SAFE_TO_EVICT, **_NO_LINKERD, names.ATTEMPT_ANNOTATION: str(attempt)},
        "finalizers": [names.FINALIZER],  # holds kubectl and cluster-autoscaler
    }
    container = {
        "name": "guard",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": [names.IDLE_PROGRAM, "hold"],  # holds Karpenter, which waits for the process
        # No requests: a guard must fit on a node that is full.
        "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": {"memory": "32Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    spec = {
        "nodeName": node,
        "priorityClassName": names.GUARD_PRIORITY_CLASS,
        "terminationGracePeriodSeconds": 24 * 3600,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "imagePullSecrets": [{"name": name} for name in pull_secrets],
        # NoExecute only. Karpenter would not evict a pod that tolerates its NoSchedule taint.
        "tolerations": [{"operator": "Exists", "effect": "NoExecute"}],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65534,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
    }
    return Create(key, {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})


def _snapshot(actor: PausedActor, name: str, metadata: Json, spec: Json) -> Create:
    metadata = metadata | {
        "name": name,
        "labels": {names.ACTOR_LABEL: actor.metadata.name, names.POOL_LABEL: actor.spec.pool},
        "ownerReferences": owned_by(actor),
    }
    body = {"apiVersion": names.API_VERSION, "kind": Kind.SNAPSHOT, "metadata": metadata}
    key = Key(Kind.SNAPSHOT, actor.metadata.namespace, name)
    return Create(key, body | {"spec": {"actor": actor.metadata.name, **spec}})


def snapshot(actor: PausedActor, name: str) -> Create:
    """The Snapshot object for one of the actor's pauses."""
    return _snapshot(actor, name, {"finalizers": [names.FINALIZER]}, {})


def checkpoint(actor: PausedActor, name: str, *, files_only: bool) -> Create:
    """A Snapshot that is taken during a run. As one that a user applies, it gets its finalizer later."""
    return _snapshot(actor, name, {}, {"filesOnly": True} if files_only else {})
