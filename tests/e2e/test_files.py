"""Files outlive the process: restarts, checkpoints at an interval, and a pause that cannot be made."""

import re

from tests.e2e.harness.resources import Snapshot
from tests.e2e.harness.templates import NODE_IMAGE, counter, pod, with_memory_limit
from tests.e2e.harness.waiting import eventually
from tests.e2e.test_worker_loss import it_exits, it_runs_out_of_memory, its_whole_container_is_killed

SHOW_NOTE = """
require('http').createServer((_, answer) => answer.end('node read ' + require('fs').readFileSync('/tmp/note')))
    .listen(8080)"""


def wait_for_run(actor, number):
    return actor.wait_until(
        f"run {number}", lambda state: state.status["runs"] >= number and state.holds("Ready")
    )


def test_under_restart_it_starts_afresh_on_its_newest_files_however_it_ends(tenant):
    alice = tenant.pool(with_memory_limit(counter(), "128Mi")).actor(onWorkerLoss="Restart")
    for run, lose in enumerate((it_exits, it_runs_out_of_memory, its_whole_container_is_killed), 2):
        alice.count_to(2)
        alice.request("POST", "/note", lose.__name__)
        lose(alice)
        assert wait_for_run(alice, run).reason("RolledBack") == "Restarted"
        assert alice.request("GET", "/note") == lose.__name__
    eventually("one snapshot", lambda: tenant.list("snapshots"), lambda found: len(found) == 1)


def test_a_restart_starts_another_image_on_the_files_of_a_running_or_paused_actor(tenant):
    pool = tenant.pool()
    running, paused = pool.actor("running"), pool.actor("paused")
    for actor in (running, paused):
        actor.request("POST", "/note", actor.name)
    paused.pause()
    pool.patch(template={"spec": pod(NODE_IMAGE, "node", "-e", SHOW_NOTE)})

    running.patch(restart=1)
    paused.patch(restart=1, state="Running")

    for actor in (running, paused):
        assert actor.wait_for("Ready").reason("RolledBack") == "Restarted"
        assert actor.request("GET", "/") == f"node read {actor.name}"


def test_a_lost_process_goes_back_to_its_last_checkpoint(tenant):
    alice = tenant.pool(copies=2, durability={"checkpointEvery": "10s"}).actor()
    alice.count_to(3)
    earlier = {snapshot.name for snapshot in tenant.list("snapshots")}

    def later_ones():
        return [
            each for each in tenant.list("snapshots") if each.name not in earlier and each.holds("Protected")
        ]

    eventually("a checkpoint", later_ones)
    it_exits(alice)

    assert re.search(r"which was \d+ seconds? old", alice.wait_for_rollback().message("RolledBack"))
    assert alice.increment() == 4


def test_the_files_of_an_actor_that_cannot_be_paused_outlive_its_workers_eviction(tenant):
    pool = tenant.pool(counter() | {"terminationGracePeriodSeconds": 3})
    alice = pool.actor()
    alice.request("POST", "/note", "unsaved")
    alice.request("POST", "/cork")

    tenant.evict(alice.worker)

    alice.wait_for_rollback()
    [kept] = tenant.list("snapshots")
    Snapshot(tenant, kept.name).wait_for("Protected")
    assert pool.actor("rescued", fromSnapshot=kept.name).request("GET", "/note") == "unsaved"
