"""Picks the processes whose memory is worth comparing with a base."""

import re
from collections.abc import Iterator
from contextlib import suppress

from unpin.sandbox.linux.process import Process, private_bytes

_MOST_PROCESSES = 256
_SHARE_OF_THE_LEAST = 8  # a process with less than this part of `least_bytes` is quicker to write whole
_PLAIN_MAPPING = re.compile(rb"^(\w+)-(\w+) r..p \w+ 00:00 0 *(?:\[heap\]|\[anon:.*\])?$", re.MULTILINE)


def large_ones(init: Process, least_bytes: int) -> set[int]:
    """Return their pids in the actor. There are none if the actor has less memory than `least_bytes`."""
    sizes = {}
    for process in init.family():
        with suppress(OSError, KeyError):  # it has ended
            status = process.status_now()
            sizes[int(status["NSpid"][-1])] = private_bytes(status)
    if sum(sizes.values()) < least_bytes:
        return set()
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:_MOST_PROCESSES]
    return {pid for pid in largest if sizes[pid] >= least_bytes // _SHARE_OF_THE_LEAST}


def with_pids(init: Process, pids: set[int]) -> Iterator[tuple[int, Process]]:
    """Yield the actor's processes that have these pids in it."""
    for process in init.family():
        pid = 0
        with suppress(OSError):  # it has ended
            pid = int(process.status["NSpid"][-1])
        if pid in pids:
            yield pid, process


def plain_mappings(process: Process) -> list[tuple[int, int]]:
    """Return the readable, private mappings that have no file."""
    with suppress(FileNotFoundError, ProcessLookupError):
        found = _PLAIN_MAPPING.findall((process.proc / "maps").read_bytes())
        spans, end = [], 0
        for first, last in found:  # the process runs, so mappings may be listed twice
            if (start := max(int(first, 16), end)) < int(last, 16):
                spans.append((start, end := int(last, 16)))
        return spans
    return []
