"""Files outlive the process: restarts, the policy Restart, and checkpoints at an interval."""

import pytest

from tests.sim.harness.api_server import SNAPSHOT
from tests.sim.harness.drains import Drain
from tests.sim.harness.stage import SLOW_TO_COPY, STORE, Stage
from tests.sim.harness.user import HOME

EVERY_MINUTE = {"checkpointEvery": "1m"}


def process_of(stage, name="alice"):
    [process] = stage.model.running[stage.actor(name).uid]
    return process


def crash(stage, name="alice"):
    process = process_of(stage, name)
    process.machine.agent.runs.exit(process.machine.disk.runs[HOME, process.command.id])
    return process


def until_another_runs(stage, old, within=120):
    running = stage.model.running[old.actor_uid]
    stage.until(lambda: running and running != [old] and stage.actor("alice").holds("Ready"), within)
    return running[0]


def snapshots(stage):
    return sorted(snapshot.name.rpartition("-")[2] for snapshot in stage.api.all(SNAPSHOT))


def test_a_restart_starts_the_present_template_on_the_newest_files():
    stage = Stage().open("alice", replicas=2)
    old = process_of(stage)
    stage.user.change_container(stage.pool(), image="app:2")
    stage.run(30)
    stage.user.restart(stage.actor("alice"))
    new = until_another_runs(stage, old)
    assert (new.container.image, new.restored, new.files.history) == (stage.pull("app:2"), None, old.history)
    assert stage.actor("alice").reason("RolledBack") == "Restarted"
    stage.pause("alice")
    stage.converge()
    assert (snapshots(stage), stage.actor("alice").holds("RolledBack")) == (["2"], False)
    stage.resume("alice")
    assert stage.lives("alice") == 2


def test_a_paused_actor_stays_paused_and_then_starts_afresh_once():
    stage = Stage().open("alice", replicas=1)
    old = process_of(stage)
    stage.pause("alice")
    stage.user.restart(stage.actor("alice"))
    stage.converge()
    assert (stage.actor("alice").phase, stage.actor("alice").reason("RolledBack")) == ("Paused", "Restarted")
    stage.resume("alice")
    assert (stage.lives("alice"), process_of(stage).files.history) == (1, old.history)


def test_a_restart_is_the_way_out_of_no_compatible_worker():
    stage = Stage(nodes=0)
    rich = stage.add_machine(features="avx sse")
    stage.open("alice", replicas=1).pause("alice", protected=False)
    stage.add_machine(features="sse")
    drain = Drain(rich)
    stage.until(lambda: drain.done)
    stage.want("alice", "Running")
    stage.until_shown("alice", "NoCompatibleWorker")
    assert "change spec.restart" in stage.actor("alice").message()
    stage.user.restart(stage.actor("alice"))
    stage.until_shown("alice", "Running")
    assert process_of(stage).files


def test_a_restart_is_the_way_out_of_restore_failed():
    stage = Stage().open("alice", replicas=1)
    stage.pause("alice")
    stage.faults.rates = {"launch fails": 1}
    stage.want("alice", "Running")
    stage.until(lambda: stage.actor("alice").phase == "Failed")
    assert "change spec.restart" in stage.actor("alice").message()
    stage.faults.rates = {}
    stage.user.restart(stage.actor("alice"))
    stage.until_shown("alice", "Running")
    assert (stage.lives("alice"), bool(process_of(stage).files)) == (1, True)


def test_a_fork_that_is_applied_with_a_number_in_restart_keeps_its_memory():
    stage = Stage().open("alice", replicas=2)
    stage.user.apply_snapshot("golden", actor="alice")
    stage.start("fork", fromSnapshot="golden", restart=3)
    assert stage.lives("fork") == 2


def test_under_restart_each_crash_keeps_the_files_and_waits_longer():
    stage = Stage().open(replicas=1)
    stage.start("alice", onWorkerLoss="Restart")
    waits = []
    for _ in range(9):
        old, began = crash(stage), stage.now
        assert until_another_runs(stage, old).files.history == old.history
        waits.append(stage.now - began)
    assert waits[-1] > 5 * waits[0]
    assert "starts afresh on the files of snapshot" in stage.actor("alice").message("RolledBack")
    stage.converge()
    assert snapshots(stage) == ["9r"]


def test_under_hold_the_files_wait_for_a_restart():
    stage = Stage().open(replicas=1)
    stage.start("alice", onWorkerLoss="Hold")
    old = crash(stage)
    stage.run(900)
    assert not old.machine.disk.runs[HOME, old.command.id].report.has_files  # they count against the cap now
    stage.user.restart(stage.actor("alice"))
    assert until_another_runs(stage, old).files.history == old.history


@pytest.mark.parametrize("way_on", ["room", "retry", "drain"])
def test_a_restart_on_a_full_disk_waits_and_says_so(way_on):
    stage = Stage().open("alice", replicas=2)
    old = process_of(stage)
    old.machine.fill_disk()
    stage.user.restart(stage.actor("alice"))
    stage.run(900)
    assert stage.actor("alice").reason() == "SavingFiles"
    assert "change spec.retry" in stage.actor("alice").message()
    if way_on == "room":
        old.machine.fill_disk(False)
    elif way_on == "retry":
        stage.user.retry(stage.actor("alice"))
    else:
        Drain(old.machine)
    assert bool(until_another_runs(stage, old).files) == (way_on == "room")
    assert ("with no files" in stage.actor("alice").message("RolledBack")) == (way_on != "room")


