"""Finds the TCP ports on which a run's own processes listen."""

import errno
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address
from itertools import islice, takewhile

from unpin.sandbox.engine import Run
from unpin.sandbox.linux.process import Process
from unpin.sandbox.run import lifecycle

_LISTENING = "0A"
_MOST_SOCKETS = 10_000
_MOST_DESCRIPTORS = 100_000


def find(run: Run) -> set[tuple[str, int]]:
    """Return their addresses and ports. A sidecar's are left out, although it may share the actor's network."""
    if not (init := lifecycle.init_of(run.home)):
        raise OSError(errno.ESRCH, "the actor has ended")
    sockets = dict(_listening(init, "tcp")) | dict(_listening(init, "tcp6"))
    held = islice(_open_files(init), _MOST_DESCRIPTORS) if sockets else ()
    return {sockets[name] for name in held if name in sockets}


def _listening(init: Process, table: str) -> Iterator[tuple[str, tuple[str, int]]]:
    """Yield each listening socket of the process's network, under the name that a descriptor's link has."""
    with suppress(FileNotFoundError), (init.proc / "net" / table).open() as lines:  # there may be no IPv6
        rows = map(str.split, islice(lines, 1, _MOST_SOCKETS))
        for row in takewhile(lambda row: row[3] == _LISTENING, rows):  # the kernel lists these first
            host, port = row[1].split(":")
            words = struct.unpack(f">{len(host) // 8}I", bytes.fromhex(host))
            address = ip_address(struct.pack(f"={len(words)}I", *words))
            yield f"socket:[{row[9]}]", (str(getattr(address, "ipv4_mapped", None) or address), int(port, 16))


def _open_files(init: Process) -> Iterator[str]:
    for process in init.family():
        with suppress(ProcessLookupError, FileNotFoundError), os.scandir(process.proc / "fd") as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    yield os.readlink(entry.path)
