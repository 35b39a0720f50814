"""Gives each actor of a shared worker a network of its own, behind the pod's address.

A run gets a new namespace and a veth pair, which end with it. The pod's rules are the same for every run, so
they are loaded once. Nothing outside the pod's namespace is changed.
"""

import errno
import fcntl
import os
import socket
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from ipaddress import IPv4Network
from pathlib import Path

from unpin.api.ports import MAX_PORTS, MAX_SLOTS, shared_port
from unpin.sandbox.engine import LaunchFailed
from unpin.sandbox.linux import netlink, nftables, syscalls
from unpin.sandbox.linux.netlink import Netlink, attribute

LINK = "unpin"  # with its slot, the name of the pod's link to an actor

_TABLE = "unpin"
_NETWORK = IPv4Network("198.19.255.0/24")  # reserved for benchmarks, so no service is there
_GATEWAY = _NETWORK[254]
_FIRST_INDEX = 1 << 30  # if both ends of a veth had one index, the kernel would take a second to start it
_CALLER, _CALLEE = 16, 24  # where a connection's mark has the slot at each end, plus one

# Those that a runtime sets, or a pod's securityContext commonly does.
_SYSCTLS = (
    "core/somaxconn",
    "ipv4/ip_local_port_range",
    "ipv4/ip_local_reserved_ports",
    "ipv4/ip_unprivileged_port_start",
    "ipv4/ping_group_range",
    *(f"ipv4/tcp_{name}" for name in ("syncookies", "fin_timeout", "rmem", "wmem")),
    *(f"ipv4/tcp_keepalive_{name}" for name in ("time", "intvl", "probes")),
)

_NEW_LINK, _DELETE_LINK, _NEW_ADDRESS, _NEW_ROUTE = 16, 17, 20, 24
_NAME, _MTU, _LINK_INFO, _NAMESPACE, _SEND_QUEUES, _RECEIVE_QUEUES = 3, 4, 18, 28, 31, 32
_KIND, _KIND_DATA, _VETH_PEER = 1, 2, 1
_NEW_PROPERTY, _PROPERTIES, _OTHER_NAME = 108, 52 | 1 << 15, 53
_PEER_ADDRESS, _OWN_ADDRESS, _THROUGH, _VIA = 1, 2, 4, 5
_DEFAULT_ROUTE = struct.pack("8BI", socket.AF_INET, 0, 0, 0, 254, 3, 0, 1, 0)  # unicast, in the main table
_DELETE_CONNECTIONS, _MARK, _MARK_MASK = 1 << 8 | 2, 8, 21
_SIOCGIFADDR, _SIOCGIFMTU = 0x8915, 0x8921
_UP, _LOOPBACK_INDEX = 1, 1


def own_interface() -> tuple[str, str] | None:
    """Return the name and IPv4 address of the interface that callers use, in this thread's namespace."""
    names = sorted((name for _, name in socket.if_nameindex() if name != "lo"), key="eth0".__ne__)
    for name in names:
        with suppress(OSError):  # it has no IPv4 address
            if not name.startswith(LINK):
                return name, socket.inet_ntoa(_ask_interface(name, _SIOCGIFADDR)[4:8])
    return None


def _ask_interface(name: str, request: int) -> bytes:
    with socket.socket(type=socket.SOCK_DGRAM) as query:
        return fcntl.ioctl(query, request, struct.pack("40s", os.fsencode(name)))[16:]


def _chain_for(ports: Sequence[int]) -> str:
    """Name the chain that forwards these ports, so that its presence shows that the pod's rules are current."""
    name = f"port{ports[0] if ports else None}"
    return nftables.named_after(name, ports) if len(ports) > 1 else name


def _forwards(ports: Sequence[int], slots: int) -> Iterator[str]:
    """Yield the rules that lead each slot's ports on the pod to its actor. The first port takes UDP too."""
    for slot in range(slots if ports else 0):
        lead = f"ct mark set ct mark or {slot + 1 << _CALLEE} dnat ip to {_NETWORK[slot + 1]}"
        for protocol in ("tcp", "udp"):
            yield f"{protocol} dport {shared_port(slot, 0)} {lead}:{ports[0]}"
        if others := ", ".join(str(shared_port(slot, index)) for index in range(1, len(ports))):
            yield f"tcp dport {{ {others} }} {lead} : tcp dport map @ports"


