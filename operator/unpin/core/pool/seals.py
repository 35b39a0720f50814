"""Tells a worker that the operator made, and that is still as it was made, from any other pod.

Whoever may edit a namespace can write all of a pod's metadata. So the operator signs each new worker, with
its UID, as the API server returned it.
"""

import hmac
import json
from collections.abc import Iterable
from dataclasses import replace

from unpin.api import names
from unpin.api.model import Json
from unpin.api.pool import WorkerPool
from unpin.api.seal import Seal
from unpin.core.cluster.ledger import By
from unpin.core.cluster.objects import Kind, Pod, Role
from unpin.core.cluster.view import View
from unpin.core.manifests import MESH_MARKS

REFUSED = "its node's agent refused it, or its seal was changed"
UNSEALED = "it has no seal, so it is not known to be as the operator made it"

# Meshes read theirs only as the pod is made.
_UNLISTED = (*names.WORKER_LABELS, names.DRAIN_ANNOTATION, names.SEAL_ANNOTATION, *MESH_MARKS)


def _sign(key: bytes, *parts: object) -> str:
    return hmac.digest(key, json.dumps(["unpin worker", *parts]).encode(), "sha256")[:12].hex()


def key_name(view: View) -> str:
    return _sign(view.seal_key)


def _signatures(key: bytes, pod: Pod, seal: Seal) -> dict[str, str]:
    """Sign each part of the pod. Labels and annotations that others add, as network plugins do, are left out."""
    ours = (name for name in pod.labels if name in names.WORKER_LABELS)
    parts = {
        "labels": [(name, pod.labels.get(name)) for name in sorted({*seal.labels, *ours})],
        "annotations": [(name, pod.annotations.get(name)) for name in seal.annotations],
        "owner": [(o.kind, o.name, o.uid) for o in pod.metadata.owner_references if o.controller],
        "spec": (pod.changeable_spec, seal.gated or pod.tolerations),
    }
    return {part: _sign(key, pod.metadata.uid, seal.pool, part, value) for part, value in parts.items()}


def _annotation(seal: Seal) -> Json:
    return {"annotations": {names.SEAL_ANNOTATION: seal.model_dump_json(by_alias=True)}}


def sealed(view: View, pod: Pod, labels: Iterable[str], annotations: Iterable[str]) -> Json:
    """The metadata that seals the pod as it is, with these of its labels and annotations."""
    seal = Seal(
        uid=pod.metadata.uid,
        pool=pod.pool.name,
        gated=pod.gated,
        labels=tuple(name for name in labels if name not in _UNLISTED),
        annotations=tuple(name for name in annotations if name not in _UNLISTED),
    )
    return _annotation(seal.but(signatures=_signatures(view.seal_key, pod, seal)))


def broken(pod: Pod) -> Json:
    """The metadata that breaks the pod's seal for good."""
    return _annotation(Seal(uid=pod.metadata.uid, pool=pod.pool.name))


def predates_key(view: View, pool: WorkerPool) -> bool:
    """Whether its workers are from before seals, or before this key. They are then sealed as they stand."""
    return bool(pool.status.conditions) and pool.status.seal_key != key_name(view)


def difference(view: View, pod: Pod) -> str:
    """How the pod differs from what was sealed, or nothing if it does not."""
    if pod.seal is None:
        return UNSEALED
    if not pod.seal.signatures:
        return REFUSED
    for part, signature in _signatures(view.seal_key, pod, pod.seal).items():
        if not hmac.compare_digest(signature.encode(), pod.seal.signatures.get(part, "").encode()):
            return f"its {part} changed after it was made"
    return ""


def checked(view: View, pod: Pod, earlier: Pod | None) -> Pod:
    """The pod, with what has changed in it. One that was a worker, or that runs an actor, stays a worker."""
    pool_name = earlier.pool_name if earlier and earlier.metadata.uid == pod.metadata.uid else ""
    actors = view.actors(By.ACTORS_IN_WORKER, pod.metadata.uid)
    if not (pool_name := (actors[0].spec.pool if actors else pool_name) or pod.pool_name):
        return pod
    pod = replace(pod, pool_name=pool_name, change="", unsealed=False)
    if pod.labels.get(names.ROLE_LABEL) != Role.WORKER:
        return replace(pod, change="its labels changed after it was made")
    change = difference(view, pod)
    if names.CHANGED_LABEL in pod.labels:
        return replace(pod, change=change or "it was changed after it was made")
    if not change:
        return pod
    pool, owner = view.pool(pod.pool), pod.metadata.controller(Kind.POOL)
    if pool is None or owner is None or owner.uid != pool.metadata.uid:
        return replace(pod, change=change)
    if change != REFUSED and predates_key(view, pool):
        return pod
    return replace(pod, unsealed=True) if change == UNSEALED else replace(pod, change=change)
