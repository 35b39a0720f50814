"""Applies the operator's rules on copies and nodes to what the API server shows."""

from unpin.api.snapshot import Snapshot
from unpin.core.cluster import nodes
from unpin.core.cluster.inventory import Inventory
from unpin.core.cluster.objects import Node
from unpin.core.settings import Settings
from unpin.core.snapshot.only_copy import is_only_copy, nodes_with_copy


def only_copy_on(snapshot: Snapshot) -> set[str]:
    """Return the nodes whose copy is an only copy, if every verified copy elsewhere counts."""
    return {node for node in nodes_with_copy(snapshot.status) if is_only_copy(snapshot.status, node)}


def size_of(snapshot: Snapshot) -> int:
    return snapshot.status.size_bytes or 0


def why_leaving(node: Node) -> str:
    """Return why a node is leaving, by the operator's default list of taints, or "" if it is not."""
    return nodes.describe(node.metadata.name, node, Inventory(0), (), (), Settings(), 0).signal
