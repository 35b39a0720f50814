"""A checkpoint leaves its actor as it was, and any number of actors can start from it."""


def test_forks_of_a_running_actor_go_their_own_ways_and_outlive_their_origin(tenant):
    pool = tenant.pool(workers=3)
    alice = pool.actor()
    alice.count_to(3)
    alice.request("POST", "/note", "before")

    with alice.record() as history:
        golden = tenant.snapshot("golden", actor="alice")
        golden.wait_for("Ready")
        assert alice.increment() == 4
        alice.request("POST", "/note", "after")
    assert all(state.holds("Ready") for state in history)

    bob, carol = (pool.actor(name, fromSnapshot="golden") for name in ("bob", "carol"))
    assert [bob.increment(), bob.increment(), carol.increment()] == [4, 5, 4]
    assert bob.request("GET", "/note") == "before"

    unstarted = tenant.actor("dave", pool=pool.name, fromSnapshot="golden", state="Paused")
    unstarted.wait_for("Paused")
    alice.delete()
    golden.delete()
    alice.wait_until_gone()
    unstarted.resume()
    assert unstarted.increment() == 4

    forks = bob, carol, unstarted
    for fork in forks:
        fork.pause()
    golden.wait_until_gone()
    for fork in forks:
        fork.resume()
    assert [fork.increment() for fork in forks] == [6, 5, 5]


def test_a_checkpoint_of_a_paused_actor_leaves_it_paused_and_outlives_it(tenant):
    pool = tenant.pool(workers=1)
    alice = pool.actor()
    alice.count_to(2)
    paused = alice.pause()

    tenant.snapshot("golden", actor="alice").wait_for("Ready")

    assert alice.get().holds("Paused") and alice.status["snapshot"] == paused.name
    alice.delete()
    paused.wait_until_gone()
    assert pool.actor("bob", fromSnapshot="golden").increment() == 3


def test_adopted_files_are_never_restored_even_if_they_are_an_actors(tenant, cluster):
    pool = tenant.pool(workers=1)
    [(node, files)] = pool.actor().pause().copies().items()
    imports = f"/var/lib/unpin/import/{tenant.name}"
    cluster.undo.callback(cluster.shell, node, 'rm -rf "$1"', imports)
    cluster.shell(node, 'mkdir -p "$2" && cp -a "$1" "$2/images"', files, imports)
    tenant.snapshot("adopted", source={"node": node, "path": "images"}).wait_for("Ready")

    fork = tenant.actor("bob", pool=pool.name, fromSnapshot="adopted")

    assert "adopted" in fork.wait_for("Ready", False, "NoCompatibleWorker").message("Ready")
    assert not fork.status.get("worker")
