"""A Node object that is deleted and registered again is believed only as far as its agent confirms."""

from tests.e2e.harness.templates import counter
from tests.e2e.harness.waiting import eventually


def test_a_node_that_registers_again_keeps_its_actor_its_copies_and_its_capacity(tenant, cluster):
    node = cluster.quiet_node()
    pool = tenant.pool(counter(tenant.name), nodes=[node])
    running, paused = pool.actor("running"), pool.actor("paused")
    running.count_to(2)
    paused.count_to(3)
    snapshot = paused.pause()
    snapshot.patch(copies=len(cluster.nodes))
    snapshot.wait_for_copies(len(cluster.nodes))

    with running.record() as history:
        with cluster.without_node_object(node):
            pool.wait_for_free_slots(0)
        uid = cluster.api.get("nodes", node).uid
        running.wait_until(
            "a run on the new Node", lambda a: a.holds("Ready") and a.status["run"]["nodeUid"] == uid
        )

    assert not any(state.holds("RolledBack") for state in history)
    assert running.increment() == 3
    assert tenant.processes() == {node: 1}
    snapshot.wait_until(
        "its copy to be adopted",
        lambda state: any((c["nodeUid"], c["state"]) == (uid, "Verified") for c in state.status["copies"]),
    )
    pool.wait_for_free_slots(1)
    eventually("one guard", lambda: [guard.deleting for guard in cluster.guards(node)] == [False])
    paused.resume()
    assert paused.increment() == 4
