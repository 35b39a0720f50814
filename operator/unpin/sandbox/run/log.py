"""Reads a run's log, which its init cuts short whenever it is full."""

import os
import re
from pathlib import Path

from unpin.sandbox.linux import syscalls

_CHUNK = 1 << 18
_CUT = re.compile(rb"^-(\d{1,12})\n", re.MULTILINE)
_NOTES_LIMIT = 16 << 20  # for over a terabyte of output


def _dropped(home: Path) -> int:
    """Return how many bytes the init has cut from the start of the log."""
    with (home / "status").open("rb") as status:
        return sum(int(note[1]) for note in _CUT.finditer(status.read(_NOTES_LIMIT)))


def read(home: Path, position: int) -> tuple[bytes, int]:
    """Return some output and the position at which it ends.

    `position` counts all that the run ever wrote. If that part has been cut, the output begins at the oldest
    that is kept.
    """
    try:
        with syscalls.opened(home / "log", os.O_RDONLY) as log:
            dropped = _dropped(home)
            while True:
                position = max(position, dropped)
                text = os.pread(log, _CHUNK, position - dropped)
                # The init notes a cut after it empties the log, and before it writes there again.
                if dropped == (dropped := _dropped(home)):
                    return text, position + len(text)
    except FileNotFoundError:
        return b"", position
