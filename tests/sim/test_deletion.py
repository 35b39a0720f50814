"""Objects that are deleted, and that the finalizer of someone else keeps in sight."""

import pytest

from tests.sim.harness.drains import Drain
from tests.sim.harness.stage import Stage
from unpin.api import names

FOREIGN = "example.com/audit"


def delete_but_keep(stage, obj, ours=(names.FINALIZER,)):
    stage.api.edit(obj, {"metadata": {"finalizers": [*ours, FOREIGN]}})
    stage.api.remove(obj)


@pytest.mark.parametrize("ours", [(names.FINALIZER,), ()])
def test_a_deleted_actor_that_lingers_is_not_ready_and_holds_neither_slot_nor_node(ours):
    stage = Stage().open("alice", replicas=1)
    machine = stage.machine_of("alice")
    delete_but_keep(stage, stage.actor("alice"), ours)
    stage.start("bob")
    alice = stage.actor("alice")
    assert (alice.reason(), alice.finalizers, alice.status.get("address")) == ("Deleting", [FOREIGN], None)
    drain = Drain(machine)
    stage.until(lambda: drain.done)
    stage.settle()


def test_a_deleted_actor_that_lingers_gives_up_its_place_in_the_queue():
    stage = Stage().open("alice", replicas=1)
    for name in ("bob", "carol"):
        stage.user.apply_actor(name)
        stage.until_shown(name, "NoCapacity")
    delete_but_keep(stage, stage.actor("bob"))
    stage.pause("alice")
    stage.until_shown("carol", "Running")


def test_a_deleted_snapshot_that_lingers_shows_no_copy_and_keeps_no_guard():
    stage = Stage().open("alice", replicas=1)
    golden = stage.user.apply_snapshot("golden", actor="alice")
    stage.until(lambda: stage.api.find(*golden.key).holds("Protected"))
    stage.api.remove(stage.actor("alice"))
    stage.scale(0)
    delete_but_keep(stage, golden)
    stage.settle()
    golden = stage.api.find(*golden.key)
    assert (golden.reason(), golden.status["copies"], golden.finalizers) == ("Deleting", [], [FOREIGN])
    assert not stage.guarded()


def test_a_worker_that_is_deleted_as_it_starts_does_not_wait_out_its_grace():
    stage = Stage().open(replicas=0)
    stage.scale(1)

    def containers():
        everywhere = (
            each for machine in stage.machines.values() for each in machine.kubelet.containers.values()
        )
        return [each for each in everywhere if each.pod.role == "worker"]

    stage.until(containers)
    [container] = containers()
    stage.api.remove(container.pod)
    stage.until(lambda: container.deaf)
    stage.until(lambda: not stage.api.find(*container.pod.key), within=20)
    stage.settle()
