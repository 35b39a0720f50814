"""A full disk loses nothing while any node has room."""

import re

import pytest

from tests.e2e.harness.cluster import WORKERS_AND_GUARDS, Cluster
from tests.e2e.harness.templates import counter
from tests.e2e.harness.waiting import consistently, eventually

BALLAST_MIB = 16  # more than an agent can free by itself


@pytest.fixture(scope="module")
def small_disks(api, nodes):
    with Cluster(api, nodes).small_disks():
        yield


@pytest.fixture(autouse=True)
def empty_disks(small_disks, cluster):
    """Files of the test before would make room as they went."""
    find = "find /var/lib/unpin -name 'pages-*.img' 2>/dev/null; true"
    eventually(
        "empty disks", lambda: [cluster.shell(node, find) for node in cluster.nodes], lambda f: not any(f)
    )


@pytest.fixture
def alice(editor):
    """At count 3, with a free worker on each other node."""
    alice = editor.pool(counter(editor.name, BALLAST_MIB=BALLAST_MIB), workers=3).actor()
    alice.count_to(3)
    return alice


def test_no_actor_is_placed_on_a_node_whose_disk_is_full(editor, cluster):
    full = cluster.nodes[0]
    cluster.fill_disk(full, spare_mib=20)  # enough to start an actor, and too little to pause one
    pool = editor.pool(workers=3, wait=False)
    pool.wait_until(
        "three workers, of which the one on the full node has no free slot",
        lambda state: (state.status.get("readyReplicas"), state.status.get("freeSlots")) == (3, 2),
    )

    assert {pool.actor(name).node for name in ("alice", "bob")} == set(cluster.others(full))
    carol = editor.actor("carol", pool=pool.name)
    carol.wait_until("a word on the disk", lambda state: "disk" in state.message("Ready"))
    consistently("carol to wait", carol.get, lambda state: not state.status.get("runs"))

    cluster.free_disk(full)
    assert carol.wait_for("Ready").status["node"] == full


def test_an_actor_whose_disk_has_filled_moves_whole_in_a_drain(editor, cluster, alice):
    full = alice.node
    cluster.fill_disk(full)

    with alice.record() as history:
        cluster.drain(full, WORKERS_AND_GUARDS).wait()
        alice.wait_until(
            "ready elsewhere", lambda state: state.holds("Ready") and state.status["node"] != full
        )

    assert alice.increment() == 4
    assert not any(state.holds("RolledBack") for state in history)
    assert editor.processes() == {alice.node: 1}


def test_an_actor_whose_disk_has_filled_is_paused_to_another_node(editor, cluster, alice):
    full = alice.node
    cluster.fill_disk(full)

    snapshot = alice.pause()

    [(node, path)] = snapshot.wait_for_copies(1).items()
    assert node != full and cluster.exists(node, path)
    assert not editor.processes()
    alice.resume()
    assert alice.node != full and alice.increment() == 4


def test_with_every_disk_full_a_pause_fails_by_name_until_one_has_room(editor, cluster, alice):
    home = alice.node
    for node in cluster.nodes:
        cluster.fill_disk(node)

    alice.patch(state="Paused")

    failed = alice.wait_for("Paused", False, "CheckpointFailed")
    assert re.search("full|room|space", failed.message("Paused")), failed
    assert alice.increment() == 4
    assert editor.processes() == {home: 1} and alice.status["run"]["number"] == 1

    cluster.free_disk(cluster.others(home)[0])
    alice.wait_for("Paused")
    alice.resume()
    assert alice.increment() == 5
