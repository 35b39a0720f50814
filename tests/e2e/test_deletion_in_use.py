"""Deleting something that is in use does what is safe."""

from tests.e2e.harness.kube import kubectl
from tests.e2e.harness.templates import counter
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
