"""How much disk a node must have left to be given an actor."""

from unpin.api.pool import WorkerPool
from unpin.api.quantity import parse_bytes

LEAST = 32 << 20


def to_resume(snapshot_bytes: int, *, has_copy: bool = False) -> int:
    """For the next pause, and for a copy of the snapshot. Rounded up, since each figure has its own queue."""
    size = max(LEAST, snapshot_bytes * (1 if has_copy else 2))
    step = 1 << (size.bit_length() - 3)
    return -(-size // step) * step


def to_start(pool: WorkerPool) -> int:
    container = pool.spec.template["spec"]["containers"][0]
    try:
        return max(LEAST, parse_bytes(container["resources"]["requests"]["memory"]))
    except (KeyError, TypeError, ValueError):  # the API server names a mistake when it refuses the worker
        return LEAST
