"""A snapshot's copy in an object store."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from unpin.api.agent import CopyReport, JobKind, JobState, Priority, UploadCopy
from unpin.api.object_store import ObjectStore
from unpin.api.snapshot import Errand, Snapshot, SnapshotStatus, Stored, StoredState
from unpin.core.cluster.ids import pool_of
from unpin.core.cluster.view import StoreSecret, View
from unpin.core.conditions import moment
from unpin.core.plan import Plan, PostEvent, SendCommand
from unpin.core.snapshot import jobs

_READ_SECRET_EVERY = 60.0
_READ_REFUSED_SECRET_EVERY = 5.0


class Upload(NamedTuple):
    record: Stored | None
    command: SendCommand | None = None
    refusal: str = ""


def is_stored(status: SnapshotStatus) -> bool:
    return status.object_store is not None and status.object_store.state is StoredState.STORED


def record_if_written(status: SnapshotStatus) -> Stored | None:
    """The status's record of the object store, unless no upload was ever begun."""
    record = status.object_store
    return None if record and record.state is StoredState.UPLOADING and record.errand is None else record


def read_secret(view: View, namespace: str, store: ObjectStore, now: float, plan: Plan) -> StoreSecret:
    """The store's Secret, as last read. If that was long ago, the plan has it read, and the decision is made
    again.
    """
    place = namespace, ObjectStore(url=store.url, secret_ref=store.secret_ref)
    keys = view.store_secrets.get(place, StoreSecret())
    due = keys.read_at + (_READ_REFUSED_SECRET_EVERY if keys.refusal else _READ_SECRET_EVERY)
    if now >= due:
        plan.stores_to_open.append(place)
    elif keys.refusal:
        plan.look_again(due)
    return keys


def left_behind(snapshot: Snapshot, record: Stored, why: str) -> PostEvent:
    return PostEvent(
        snapshot, "LeftInObjectStore", f"Its objects may be left in {record.url}, as {why}.", True
    )


def _placed(view: View, snapshot: Snapshot, status: SnapshotStatus, now: float, plan: Plan) -> Stored | None:
    """The record of the store that the snapshot belongs in. One that is stored stays there, and any other
    follows its pool.
    """
    namespace = snapshot.metadata.namespace
    record, pool = status.object_store, view.pool(pool_of(namespace, status))
    if pool is None:
        return record
    wanted = pool.spec.durability.object_store
    if record and wanted and record.url == wanted.url:
        return record.but(secret_ref=wanted.secret_ref)
    if is_stored(status):
        return record
    if record and (job_record := record.errand):
        # The record is all that leads to what an upload has written, so one that may succeed is seen through.
        failed = jobs.has_failed(view, (namespace, status.id or ""), job_record)
        if not failed and not read_secret(view, namespace, record, now, plan).refusal:
            return record
        plan.add(left_behind(snapshot, record, "the upload failed and the pool no longer uses that store"))
    if wanted is None:
        return None
    return Stored(url=wanted.url, secret_ref=wanted.secret_ref, state=StoredState.UPLOADING)


def upload(
    view: View,
    snapshot: Snapshot,
    status: SnapshotStatus,
    sources: Sequence[str],
    evidence: Mapping[str, CopyReport],
    now: float,
    plan: Plan,
) -> Upload:
    """Move the snapshot's upload on by one step, if its pool has an object store."""
    namespace, record = snapshot.metadata.namespace, _placed(view, snapshot, status, now, plan)
    if record is None:
        return Upload(None)
    if record.state is StoredState.STORED:
        if sources:
            return Upload(record)
        if lack := next((node for node, report in evidence.items() if report.store_lacks_it), None):
            job_record = Errand(node=lack, since=moment(now), message=evidence[lack].message)
            return Upload(record.but(state=StoredState.UPLOADING, errand=job_record))
        return Upload(record, refusal=read_secret(view, namespace, record, now, plan).refusal)

    record = record.but(state=StoredState.UPLOADING)
    keys = read_secret(view, namespace, record, now, plan)
    if keys.refusal or keys.access is None:
        return Upload(record, refusal=keys.refusal)
    address = namespace, status.id or ""
    nodes = sorted(sources, key=lambda node: bool(view.node(node).leaving))
    progress = jobs.follow(view, address, JobKind.UPLOAD, record.errand, nodes, now, plan)
    if progress.done:
        return Upload(record.but(state=StoredState.STORED, errand=None))
    record = record.but(errand=progress.record)
    if progress.record is None or progress.record.node not in nodes:
        return Upload(record)
    frees_a_node = all(view.node(node).leaving for node in nodes)
    job = view.job_on(progress.record.node, address)
    # A drain may begin while the upload is queued or throttled.
    hurry = frees_a_node and job and (job.state, job.priority) == (JobState.WORKING, Priority.BACKGROUND)
    if not (progress.send or hurry):
        return Upload(record)
    command = UploadCopy(
        namespace=namespace,
        id=address[1],
        attempt=progress.record.attempt,
        store=keys.access,
        priority=Priority.DRAIN if frees_a_node else Priority.BACKGROUND,
    )
    return Upload(record, SendCommand(progress.record.node, command))
