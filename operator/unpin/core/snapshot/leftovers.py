"""Notes the copies that a status stops leading to, so that they can be collected later.

That happens when a node is declared gone, and when an object loses its finalizer and is deleted. Without
such a note a copy is merely unknown, as after a restore of etcd, and is kept.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress

from pydantic import ValidationError

from unpin.api import names
from unpin.api.actor import PausedActor
from unpin.api.agent import JobKind, JobState
from unpin.api.leftovers import Leftover
from unpin.api.snapshot import Snapshot, Stored
from unpin.core.cluster.ids import is_own, is_run_of, number_of, run_id, snapshot_id
from unpin.core.cluster.inventory import Address
from unpin.core.cluster.ledger import By
from unpin.core.cluster.objects import Object
from unpin.core.cluster.view import View
from unpin.core.plan import Patch, WriteStatus, without_finalizer
from unpin.core.snapshot import object_store, usage

KEPT_FOR = 30 * 24 * 3600.0
HANDED_ON_WITHIN = 120.0  # from one leader to the next
_COMMANDS_LAND_WITHIN = 60.0
_DELETIONS_END_WITHIN = 60.0  # the API server's limit on a request
MOST = 10_000  # they must fit in a ConfigMap


def reporting_disks(view: View) -> set[str]:
    return {node.disk for node in view.nodes.values() if node.connected}


def may_yet_pause(view: View, address: Address) -> bool:
    runs = (view.inventories[name].runs.get(address) for name, node in view.nodes.items() if node.connected)
    return any(run and not run.is_over for run in runs)


def _living_actor(view: View, leftover: Leftover) -> PausedActor | None:
    actor = view.actor(leftover.namespace, leftover.actor)
    own = actor and is_run_of(actor.metadata.uid, leftover.id)
    return actor if actor and own and not actor.metadata.deleting else None


def is_wanted(view: View, leftover: Leftover) -> bool:
    """Whether its actor lives, and has no later snapshot."""
    if (actor := _living_actor(view, leftover)) is None:
        return False
    current = actor.status.snapshot
    return not (current and is_own(actor, current) and number_of(current) > number_of(leftover.id))


def may_be_collected(view: View, leftover: Leftover) -> bool:
    """Whether to delete a leftover that no Snapshot stands for. The lack of one may be a loss of records, and
    no deletion.
    """
    return not is_wanted(view, leftover) if _living_actor(view, leftover) else leftover.deleted


def awaits_its_snapshot(view: View, leftover: Leftover) -> bool:
    """Whether its actor needs it, and so is making its Snapshot again."""
    snapshots = view.snapshots(By.SNAPSHOT_WITH_ID, (leftover.namespace, leftover.id))
    return is_wanted(view, leftover) and not any(snapshot.status.digest for snapshot in snapshots)


def not_claimed_by(snapshot: Snapshot, leftover: Leftover) -> Leftover:
    """The leftover, without what a Snapshot of the same id now answers for."""
    store, claimed = leftover.store, snapshot.status.object_store
    same_store = store and claimed and claimed.url == store.url
    return leftover.but(
        store=None if same_store else store, deleted=leftover.deleted and snapshot.metadata.deleting
    )


def forget_at(view: View, leftover: Leftover, dealt_with: bool) -> float:
    """When the note may go: soon if nothing of it is left anywhere, and otherwise after a month."""
    outstanding = set(leftover.disks) - reporting_disks(view) or leftover.store or not dealt_with
    return leftover.since + (KEPT_FOR if outstanding else _COMMANDS_LAND_WITHIN)


def _places(obj: Object | None) -> set[tuple[str, str]]:
    """The id and the disk of each copy that the object's status leads to."""
    if isinstance(obj, Snapshot):
        return {(snapshot_id(obj), copy.disk) for copy in obj.status.copies}
    if isinstance(obj, PausedActor) and (run := obj.status.run) and run.launched:
        return {(run_id(obj.metadata.uid, run.number), run.disk)}
    return set()


def _leftover(
    obj: Snapshot | PausedActor, id_: str, disks: set[str], store: Stored | None, now: float
) -> Iterator[Leftover]:
    actor = (obj.spec.actor or "") if isinstance(obj, Snapshot) else obj.metadata.name
    with suppress(ValidationError):  # an id from a forged owner, which no copy can have
        yield Leftover(
            namespace=obj.metadata.namespace,
            id=id_,
            actor=actor,
            disks=tuple(sorted(disks)),
            store=store,
            since=now,
        )


