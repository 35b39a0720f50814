"""Disk space is part of placement, and a full disk loses nothing while another node has room."""

import pytest

from tests.sim.harness.api_server import POD, SNAPSHOT
from tests.sim.harness.drains import STYLES, Drain
from tests.sim.harness.faults import Fate
from tests.sim.harness.stage import ONE_COPY, SLOW_TO_COPY, Stage


def others(stage, machine):
    return [other for other in stage.machines.values() if other is not machine]


def test_no_actor_is_placed_on_a_full_disk():
    stage = Stage().open(replicas=3)
    stage.machines["node1"].fill_disk()
    stage.run(1)
    stage.start("alice", "bob")
    stage.user.apply_actor("carol")
    stage.until_shown("carol", "NoCapacity")
    assert "disk of node node1" in stage.actor("carol").message()
    assert stage.pool().reason() == "DiskFull"
    stage.machines["node1"].fill_disk(False)
    stage.until_shown("carol", "Running", 5)


def test_an_actor_that_is_too_large_for_the_free_worker_does_not_hold_up_a_small_one():
    stage = Stage(snapshot_bytes=SLOW_TO_COPY).open("alice", replicas=1)
    machine = stage.machine_of("alice")
    stage.pause("alice")
    machine.leave_room(SLOW_TO_COPY // 2)
    stage.run(1)
    stage.want("alice", "Running")
    stage.until_shown("alice", "NoCapacity")
    assert "2.0 GiB of disk" in stage.actor("alice").message()
    stage.start("bob")


def test_a_resume_may_pass_the_watermark():
    stage = Stage().away_from_its_worker()
    stage.machines["node2"].leave_room(10**9)
    stage.resume("alice")
    assert (stage.machine_of("alice").name, stage.lives("alice")) == ("node2", 2)


@pytest.mark.parametrize("style", STYLES)
def test_an_actor_on_a_disk_that_has_filled_moves_whole(style):
    stage = Stage().open("alice", replicas=2)
    machine = stage.machine_of("alice")
    machine.fill_disk()
    drain = Drain(machine, style)
    stage.until(lambda: drain.done)
    stage.converge()
    assert (stage.lives("alice"), stage.actor("alice").holds("RolledBack")) == (2, False)


def test_a_pause_goes_to_a_node_without_workers_that_is_past_its_watermark():
    stage = Stage().open("alice", replicas=1)
    machine = stage.machine_of("alice")
    machine.fill_disk()
    for other in others(stage, machine):
        other.leave_room(10**9)
    stage.pause("alice", protected=False)
    assert len(stage.holders("alice")) == 1
    assert stage.holders("alice") <= stage.guarded() - {machine.name}
    assert "CheckpointFailed" not in [event.reason for event in stage.events]


@pytest.mark.parametrize("room", [0, SLOW_TO_COPY // 2])
def test_with_no_room_anywhere_the_actor_runs_on_and_the_status_says_why(room):
    stage = Stage(snapshot_bytes=SLOW_TO_COPY).open("alice", replicas=1)
    machine = stage.machine_of("alice")
    machine.fill_disk()
    for other in others(stage, machine):
        other.leave_room(room)
    stage.want("alice", "Paused")
    stage.until(lambda: stage.actor("alice").reason("Paused") == "CheckpointFailed", 10)
    stage.until(lambda: stage.actor("alice").holds("Ready") and not stage.api.all(SNAPSHOT), 4)
    assert "full" in stage.actor("alice").message("Paused")
    stage.run(3600)
    assert len(stage.calls_of("PauseRun")) < 40
    others(stage, machine)[0].leave_room(None)
    stage.until_shown("alice", "Paused", 400)


def in_mid_handover():
    stage = Stage(snapshot_bytes=SLOW_TO_COPY).open("alice", replicas=3, durability=ONE_COPY)
    machine = stage.machine_of("alice")
    machine.fill_disk()
    stage.want("alice", "Paused")
    stage.until(lambda: stage.calls_of("FetchCopy"))
    return stage, machine


@pytest.mark.parametrize("victim", ["source", "target", "operator"])
def test_a_crash_in_a_handover_loses_nothing(victim):
    stage, source = in_mid_handover()
    machine = source if victim == "source" else stage.machines[stage.calls_of("FetchCopy")[0].key[0]]
    stage.run(5)
    stage.leader.crash() if victim == "operator" else machine.kubelet.kill(machine.agent.container)
    stage.until_shown("alice", "Paused", 300)
    stage.resume("alice")
    source.fill_disk(False)
    stage.converge()
    assert not stage.actor("alice").holds("RolledBack")


def test_a_node_that_is_lost_after_its_handover_reached_a_disk_rolls_back_no_further():
    stage, source = in_mid_handover()

    def lose_the_node():
        stage.clock.after(0, source.destroy)
        return Fate.LOST

    stage.at_next(lambda call: call.verb == "FinishHandover", lose_the_node)
    stage.until(lambda: source.destroyed)
    source.abandon()
    stage.until(lambda: stage.actor("alice").holds("RolledBack"))
    stage.resume("alice")
    assert stage.lives("alice") == 2


def test_a_copy_that_keeps_failing_does_not_bounce_its_actor():
    stage = Stage(nodes=4).away_from_its_worker()
    stage.scale(4)
    for machine in others(stage, stage.machines["node1"]):
        machine.disk.fails_writes = True
        machine.trouble("failing", True)
    stage.want("alice", "Running")
    stage.run(3600)
    assert stage.actor("alice").status["runs"] < 20


def test_a_second_copy_that_keeps_failing_is_tried_ever_less_often():
    stage = Stage(nodes=4).open("alice", replicas=1)
    for machine in others(stage, stage.machine_of("alice")):
        machine.disk.fails_writes = True
    stage.pause("alice", protected=False)
    stage.run(3600)
    assert len(stage.calls_of("FetchCopy")) < 120


def test_a_handover_does_not_end_on_a_node_that_a_drain_has_let_go():
    stage, source = in_mid_handover()
    drain = Drain(stage.machines[stage.calls_of("FetchCopy")[0].key[0]], keep=True)
    stage.until(lambda: drain.done, 10)
    stage.until_shown("alice", "Paused")
    drain.machine.destroy()
    stage.resume("alice")
    assert not stage.actor("alice").holds("RolledBack")
    assert stage.machine_of("alice") not in (source, drain.machine)


def test_a_handover_whose_copy_keeps_failing_lets_its_actor_run_on():
    stage = Stage().open("alice", replicas=1)
    machine = stage.machine_of("alice")
    machine.fill_disk()
    for other in others(stage, machine):
        other.disk.fails_writes = True
    stage.want("alice", "Paused")
    stage.until(lambda: stage.actor("alice").reason("Paused") == "CheckpointFailed", 60)
    stage.until(lambda: stage.actor("alice").holds("Ready"), 4)


def test_a_node_that_has_the_snapshot_needs_room_only_for_the_next_pause():
    stage = Stage(snapshot_bytes=SLOW_TO_COPY).open("alice", replicas=1)
    machine = stage.machine_of("alice")
    stage.pause("alice")
    machine.leave_room(1.3 * SLOW_TO_COPY)
    stage.run(1)
    stage.resume("alice")
    assert stage.machine_of("alice") is machine


def test_a_handover_ends_at_once_when_the_other_disks_prove_full_too():
    stage = Stage().open("alice", replicas=1)
    machine = stage.machine_of("alice")
    machine.fill_disk()

    def fill_the_others():
        for other in others(stage, machine):
            other.fill_disk()

    stage.at_next(lambda call: call.verb == "FetchCopy", fill_the_others)
    stage.want("alice", "Paused")
    stage.until(lambda: stage.actor("alice").reason("Paused") == "CheckpointFailed", 10)


def test_the_target_of_a_handover_keeps_its_guard_while_the_copy_is_on_its_way():
    stage, _ = in_mid_handover()
    target = stage.calls_of("FetchCopy")[0].key[0]
    for worker in stage.workers(target):
        stage.at_next(lambda call: call.verb == "create" and call.key[0] == POD, lambda: Fate.LOST)
        stage.api.remove(worker)
    stage.run(4)
    assert not stage.workers(target) and target in stage.guarded()
