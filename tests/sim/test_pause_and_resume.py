"""Pause, resume and loss: what the operator decides, and what it says."""

import pytest

from tests.sim.harness.api_server import SNAPSHOT
from tests.sim.harness.controllers import OUT_OF_SERVICE
from tests.sim.harness.drains import Drain
from tests.sim.harness.faults import Fate
from tests.sim.harness.stage import ONE_COPY, SLOW_TO_COPY, Stage, reserves
from unpin.core.actor.endings import MOST_LAUNCH_FAILURES

WRITES = ("create", "status", "patch", "delete")


def test_a_pause_and_resume_with_two_copies_takes_at_most_14_writes():
    stage = Stage().open("alice", replicas=3)
    for _ in range(3):  # from the second on, the previous snapshot is retired too
        stage.run(30)
        stage.calls.clear()
        stage.pause("alice")
        stage.run(5)
        assert len(stage.holders("alice")) == 2
        stage.resume("alice")
        stage.run(30)
        writes = [(call.verb, call.key[0]) for call in stage.calls if call.verb in WRITES]
        assert len(writes) <= 14, writes


def test_a_pause_is_recorded_on_its_true_node_though_the_worker_has_just_vanished():
    stage = Stage().open("alice", replicas=1, durability=ONE_COPY)
    worker = stage.worker_of("alice")
    stage.at_next(
        lambda call: (call.verb, call.key[0]) == ("create", SNAPSHOT),
        lambda: stage.api.remove(worker, grace=0),
    )
    stage.pause("alice")
    assert (stage.holders("alice"), stage.actor("alice").holds("RolledBack")) == ({worker.node}, False)
    stage.resume("alice")
    assert stage.lives("alice") == 2


def test_a_busy_node_a_missing_node_and_a_full_pool_give_three_reasons():
    busy, missing, full = (Stage(SLOW_TO_COPY).eagerly().away_from_its_worker() for _ in range(3))
    missing.machines["node1"].power_off()
    full.start("carol")
    for stage in (busy, missing, full):
        stage.run(30)
        stage.want("alice", "Running")
        stage.run(5)
    reasons = [stage.actor("alice").reason() for stage in (busy, missing, full)]
    assert reasons == ["SnapshotMigrating", "SnapshotUnavailable", "NoCapacity"]


def test_the_previous_snapshot_stays_current_if_the_worker_dies_in_mid_checkpoint():
    stage = Stage().open("alice", replicas=1)
    stage.pause("alice")
    previous = stage.snapshot("alice").name
    stage.resume("alice")
    stage.pause_seconds, machine, worker = 5, stage.machine_of("alice"), stage.worker_of("alice")
    stage.want("alice", "Paused")
    stage.run(2)
    machine.kubelet.kill(machine.kubelet.containers[worker.uid])
    stage.converge()
    with_memory = [each.name for each in stage.api.all(SNAPSHOT) if not each.spec.get("filesOnly")]
    assert with_memory == [previous]
    alice = stage.actor("alice")
    assert (alice.phase, alice.status["snapshot"], alice.holds("RolledBack")) == ("Paused", previous, True)


def test_a_restore_that_always_fails_gives_up_frees_the_worker_and_keeps_the_snapshot():
    stage = Stage().open("alice", replicas=2)
    stage.pause("alice")
    stage.calls.clear()
    stage.faults.rates["launch fails"] = 1
    stage.want("alice", "Running")
    stage.settle()
    alice = stage.actor("alice")
    assert (alice.phase, alice.reason()) == ("Failed", "RestoreFailed")
    assert len(stage.calls_of("StartRun")) == MOST_LAUNCH_FAILURES
    assert (stage.pool().status["freeSlots"], stage.snapshot("alice").holds("Protected")) == (2, True)
    stage.api.remove(alice)
    stage.converge()
    assert not any(machine.disk.copies for machine in stage.machines.values())


