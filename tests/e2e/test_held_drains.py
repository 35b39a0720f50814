"""A drain is held for as long as it would lose state, and can be cancelled meanwhile."""

import pytest

from tests.e2e.harness.cluster import WORKERS_AND_GUARDS, container_ids
from tests.e2e.harness.kube import SYSTEM, evict
from tests.e2e.harness.templates import counter
from tests.e2e.harness.waiting import consistently, eventually

# A copy takes half a minute, so it ends when the test lifts the limit.
BALLAST_MIB = 32
CRAWL = "8mbit"


@pytest.fixture
def node(cluster):
    return cluster.quiet_node()


def paused_on(node, tenant):
    """A pool, and an actor at count 3 whose only copy is on the node, behind a slow link."""
    pool = tenant.pool(counter(BALLAST_MIB=BALLAST_MIB), nodes=[node, tenant.cluster.others(node)[0]])
    alice = pool.actor_on(node)
    alice.count_to(3)
    snapshot = alice.pause()
    tenant.cluster.limit_link(node, CRAWL)
    return pool, alice, snapshot


def wait_for_eviction(cluster, node):
    def evicted():
        return [guard for guard in cluster.guards(node) if guard.deleting]

    return eventually(f"the guard of {node} to be evicted", evicted)[0]


def test_a_node_is_held_through_repeated_evictions_until_its_copy_is_recorded(tenant, cluster, node):
    pool, alice, snapshot = paused_on(node, tenant)
    [guard] = cluster.guards(node)

    for grace in (None, None, 600, 1, 0):
        evict(SYSTEM, guard.name, grace)
        snapshot.wait_for("Migrating")
    consistently("the guard to stay", lambda: cluster.api.get("pods", guard.name, SYSTEM), seconds=1)
    progress = pool.wait_for_drain(node, "Draining")
    assert progress["snapshotsLeft"] == 1 and progress["bytesLeft"] > BALLAST_MIB << 20

    cluster.unlimit_link(node)
    eventually("the guard to go", lambda: cluster.api.get("pods", guard.name, SYSTEM), lambda pod: not pod)
    assert snapshot.copies().keys() - {node}
    alice.resume_away_from(node)
    assert alice.increment() == 4


def test_an_uncordon_in_mid_copy_stops_the_drain_twice_and_a_later_drain_is_held_again(tenant, cluster, node):
    pool, alice, snapshot = paused_on(node, tenant)
    guards_only = "--pod-selector=unpin.dev/role=guard"  # a copy would follow an evicted worker anyway

    for _ in range(2):
        drain = cluster.drain(node, guards_only)
        evicted = wait_for_eviction(cluster, node)
        snapshot.wait_for("Migrating")
        consistently("the drain to be held", lambda held=drain: not held.ended, seconds=0.5)
        drain.stop()
        cluster.uncordon(node)

        pool.wait_for_drain(node, None)
        [guard] = cluster.guards(node)
        assert guard.uid != evicted.uid and not guard.deleting
        snapshot.wait_for("Migrating", False)
    consistently(
        "no drain", lambda: not pool.drain_of(node) and snapshot.copies().keys() == {node}, seconds=1
    )

    drain = cluster.drain(node, guards_only)
    wait_for_eviction(cluster, node)
    consistently("the drain to be held", lambda: not drain.ended, seconds=1)
    cluster.unlimit_link(node)
    drain.wait()
    assert snapshot.copies().keys() - {node}
    alice.resume()
    assert alice.increment() == 4


def test_cancelling_a_workers_drain_leaves_its_actor_running_and_a_cordon_in_place(tenant, cluster):
    pool = tenant.pool(workers=1)
    alice = pool.actor()
    alice.count_to(3)
    node, worker = alice.node, alice.worker
    alice.request("POST", "/cork")  # no checkpoint succeeds, so the drain stays under way
    tenant.kubectl("annotate", "pod", worker, "unpin.dev/drain=true")
    assert "corked" in pool.wait_for("Draining", reason="DrainHeld").message("Draining")
    cluster.cordon(node)

    tenant.kubectl("annotate", "pod", worker, "unpin.dev/drain-")

    pool.wait_until(
        "no worker drain", lambda state: [d.get("worker") for d in state.status["drains"]] == [None]
    )
    alice.wait_for("Paused", False, "Running")
    assert cluster.api.get("nodes", node)["spec"]["unschedulable"]
    assert (alice.worker, alice.status["runs"], alice.increment()) == (worker, 1, 4)


def test_two_nodes_drained_at_once_do_not_count_on_each_others_copy(tenant, cluster):
    alice = tenant.pool(counter(BALLAST_MIB=BALLAST_MIB), workers=3, copies=2).actor()
    alice.count_to(3)
    snapshot = alice.pause()
    holders = snapshot.wait_for_copies(2).keys()
    for node in holders:
        cluster.limit_link(node, CRAWL)
    for node in holders:
        cluster.cordon(node)

    drains = [cluster.drain(node, WORKERS_AND_GUARDS) for node in holders]

    guards = [wait_for_eviction(cluster, node) for node in holders]
    consistently("both guards to stay", lambda: all(cluster.api.get("pods", g.name, SYSTEM) for g in guards))
    assert not any(drain.ended for drain in drains)
    for node in holders:
        cluster.unlimit_link(node)
    eventually("a drain to end", lambda: any(drain.ended for drain in drains))
    assert snapshot.copies().keys() - holders
    for drain in drains:
        drain.wait()
    alice.resume()
    assert alice.node not in holders
    assert alice.increment() == 4


def test_the_other_replica_finishes_the_drain_of_the_leaders_own_node(tenant, cluster):
    leader = eventually("a leader", cluster.leader)
    node = leader["spec"]["nodeName"]
    _, alice, snapshot = paused_on(node, tenant)
    agent = container_ids(cluster.agents(node))

    drain = cluster.drain(node)

    eventually("another leader", cluster.leader, lambda pod: pod and pod.name != leader.name)
    snapshot.wait_for("Migrating")
    consistently("the drain to be held", lambda: not drain.ended and cluster.guards(node), seconds=1)
    cluster.unlimit_link(node)
    drain.wait()
    assert snapshot.copies().keys() - {node}
    assert container_ids(cluster.agents(node)) == agent
    alice.resume()
    assert alice.increment() == 4


def test_a_drain_with_nowhere_to_go_names_abandon_and_ends_when_the_node_is_abandoned(tenant, cluster, node):
    pool = tenant.pool(workers=1, nodes=[node])
    snapshot = pool.actor().pause()
    for other in cluster.others(node):
        cluster.cordon(other)

    drain = cluster.drain(node, WORKERS_AND_GUARDS)

    message = pool.wait_for("Draining", reason="DrainHeld").message("Draining")
    assert snapshot.name in message and "unpin.dev/abandon" in message
    wait_for_eviction(cluster, node)
    consistently("the drain to be held", lambda: not drain.ended, seconds=1)

    cluster.abandon(node)

    drain.wait()
    assert not cluster.guards(node)
