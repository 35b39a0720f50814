"""How much a checkpoint will write, judged before it is taken."""

from contextlib import suppress
from pathlib import Path

from unpin.sandbox.runs import init_of


def footprint(home: Path) -> int:
    """Private memory is written whole. Shared memory and files come on top."""
    init, kibibytes = init_of(home), 0
    for process in init.family() if init else ():
        with suppress(OSError, KeyError):  # it has ended
            kibibytes += sum(int(process.status[field][0]) for field in ("RssAnon", "VmSwap"))
    return kibibytes << 10
