"""A directory that another runtime wrote gets the same copies and protection as an actor's snapshot."""

import pytest

from tests.e2e.harness.cluster import WORKERS_AND_GUARDS
from tests.e2e.harness.kube import ROOT, SYSTEM
from tests.e2e.harness.resources import Snapshot
from tests.e2e.harness.waiting import eventually

MEMORY_BYTES = 8 << 20

WRITE = f"""
set -e
mkdir -p "$1/disks" && cd "$1"
head -c {MEMORY_BYTES} /dev/urandom > memory
echo '{{"vcpus": 2}}' > 'state file.json'
chown 1000:2000 memory && chmod 640 memory
ln -s /nowhere disks/link
"""
DESCRIBE = """
cd "$1"
find . -exec stat -c '%N %F %a %u:%g %Y' {} + | sort
find . -type f -exec sha256sum {} + | sort
"""
CHANGE_A_PAGE = 'dd if=/dev/urandom of="$1/memory" bs=4096 seek=100 count=1 conv=notrunc'


@pytest.fixture
def imports(tenant, cluster):
    directory = f"/var/lib/unpin/import/{tenant.name}"
    yield directory
    for node in cluster.nodes:
        cluster.shell(node, 'rm -rf "$1"', directory)


def bytes_received(cluster, node):
    [agent] = cluster.agents(node)
    _, text = cluster.api.request("GET", f"/api/v1/namespaces/{SYSTEM}/pods/{agent.name}:8080/proxy/metrics")
    samples = dict(line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    return float(samples['unpin_transfer_received_bytes_total{source="peer"}'])


def test_the_example_is_copied_faithfully_and_mended_from_a_good_copy(tenant, cluster, imports):
    node, source = cluster.nodes[0], f"{imports}/vm-7"
    cluster.shell(node, WRITE, source)
    written = cluster.shell(node, DESCRIBE, source)
    example = (ROOT / "examples/adopted-snapshot.yaml").read_text()

    tenant.kubectl("apply", "-f", "-", stdin=example.replace("node: node1", f"node: {node}"))
    snapshot = Snapshot(tenant, "vm-7")
    snapshot.wait_for("Protected")
    cluster.shell(node, CHANGE_A_PAGE, source)

    copies = snapshot.copies()
    assert [cluster.shell(holder, DESCRIBE, path) for holder, path in copies.items()] == [written] * 2

    [other] = set(copies) - {node}
    cluster.shell(other, CHANGE_A_PAGE, copies[other])
    cluster.shell(other, 'echo "a check failed" > "$1/../damaged"', copies[other])
    cluster.replace_pods(cluster.agents(other))

    def contents():
        return [cluster.shell(holder, DESCRIBE, path) for holder, path in snapshot.copies().items()]

    eventually("two whole copies", contents, lambda found: found == [written] * 2)


def test_a_child_reaches_the_nodes_it_is_placed_on_as_a_delta(tenant, cluster, imports):
    node, _, chosen = cluster.nodes[:3]
    source = f"{imports}/vm"
    cluster.shell(node, WRITE, source)
    spec = {"source": {"node": node, "path": "vm"}, "copies": 1, "placeOn": [chosen]}
    before = bytes_received(cluster, chosen)
    eventually("a placed copy", tenant.snapshot("older", **spec).copies, lambda copies: chosen in copies)
    whole = bytes_received(cluster, chosen)
    cluster.shell(node, CHANGE_A_PAGE, source)

    newer = tenant.snapshot("newer", parent="older", **spec)
    copies = eventually("a placed copy", newer.copies, lambda copies: chosen in copies)

    assert cluster.shell(chosen, DESCRIBE, copies[chosen]) == cluster.shell(node, DESCRIBE, source)
    assert whole - before > MEMORY_BYTES > 50 * (bytes_received(cluster, chosen) - whole)


def test_a_drain_waits_until_the_only_copy_has_moved(tenant, cluster, imports):
    node = cluster.quiet_node()
    cluster.shell(node, WRITE, f"{imports}/vm")
    written = cluster.shell(node, DESCRIBE, f"{imports}/vm")
    snapshot = tenant.snapshot("vm", source={"node": node, "path": "vm"}, copies=1)
    snapshot.wait_for("Protected")
    assert snapshot.copies().keys() == {node}
    cluster.limit_link(node, "24mbit")

    cluster.drain(node, WORKERS_AND_GUARDS).wait()

    [(holder, path)] = [copy for copy in snapshot.copies().items() if copy[0] != node]
    assert cluster.shell(holder, DESCRIBE, path) == written


def test_a_bad_path_is_named_and_a_mended_one_is_adopted(tenant, cluster, imports):
    node = cluster.nodes[0]
    cluster.shell(
        node, 'mkdir -p "$1/empty" "$1/real" && touch "$1/real/file" && ln -s real "$1/link"', imports
    )
    causes = {"link": "is a symlink", "empty": "is empty", "late": "does not exist"}
    snapshots = {path: tenant.snapshot(path, source={"node": node, "path": path}) for path in causes}

    for path, cause in causes.items():
        assert cause in snapshots[path].wait_for("Ready", False, "AdoptionFailed").message("Ready")

    cluster.shell(node, 'mv "$1/real" "$1/late"', imports)
    snapshots["late"].wait_for("Ready")
