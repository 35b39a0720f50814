"""Byte counts, for metrics."""

from collections.abc import Callable
from enum import StrEnum

import numpy as np

from unpin.store.pages import PAGE, Hints


class Counted(StrEnum):
    SENT = "sent"  # on the wire: compressed, and without the framing of TLS
    RECEIVED = "received"
    ZERO = "zero"  # not fetched, since the pages are zeros
    REUSED = "reused"  # not fetched, since a base or an earlier attempt had the pages


type Meter = Callable[[Counted, int], None]
"""Called on a transfer's threads with each further count of bytes, also in a transfer that then fails."""


def unmetered(what: Counted, size: int) -> None:
    pass


def count_saved(meter: Meter, hints: Hints, fetched_pages: int) -> None:
    used = int(np.count_nonzero(hints))
    meter(Counted.ZERO, (len(hints) - used) * PAGE)
    meter(Counted.REUSED, (used - fetched_pages) * PAGE)
