"""unpin's own pods can be restarted at any time."""

from tests.e2e.harness.templates import counter


def test_actors_and_copies_outlive_a_restart_of_the_agents_and_the_operator(tenant, cluster):
    pool = tenant.pool(counter(tenant.name), copies=2)
    running, paused = pool.actor("running"), pool.actor("paused")
    running.count_to(2)
    paused.count_to(3)
    snapshot = paused.pause()
    snapshot.wait_for_copies(2)

    def inventory():
        return {
            "run": [running.status[field] for field in ("worker", "address", "runs")],
            "workers": sorted(worker.uid for worker in pool.workers()),
            "snapshots": [each.uid for each in tenant.list("snapshots")],
            "copies": sorted((copy["node"], copy["path"]) for copy in snapshot.status["copies"]),
            "processes": {node: cluster.count_processes(node, tenant.name) for node in cluster.nodes},
        }

    before = inventory()
    assert before["processes"][running.node] > 0

    cluster.replace_pods(cluster.agents() + cluster.operators())
    assert running.increment() == 3
    cluster.wait_until_whole()
    # Only the new operator can answer a new generation, so what follows is not the old one's word.
    running.patch(onWorkerLoss="Hold")
    running.wait_for("Ready")
    snapshot.wait_for_copies(2)
    pool.wait_for_free_slots(1)

    assert inventory() == before
    paused.resume()
    assert paused.increment() == 4
    running.pause()
    running.resume()
    assert running.increment() == 4
