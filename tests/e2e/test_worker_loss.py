"""An actor whose process is lost goes back to its last snapshot, and says so."""

import pytest

from tests.e2e.harness.templates import counter, with_memory_limit
from tests.e2e.harness.waiting import consistently, eventually


def ahead_of_its_snapshot(tenant, **spec):
    """An actor at count 5, whose snapshot is at 3."""
    alice = tenant.pool(with_memory_limit(counter(tenant.name), "128Mi")).actor(**spec)
    alice.count_to(3)
    alice.pause()
    alice.resume()
    assert [alice.increment(), alice.increment()] == [4, 5]
    return alice


def signal_container(tenant, worker, signal):
    [container] = worker.status["containerStatuses"]
    kill = 'ctr --namespace k8s.io tasks kill --signal "$1" "$2"'
    container_id = container["containerID"].partition("://")[2]
    tenant.cluster.shell(worker["spec"]["nodeName"], kill, signal, container_id)


def its_worker_is_force_deleted(actor):
    actor.tenant.kubectl("delete", "pod", actor.worker, "--force", "--grace-period=0")


def it_exits(actor):
    actor.request("POST", "/exit")


def it_runs_out_of_memory(actor):
    actor.request("POST", "/grow")


def its_whole_container_is_killed(actor):
    """This is what running out of memory does on cgroup v2."""
    signal_container(actor.tenant, actor.tenant.get("pods", actor.worker), "KILL")


@pytest.mark.parametrize(
    "lose", [its_worker_is_force_deleted, it_exits, it_runs_out_of_memory, its_whole_container_is_killed]
)
def test_an_actor_rolls_back_and_says_so_when(tenant, lose):
    alice = ahead_of_its_snapshot(tenant)
    snapshot = alice.status["snapshot"]

    lose(alice)

    assert snapshot in alice.wait_for_rollback().message("RolledBack")
    assert tenant.processes() == {alice.node: 1}
    assert alice.increment() == 4
    alice.pause()
    alice.wait_for("RolledBack", False)


def test_hold_keeps_a_lost_actor_stopped_until_retry_is_changed(tenant):
    alice = ahead_of_its_snapshot(tenant, onWorkerLoss="Hold")

    it_exits(alice)

    held = alice.wait_until("Lost", lambda actor: actor.status["phase"] == "Lost")
    assert held.reason("Ready") == "WorkerLost" and not held.holds("RolledBack")
    assert "spec.retry" in held.message("Ready") and "7" in held.message("Ready").partition("Cause:")[2]
    consistently(
        "it to stay stopped", lambda: alice.status["phase"] == "Lost" and not tenant.processes(), seconds=1
    )

    alice.patch(retry=1)

    alice.wait_for_rollback()
    assert alice.increment() == 4


def test_an_empty_worker_that_misses_its_sigterm_does_not_wait_out_its_grace(tenant):
    pool = tenant.pool(counter(tenant.name), workers=1, wait=False)
    [worker] = eventually("a worker to run", pool.workers, lambda found: found and found[0].holds("Ready"))

    signal_container(tenant, worker, "STOP")
    try:
        pool.scale(0)
        eventually("its pod to go", lambda: tenant.list("pods"), lambda pods: not pods)
    finally:
        signal_container(tenant, worker, "CONT")
