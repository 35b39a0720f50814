"""How much disk a node must have left to be given an actor."""

from unpin.api.pool import WorkerPool
from unpin.api.quantity import parse_bytes

LEAST = 32 << 20


def to_resume(snapshot_bytes: int, *, has_copy: bool = False) -> int:
    """The bytes for a copy of the snapshot and for the next pause. Rounded up, since each figure has its own
    queue.
    """
    size = max(LEAST, snapshot_bytes * (1 if has_copy else 2))
    step = 1 << (size.bit_length() - 3)
    return -(-size // step) * step


def to_start(pool: WorkerPool) -> int:
    """The bytes for the first pause of a new actor, judged by the memory that the template asks for."""
    container = pool.spec.template["spec"]["containers"][0]
    try:
        return max(LEAST, parse_bytes(container["resources"]["requests"]["memory"]))
    except (KeyError, TypeError, ValueError):  # the API server names a mistake when it refuses the worker
        return LEAST
