"""Chooses a snapshot's keeper: the node whose guard answers for it."""

from collections.abc import Mapping

from unpin.api.snapshot import Copy, CopyState, SnapshotStatus
from unpin.core.cluster.view import View
from unpin.core.snapshot import object_store
from unpin.core.snapshot.copies import Layout
from unpin.core.snapshot.only_copy import WHOLE


def with_keeper(
    view: View, status: SnapshotStatus, copies: Mapping[str, Copy], layout: Layout
) -> SnapshotStatus:
    """The status with its keeper. That changes only to a node whose guard already runs, and `next_keeper`
    gets it one.
    """
    if object_store.is_stored(status):
        return status.but(keeper=None, next_keeper=None)
    whole = [node for node, copy in copies.items() if copy.state in WHOLE]
    candidates = [node for node in layout.nodes if node in whole and copies[node].state is CopyState.VERIFIED]
    # A node without workers is relieved if one with workers can take over, so that it can be scaled away.
    relievable = status.keeper not in layout.pool_nodes and any(
        n in layout.pool_nodes and view.node(n).safe for n in candidates
    )
    if status.keeper in candidates and not relievable and not view.node(status.keeper).guard_trouble:
        return status.but(next_keeper=None)
    if next_keeper := next((node for node in candidates if view.node(node).safe), None):
        return status.but(keeper=next_keeper, next_keeper=None)
    fallback = status.keeper if status.keeper in whole else next(iter(candidates or whole), None)
    return status.but(
        keeper=fallback, next_keeper=next((node for node in candidates if node != fallback), None)
    )
