"""Work that the operator queues like an object, though no object stands for it."""

from enum import StrEnum
from typing import NamedTuple

from unpin.core.cluster.objects import Key


class ChoreKind(StrEnum):
    CLEAR_CACHE = "NodeCaches"
    COLLECT_LEFTOVER = "NodeLeftovers"
    SCAN_STORE = "NodeStore"


class Chore(NamedTuple):
    kind: ChoreKind
    namespace: str
    name: str

    def __str__(self) -> str:
        return "/".join(filter(None, self))


type Subject = Key | Chore  # what one decision is about


def store_scan(node: str) -> Chore:
    """Look over all of a node's copies. That is slow, so ordinary news of the node must not cause it."""
    return Chore(ChoreKind.SCAN_STORE, "", node)


def cache_clearing(actor_uid: str) -> Chore:
    """Delete an actor's abandoned drafts and, if it is deleted, its cached copies, on every node."""
    return Chore(ChoreKind.CLEAR_CACHE, "", actor_uid)


def leftover_collection(namespace: str, id_: str) -> Chore:
    """Delete one leftover's copies, wherever they are."""
    return Chore(ChoreKind.COLLECT_LEFTOVER, namespace, id_)
