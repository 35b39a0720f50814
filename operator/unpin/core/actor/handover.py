"""A pause on a full disk: the snapshot goes from the node's memory to another node, and then the actor ends.

Each try has a number of its own, so that a snapshot which the actor outlived is never taken for its last.
"""

from unpin.api.agent import CopyReport, Holding
from unpin.api.snapshot import Copy, CopyState, Snapshot
from unpin.core.actor.facts import ActorFacts
from unpin.core.cluster.ids import pool_key, run_id, snapshot_name
from unpin.core.conditions import sized
from unpin.core.pool import room
from unpin.core.snapshot import usage

_MOST_TRIES_ON_A_NODE = 4  # every other node has had its turn by then


def has_a_target(facts: ActorFacts) -> bool:
    """Whether another node is staying, answers, and has room for a snapshot."""
    pool_nodes = facts.view.pool_nodes(pool_key(facts.actor))
    others = (node for node in facts.view.nodes.values() if node.name != facts.run.node and node.connected)
    return any(
        not node.leaving
        and node.takes_vital(room.LEAST)
        and (not node.control_plane or node.name in pool_nodes)
        for node in others
    )


def id_of(facts: ActorFacts) -> str | None:
    return run_id(facts.actor.metadata.uid, facts.run.handover.number) if facts.run.handover else None


def snapshot_of(facts: ActorFacts) -> Snapshot | None:
    return facts.snapshot_numbered(facts.run.handover.number) if facts.run.handover else None


def copy_in_memory(facts: ActorFacts) -> CopyReport | None:
    copy = facts.view.copy_on(facts.run.node, facts.namespace, id_of(facts) or "")
    return copy if copy and copy.state is Holding.IN_MEMORY else None


def is_on_disk(facts: ActorFacts) -> bool:
    """Whether the frozen actor's snapshot is verified on a node that stays, and that has a guard if it can."""
    snapshot, copy = snapshot_of(facts), copy_in_memory(facts)
    if snapshot is None or copy is None or snapshot.status.digest != copy.digest:
        return False
    holders = map(facts.view.node, usage.verified_on(facts.view, snapshot, snapshot.status.copies))
    return any(not node.leaving and not node.awaits_guard for node in holders)


def _may_succeed(facts: ActorFacts, copy: Copy, size: int) -> bool:
    if copy.transfer is None or not copy.message:
        return True
    node = facts.view.node(copy.node)
    return copy.transfer.attempt <= _MOST_TRIES_ON_A_NODE and node.takes_vital(size) and not node.leaving


def obstacle(facts: ActorFacts) -> str:
    """Why the handover cannot go on. Once the agent may have been told to finish, only it can call that off."""
    snapshot = snapshot_of(facts)
    if not facts.run.handover or facts.run.handover.finishing or not snapshot or not snapshot.status.digest:
        return ""
    coming = (CopyState.TRANSFERRING, CopyState.VERIFIED)
    copies = [copy for copy in snapshot.status.copies if copy.state in coming]
    if any(_may_succeed(facts, copy, snapshot.status.size_bytes or 0) for copy in copies):
        return ""
    size = sized(snapshot.status.size_bytes or 0)
    cause = (
        f"the copy to {copies[0].node} fails: {copies[0].message}"
        if copies
        else f"no other node has room for {size}"
    )
    return f"the disk of node {facts.run.node} is full, and {cause}"


def finished_snapshot(facts: ActorFacts) -> str | None:
    """The name of a handover's snapshot that has reached a disk. No state of the run is newer."""
    handover, snapshot = facts.run.handover, snapshot_of(facts)
    if handover and (handover.finishing or (snapshot and snapshot.status.holds("Ready"))):
        return snapshot_name(facts.actor, handover.number)
    return None
