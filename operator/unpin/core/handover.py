"""A pause on a full disk: the snapshot goes from the node's memory to another node, and then the actor ends.

Each try has a number of its own, so that a snapshot which the actor outlived is never taken for its last.
"""

from unpin.api.agent import CopyReport, Holding
from unpin.api.snapshot import Copy, CopyState, Snapshot
from unpin.core import retention, room
from unpin.core.conditions import sized
from unpin.core.lineage import pool_key, run_id, snapshot_name
from unpin.core.situation import Situation

_MOST_TRIES_ON_A_NODE = 4  # every other node has had its turn by then


def has_a_taker(it: Situation) -> bool:
    homes = it.view.homes(pool_key(it.actor))
    others = (site for site in it.view.sites.values() if site.name != it.run.node and site.connected)
    return any(
        not site.leaving and site.takes_vital(room.LEAST) and (not site.control_plane or site.name in homes)
        for site in others
    )


def id_of(it: Situation) -> str | None:
    return run_id(it.actor.metadata.uid, it.run.handover.number) if it.run.handover else None


def snapshot_of(it: Situation) -> Snapshot | None:
    return it.snapshot_numbered(it.run.handover.number) if it.run.handover else None


def copy_in_memory(it: Situation) -> CopyReport | None:
    copy = it.view.copy_on(it.run.node, it.namespace, id_of(it) or "")
    return copy if copy and copy.state is Holding.IN_MEMORY else None


def is_on_disk(it: Situation) -> bool:
    """Whether the frozen actor's own state is verified on a node that stays, and is held if it can be."""
    snapshot, copy = snapshot_of(it), copy_in_memory(it)
    if snapshot is None or copy is None or snapshot.status.digest != copy.digest:
        return False
    holders = map(it.view.site, retention.verified_on(it.view, snapshot, snapshot.status.copies))
    return any(not site.leaving and not site.awaits_guard for site in holders)


def _may_succeed(it: Situation, copy: Copy, size: int) -> bool:
    if copy.transfer is None or not copy.message:
        return True
    site = it.view.site(copy.node)
    return copy.transfer.attempt <= _MOST_TRIES_ON_A_NODE and site.takes_vital(size) and not site.leaving


def obstacle(it: Situation) -> str:
    """Why it cannot go on. Once the agent may have been told to finish, only the agent can call it off."""
    snapshot = snapshot_of(it)
    if not it.run.handover or it.run.handover.finishing or not snapshot or not snapshot.status.digest:
        return ""
    coming = (CopyState.TRANSFERRING, CopyState.VERIFIED)
    copies = [copy for copy in snapshot.status.copies if copy.state in coming]
    if any(_may_succeed(it, copy, snapshot.status.size_bytes or 0) for copy in copies):
        return ""
    size = sized(snapshot.status.size_bytes or 0)
    cause = (
        f"the copy to {copies[0].node} fails: {copies[0].message}"
        if copies
        else f"no other node has room for {size}"
    )
    return f"the disk of node {it.run.node} is full, and {cause}"


def last_snapshot(it: Situation) -> str | None:
    """What a lost process goes back to: a handover that had reached a disk is newer than its last pause."""
    handover, snapshot = it.run.handover, snapshot_of(it)
    if handover and (handover.finishing or (snapshot and snapshot.status.holds("Ready"))):
        return snapshot_name(it.actor, handover.number)
    return it.status.snapshot
