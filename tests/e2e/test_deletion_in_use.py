"""Deleting something that is in use does what is safe."""

from tests.e2e.harness.cluster import WORKERS_AND_GUARDS
from tests.e2e.harness.kube import kubectl
from tests.e2e.harness.templates import PYTHON_IMAGE, counter, pod
from tests.e2e.harness.waiting import eventually


def test_deleting_a_pool_pauses_its_actors_until_it_is_applied_again(tenant):
    pool = tenant.pool(workers=1)
    alice = pool.actor()
    alice.count_to(3)

    pool.delete()

    assert alice.wait_for("Ready", False, "PoolNotFound").holds("Paused")
    eventually("the worker to go", lambda: tenant.list("pods"), lambda pods: not pods)
    tenant.pool(workers=1, wait=False)
    assert not alice.wait_for("Ready").holds("RolledBack")
    assert alice.increment() == 4


def test_deleting_a_snapshot_waits_until_no_actor_needs_it(tenant):
    alice = tenant.pool(workers=1).actor()
    alice.count_to(3)
    snapshot = alice.pause()

    snapshot.delete()

    waiting = snapshot.wait_until(
        "a word on its deletion", lambda state: "deletion" in state.message("Ready")
    )
    assert waiting.holds("Ready") and alice.name in waiting.message("Ready")
    alice.resume()
    assert alice.increment() == 4
    assert snapshot.get()
    alice.pause()
    snapshot.wait_until_gone()


def test_deleting_a_namespace_leaves_no_process_no_bytes_and_no_guard(tenant, cluster):
    pool = tenant.pool(counter(tenant.name), copies=2)
    pool.actor("running")
    pool.actor("paused").pause().wait_for_copies(2)
    assert tenant.processes() and tenant.stored_files()

    kubectl("delete", "namespace", tenant.name, "--wait=false")

    eventually(
        "the namespace to go", lambda: cluster.api.get("namespaces", tenant.name), lambda left: not left
    )
    assert not tenant.processes()
    eventually("the bytes to go", tenant.stored_files, lambda left: not left)
    eventually("the guards to go", cluster.guards, lambda guards: not guards)


def test_a_namespace_that_is_slow_to_go_has_its_actors_stopped_and_holds_no_drain(editor, cluster):
    node = cluster.quiet_node()
    pool = editor.pool(counter(editor.name), nodes=[node])
    pool.actor("running")
    pool.actor("paused").pause()
    # Kubernetes deletes nothing else in a namespace until its pods have gone. This one ignores SIGTERM.
    slow = pod(PYTHON_IMAGE, "sh", "-c", "until [ -e /tmp/go ]; do sleep 1; done; sleep 1")
    place = {"nodeName": cluster.others(node)[0], "terminationGracePeriodSeconds": 600}
    editor.apply("v1", "Pod", "slow", spec=slow | place)
    eventually("the slow pod to run", lambda: editor.get("pods", "slow").holds("Ready"))
    cluster.undo.callback(kubectl, "--namespace", editor.name, "exec", "slow", "--", "touch", "/tmp/go")
    for other in cluster.others(node):
        cluster.cordon(other)  # so that no snapshot can be moved out of the drain's way

    kubectl("delete", "namespace", editor.name, "--wait=false")
    # kubectl would try for ever to evict a pod that it had listed before its deletion began.
    eventually("the workers to be deleted", pool.workers, lambda left: not left)
    cluster.drain(node, WORKERS_AND_GUARDS).wait()

    assert not editor.processes()
    assert [each.name for each in editor.list("pods")] == ["slow"]
    eventually(
        "no actor to claim that it runs",
        lambda: editor.list("pausedactors"),
        lambda actors: not any(actor.status["phase"] in ("Running", "Pausing") for actor in actors),
    )
