"""Reading a run's log, which its init cuts short whenever it is full."""

import os
import re
from pathlib import Path

from unpin.sandbox.linux import syscalls

_CHUNK = 1 << 18
_CUT = re.compile(rb"^-(\d{1,12})\n", re.MULTILINE)
_NOTES_LIMIT = 16 << 20  # for over a terabyte of output


def _dropped(home: Path) -> int:
    with (home / "status").open("rb") as status:
        return sum(int(note[1]) for note in _CUT.finditer(status.read(_NOTES_LIMIT)))


def read(home: Path, position: int) -> tuple[bytes, int]:
    """The output from `position` in all that the run wrote, or the oldest that is kept; and where it ends."""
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
