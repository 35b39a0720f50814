"""The only code that may delete a copy of a snapshot, or a Snapshot."""

from collections.abc import Collection, Iterator, Sequence

from unpin.api.actor import PausedActor
from unpin.api.agent import CopyReport, DeleteCopy, Holding, JobKind, PurgeStored
from unpin.api.leftovers import Leftover
from unpin.api.snapshot import CopyState, Snapshot, SnapshotStatus, Stored, StoredState
from unpin.core.cluster.chores import store_scan
from unpin.core.cluster.ids import is_own, number_of, run_id, snapshot_id
from unpin.core.cluster.inventory import Address
from unpin.core.cluster.ledger import By
from unpin.core.cluster.view import View
from unpin.core.conditions import listed, moment
from unpin.core.plan import Delete, NoteLeftover, NoteUnknown, Plan, PostEvent, SendCommand, WriteStatus
from unpin.core.snapshot import checkpoints, drafts, jobs, leftovers, object_store, usage

SCAN_STORE_EVERY = 120.0
_GIVE_UP_PURGE_AFTER = 60.0
_NAME_IS_FREED_WITHIN = 60.0


def retire(view: View, snapshot: Snapshot) -> Delete | None:
    """Delete an actor's earlier Snapshot, once the one after it is as safe as the cluster allows.

    One that never had a copy need not wait for that.
    """
    if snapshot.metadata.deleting:
        return None
    if usage.was_passed_over(view, snapshot) or checkpoints.is_needless(view, snapshot):
        return Delete(snapshot)
    if (successor := usage.successor_of(view, snapshot)) is None:
        return None
    # While the store is down, the last snapshot that reached it stays, and no other piles up.
    uploading = successor.status.object_store and not object_store.is_stored(successor.status)
    if uploading and object_store.is_stored(snapshot.status):
        return None
    return Delete(snapshot) if usage.is_settled(view, successor) else None


def delete_surplus(view: View, snapshot: Snapshot, status: SnapshotStatus) -> Iterator[SendCommand]:
    """Delete the copies that a live snapshot has marked for deletion. Send these after the status that marks
    them.
    """
    namespace, id_ = snapshot.metadata.namespace, snapshot_id(snapshot)
    another_is_verified = bool(usage.verified_on(view, snapshot, status.copies))
    for copy in status.copies:
        report = view.copy_on(copy.node, namespace, id_)
        if copy.state is not CopyState.DELETING or report is None:
            continue
        # What is left of a fetch must go before its node can fetch from the object store again.
        if another_is_verified or (object_store.is_stored(status) and report.state is not Holding.VERIFIED):
            yield SendCommand(copy.node, DeleteCopy(namespace=namespace, id=id_, keep_cached=True))


def delete_all(view: View, snapshot: Snapshot, nodes: Sequence[str]) -> Iterator[SendCommand]:
    """Delete these nodes' copies of a Snapshot that is deleted and no longer in use."""
    owner = usage.owner_of(view, snapshot)
    lives_on = owner is not None and not owner.metadata.deleting
    command = DeleteCopy(
        namespace=snapshot.metadata.namespace, id=snapshot_id(snapshot), keep_cached=lives_on
    )
    return (SendCommand(node, command) for node in nodes)


def purge(view: View, snapshot: Snapshot, now: float, plan: Plan) -> object_store.Upload:
    """Delete a deleted Snapshot from its object store, and return no record once that is done.

    Call it only when no node can still be uploading.
    """
    metadata, record = snapshot.metadata, object_store.record_if_written(snapshot.status)
    if record is None:
        return object_store.Upload(None)
    since = (metadata.deletion_timestamp or moment(now)).timestamp()
    outcome = _purge(view, (metadata.namespace, snapshot_id(snapshot)), record, since, now, plan)
    if outcome.record is None and outcome.refusal:
        plan.add(object_store.left_behind(snapshot, record, outcome.refusal))
    return outcome