def _rules(ports: Sequence[int], slots: int) -> str:
    """Return the nftables rules that lead callers to each slot's actor, and keep the actors apart."""
    addresses = {slot: _NETWORK[slot + 1] for slot in range(MAX_SLOTS)}
    links = ", ".join(f'"{LINK}{slot}" . {address}' for slot, address in addresses.items())
    callers = ", ".join(f"{address} : {slot + 1 << _CALLER}" for slot, address in addresses.items())
    chain, forwards = _chain_for(ports), "\n".join(_forwards(ports, slots))
    inner = (f"{shared_port(slot, at)} : {port}" for slot in range(slots) for at, port in enumerate(ports))
    return f"""
        map ports {{
            type inet_service : inet_service
            {nftables.elements(inner)}
        }}
        chain screen {{
            type filter hook prerouting priority raw
            iif lo accept
            ip daddr 127.0.0.0/8 drop
            ip saddr 127.0.0.0/8 drop
            iifname . ip saddr {{ {links} }} accept
            iifname "{LINK}*" drop
            ip saddr {_NETWORK} drop
        }}
        chain {chain} {{
            {forwards}
        }}
        chain arriving {{
            type nat hook prerouting priority dstnat
            ct mark set ip saddr map {{ {callers} }}
            meta nfproto ipv4 fib daddr type local jump {chain}
        }}
        chain sidecars {{
            type nat hook output priority -100
            meta nfproto ipv4 fib daddr type local jump {chain}
        }}
        chain passing {{
            type filter hook forward priority filter; policy drop
            ct state invalid drop
            ip daddr {_NETWORK} oifname != "{LINK}*" meta l4proto tcp reject with tcp reset
            ip daddr {_NETWORK} oifname != "{LINK}*" drop
            ct state established,related accept
            ct status dnat accept
            iifname "{LINK}*" oifname != "{LINK}*" accept
        }}
        chain leaving {{
            type nat hook postrouting priority srcnat
            ip saddr {_NETWORK} masquerade
            ip saddr 127.0.0.0/8 oifname "{LINK}*" masquerade
        }}
    """


def prepare_pod(port: int | None, other_ports: Sequence[int] = (), slots: int = MAX_SLOTS) -> None:
    """Load the pod's rules unless it has them, and turn on forwarding.

    Call it inside the pod's network namespace, for one launch at a time.
    """
    ports = (port, *other_ports)[:MAX_PORTS] if port else ()
    if not nftables.has_chain(_TABLE, _chain_for(ports)):
        nftables.replace(
            _TABLE, _rules(ports, min(slots, MAX_SLOTS)), "a shared worker needs nftables with NAT"
        )
    # The second is for kubectl port-forward, which calls 127.0.0.1. The rules keep others from that address.
    _set({"ipv4/ip_forward": b"1\n", "ipv4/conf/all/route_localnet": b"1\n"})


def _sysctl(name: str) -> bytes | None:
    with suppress(FileNotFoundError), syscalls.opened(f"/proc/sys/net/{name}", os.O_RDONLY) as fd:
        return os.read(fd, 4096)
    return None


def _set(sysctls: dict[str, bytes | None]) -> None:
    for name, value in sysctls.items():
        if value and _sysctl(name) != value:
            Path("/proc/sys/net", name).write_bytes(value)


def _link(index: int = 0, flags: int = 0) -> bytes:
    return struct.pack("4xiII", index, flags, flags)


def bring_up(*indexes: int) -> None:
    """Bring up these links of this thread's namespace, and its loopback."""
    with Netlink(netlink.ROUTE) as kernel:
        for index in (_LOOPBACK_INDEX, *indexes):
            kernel.ask("bring a link up", _NEW_LINK, _link(index, _UP))


