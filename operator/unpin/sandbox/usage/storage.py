"""Measures an actor's files for its storage limit.

An image caps them. The directory of a run that the first release launched is only measured now and then.
"""

from pathlib import Path

from unpin.sandbox.layer import layer
from unpin.sandbox.layer.backing import FREE_OF_CHARGE

_BLOCK = 512
_FREE_OUTPUT = 2 << 20  # more than the init writes to its log and its status
_FAST_DISK = 500 << 20  # bytes a second
_SOONEST, _LATEST = 1.0, 10.0
_REST_FOR_EACH_SECOND = 20


def used(home: Path, limit: int, deleted: int) -> int:
    """Return the bytes that count against the limit.

    `deleted` are those of deleted files that are still open or mapped, which only a directory does not show.
    """
    if layer.is_image(home):
        files = min(layer.size_of_image(home) - FREE_OF_CHARGE, limit)  # ext4 may take a few blocks more
    else:
        files = layer.size_of_tree(home) + deleted - FREE_OF_CHARGE
    # An actor that has taken over its init can write there too.
    output = sum((home / name).stat().st_blocks * _BLOCK for name in ("log", "status"))
    return max(0, files) + max(0, output - _FREE_OUTPUT)


def seconds_to_next_reading(room: int, last_reading_took: float = 0) -> float:
    """Return how long to wait before measuring again: less near the limit, and more after a slow reading."""
    return max(min(room / _FAST_DISK, _LATEST), _SOONEST, last_reading_took * _REST_FOR_EACH_SECOND)


def excess(size: int, limit: int) -> str:
    """Return the message for an actor that is over its limit."""
    return f"the actor's files take {size_text(size)}, over its ephemeral-storage limit of {size_text(limit)}"


def size_text(size: int) -> str:
    return f"{size / 2**20:.1f}".removesuffix(".0") + " MiB"