def _purge(
    view: View, address: Address, record: Stored, since: float, now: float, plan: Plan
) -> object_store.Upload:
    if record.state is not StoredState.DELETING:
        record = record.but(state=StoredState.DELETING, errand=None)
    keys = object_store.read_secret(view, address[0], record, now, plan)
    # A namespace's deletion takes the Secret too, and must still end.
    if keys.deleted and now >= since + _GIVE_UP_PURGE_AFTER:
        return object_store.Upload(None, refusal=f"Secret {record.secret_ref.name} is gone")
    if keys.access is None or (keys.refusal and not keys.deleted):
        return object_store.Upload(record, refusal=keys.refusal)
    nodes = sorted(name for name, node in view.nodes.items() if node.connected)
    progress = jobs.follow(view, address, JobKind.PURGE, record.errand, nodes, now, plan)
    if progress.done:
        return object_store.Upload(None)
    if not (progress.send and (job_record := progress.record)):
        return object_store.Upload(record.but(errand=progress.record))
    command = PurgeStored(namespace=address[0], id=address[1], attempt=job_record.attempt, store=keys.access)
    return object_store.Upload(record.but(errand=job_record), SendCommand(job_record.node, command))


def discard_unrecorded(view: View, actor: PausedActor) -> Iterator[SendCommand | WriteStatus | Delete]:
    """Delete a deleted actor's Snapshots, and any copy that a pause under way has left without one."""
    metadata, run = actor.metadata, actor.status.run
    if "orphan" in metadata.finalizers:
        return
    if run and view.node(run.node).connected:
        id_ = run_id(metadata.uid, run.number)
        if not view.ledger.find(By.SNAPSHOT_WITH_ID, (metadata.namespace, id_)):
            yield SendCommand(run.node, DeleteCopy(namespace=metadata.namespace, id=id_))
    for snapshot in view.snapshots(By.SNAPSHOTS_OF_ACTOR, metadata.uid):
        if not snapshot.status.id:
            # With no status and no actor it would pass for a restored one, whose copies are kept.
            yield WriteStatus(snapshot, snapshot.status.but(id=snapshot_id(snapshot)))
        if not snapshot.metadata.deleting:
            yield Delete(snapshot)


def discard_handover(view: View, actor: PausedActor, number: int) -> Iterator[Delete]:
    """Delete the Snapshot of a handover that was called off. Its actor may have run on since."""
    for snapshot in view.snapshots(
        By.SNAPSHOT_WITH_ID, (actor.metadata.namespace, run_id(actor.metadata.uid, number))
    ):
        if not snapshot.metadata.deleting:
            yield Delete(snapshot)


def make_way(view: View, actor: PausedActor, other: Snapshot, now: float, plan: Plan) -> None:
    """Delete another Snapshot that has the name which a pause needs. If it will not go, the pause's copy is
    deleted.
    """
    run, deleted_at = actor.status.run, other.metadata.deletion_timestamp
    if deleted_at is None:
        plan.add(Delete(other))
    elif now < (due := deleted_at.timestamp() + _NAME_IS_FREED_WITHIN):
        plan.look_again(due)
    elif run:
        id_ = run_id(actor.metadata.uid, number_of(other.metadata.name))
        plan.add(SendCommand(run.node, DeleteCopy(namespace=actor.metadata.namespace, id=id_)))


def collect_leftover(view: View, address: Address, now: float) -> Plan:
    """Delete a leftover's copies if no Snapshot stands for them. Forget it once every disk has reported."""
    plan, leftover = Plan(), view.leftovers.get(address)
    if leftover is None:
        return plan
    holders, commands = view.evidence_for(*address), list[SendCommand]()
    if snapshots := view.snapshots(By.SNAPSHOT_WITH_ID, address):
        left, dealt_with = leftovers.not_claimed_by(snapshots[0], leftover), bool(snapshots[0].status.digest)
    elif not leftovers.may_be_collected(view, leftover) or leftovers.may_yet_pause(view, address):
        left, dealt_with = leftover, False
        plan.look_again(now + SCAN_STORE_EVERY)
    else:
        left, commands = _delete_leftover(view, leftover, holders, now, plan)
        dealt_with = not holders

    due = leftovers.forget_at(view, left, dealt_with)
    if now >= due and (dealt_with or not holders):
        plan.add(NoteLeftover(address, None))
        return plan
    if now < due:
        plan.look_again(due)
    if left != leftover:
        plan.add(NoteLeftover(address, left))
    plan.add(*commands)
    return plan