def isolate(interface: str) -> None:
    """Go to a new network namespace that leads nowhere, and in which any socket that a pod has can be made.

    Its loopback also answers to the name `interface`, and has the route to every address.
    """
    os.unshare(os.CLONE_NEWNET)
    _set({"ipv4/ping_group_range": b"0 2147483647\n"})
    bring_up()
    with Netlink(netlink.ROUTE) as kernel:
        if interface:
            names = attribute(_PROPERTIES, attribute(_OTHER_NAME, interface))
            kernel.ask(
                "name the loopback", _NEW_PROPERTY, _link(_LOOPBACK_INDEX), names, flags=netlink.CREATE
            )
        for family in (socket.AF_INET, socket.AF_INET6):
            with suppress(OSError):  # the kernel has no IPv6
                route = struct.pack("8BI", family, 0, 0, 0, 254, 3, 254, 2, 0)  # local, in the main table
                link = attribute(_THROUGH, _LOOPBACK_INDEX)
                kernel.ask("add a route", _NEW_ROUTE, route, link, flags=netlink.CREATE)


def _add_address(kernel: Netlink, index: int, own: bytes, peer: bytes) -> None:
    header = struct.pack("BBxxI", socket.AF_INET, 32, index)
    addresses = attribute(_OWN_ADDRESS, own) + attribute(_PEER_ADDRESS, peer)
    kernel.ask("add an address", _NEW_ADDRESS, header, addresses, flags=netlink.CREATE)


def _forget(slot: int, pod: Netlink) -> None:
    """Remove the link and the tracked connections of the slot's last run.

    That run's namespace lasts as long as its unfinished connections, and their entries last for days.
    """
    try:
        pod.ask("remove the slot's last link", _DELETE_LINK, _link(_FIRST_INDEX + slot))
    except OSError as error:
        if error.errno != errno.ENODEV:
            raise
    with Netlink(netlink.NETFILTER) as kernel:
        for end in (_CALLER, _CALLEE):
            kernel.ask(
                "forget the slot's connections",
                _DELETE_CONNECTIONS,
                struct.pack("Bxxx", socket.AF_INET),
                attribute(_MARK, struct.pack("!I", slot + 1 << end)),
                attribute(_MARK_MASK, struct.pack("!I", 0xFF << end)),
            )


def create(slot: int) -> int:
    """Go from the pod's network namespace to a new one for the slot, and return a descriptor of that."""
    if not (interface := own_interface()):
        raise LaunchFailed("a shared worker needs an IPv4 address, and this pod has none")
    (mtu,) = struct.unpack_from("i", _ask_interface(interface[0], _SIOCGIFMTU))
    sysctls = {name: _sysctl(name) for name in _SYSCTLS}
    address, index = _NETWORK[slot + 1].packed, _FIRST_INDEX + slot
    with Netlink(netlink.ROUTE) as pod:
        _forget(slot, pod)
        os.unshare(os.CLONE_NEWNET)
        namespace = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        _set(sysctls)
        shape = attribute(_MTU, mtu) + attribute(_SEND_QUEUES, 1) + attribute(_RECEIVE_QUEUES, 1)
        peer = _link() + attribute(_NAME, "eth0") + attribute(_NAMESPACE, namespace) + shape
        veth = attribute(_KIND, "veth") + attribute(_KIND_DATA, attribute(_VETH_PEER, peer))
        link = _link(index, _UP) + attribute(_NAME, f"{LINK}{slot}") + shape + attribute(_LINK_INFO, veth)
        pod.ask("make a veth pair", _NEW_LINK, link, flags=netlink.CREATE)
        _add_address(pod, index, _GATEWAY.packed, address)
    bring_up(index := socket.if_nametoindex("eth0"))
    with Netlink(netlink.ROUTE) as own:
        _add_address(own, index, address, _GATEWAY.packed)
        own.ask(
            "add a route", _NEW_ROUTE, _DEFAULT_ROUTE, attribute(_VIA, _GATEWAY.packed), flags=netlink.CREATE
        )
    return namespace
