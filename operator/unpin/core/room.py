"""How much disk a node must have left to be given an actor."""

from unpin.api.pool import WorkerPool
from unpin.api.quantity import parse_bytes

LEAST = 32 << 20


def to_resume(snapshot_bytes: int) -> int:
    """For a copy of the snapshot, and for the next pause. In powers of two, since each has its own queue."""
    return max(LEAST, 1 << (2 * snapshot_bytes - 1).bit_length())


def to_start(pool: WorkerPool) -> int:
    resources = pool.spec.template["spec"]["containers"][0].get("resources") or {}
    try:
        return max(LEAST, parse_bytes((resources.get("requests") or {}).get("memory", 0)))
    except ValueError:  # the API server names it when it refuses the worker
        return LEAST
