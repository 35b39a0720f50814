"""How many workers a pool has, and which of them go."""

import pytest

from tests.sim.harness.api_server import POD
from tests.sim.harness.faults import Fate
from tests.sim.harness.stage import ONE_COPY, Stage


def next_to_go(stage):
    before = {pod.name: pod for pod in stage.workers()}
    stage.scale(len(before) - 1)
    stage.until(lambda: len(stage.workers()) < len(before))
    [name] = before.keys() - {pod.name for pod in stage.workers()}
    return before[name]


def test_a_worker_that_is_not_ready_goes_first_then_an_idle_one_then_a_busy_one():
    stage = Stage().open("alice", replicas=2)
    stage.machines["node3"].start_seconds = 500
    stage.scale(3)
    stage.run(10)
    busy = stage.worker_of("alice")
    assert not next_to_go(stage).holds("Ready")
    assert next_to_go(stage).name != busy.name
    assert next_to_go(stage).name == busy.name
    stage.converge()
    assert stage.actor("alice").reason() == "NoCapacity"
    stage.scale(1)
    stage.until_shown("alice", "Running")
    assert stage.lives("alice") == 2


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize("sizes", [(3, 1, 2), (2, 3, 1)])
def test_the_worker_with_the_fewest_bytes_to_move_goes_first(sizes, busy):
    names = ("alice", "bob", "carol")
    stage = Stage().open(*names, replicas=3, durability=ONE_COPY)
    nodes = {size: stage.machine_of(name).name for name, size in zip(names, sizes, strict=True)}
    for name, size in zip(names, sizes, strict=True):
        stage.snapshot_bytes = size * 10**7
        stage.pause(name)
    for name in names if busy else ():
        stage.resume(name)
    assert next_to_go(stage).node == nodes[1]


def test_a_scale_down_empties_one_node_before_the_next():
    stage = Stage().open(replicas=8)
    assert [next_to_go(stage).node for _ in range(5)] == ["node3"] * 2 + ["node1"] * 3
    stage.converge()
    assert stage.guarded() == {"node2"}


def test_a_pool_grows_at_once_on_a_burst_and_shrinks_after_a_quiet_window_idle_workers_first():
    stage = Stage().open("stays", autoscaling={"maxReplicas": 10, "spareSlots": 1, "scaleDownAfter": "2m"})
    burst = [f"actor{number}" for number in range(6)]
    for name in burst:
        stage.user.apply_actor(name)
    stage.until(lambda: len(stage.workers()) == 8, within=1)
    stage.until(lambda: all(stage.actor(name).holds("Ready") for name in burst))
    for name in burst:
        stage.want(name, "Paused")
    assert not stage.run(119, until=lambda: len(stage.workers()) != 8)
    stage.converge()
    assert (len(stage.workers()), stage.lives("stays"), stage.workers_made()) == (2, 1, 8)


def test_the_status_counts_100_waiting_actors_by_cause():
    stage = Stage().open(replicas=0)
    for machine in stage.machines.values():
        machine.start_seconds = 60
    stage.scale(5)
    for number in range(100):
        stage.user.apply_actor(f"actor{number}", fromSnapshot="missing" if number < 10 else None)
    stage.run(30)
    assert stage.pool().status["waitingActors"] == 100
    assert stage.pool().status["waitingByReason"] == {"WorkersStarting": 90, "SnapshotUnavailable": 10}
    stage.run(60)
    assert stage.pool().status["waitingByReason"] == {"NoCapacity": 85, "SnapshotUnavailable": 10}


def test_the_autoscaler_gives_each_revision_workers_of_its_own():
    stage = Stage().open("old", autoscaling={"maxReplicas": 5}, actorsPerWorker=4)
    stage.pause("old")
    stage.user.change_container(stage.pool(), image="app:2")
    stage.start("new")
    stage.shown.clear()
    stage.resume("old")
    stage.converge()
    assert stage.shown["old"][:2] == ["Paused", "WorkersStarting"]
    assert (len(stage.workers()), stage.lives("old"), stage.lives("new")) == (2, 2, 1)


def test_the_autoscaler_packs_actors_together_and_spares_the_worker_of_an_older_revision():
    stage = Stage().open("old", autoscaling={"maxReplicas": 5}, actorsPerWorker=2)
    stage.user.change_container(stage.pool(), image="app:2")
    stage.start("a", "b", "c", "d")
    stage.pause("a", "c")
    stage.converge()
    assert (len(stage.workers()), stage.lives("old")) == (2, 1)
    assert stage.worker_of("b").name == stage.worker_of("d").name


def test_a_roll_moves_an_actor_only_when_a_new_worker_stands_free_for_it():
    names = ("alice", "bob", "carol")
    stage = Stage().open(*names, replicas=3)
    for machine in stage.machines.values():
        machine.start_seconds = 60
    stage.shown.clear()
    stage.user.change_container(stage.pool(), workingDir="/new")
    stage.converge()
    assert [stage.lives(name) for name in names] == [2, 2, 2]
    assert not {"WorkersStarting", "NoCapacity"} & {reason for name in names for reason in stage.shown[name]}


