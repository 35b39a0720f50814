"""Lets only certain callers connect to a worker's actors.

The rules are in the pod's own network namespace, so they hold with any network plugin, and also between the
actors of a shared worker.
"""

from ipaddress import ip_address

from unpin.sandbox.engine import Gate
from unpin.sandbox.linux import nftables
from unpin.sandbox.worker.network import LINK

_TABLE = "unpin_gate"


def _rules(gate: Gate, chain: str, *, shared: bool) -> str:
    callers = [ip_address(caller) for caller in gate.callers]
    # A shared worker's actors are behind its links, and whatever listens in the pod itself is a sidecar.
    behind_links = f"""
        type filter hook forward priority filter
        oifname "{LINK}*" jump {chain}
    """
    # The port is the one that the caller asked for, before a sidecar's rules redirected it.
    in_the_pod = f"""
        type filter hook input priority filter
        iif lo accept
        meta l4proto {{ icmp, ipv6-icmp }} accept
        meta l4proto {{ tcp, udp }} ct original proto-dst @open accept
        jump {chain}
    """
    # TCP's tracked state is not asked: a connection that an earlier actor left half open would be a way in.
    return f"""
        set callers4 {{
            type ipv4_addr
            {nftables.elements(caller for caller in callers if caller.version == 4)}
        }}
        set callers6 {{
            type ipv6_addr
            {nftables.elements(caller for caller in callers if caller.version == 6)}
        }}
        set open {{
            type inet_service
            {nftables.elements(gate.open_ports)}
        }}
        chain {chain} {{
            tcp flags & (syn | ack) != syn accept
            ip saddr @callers4 accept
            ip6 saddr @callers6 accept
            meta l4proto tcp reject with tcp reset
            ct state established,related accept
            drop
        }}
        chain arriving {{
            {behind_links if shared else in_the_pod}
        }}
    """


def install(gate: Gate, *, shared: bool) -> None:
    """Load the gate's rules unless the pod has them. Call it inside the pod's network namespace."""
    chain = nftables.named_after("admit", gate)
    if not nftables.has_chain(_TABLE, chain):
        nftables.replace(_TABLE, _rules(gate, chain, shared=shared), "gateway.exclusive needs nftables")
