"""The timing of resumes, over the real reconciles and on the simulator's clock."""

from collections import Counter

import pytest
from prometheus_client import REGISTRY

from tests.sim.harness.world import World
from unpin.controller.resume_timing import Stage

LOCAL = set(Stage) - {Stage.TRANSFER}


def read(field):
    name = f"unpin_resume_stage_seconds_{field}"
    stages = {stage: REGISTRY.get_sample_value(name, {"stage": stage}) for stage in Stage}
    return Counter(stages | {"all": REGISTRY.get_sample_value(f"unpin_resume_seconds_{field}")})


def bring_to(world, state, name="alice"):
    world.user.change(world.actor(name), state=state)
    world.until(lambda: world.actor(name).phase == state)


@pytest.fixture
def world():
    world, before = World(), read("count")
    world.user.apply_pool(replicas=1, durability={"copies": 1})
    world.user.apply_actor("alice")
    bring_to(world, "Running")
    bring_to(world, "Paused")
    world.settle()
    assert read("count") == before, "a first start is no resume"
    return world


def test_the_stages_of_a_resume_add_up_to_what_its_user_waited(world):
    counts, sums, began = read("count"), read("sum"), world.now
    bring_to(world, "Running")
    world.until(lambda: world.actor("alice").holds("Ready"))
    waited = world.now - began
    world.settle()

    assert read("count") - counts == dict.fromkeys([*LOCAL, "all"], 1)
    seconds = read("sum") - sums
    assert seconds.pop("all") == pytest.approx(seconds.total(), abs=1e-4)
    assert seconds.total() == pytest.approx(waited, abs=0.05)  # the watch's own delay cannot be seen
    assert seconds[Stage.RECORD] > 0


def test_a_move_to_a_node_without_a_copy_has_a_transfer(world):
    bring_to(world, "Running")
    world.user.change(world.pool(), replicas=3)
    world.settle()
    counts, sums, first = read("count"), read("sum"), world.actor("alice").status["node"]
    world.user.drain_worker(world.api.find("Pod", "default", world.actor("alice").status["worker"]))
    world.settle()

    assert world.actor("alice").status["node"] != first
    assert read("count") - counts == dict.fromkeys([*Stage, "all"], 1)
    assert (read("sum") - sums)[Stage.TRANSFER] > 0


@pytest.mark.parametrize("withdrawn", [False, True])
def test_a_wait_for_a_slot_counts_unless_the_resume_was_withdrawn(world, withdrawn):
    world.user.apply_actor("bob")
    bring_to(world, "Running", "bob")
    sums = read("sum")
    world.user.change(world.actor("alice"), state="Running")
    world.run(100)
    if withdrawn:
        bring_to(world, "Paused")
    bring_to(world, "Paused", "bob")
    bring_to(world, "Running")
    world.settle()

    assert (read("sum") - sums)[Stage.DECIDE] == pytest.approx(0 if withdrawn else 100, abs=5)


def test_the_agents_times_are_taken_out_of_ready(world, monkeypatch):
    inventories = world.leader.context.view.inventories
    for inventory in inventories.values():

        def apply(report, apply=inventory.apply):
            timings = {"verify": 0.001, "restore": 0.002}
            return apply(report.but(runs=tuple(run.but(timings=timings) for run in report.runs)))

        monkeypatch.setattr(inventory, "apply", apply)
    sums = read("sum")
    bring_to(world, "Running")
    world.settle()

    seconds = read("sum") - sums
    assert (seconds[Stage.VERIFY], seconds[Stage.RESTORE]) == pytest.approx((0.001, 0.002))
    assert seconds.pop("all") == pytest.approx(seconds.total(), abs=1e-4)


def test_the_pools_status_is_written_after_the_actors_and_not_much_later(world):
    assert world.pool().status["freeSlots"] == 1
    world.user.change(world.actor("alice"), state="Running")
    world.until(lambda: world.actor("alice").phase == "Resuming")
    assert not world.run(0.02, lambda: not world.pool().status.get("freeSlots"))
    world.until(lambda: not world.pool().status.get("freeSlots"), within=0.3)
