"""One node falls silent, is declared off, and returns with an empty disk.

Each stage takes a while, so the tests share them, in the order of this file.
"""

from types import SimpleNamespace

import pytest

from tests.e2e.harness.cluster import Cluster
from tests.e2e.harness.templates import counter
from tests.e2e.harness.tenant import Tenant
from tests.e2e.harness.waiting import consistently, eventually

OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"


@pytest.fixture(scope="module")
def cluster(api, nodes):
    cluster = Cluster(api, nodes)
    yield cluster
    cluster.restore()


@pytest.fixture(scope="module")
def tenant(cluster):
    tenant = Tenant(cluster)
    yield tenant
    tenant.remove()


@pytest.fixture(scope="module")
def silent(tenant, cluster):
    """The node is cut off and runs on. It has a running actor, and copies of three paused ones."""
    node = cluster.quiet_node()
    pool = tenant.pool(counter(tenant.name), workers=3, copies=2)

    def paused(name, copies):
        actor = pool.actor_on(node, name)
        actor.count_to(3)
        snapshot = actor.pause()
        snapshot.patch(copies=copies)
        assert node in snapshot.wait_for_copies(copies)
        return actor, snapshot

    scene = SimpleNamespace(node=node, pool=pool)
    scene.twice, scene.twice_snapshot = paused("twice", 2)
    _, scene.thrice_snapshot = paused("thrice", 3)
    scene.running, _ = paused("running", 2)
    for other in cluster.others(node):
        cluster.cordon(other)
    scene.running.resume()
    for other in cluster.others(node):
        cluster.uncordon(other)
    assert (scene.running.node, scene.running.increment()) == (node, 4)
    scene.disk = disk_of(scene.thrice_snapshot, node)

    cluster.cut_link(node)
    scene.running.wait_for("Ready", False, "WorkerUnreachable")
    return scene


@pytest.fixture(scope="module")
def declared_off(silent, cluster):
    cluster.shell(silent.node, "rm -rf --one-file-system /var/lib/unpin/*")  # a stopped node runs no command
    cluster.stop_node(silent.node)
    cluster.taint(silent.node, OUT_OF_SERVICE, "NoExecute")
    return silent


@pytest.fixture(scope="module")
def returned_empty(declared_off, cluster):
    declared_off.running.wait_for_rollback()
    cluster.untaint(declared_off.node, OUT_OF_SERVICE)
    cluster.start_node(declared_off.node)
    return declared_off


def disk_of(snapshot, node):
    return next(copy["disk"] for copy in snapshot.status["copies"] if copy["node"] == node)


def test_an_actor_on_a_silent_node_is_not_started_twice(tenant, silent):
    assert silent.pool.status["freeSlots"] > 0
    assert OUT_OF_SERVICE in silent.running.get().message("Ready")
    consistently("one process, on the silent node", tenant.processes, lambda seen: seen == {silent.node: 1})


def test_a_copy_on_a_silent_node_is_made_again_on_another(tenant, silent):
    snapshot = silent.twice_snapshot
    eventually(
        "two copies elsewhere", snapshot.copies, lambda copies: len(copies.keys() - {silent.node}) == 2
    )
    snapshot.wait_for("Protected")


def test_a_paused_actor_of_a_silent_node_resumes_from_another_copy(tenant, silent):
    silent.twice.resume()
    assert silent.twice.node != silent.node
    assert silent.twice.increment() == 4


def test_an_actor_rolls_back_once_its_node_is_declared_out_of_service(tenant, declared_off):
    actor = declared_off.running
    assert declared_off.node in actor.wait_for_rollback().message("RolledBack")
    assert actor.node != declared_off.node
    assert actor.increment() == 4


def test_a_node_that_returns_with_an_empty_disk_gets_its_copy_again(tenant, cluster, returned_empty):
    node, snapshot = returned_empty.node, returned_empty.thrice_snapshot
    path = snapshot.wait_for_copies(3)[node]
    assert disk_of(snapshot, node) != returned_empty.disk
    assert cluster.exists(node, path)
    assert node not in tenant.processes()
