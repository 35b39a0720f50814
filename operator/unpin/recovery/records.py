"""Writes an actor's records again. Each step can be repeated, so a second run finishes an interrupted one."""

from collections.abc import Callable
from contextlib import suppress

from unpin.api import names
from unpin.api.actor import ActorPhase, ActorSpec, PausedActor, WantedState
from unpin.api.model import Json
from unpin.api.object_store import ObjectStore
from unpin.api.reasons import Reason
from unpin.api.snapshot import SnapshotStatus, Stored, StoredState
from unpin.core import manifests
from unpin.core.cluster.ids import snapshot_name
from unpin.core.cluster.objects import Kind
from unpin.kube.client import Kube
from unpin.kube.errors import Conflict
from unpin.recovery.choice import Candidate
from unpin.recovery.cluster import RecoveryError

RECOVERED_FROM = f"{names.GROUP}/recovered-from"

_TRIES = 20


def is_unfinished(actor: Json, candidate: Candidate) -> bool:
    """Tell whether an actor is still blank, and either waits to be recovered or was made for this snapshot."""
    metadata, status = actor["metadata"], actor.get("status", {})
    ours = metadata.get("annotations", {}).get(RECOVERED_FROM) == candidate.header.id
    used = status.get("snapshot") or status.get("runs") or metadata.get("deletionTimestamp")
    return (ours or _waits(actor)) and not used


def is_own_snapshot(actor: Json, snapshot: str) -> bool:
    """Tell whether an interrupted recovery made that Snapshot for this actor."""
    return snapshot == snapshot_name(PausedActor.model_validate(actor), 0)


def _waits(actor: Json) -> bool:
    return any(
        each["reason"] == Reason.RECOVERY_NEEDED for each in actor.get("status", {}).get("conditions", ())
    )


async def rebuild(kube: Kube, candidate: Candidate, store: ObjectStore | None) -> None:
    """Create the PausedActor and its Snapshot, and write their statuses."""
    namespace, name = candidate.header.namespace, candidate.origin.actor
    body = {
        "apiVersion": names.API_VERSION,
        "kind": Kind.ACTOR,
        "metadata": {"name": name, "annotations": {RECOVERED_FROM: candidate.header.id}},
        "spec": ActorSpec(pool=candidate.origin.pool, state=WantedState.PAUSED).to_json(),
    }
    existed = True
    with suppress(Conflict):
        await kube.create(Kind.ACTOR, namespace, body)
        existed = False
    if not is_unfinished(made := await kube.get(Kind.ACTOR, namespace, name), candidate):
        raise RecoveryError("an actor of that name has just appeared")
    actor = PausedActor.model_validate(made)

    # Number 0 is before any run of the new actor, so its first pause supersedes this snapshot.
    snapshot = snapshot_name(actor, 0)
    with suppress(Conflict):
        await kube.create(Kind.SNAPSHOT, namespace, manifests.snapshot(actor, snapshot).body)
    status = SnapshotStatus(
        id=candidate.header.id,
        digest=candidate.digest,
        size_bytes=candidate.header.size_bytes,
        origin=candidate.origin,
        object_store=store and Stored(url=store.url, secret_ref=store.secret_ref, state=StoredState.STORED),
    )

    def identified(now: Json) -> Json | None:
        return None if now.get("status", {}).get("digest") else status.to_json()

    def paused(now: Json) -> Json:
        if now["metadata"]["uid"] != actor.metadata.uid or not is_unfinished(now, candidate):
            raise RecoveryError("it was started or deleted meanwhile")
        if existed and _waits(now):
            return {**now["status"], "snapshot": snapshot}  # the operator goes on from here
        return {"phase": ActorPhase.PAUSED, "snapshot": snapshot}

    await _write_status(kube, Kind.SNAPSHOT, namespace, snapshot, identified)
    await _write_status(kube, Kind.ACTOR, namespace, name, paused)


async def _write_status(
    kube: Kube, kind: str, namespace: str, name: str, wanted: Callable[[Json], Json | None]
) -> None:
    """Write the status that `wanted` returns for the object, if any, and try again after a conflict."""
    for _ in range(_TRIES):
        now = await kube.get(kind, namespace, name)
        with suppress(Conflict):  # the operator writes too
            if status := wanted(now):
                await kube.replace_status(kind, namespace, name, now | {"status": status})
            return
    raise RecoveryError(f"the status of {kind} {name} keeps changing")
