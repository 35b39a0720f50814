"""Removes the closed connections that an earlier actor left in the pod's network, which would bar the next from its
port.
"""

import errno
import socket
import struct
from contextlib import suppress
from pathlib import Path

from unpin.sandbox.linux import netlink
from unpin.sandbox.linux.netlink import Netlink

_LIST, _DESTROY = 20, 21
_FIN_WAIT_1, _FIN_WAIT_2, _LAST_ACK, _LISTEN, _CLOSING = 4, 5, 9, 10, 11
_STATES = sum(1 << state for state in (_FIN_WAIT_1, _FIN_WAIT_2, _LAST_ACK, _LISTEN, _CLOSING))
_REQUEST = struct.Struct("BBxxI48s")
_ANSWER = struct.Struct("BBxx48s16xI")  # family, state, identity (which begins with the local port), inode


def clear() -> None:
    """End the TCP connections that no process has open any more. Call it inside the pod's network namespace."""
    Path("/proc/sys/net/ipv4/tcp_max_tw_buckets").write_text("0")  # the pod's own setting: no TIME_WAIT
    with Netlink(netlink.SOCKET_DIAG) as kernel:
        found = [
            _ANSWER.unpack_from(answer)
            for family in _families_in_use()
            for answer in kernel.ask(
                "list sockets",
                _LIST,
                _REQUEST.pack(family, socket.IPPROTO_TCP, _STATES, b""),
                flags=netlink.DUMP,
            )
        ]
        served = {identity[:2] for _, state, identity, _ in found if state == _LISTEN}  # by a sidecar
        for family, _, identity, inode in found:
            if not inode and identity[:2] not in served:
                try:
                    kernel.ask(
                        "end a connection", _DESTROY, _REQUEST.pack(family, socket.IPPROTO_TCP, 0, identity)
                    )
                except OSError as error:  # it has just gone, or the kernel lacks INET_DIAG_DESTROY
                    if error.errno not in (errno.ENOENT, errno.ESTALE, errno.EOPNOTSUPP):
                        raise


def _families_in_use() -> list[int]:
    """Return the address families in which the pod has TCP sockets.

    A listing walks the whole node's sockets, and these counts cost nothing.
    """
    families: list[int] = []
    for family, name in ((socket.AF_INET, "sockstat"), (socket.AF_INET6, "sockstat6")):
        with suppress(FileNotFoundError):
            lines = Path("/proc/thread-self/net", name).read_text().splitlines()
            if any(line.startswith("TCP") and line.split()[2] != "0" for line in lines):
                families.append(family)
    return families
