"""Makes sockets inside a run's network, for probes."""

import errno
import socket
from contextlib import suppress
from pathlib import Path

from unpin.sandbox.engine import (
    Run,
)
from unpin.sandbox.linux import syscalls
from unpin.sandbox.run import lifecycle
from unpin.sandbox.worker import network

_IPV6_SCOPE_GLOBAL = "00"


def socket_inside(run: Run, host: str | None) -> tuple[socket.socket, str]:
    """Make a TCP socket in the run's network namespace, and return it with the address to connect to."""
    if not (init := lifecycle.init_of(run.home)):
        raise OSError(errno.ESRCH, "the actor has ended")
    with syscalls.visiting(init.fd, "net"):  # affects only this thread
        address = host or _own_address()
        kind = socket.SOCK_STREAM | socket.SOCK_NONBLOCK
        return socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind), address


def _own_address() -> str:
    """Return the address that callers use, so that a server on loopback alone does not count as ready."""
    if interface := network.own_interface():
        return interface[1]
    with suppress(FileNotFoundError):
        for fields in map(str.split, Path("/proc/thread-self/net/if_inet6").read_text().splitlines()):
            if fields[3] == _IPV6_SCOPE_GLOBAL:
                return socket.inet_ntop(socket.AF_INET6, bytes.fromhex(fields[0]))
    return "127.0.0.1"