@pytest.mark.parametrize("tag_moves", [False, True])  # then a worker is made for it, and does not fit either
def test_an_actor_resumes_only_on_a_processor_with_all_its_features(tag_moves):
    stage = Stage(nodes=0)
    rich = stage.add_machine(features="avx sse", room=1)
    stage.open("alice", replicas=1).pause("alice", protected=False)
    stage.start("bob")
    stage.add_machine(features="sse")
    stage.tags = {"app:1": "moved"} if tag_moves else {}
    stage.scale(2)
    stage.want("alice", "Running")
    stage.settle()
    assert (stage.actor("alice").reason(), stage.pool().status["freeSlots"]) == ("NoCompatibleWorker", 1)
    assert (
        "A worker's processor lacks the CPU features avx:"
        in stage.actor("alice").conditions["Ready"]["message"]
    )
    stage.pause("bob")
    stage.until_shown("alice", "Running")
    assert stage.machine_of("alice") is rich


def test_during_an_upgrade_a_new_snapshot_goes_to_no_agent_that_cannot_read_it():
    stage = Stage(nodes=0)
    upgraded = stage.add_machine(room=1)
    stage.open("alice", replicas=1).pause("alice", protected=False)
    stage.start("bob")
    old = stage.add_machine()
    old.processor = old.processor.but(snapshot_format=None)
    stage.scale(2)
    stage.want("alice", "Running")
    stage.settle()
    assert "agent must be upgraded" in stage.actor("alice").message()
    stage.pause("bob")
    stage.until_shown("alice", "Running")
    assert stage.machine_of("alice") is upgraded


def test_a_restart_waits_for_an_agent_that_can_read_its_files():
    stage = Stage(nodes=0)
    upgraded = stage.add_machine(room=1)
    upgraded.processor = upgraded.processor.but(snapshot_format=9)
    stage.open("alice", replicas=1).pause("alice", protected=False)
    stage.start("bob")
    stage.add_machine()
    stage.scale(2)
    stage.user.restart(stage.actor("alice"))
    stage.want("alice", "Running")
    stage.settle()
    assert "must be upgraded before it can read" in stage.actor("alice").message()
    stage.pause("bob")
    stage.until_shown("alice", "Running")
    assert stage.machine_of("alice") is upgraded


def test_an_actor_waits_for_its_own_pool_though_another_is_free():
    stage = Stage().open("alice", replicas=1).open(name="other", replicas=1)
    stage.user.apply_actor("bob")
    stage.converge()
    assert (stage.shown["bob"], stage.pool("other").status["freeSlots"]) == (["NoCapacity"], 1)
    stage.pause("alice")
    stage.until_shown("bob", "Running")
    assert stage.worker_of("bob").owner == stage.pool().uid


@pytest.mark.parametrize(("grace", "reason"), [(None, "Pausing"), (0, "WorkerLost")])
def test_ready_turns_false_as_soon_as_the_worker_is_deleted(grace, reason):
    stage = Stage().open("alice", replicas=1)
    stage.api.remove(stage.worker_of("alice"), grace)
    stage.until_shown("alice", reason, within=0.1)
    assert not stage.actor("alice").holds("Ready")


def test_an_actor_is_placed_anew_if_its_node_is_cordoned_before_the_restore():
    stage = Stage(SLOW_TO_COPY).away_from_its_worker()
    stage.at_next(reserves("alice"), stage.machines["node2"].cordon)
    stage.want("alice", "Running")
    stage.until_shown("alice", "NoCapacity")
    stage.scale(3)
    stage.until_shown("alice", "Running")
    assert (stage.machine_of("alice").name, stage.lives("alice")) == ("node3", 2)
    assert "node2" not in [call.key[0] for call in stage.calls_of("StartRun")]


def exited(on_loss):
    stage = Stage().open(replicas=1)
    stage.start("alice", onWorkerLoss=on_loss)
    stage.pause("alice")
    stage.resume("alice")
    machine = stage.machine_of("alice")
    machine.agent.runs.exit(*machine.agent.runs.live())
    stage.settle()
    return stage


