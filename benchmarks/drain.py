"""`kubectl drain` of a node with 50 paused actors, on the test cluster.

Each actor is a Python process with 4 MiB of random bytes of its own. No worker is left on the node, and what
it sends is limited to 200 Mbit/s. A drain is timed from kubectl's start to its end, and afterwards every
snapshot must have a verified copy elsewhere. With `copies: 1` the baseline is the time that the link needs
for the snapshots as `tar | zstd -1` packs them. With `copies: 2` it is a drain of the same node with one
ordinary pod, which ends at once on SIGTERM.
"""

import json
import tempfile
import time
from contextlib import contextmanager
from itertools import batched
from operator import methodcaller
from pathlib import Path

from benchmarks import report
from benchmarks.report import Figure
from tests.e2e.harness import kube, templates
from tests.e2e.harness.cluster import Cluster, control
from tests.e2e.harness.tenant import Tenant
from tests.e2e.harness.waiting import eventually

NEEDS_CLUSTER = True

ACTORS = 50
WORKERS = 10
BALLAST_MIB = 4
LINK_MBIT = 200
DRAIN_SECONDS = 120
ORDINARY = "from signal import *; signal(SIGTERM, lambda *_: exit()); print(1, flush=True); pause()"


def wait_for_all(what, look, accept):
    """It looks seldom, since a list of 50 objects takes processor time from the cluster."""

    def laggards():
        time.sleep(0.3)
        return [each for each in look() if not accept(each)][:2]

    eventually(what, laggards, lambda found: not found)


def holders(snapshot):
    copies = snapshot.status.get("copies", [])
    return {copy["node"]: copy["path"] for copy in copies if copy["state"] == "Verified"}


def start_and_pause(tenant, names):
    for state, condition in (("Running", "Ready"), ("Paused", "Paused")):
        spec = {"pool": "pool", "state": state}
        actor = {"apiVersion": kube.API_VERSION, "kind": "PausedActor", "spec": spec}
        items = [actor | {"metadata": {"name": name}} for name in names]
        tenant.kubectl(
            "apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        )
        wait_for_all(
            f"actors to be {state}",
            lambda: [each for each in tenant.list("pausedactors") if each.name in names],
            methodcaller("holds", condition),
        )


@contextmanager
def paused_actors(cluster, node, copies):
    tenant = Tenant(cluster)
    try:
        pod = templates.counter(BALLAST_MIB=BALLAST_MIB)
        pool = tenant.pool(pod, workers=WORKERS, nodes=[node], copies=copies)
        for names in batched((f"a{number}" for number in range(ACTORS)), WORKERS):
            start_and_pause(tenant, names)
        pool.scale(0)
        eventually("the workers to go", lambda: tenant.list("pods"), lambda pods: not pods)
        wait_for_all(
            f"{copies} copies of each snapshot",
            lambda: tenant.list("snapshots"),
            lambda snapshot: node in holders(snapshot) and len(holders(snapshot)) == copies,
        )
        yield tenant
    finally:
        tenant.remove()


def packed_bytes(tenant, node):
    paths = [holders(snapshot)[node] for snapshot in tenant.list("snapshots")]
    script = 'for path; do "$0" exec $NODE tar -cC "$path" . | zstd -1; done | wc -c'
    return int(
        kube.run(
            "env", f"NODE={node}", "bash", "-eo", "pipefail", "-c", script, kube.ROOT / "hack/cluster", *paths
        )
    )


def sent_bytes(cluster, node):
    return int(cluster.shell(node, "cat /proc/net/dev").partition("eth0:")[2].split()[8])


def drain_seconds(cluster, node, *flags):
    cluster.limit_link(node, f"{LINK_MBIT}mbit")
    cluster.undo.callback(cluster.uncordon, node)
    started = time.perf_counter()
    kube.kubectl("drain", node, "--ignore-daemonsets", f"--timeout={DRAIN_SECONDS}s", *flags)
    return time.perf_counter() - started


def drain_snapshots(tenant, node):
    seconds = drain_seconds(tenant.cluster, node)
    saved = [snapshot for snapshot in tenant.list("snapshots") if holders(snapshot).keys() - {node}]
    assert len(saved) == ACTORS, f"the drain ended when only {len(saved)} snapshots were elsewhere"
    return seconds


def only_copies(cluster, node):
    with paused_actors(cluster, node, copies=1) as tenant:
        size, before = packed_bytes(tenant, node), sent_bytes(cluster, node)
        ours = Figure(drain_snapshots(tenant, node), "s")
        sent = sent_bytes(cluster, node) - before
    baseline = Figure(size * 8 / LINK_MBIT / 1e6, "s", f"{size / 2**20:.0f} MiB at the link's rate")
    report.at_most(f"Drain of {ACTORS} only copies over {LINK_MBIT} Mbit/s", ours, baseline, 1.15, 3)
    report.note(f"the node sent {sent / 2**20:.0f} MiB")


def ordinary_pod(cluster, node):
    tenant = Tenant(cluster)
    try:
        pod = templates.pod(templates.PYTHON_IMAGE, "python", "-c", ORDINARY) | {"nodeName": node}
        eventually("a service account", lambda: tenant.get("serviceaccounts", "default"))
        tenant.apply("v1", "Pod", "ordinary", spec=pod)
        eventually("the pod to start", lambda: tenant.get("pods", "ordinary").holds("Ready"))
        eventually("its handler to be set", lambda: tenant.kubectl("logs", "ordinary"))
        return drain_seconds(cluster, node, "--force")  # since the pod has no controller
    finally:
        tenant.remove()


def copies_met(cluster, node, baseline):
    with paused_actors(cluster, node, copies=2) as tenant:
        ours = Figure(drain_snapshots(tenant, node), "s")
    report.at_most("The same drain, with two copies of each", ours, baseline, plus=3)


def main():
    with tempfile.TemporaryDirectory() as directory, kube.connect(Path(directory)) as api:
        cluster = Cluster(api, control("nodes").split())
        cluster.wait_until_whole()
        # Evicting the operator would be measured too.
        busy = {pod["spec"]["nodeName"] for pod in cluster.operators()}
        node = next(name for name in cluster.nodes if name not in busy)

        def alone(step, *arguments):
            eventually("earlier guards to go", lambda: cluster.guards(node), lambda guards: not guards)
            try:
                return step(cluster, node, *arguments)
            finally:
                cluster.restore()

        # The first of these also moves whatever else ran on the node.
        baseline = Figure(min(alone(ordinary_pod) for _ in range(2)), "s", "one ordinary pod")
        alone(only_copies)
        alone(copies_met, baseline)


if __name__ == "__main__":
    main()
