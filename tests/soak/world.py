"""What the threads of a run share, and how to look at all of it."""

import threading
import time
from pathlib import Path
from typing import NamedTuple

from tests.e2e.harness import templates
from tests.e2e.harness.cluster import registration
from tests.e2e.harness.tenant import Editor
from tests.soak import program
from tests.soak.copies import Copies
from tests.soak.nodes import Node, tag_of
from tests.soak.rest import Picture


class Pool(NamedTuple):
    name: str
    copies: int
    actors_per_worker: int
    actors: int
    workers: int  # at rest, which leaves room for all its actors and forks
    forks: int = 0
    stored: bool = False  # in the object store too
    auto: bool = False  # its actors are called through the gateway
    ballast_mib: int = 0  # enough makes its restores lazy, its pauses incremental and its drains live


POOLS = (
    Pool("single", copies=1, actors_per_worker=1, actors=3, workers=3),
    Pool("double", copies=2, actors_per_worker=1, actors=3, workers=4, forks=1),
    Pool("shared", copies=2, actors_per_worker=3, actors=6, workers=3, forks=1),
    Pool("stored", copies=1, actors_per_worker=1, actors=2, workers=2, stored=True),
    Pool("auto", copies=2, actors_per_worker=1, actors=2, workers=2, auto=True),
    Pool("large", copies=1, actors_per_worker=1, actors=1, workers=3, ballast_mib=72),
)


class World:
    def __init__(self, cluster, store, journal, seed):
        self.cluster, self.api, self.store = cluster, cluster.api, store
        self.journal, self.seed = journal, seed
        self.tenant = Editor(cluster)
        self.namespace = self.tenant.name
        source = Path(program.__file__).read_text()
        self.template = templates.pod(templates.PYTHON_IMAGE, "python", "-c", source, tag_of(self.namespace))
        # Shared workers need IPv4.
        self.pools = [pool for pool in POOLS if pool.actors_per_worker == 1 or cluster.has_ipv4]
        self.nodes = {name: Node(name, self.namespace) for name in cluster.nodes}
        self.registrations = {name: registration(self.api.get("nodes", name)) for name in self.nodes}
        self.unregistered_at = dict.fromkeys(self.nodes, float("-inf"))
        self.claims = {name: threading.Lock() for name in self.nodes}  # see Saboteur
        self.calm = threading.Event()
        self.calm.set()
        self.large_one_should_pause = threading.Event()
        self.actors = {}  # as their drivers last saw them, by the driver's number
        self.off = set()  # the nodes that are powered off
        self.busy_at = {}  # when each node last began a pause or a launch
        self.harmed = {}  # see History
        self.copies = Copies()
        self.examined = set()  # the subjects of violations whose evidence is saved
        self.dismissed = set()  # the actors that the tenant has deleted behind their drivers' backs
        self.forged = set()  # the names of the pods that it has made
        self.condemned = set()  # the UIDs of those, and of the workers that it has changed

    def pods(self):
        return self.tenant.list("pods")

    def guests(self):
        return [each for each in self.api.list("namespaces") if each.name.startswith(f"{self.namespace}-")]

    def hurry_empty_namespaces(self):
        """Have Kubernetes look again at each deleted namespace whose pods have gone.

        It deletes nothing else while a pod is left, and then waits for half of that pod's grace period.
        """
        for each in self.api.list("namespaces"):
            if (
                each.deleting
                and each.name.startswith(self.namespace)
                and not self.api.list("pods", each.name)
            ):
                mark = str(int(time.time()) // 10)
                self.api.patch("namespaces", each.name, {"metadata": {"annotations": {"look-again": mark}}})

    def apply_keys(self, **changes):
        self.tenant.apply("v1", "Secret", "s3", stringData=self.store.server.secret() | changes)

    def apply_pools(self):
        self.apply_keys()
        for pool in self.pools:
            self.apply_pool(pool)

    def apply_pool(self, pool):
        """Unless it is there."""
        if found := self.tenant.get("workerpools", pool.name):
            assert not found.deleting, f"pool {pool.name} is still being deleted"
            return
        spec = {"workers": pool.workers, "copies": pool.copies, "actorsPerWorker": pool.actors_per_worker}
        if pool.stored:
            url = f"s3://{self.store.server.bucket}/{self.namespace}"
            spec["durability"] = {"objectStore": {"url": url, "secretRef": {"name": "s3"}}}
        if pool.auto:
            spec |= {"idleTimeout": "3s", "gateway": {"allowFrom": ["*"]}}
        template = self.template
        if pool.ballast_mib:
            command = template["containers"][0]["command"]
            template = templates.pod(templates.PYTHON_IMAGE, *command, env={"BALLAST_MIB": pool.ballast_mib})
        self.tenant.pool(template, name=pool.name, wait=False, **spec)

    def scale(self, pool, workers):
        self.journal.write("scale", name=pool.name, workers=workers)
        self.api.patch("workerpools", pool.name, {"spec": {"replicas": workers}}, self.namespace)

    def paths(self):
        return {each for node in self.nodes.values() for each in node.paths()}

    def account_for_wipe(self, node):
        """Once every node is on again."""
        if wiped := self.nodes[node].wiped_paths():
            self.copies.see_wipe(wiped, self.paths())
            self.journal.write("wiped", node=node, copies=sorted(path for _, path in wiped))
            self.nodes[node].forget_wiped()

    def picture(self):
        """It fails unless every node answers."""
        return Picture(
            actors=self.tenant.list("pausedactors"),
            snapshots=self.tenant.list("snapshots"),
            pools=self.tenant.list("workerpools"),
            pods=self.pods(),
            guards=self.cluster.guards(),
            processes={each for node in self.nodes.values() for each in node.processes()},
            paths=self.paths(),
            objects=self.store.objects(self.namespace),
            ailments=self.cluster.ailments(),
            namespace=self.api.get("namespaces", self.namespace),
            guests=self.guests(),
            condemned=self.condemned,
        )