def _delete_leftover(
    view: View, leftover: Leftover, holders: Collection[str], now: float, plan: Plan
) -> tuple[Leftover, list[SendCommand]]:
    """Delete it from the nodes, and then from the object store, to which a node may still be uploading it."""
    away = (name for name, node in view.nodes.items() if node.disk in leftover.disks and not node.connected)
    plan.reminders += map(store_scan, away)  # their copies count against the cap meanwhile
    if holders or not leftover.store:
        delete = DeleteCopy(namespace=leftover.namespace, id=leftover.id)
        return leftover, [SendCommand(node, delete) for node in holders]
    store, command, _ = _purge(
        view, (leftover.namespace, leftover.id), leftover.store, leftover.since, now, plan
    )
    return leftover.but(store=store), [command] if command else []


def _actor_of(view: View, copy: CopyReport) -> PausedActor | None:
    actor = view.actor(copy.namespace, copy.origin.actor) if copy.origin else None
    return actor if actor and copy.origin and actor.metadata.uid == copy.origin.actor_uid else None


def is_useless_cache(view: View, copy: CopyReport) -> bool:
    return copy.state is Holding.CACHED and _actor_of(view, copy) is None


def clear_cache(view: View, actor_uid: str) -> Plan:
    """Delete an actor's abandoned drafts and, if it is gone, its cached copies. A node that is not connected
    catches up at its next scan, and drops drafts by itself.
    """
    plan = Plan()
    for node, (namespace, id_) in drafts.abandoned(view, actor_uid):
        plan.add(SendCommand(node, DeleteCopy(namespace=namespace, id=id_)))
    for node, inventory in view.inventories.items():
        for address in inventory.cached.get(actor_uid, ()):
            if (copy := view.copy_on(node, *address)) and is_useless_cache(view, copy):
                plan.add(SendCommand(node, DeleteCopy(namespace=copy.namespace, id=copy.id)))
    return plan


def _was_superseded(view: View, copy: CopyReport) -> bool:
    """Whether its actor has a later snapshot that is protected. A node that was gone brings such copies back."""
    actor = _actor_of(view, copy)
    current = view.snapshot(copy.namespace, actor.status.snapshot) if actor else None
    if not (actor and current and is_own(actor, current.metadata.name) and current.status.holds("Protected")):
        return False
    return number_of(current.metadata.name) > number_of(copy.id) > 0


def scan_store(view: View, node: str, now: float) -> Plan:
    """Look over a node's store. A finished snapshot that is merely unknown is reported, counted and kept."""
    plan = Plan()
    if node not in view.inventories:
        return plan
    inventory, connected = view.inventories[node], view.node(node).connected
    sizes = {}
    for address, copy in inventory.copies.items():
        if copy.state is Holding.CACHED:
            useless = is_useless_cache(view, copy)
        elif view.ledger.find(By.SNAPSHOT_WITH_ID, address) or address in inventory.runs:
            continue
        else:
            useless = copy.state is Holding.FAILED or _was_superseded(view, copy)
            if not useless and copy.state is not Holding.IN_MEMORY:
                sizes[address] = copy.size_bytes
        if useless and connected:
            plan.add(SendCommand(node, DeleteCopy(namespace=copy.namespace, id=copy.id)))
    noted = (view.leftovers.get(address) for address in sizes)
    collected = {
        (each.namespace, each.id) for each in noted if each and leftovers.may_be_collected(view, each)
    }
    unknown = frozenset("/".join(address) for address in sizes.keys() - collected)
    before = view.unknown_copies.get(node, frozenset())
    if unknown != before or sizes != view.unclaimed.on(node):
        plan.actions.insert(0, NoteUnknown(node, unknown, sizes))
        if unknown - before and (known := view.node_object(node)):
            message = f"No Snapshot stands for {listed(unknown)}. The files are kept."
            plan.actions.insert(1, PostEvent(known, "UnknownSnapshots", message, warning=True))
    if connected:
        plan.look_again(now + SCAN_STORE_EVERY)
    return plan
