"""No drain loses state."""

import re

from tests.e2e.harness.kube import ROOT
from tests.e2e.harness.resources import Actor, Pool
from tests.e2e.harness.templates import counter
from tests.e2e.harness.waiting import eventually

# Together these make a copy take a few seconds.
BALLAST_MIB = 6
SLOW = "24mbit"


def test_the_example_counts_on_after_its_node_is_drained_and_killed(tenant, cluster):
    tenant.kubectl("apply", "-f", ROOT / "examples/counter.yaml")
    pool, alice = Pool(tenant, "counters"), Actor(tenant, "alice")
    pool.patch(durability={"copies": 1})
    pool.wait_for_free_slots(2)
    tenant.kubectl("apply", "-f", ROOT / "examples/actor.yaml")
    node = alice.wait_for("Ready").status["node"]
    alice.count_to(3)
    assert alice.pause().copies().keys() == {node}

    cluster.drain(node).wait()
    cluster.stop_node(node)
    alice.resume()

    assert alice.node != node
    assert alice.increment() == 4


def test_a_drain_waits_for_an_only_copy_on_a_node_with_no_worker(tenant, cluster):
    pool = tenant.pool(counter(BALLAST_MIB=BALLAST_MIB), workers=1)
    alice = pool.actor()
    alice.count_to(3)
    node = alice.node
    snapshot = alice.pause()
    pool.scale(0)
    eventually("the worker to go", lambda: tenant.list("pods"), lambda pods: not pods)
    assert snapshot.copies().keys() == {node}
    assert cluster.guards(node)
    cluster.limit_link(node, SLOW)

    def look():
        # In this order, a release that is seen came before the copies that are seen.
        released = drain.ended or not cluster.guards(node)
        elsewhere = snapshot.copies().keys() - {node}
        assert elsewhere or not released, f"{node} was released with the only copy: {drain!r}"
        return elsewhere

    with snapshot.record() as history:
        drain = cluster.drain(node)
        eventually("a verified copy on another node", look)
    cluster.unlimit_link(node)
    drain.wait()

    assert any(state.holds("Migrating") for state in history)
    pool.scale(1)
    alice.resume()
    assert alice.node != node
    assert alice.increment() == 4


def test_a_resume_straight_after_a_worker_drain_waits_for_the_snapshot_and_not_for_room(tenant, cluster):
    alice = tenant.pool(counter(BALLAST_MIB=BALLAST_MIB)).actor()
    alice.count_to(3)
    node, worker = alice.node, alice.worker
    alice.pause()
    cluster.limit_link(node, SLOW)

    with alice.record() as history:
        tenant.kubectl("annotate", "pod", worker, "unpin.dev/drain=true")
        alice.resume()

    reasons = {state.reason("Ready") for state in history}
    assert reasons <= {"Paused", "SnapshotMigrating", "Restoring", "Running"}
    waits = [state.message("Ready") for state in history if state.reason("Ready") == "SnapshotMigrating"]
    assert any(re.search(r"\d ?(%|[KMG]i?B|bytes)", message) for message in waits), waits
    assert alice.node != node
    assert alice.increment() == 4


def test_an_evicted_workers_actor_is_saved_though_it_has_no_sigterm_handler(tenant):
    alice = tenant.pool().actor()
    alice.count_to(3)
    worker = alice.worker

    with alice.record() as history:
        tenant.evict(worker)
        alice.wait_until(
            "ready in another worker", lambda actor: actor.holds("Ready") and actor.status["worker"] != worker
        )

    assert alice.increment() == 4
    assert not any(state.holds("RolledBack") or state.reason("Ready") == "WorkerLost" for state in history)
    eventually("the evicted worker to go", lambda: tenant.get("pods", worker), lambda pod: pod is None)
