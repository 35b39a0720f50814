"""Measures an actor's files for its storage limit.

As with the kubelet's limit, use is measured now and then, not capped.
"""

import subprocess
from pathlib import Path

_BLOCK = 512
_FREE_OF_CHARGE = 1 << 20  # for the init, which is in the layer too
_FREE_OUTPUT = 2 << 20  # more than the init writes to its log and its status
_FAST_DISK = 500 << 20  # bytes a second
_SOONEST, _LATEST = 1.0, 10.0
_REST_FOR_EACH_SECOND = 20


def used(home: Path, deleted: int) -> int:
    """Return the bytes that count against the limit.

    `deleted` are those of deleted files that are still open or mapped.
    """
    # du copes with any depth. It complains of files that vanish under it, and still gives the total.
    du = subprocess.run(["du", "-sxB1", "."], cwd=home / "upper", capture_output=True, check=False)
    layer = int(du.stdout.split()[0] if du.stdout else 0) + deleted
    # An actor that has taken over its init can write there too.
    output = sum((home / name).stat().st_blocks * _BLOCK for name in ("log", "status"))
    return max(0, layer - _FREE_OF_CHARGE) + max(0, output - _FREE_OUTPUT)


def seconds_to_next_reading(room: int, last_reading_took: float = 0) -> float:
    """Return how long to wait before measuring again: less near the limit, and more after a slow reading."""
    return max(min(room / _FAST_DISK, _LATEST), _SOONEST, last_reading_took * _REST_FOR_EACH_SECOND)


def excess(size: int, limit: int) -> str:
    """Return the message for an actor that is over its limit."""
    return f"the actor's files take {size_text(size)}, over its ephemeral-storage limit of {size_text(limit)}"


def size_text(size: int) -> str:
    return f"{size / 2**20:.1f}".removesuffix(".0") + " MiB"
