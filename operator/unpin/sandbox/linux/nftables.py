"""Reads and replaces tables of nftables' family inet, in this thread's network namespace."""

import hashlib
import struct
import subprocess
from collections.abc import Iterable

from unpin.sandbox.engine import LaunchFailed
from unpin.sandbox.linux import netlink
from unpin.sandbox.linux.netlink import Netlink, attribute

_GET_CHAIN, _TABLE, _CHAIN, _FAMILY_INET = 10 << 8 | 4, 1, 3, 1


def named_after(prefix: str, content: object) -> str:
    """Return a name for a chain, which changes with `content`. Asking for a name is quicker than reading rules."""
    return f"{prefix}_{hashlib.sha256(repr(content).encode()).hexdigest()[:16]}"


def elements(items: Iterable[object]) -> str:
    """Return the line that fills a set or a map. An empty one must have none."""
    listed = ", ".join(map(str, items))
    return f"elements = {{ {listed} }}" if listed else ""


def has_chain(table: str, chain: str) -> bool:
    with Netlink(netlink.NETFILTER) as kernel:
        try:
            names = attribute(_TABLE, table) + attribute(_CHAIN, chain)
            kernel.ask("read the pod's rules", _GET_CHAIN, struct.pack("Bxxx", _FAMILY_INET), names)
        except FileNotFoundError:
            return False
    return True


def replace(table: str, content: str, need: str) -> None:
    """Replace a table in one step, so that every packet meets the old or the new. `need` begins the error."""
    script = f"table inet {table}\ndelete table inet {table}\ntable inet {table} {{{content}\n}}\n"
    nft = subprocess.run(["nft", "-f", "-"], input=script, text=True, capture_output=True, check=False)
    if nft.returncode:
        raise LaunchFailed(f"{need}: {nft.stderr[:300]}")