def finalizer_came_back(old: Object | None, new: Object) -> bool:
    """Whether an object with copies had lost its finalizer, and now has it again."""
    lost = old is not None and names.FINALIZER not in old.metadata.finalizers
    return lost and names.FINALIZER in new.metadata.finalizers and bool(_places(old))


def went_unprotected(view: View, uid: str, finalizers: Collection[str], now: float) -> bool:
    """Whether an object that is gone was deleted while it had no finalizer.

    The API server looks for finalizers when a deletion begins. One that comes back just after that goes with
    the object.
    """
    return names.FINALIZER not in finalizers or now < view.finalizer_came_back_at(uid) + _DELETIONS_END_WITHIN


def after_change(view: View, old: Object | None, new: Object, now: float) -> Iterator[Leftover]:
    """The leftovers on disks that the status has just given up. A standby hears no agent, and leaves this to
    the leader.
    """
    if not view.is_leading() or not isinstance(old, Snapshot | PausedActor):
        return
    if dropped := _places(old) - _places(new):
        heard = reporting_disks(view)
        for id_, disk in sorted(dropped):
            if disk not in heard:
                yield from _leftover(old, id_, {disk}, None, now)


def after_deletion(view: View, obj: Object, now: float) -> Iterator[Leftover]:
    """The leftovers of an object that is known to be deleted. There are none if the operator saw the deletion
    through.
    """
    if not isinstance(obj, Snapshot | PausedActor):
        return
    # A standby takes it that the leader removed the finalizer, unless the leader would have kept it.
    needed = isinstance(obj, Snapshot) and bool(usage.users_of(view, obj))
    unprotected = went_unprotected(view, obj.metadata.uid, obj.metadata.finalizers, now)
    if not (unprotected or view.is_leading() or needed):
        return
    for leftover in (*_noted_before(view, obj), *_unconfirmed(view, obj, now)):
        yield leftover.but(deleted=True)


def before_write(view: View, write: WriteStatus | Patch, now: float) -> list[Leftover]:
    """The leftovers that there will be once the operator has made this write."""
    obj = write.obj
    if isinstance(write, WriteStatus) and isinstance(obj, Snapshot | PausedActor):
        return list(after_change(view, obj, obj.model_copy(update={"status": write.status}), now))
    lets_it_go = obj.metadata.deleting and write == without_finalizer(obj)
    return list(after_deletion(view, obj, now)) if lets_it_go else []


def _noted_before(view: View, obj: Snapshot | PausedActor) -> list[Leftover]:
    if isinstance(obj, Snapshot):
        return list(filter(None, [view.leftovers.get((obj.metadata.namespace, snapshot_id(obj)))]))
    return [leftover for leftover in view.leftovers.values() if leftover.id.startswith(obj.metadata.uid)]


def _unconfirmed(view: View, obj: Snapshot | PausedActor, now: float) -> Iterator[Leftover]:
    places = _places(obj)
    id_ = snapshot_id(obj) if isinstance(obj, Snapshot) else next(iter(places), ("", ""))[0]
    address, disks = (obj.metadata.namespace, id_), {disk for _, disk in places}
    store = _still_stored(view, obj) if isinstance(obj, Snapshot) else None
    on_nodes = view.evidence_for(*address) if isinstance(obj, Snapshot) or places else {}
    if store or on_nodes or disks - reporting_disks(view) or may_yet_pause(view, address) or _in_flight(obj):
        yield from _leftover(obj, id_, disks | {view.node(node).disk for node in on_nodes}, store, now)


def _in_flight(obj: Snapshot | PausedActor) -> bool:
    """Whether a command may still be on its way to a node that has reported nothing yet."""
    return names.FINALIZER not in obj.metadata.finalizers and bool(_places(obj))


def _still_stored(view: View, snapshot: Snapshot) -> Stored | None:
    record = object_store.record_if_written(snapshot.status)
    if record is None:
        return None
    address = snapshot.metadata.namespace, snapshot_id(snapshot)
    job = view.job_on(record.errand.node, address) if record.errand else None
    purged = job and (job.kind, job.state) == (JobKind.PURGE, JobState.DONE)
    return None if purged else record


def add(view: View, new: Leftover) -> None:
    """Note a leftover. When there are too many the oldest is forgotten, and its copies are then merely unknown."""
    if old := view.leftovers.pop((new.namespace, new.id), None):
        disks = tuple(sorted({*old.disks, *new.disks}))
        new = new.but(disks=disks, store=new.store or old.store, deleted=old.deleted or new.deleted)
    view.leftovers[new.namespace, new.id] = new
    if len(view.leftovers) > MOST:
        del view.leftovers[next(iter(view.leftovers))]