def test_an_actor_that_exits_rolls_back_and_says_so_until_its_next_pause():
    stage = exited("RollBack")
    assert (stage.lives("alice"), stage.actor("alice").holds("RolledBack")) == (2, True)
    stage.pause("alice")
    assert not stage.actor("alice").holds("RolledBack")


def test_an_actor_that_exits_under_hold_waits_for_a_person():
    stage = exited("Hold")
    alice = stage.actor("alice")
    assert (alice.phase, alice.reason(), stage.pool().status["freeSlots"]) == ("Lost", "WorkerLost", 1)
    stage.user.retry(alice)
    stage.until_shown("alice", "Running")
    assert (stage.lives("alice"), stage.actor("alice").holds("RolledBack")) == (2, True)


def test_an_actor_on_a_silent_node_starts_again_only_once_the_node_is_gone():
    stage = Stage().open("alice", replicas=2)
    machine = stage.machine_of("alice")
    machine.cut_link()
    stage.run(1200)
    assert (stage.actor("alice").reason(), len(stage.calls_of("StartRun"))) == ("WorkerUnreachable", 1)
    machine.power_off()
    machine.taint(OUT_OF_SERVICE)
    stage.until_shown("alice", "Running")
    assert stage.actor("alice").holds("RolledBack")


def test_waiting_actors_are_served_in_the_order_that_they_came_with_a_snapshot_or_not():
    stage = Stage().open(replicas=1)
    for name in ("dan", "bob"):
        stage.start(name)
        stage.pause(name)
    stage.start("first")
    queue = ["eve", "dan", "carol", "bob", "alice"]
    for name in queue:
        stage.want(name, "Running") if stage.actor(name) else stage.user.apply_actor(name)
        stage.until_shown(name, "NoCapacity")
    for running, next_up in zip(["first", *queue], queue, strict=False):
        stage.pause(running)
        stage.until_shown(next_up, "Running", within=10)


def test_an_actor_in_constant_demand_takes_turns_with_one_that_has_never_run():
    stage = Stage(gateways=1).open(replicas=1)
    [gateway] = stage.gateways.values()
    busy, fresh = (stage.user.apply_actor(name, state="Auto") for name in ("busy", "fresh"))
    requests = []

    def keep_busy(seconds):
        for _ in range(seconds * 5):
            requests.append(gateway.request(busy, 0.3))
            stage.run(0.2)

    keep_busy(5)
    turn = gateway.request(fresh)
    keep_busy(10)
    assert turn.answered
    stage.converge()
    assert all(request.answered for request in requests)


@pytest.mark.parametrize("fate", [Fate.CRASH_BEFORE, Fate.CRASH_AFTER, Fate.ANSWER_LOST])
def test_nothing_is_lost_at_whichever_side_effect_of_a_move_a_fault_strikes(fate):
    def move(strike_at):
        stage = Stage(nodes=2, replicas=2).open("alice", replicas=2, durability=ONE_COPY)
        stage.calls.clear()
        stage.at_next(lambda _: len(stage.effects()) == strike_at, lambda: fate)
        drain = Drain(stage.machine_of("alice"))
        stage.until(lambda: drain.done and stage.actor("alice").holds("Ready"))
        assert (stage.lives("alice"), stage.actor("alice").holds("RolledBack")) == (2, False)
        return len(stage.effects())

    effects = move(strike_at=None)
    assert effects > 20
    for number in range(1, effects + 1):
        move(number)


def test_a_node_that_is_deleted_a_second_time_is_given_its_whole_time_again():
    stage = Stage().open("alice", replicas=2)
    machine = stage.machine_of("alice")
    machine.agent_start_seconds = 3600
    machine.kubelet.kill(machine.agent.container)
    machine.delete_node()
    stage.run(5)
    machine.register()
    stage.run(200)
    machine.delete_node()
    assert not stage.run(70, until=lambda: len(stage.calls_of("StartRun")) > 1)
    stage.until_shown("alice", "Running")
