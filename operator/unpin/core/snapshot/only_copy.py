"""Tells from a Snapshot's status whether the copy on a node is an only copy.

A copy is an only copy until another is verified in the object store, or on a node that can be relied on.
Each caller says which nodes those are: a drain demands a guard and the agent's own report, while the plugin
knows only what the API server shows.
"""

from collections.abc import Callable

from unpin.api.snapshot import CopyState, SnapshotStatus
from unpin.core.snapshot.object_store import is_stored

WHOLE = (CopyState.VERIFIED, CopyState.UNREACHABLE)


def nodes_with_copy(status: SnapshotStatus) -> set[str]:
    """Return the nodes that have a whole copy, whether or not they can be reached."""
    return {copy.node for copy in status.copies if copy.state in WHOLE}


def other_verified_node(status: SnapshotStatus, node: str, reliable: Callable[[str], bool]) -> str | None:
    """Return the first reliable node, other than `node`, that has a verified copy."""
    for copy in status.copies:
        if copy.node != node and copy.state is CopyState.VERIFIED and reliable(copy.node):
            return copy.node
    return None


def is_only_copy(status: SnapshotStatus, node: str, reliable: Callable[[str], bool] = lambda _: True) -> bool:
    """Tell whether `node` has a copy, and neither the object store nor a reliable node has another."""
    return (
        node in nodes_with_copy(status)
        and not is_stored(status)
        and other_verified_node(status, node, reliable) is None
    )
