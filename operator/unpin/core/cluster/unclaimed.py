"""The copies that no Snapshot stands for. They count against their namespace's cap, each once."""

from collections import Counter
from collections.abc import Mapping

from unpin.core.cluster.inventory import Address


class Unclaimed:
    def __init__(self) -> None:
        self.bytes = Counter[str]()  # by namespace
        self._copies: dict[Address, tuple[int, set[str]]] = {}  # the size, and the nodes
        self._on_node: dict[str, dict[Address, int]] = {}

    def on(self, node: str) -> Mapping[Address, int]:
        return self._on_node.get(node, {})

    def replace(self, node: str, sizes: Mapping[Address, int]) -> None:
        for address in self.on(node).keys() - sizes.keys():
            self._remove(node, address)
        for address, size in sizes.items():
            if address not in self._copies:
                self._copies[address] = size, set()
                self.bytes[address[0]] += size
            self._copies[address][1].add(node)
            self._on_node.setdefault(node, {})[address] = size

    def claim(self, address: Address) -> None:
        for node in list(self._copies[address][1]) if address in self._copies else ():
            self._remove(node, address)

    def forget(self, node: str, address: Address) -> None:
        if address in self.on(node):
            self._remove(node, address)

    def _remove(self, node: str, address: Address) -> None:
        size, nodes = self._copies[address]
        nodes.remove(node)
        del self._on_node[node][address]
        if not self._on_node[node]:
            del self._on_node[node]
        if not nodes:
            del self._copies[address]
            self.bytes -= Counter({address[0]: size})
