"""One test's namespace, and what it makes there."""

import json
import secrets
from http import HTTPStatus

from tests.e2e.harness import templates
from tests.e2e.harness.kube import API_VERSION, evict, kubectl
from tests.e2e.harness.resources import Actor, Pool, Snapshot
from tests.e2e.harness.waiting import eventually


class Tenant:
    def __init__(self, cluster, name=None):
        self.cluster = cluster
        self.api = cluster.api
        self.name = name or f"e2e-{secrets.token_hex(4)}"
        kubectl("create", "namespace", self.name)

    def remove(self):
        # Actors go first: otherwise the end of their workers would have them checkpointed.
        kubectl("--namespace", self.name, "delete", "pausedactors,workerpools", "--all", "--wait=false")
        kubectl("delete", "namespace", self.name, "--wait=false", "--ignore-not-found")

    def kubectl(self, *arguments, stdin=""):
        return kubectl("--namespace", self.name, *arguments, stdin=stdin)

    def get(self, kind, name):
        return self.api.get(kind, name, self.name)

    def list(self, kind, labels=""):
        return self.api.list(kind, self.name, labels)

    def apply(self, api_version, kind, name, **fields):
        manifest = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}
        self.kubectl("apply", "-f", "-", stdin=json.dumps(manifest))

    def edit(self, kind, name, **fields):
        """A merge patch, in which None removes a field."""
        assert self.api.patch(kind, name, fields, self.name), f"there is no {name}"

    def enforce_restricted(self):
        kubectl("label", "namespace", self.name, "pod-security.kubernetes.io/enforce=restricted")

    def config_map(self, name, files):
        self.apply("v1", "ConfigMap", name, data=files)

    def exec(self, pod, *command):
        return self.kubectl("exec", pod, "--container=actor", "--", *command)

    def evict(self, pod):
        evict(self.name, pod)

    def processes(self):
        """How many actors run on each node that has any. Their command must have this namespace's name."""
        counts = {node: self.cluster.count_actors(node, self.name) for node in self.cluster.running_nodes}
        return {node: count for node, count in counts.items() if count}

    def stored_files(self):
        """The memory images of this namespace, on every node."""
        find = 'find /var/lib/unpin -xdev -name "pages-*.img" -path "*$1*" 2>/dev/null; true'
        return [
            (node, path)
            for node in self.cluster.nodes
            for path in self.cluster.shell(node, find, self.name).split()
        ]

    def pool(self, pod=None, *, workers=2, nodes=None, copies=1, name="pool", wait=True, **spec):
        """Create a pool with its workers spread evenly over `nodes`, or else over the whole cluster."""
        pod = (pod or templates.counter()) | _placement(name, nodes or self.cluster.nodes)
        durability = {"copies": copies} | spec.get("durability", {})
        spec |= {"replicas": workers, "durability": durability, "template": {"spec": pod}}
        self.apply(API_VERSION, "WorkerPool", name, spec=spec)
        pool = Pool(self, name)
        if wait:
            pool.wait_for_free_slots(workers * spec.get("actorsPerWorker", 1))
        return pool

    def actor(self, name="alice", **spec):
        self.apply(API_VERSION, "PausedActor", name, spec=spec)
        return Actor(self, name)

    def snapshot(self, name, **spec):
        self.apply(API_VERSION, "Snapshot", name, spec=spec)
        return Snapshot(self, name)


class Editor(Tenant):
    """A tenant that has the `edit` role in its namespace, and no other rights."""

    USER = "editor"

    def __init__(self, cluster, name=None):
        super().__init__(cluster, name)
        super().kubectl("create", "rolebinding", self.USER, "--clusterrole=edit", f"--user={self.USER}")
        self.api = cluster.api.acting_as(self.USER)
        pools = f"/apis/{API_VERSION}/namespaces/{self.name}/workerpools"
        eventually("its role", lambda: self.api.request("GET", pools)[0] == HTTPStatus.OK)
        assert self.api.request("GET", "/api/v1/nodes")[0] == HTTPStatus.FORBIDDEN

    def kubectl(self, *arguments, stdin=""):
        return super().kubectl(f"--as={self.USER}", *arguments, stdin=stdin)


def _placement(pool, nodes):
    terms = [
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]} for node in nodes
    ]
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor",  # a cordoned node must not hold back the others
        "labelSelector": {"matchLabels": {"unpin.dev/pool": pool}},
    }
    return {
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        },
        "topologySpreadConstraints": [spread],
    }
