"""A pool shrinks and grows without stranding an actor."""

from tests.e2e.harness.waiting import eventually


def test_snapshots_follow_a_pool_that_shrinks_goes_to_zero_and_returns_on_another_node(tenant, cluster):
    first, second, third = cluster.nodes[:3]
    pool = tenant.pool(nodes=[first, second])
    paused, running = pool.actor_on(first, "paused"), pool.actor("running")
    paused.count_to(3)
    running.count_to(2)
    snapshot, busy = paused.pause(), running.worker

    pool.scale(1)

    eventually("the snapshot to leave", snapshot.copies, lambda copies: copies.keys() == {second})
    eventually("the guard to go", lambda: cluster.guards(first), lambda guards: not guards)
    assert [worker.name for worker in pool.workers()] == [busy]

    pool.scale(0)

    assert running.wait_for("Ready", False, "NoCapacity").holds("Paused")
    eventually("the workers to go", lambda: tenant.list("pods"), lambda pods: not pods)
    assert cluster.guards(second)

    tenant.pool(nodes=[third], workers=0)
    pool.scale(2)
    paused.resume()

    assert not running.wait_for("Ready").holds("RolledBack")
    assert (paused.node, paused.increment()) == (third, 4)
    assert (running.node, running.increment()) == (third, 3)


def test_an_autoscaled_pool_grows_from_zero_to_its_limit_and_shrinks_when_its_actors_pause(tenant):
    autoscaling = {"minReplicas": 0, "maxReplicas": 2, "scaleDownAfter": "2s"}
    pool = tenant.pool(workers=0, autoscaling=autoscaling)
    alice, bob = (tenant.actor(name, pool=pool.name) for name in ("alice", "bob"))
    alice.wait_for("Ready")
    bob.wait_for("Ready")
    alice.count_to(3)

    carol = tenant.actor("carol", pool=pool.name)
    carol.wait_for("Ready", False, "NoCapacity")
    assert len(pool.workers()) == 2

    carol.delete()
    alice.pause()
    eventually(
        "the idle worker to go", pool.workers, lambda left: [each.name for each in left] == [bob.worker]
    )
    bob.pause()
    eventually("the last worker to go", pool.workers, lambda left: not left)

    alice.resume()
    assert alice.increment() == 4
    assert pool.get()["spec"]["replicas"] == 0
