"""Revisions: the parts of a template that a restored process depends on.

Any other change, such as resources or scheduling, applies to old actors too.
"""

import hashlib
import json
from collections.abc import Collection

from unpin.api.actor import Needs
from unpin.api.agent import Machine
from unpin.api.model import Json
from unpin.api.pool import Revision, WorkerPool
from unpin.core.cluster.processors import least_difference

PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
_CONTAINER_FIELDS = ("image", "securityContext", "volumeMounts", "ports", *PROBES)
_POD_FIELDS = ("securityContext", "hostUsers", "runtimeClassName", "automountServiceAccountToken")


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:10]


def _only(fields: Json, wanted: tuple[str, ...]) -> Json:
    return {name: fields[name] for name in wanted if fields.get(name) not in (None, {}, [])}


def _without(fields: Json, unwanted: tuple[str, ...]) -> Json:
    return {name: value for name, value in fields.items() if name not in unwanted}


def current_revision(pool: WorkerPool) -> Revision:
    spec = pool.spec.template["spec"]
    container, pod = _only(spec["containers"][0], _CONTAINER_FIELDS), _only(spec, _POD_FIELDS)
    mounted = {mount["name"] for mount in container.get("volumeMounts", ())}
    # What a volume holds may change under an actor, so its source is kept but not hashed.
    volumes = [volume for volume in spec.get("volumes") or () if volume["name"] in mounted]
    runtime = {"container": container, "pod": pod, "volumes": volumes}
    return Revision(name=fingerprint(container, pod), runtime=runtime)


def find_revision(pool: WorkerPool, name: str) -> Revision | None:
    known = (current_revision(pool), *pool.status.revisions)
    return next((revision for revision in known if revision.name == name), None)


def pod_spec(pool: WorkerPool, revision: Revision) -> Json:
    """The pool's template as it is now, with the revision's parts put back."""
    spec, runtime = pool.spec.template["spec"], revision.runtime
    first, *sidecars = spec["containers"]
    volumes = {volume["name"]: volume for volume in (*runtime["volumes"], *(spec.get("volumes") or ()))}
    return {
        **_without(spec, _POD_FIELDS),
        **runtime["pod"],
        "containers": [_without(first, _CONTAINER_FIELDS) | runtime["container"], *sidecars],
        "volumes": list(volumes.values()),
    }


def image_digest(image_id: str) -> str:
    return image_id.rpartition("@")[2]


def worker_class(needs: Needs) -> str:
    return fingerprint(needs.revision, image_digest(needs.image))


def can_be_met(pool: WorkerPool, needs: Needs, machines: Collection[Machine]) -> bool:
    return not least_difference(needs.machine, machines) and find_revision(pool, needs.revision) is not None