def test_a_roll_ends_though_a_waiting_actor_takes_its_extra_worker():
    stage = Stage().open("alice", "bob", replicas=2)
    stage.user.apply_actor("carol")
    stage.until_shown("carol", "NoCapacity")
    stage.user.change_container(stage.pool(), workingDir="/new")
    stage.converge()
    assert [pod.spec["containers"][0].get("workingDir") for pod in stage.workers()] == ["/new"] * 2


def test_a_scale_down_waits_for_an_actor_that_cannot_be_saved():
    stage = Stage().open("alice", replicas=1)
    machine = stage.machine_of("alice")
    machine.fail_checkpoints()
    stage.scale(0)
    stage.run(1500)
    assert (stage.actor("alice").reason("Paused"), stage.lives("alice")) == ("CheckpointFailed", 1)
    assert stage.pool().reason("Draining") == "DrainHeld"
    machine.fail_checkpoints(False)
    stage.converge()
    assert not stage.api.pods("worker")
    stage.scale(1)
    stage.until_shown("alice", "Running")
    assert stage.lives("alice") == 2


def test_a_held_scale_down_can_be_taken_back():
    stage = Stage().open("alice", replicas=1)
    stage.machine_of("alice").fail_checkpoints()
    stage.scale(0)
    stage.until(lambda: stage.pool().reason("Draining") == "DrainHeld")
    stage.scale(1)
    stage.run(30)
    stage.user.drain_worker(stage.worker_of("alice"), False)
    stage.converge()
    assert (stage.workers(), stage.actor("alice").status["runs"]) == ([stage.worker_of("alice")], 1)


def test_a_roll_neither_kills_an_actor_that_cannot_be_saved_nor_waits_for_it():
    stage = Stage(nodes=4).open("alice", "bob", replicas=2)
    stage.machine_of("alice").fail_checkpoints()
    stage.user.change_container(stage.pool(), workingDir="/new")
    stage.run(1500)
    assert not stage.actor("alice").holds("RolledBack")
    assert (stage.lives("alice"), stage.lives("bob")) == (1, 2)


def test_a_worker_for_an_older_image_that_cannot_be_scheduled_is_not_made_again_and_again():
    stage = Stage(nodes=1, room=1).open("alice", replicas=1)
    stage.pause("alice", protected=False)
    stage.user.change_container(stage.pool(), image="app:2")
    stage.run(60)
    stage.start("bob")
    stage.want("alice", "Running")
    stage.scale(2)
    stage.settle()
    assert stage.actor("alice").reason() == "NoCapacity"
    stage.add_machine()
    stage.until_shown("alice", "Running")


def with_a_worker_that_was_made_for_alice_and_does_not_fit():
    stage = Stage(nodes=0)
    rich = stage.add_machine(features="avx sse")
    stage.open("alice", replicas=1).pause("alice", protected=False)
    stage.add_machine(features="sse")
    rich.cordon()
    stage.user.change_container(stage.pool(), image="app:2")
    stage.run(60)
    stage.want("alice", "Running")
    stage.settle()
    assert (stage.actor("alice").reason(), stage.pool().status["freeSlots"]) == ("NoCompatibleWorker", 1)
    return stage


@pytest.mark.parametrize("first_create", [Fate.FINE, Fate.LOST])
def test_a_worker_that_fits_nobody_makes_way_for_an_actor_that_could_run(first_create):
    stage = with_a_worker_that_was_made_for_alice_and_does_not_fit()
    stage.calls.clear()
    stage.at_next(lambda call: call.verb == "create" and call.key[0] == POD, lambda: first_create)
    stage.start("bob")
    stage.settle()
    assert stage.workers_made() == (1 if first_create is Fate.FINE else 2)


def test_an_autoscaled_pool_keeps_that_worker_and_does_not_make_it_again_and_again():
    stage = with_a_worker_that_was_made_for_alice_and_does_not_fit()
    rules = {"minReplicas": 0, "maxReplicas": 3, "spareSlots": 0}
    stage.api.edit(stage.pool(), {"spec": {"autoscaling": rules, "actorsPerWorker": 2}})
    stage.add_machine(features="sse")
    stage.start("bob")
    stage.run(300)
    stage.calls.clear()
    stage.run(300)
    assert (stage.actor("alice").reason(), stage.workers_made()) == ("NoCompatibleWorker", 0)


def test_that_worker_does_not_hold_up_a_roll():
    stage = with_a_worker_that_was_made_for_alice_and_does_not_fit()
    stage.scale(3)
    stage.start("bob", "carol")
    outdated = {stage.worker_of(name).name for name in ("bob", "carol")}
    stage.user.change_container(stage.pool(), resources={"limits": {"memory": "2Gi"}})
    stage.scale(2)
    stage.settle()
    workers = {pod.name for pod in stage.workers()}
    assert workers == {stage.worker_of(name).name for name in ("bob", "carol")} and not workers & outdated


def test_it_makes_way_once_though_another_worker_is_not_ready():
    stage = with_a_worker_that_was_made_for_alice_and_does_not_fit()
    stage.machines["node2"].cordon()
    stage.add_machine(features="sse")
    stage.scale(2)
    stage.start("carol")
    stage.machines["node2"].cordon(False)
    stage.machine_of("carol").power_off()
    stage.run(60)
    stage.calls.clear()
    stage.start("bob")
    assert stage.workers_made() == 1