def test_the_files_of_an_actor_that_cannot_be_paused_outlive_a_drain_and_later_pauses():
    stage = Stage().open("alice", replicas=2)
    old = process_of(stage)
    old.machine.fails_checkpoints = True
    drain = Drain(old.machine)
    stage.until(lambda: drain.done, 900)
    until_another_runs(stage, old)
    stage.pause("alice")
    stage.converge()
    assert snapshots(stage) == ["1u", "2"]
    kept = next(each for each in stage.api.all(SNAPSHOT) if each.name.endswith("u"))
    stage.start("rescued", fromSnapshot=kept.name)
    assert process_of(stage, "rescued").files.history == old.history


def test_on_a_node_that_is_terminating_they_are_saved_while_the_actor_runs():
    stage = Stage().open(replicas=2)
    stage.start("alice", onWorkerLoss="Restart")
    old = process_of(stage)
    old.machine.fails_checkpoints = True
    old.machine.taint("aws-node-termination-handler/spot-itn")
    stage.run(60)
    assert not old.ended
    old.machine.destroy()
    old.machine.delete_node()
    assert until_another_runs(stage, old, 300).files.history == old.history


@pytest.mark.parametrize("store", [None, "works", "refuses"])
def test_checkpoints_are_taken_at_the_interval_and_do_not_pile_up(store):
    stage = Stage().open("alice", durability=EVERY_MINUTE | ({"objectStore": STORE} if store else {}))
    seen = set()
    for second in range(600):
        if second == 200 and store == "refuses":
            stage.store.refuses.add("PUT")
        stage.run(1)
        seen.update(snapshots(stage))
        assert len(snapshots(stage)) <= (3 if store == "refuses" else 2)
    assert len(seen) == 10
    stage.pause("alice", protected=store != "refuses")
    stage.store.refuses.clear()
    stage.converge()
    assert snapshots(stage) == ["1"]


def test_a_checkpoint_that_is_slow_to_copy_is_not_replaced_before_it_is_safe():
    stage = Stage(snapshot_bytes=3 * SLOW_TO_COPY).open("alice", durability={"checkpointEvery": "20s"})
    stage.until(lambda: any(each.holds("Protected") for each in stage.api.all(SNAPSHOT)), 200)


def test_a_checkpoint_that_fails_is_tried_only_once_in_an_interval():
    stage = Stage().open("alice", durability={"checkpointEvery": "10m"})
    process_of(stage).machine.fails_checkpoints = True
    stage.run(1800)
    assert 2 <= len(stage.calls_of("CheckpointRun")) <= 3


def test_a_restart_waits_for_an_old_agent_to_be_upgraded():
    stage = Stage(nodes=0)
    machine = stage.add_machine()
    upgraded, machine.processor = machine.processor, machine.processor.but(snapshot_format=None)
    old = process_of(stage.open("alice", replicas=1))
    stage.user.restart(stage.actor("alice"))
    stage.run(60)
    assert not old.ended
    machine.processor = upgraded
    machine.kubelet.kill(machine.agent.container)
    assert until_another_runs(stage, old).files.history == old.history


def test_the_checkpoints_of_a_pools_actors_are_spread():
    stage = Stage().open(
        *(f"a{n}" for n in range(12)), replicas=2, actorsPerWorker=6, durability=EVERY_MINUTE
    )
    stage.run(120)
    moments = {int(name.partition("c")[2]) % 60 // 15 for name in snapshots(stage)}
    assert len(moments) >= 3


def test_a_lost_node_costs_at_most_an_interval_and_the_status_gives_the_age():
    stage = Stage().open("alice", replicas=2, durability=EVERY_MINUTE)
    stage.run(200)
    stage.until(lambda: len(snapshots(stage)) == 1 and stage.api.all(SNAPSHOT)[0].holds("Protected"))
    old = process_of(stage)
    old.machine.destroy()
    old.machine.abandon()
    assert until_another_runs(stage, old).restored.history == old.history[:-1]
    assert "seconds old" in stage.actor("alice").message("RolledBack")


def test_a_rollback_takes_a_users_snapshot_but_none_of_a_history_that_was_left():
    stage = Stage().open("alice", replicas=2)
    stage.user.apply_snapshot("mine", actor="alice")
    stage.settle()
    until_another_runs(stage, crash(stage))
    assert stage.actor("alice").status["snapshot"] == "mine"

    stage.user.apply_snapshot("no-memory", actor="alice", filesOnly=True)
    stage.settle()
    until_another_runs(stage, crash(stage))
    assert (stage.actor("alice").status["snapshot"], bool(process_of(stage).restored)) == ("mine", True)

    stage.pause("alice")
    paused = stage.snapshot("alice").name
    stage.resume("alice")
    until_another_runs(stage, crash(stage))
    assert stage.actor("alice").status["snapshot"] == paused


def test_an_actor_whose_checkpoint_was_forced_away_can_go_back_further():
    stage = Stage().open("alice", replicas=1)
    stage.pause("alice")
    paused = stage.snapshot("alice").name
    stage.resume("alice")
    stage.user.apply_snapshot("mine", actor="alice")
    stage.settle()
    until_another_runs(stage, crash(stage))
    stage.tenant.delete_by_force(stage.snapshot("alice"))
    stage.run(5)
    crash(stage)
    stage.until_shown("alice", "SnapshotLost")
    stage.user.retry(stage.actor("alice"))
    stage.until_shown("alice", "Running")
    assert stage.actor("alice").status["snapshot"] == paused
