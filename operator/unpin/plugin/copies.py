"""Where a snapshot can be had from, as far as statuses tell."""

from unpin.api.snapshot import CopyState, Snapshot, StoredState
from unpin.core.cluster import nodes
from unpin.core.cluster.inventory import Inventory
from unpin.core.cluster.objects import Node
from unpin.core.settings import Settings


def holders(snapshot: Snapshot) -> set[str]:
    """The nodes with a whole copy, in reach or not."""
    whole = (CopyState.VERIFIED, CopyState.UNREACHABLE)
    return {copy.node for copy in snapshot.status.copies if copy.state in whole}


def verified_on(snapshot: Snapshot) -> set[str]:
    return {copy.node for copy in snapshot.status.copies if copy.state is CopyState.VERIFIED}


def is_stored(snapshot: Snapshot) -> bool:
    stored = snapshot.status.object_store
    return stored is not None and stored.state is StoredState.STORED


def only_copy_on(snapshot: Snapshot) -> set[str]:
    """The nodes that hold it, if no two copies can be reached and none is in an object store."""
    if is_stored(snapshot) or len(verified := verified_on(snapshot)) > 1:
        return set()
    return verified or holders(snapshot)


def size_of(snapshot: Snapshot) -> int:
    return snapshot.status.size_bytes or 0


def why_leaving(node: Node) -> str:
    """By the operator's default list of taints."""
    return nodes.describe(node.metadata.name, node, Inventory(0), (), (), Settings(), 0).signal
