"""A control-plane node runs an agent, and keeps tenants' snapshots only when it is asked to."""

import pytest

from tests.sim.harness.api_server import SNAPSHOT
from tests.sim.harness.drains import Drain
from tests.sim.harness.stage import Stage
from tests.sim.harness.user import HOME

TAINT = "node-role.kubernetes.io/control-plane"


def beside_a_control_plane(taint=TAINT):
    """Alice is paused on node1. The only other node is the control plane."""
    stage = Stage(nodes=2)
    stage.machines["node2"].taint(taint)
    stage.open("alice", replicas=1).pause("alice", protected=False)
    stage.settle()
    return stage, stage.machines["node2"]


@pytest.mark.parametrize("role", ["control-plane", "master", "controlplane", "etcd"])
def test_it_takes_no_copy_and_a_drain_with_nowhere_else_to_go_is_held(role):
    stage, _ = beside_a_control_plane(f"node-role.kubernetes.io/{role}")
    assert stage.snapshot("alice").reason("Protected") == "NotEnoughNodes"
    drain = Drain(stage.machines["node1"])
    stage.run(300)
    assert (drain.active, stage.holders("alice")) == (True, {"node1"})
    assert stage.pool().reason("Draining") == "DrainHeld"
    stage.add_machine()
    stage.until(lambda: drain.done and not stage.machines["node1"].node)
    stage.settle()
    assert stage.holders("alice") == {"node3"}


def test_it_takes_a_copy_once_the_taint_is_lifted_and_keeps_it_when_the_taint_returns():
    stage, control_plane = beside_a_control_plane()
    control_plane.taint(TAINT, False)
    stage.until(lambda: stage.snapshot("alice").holds("Protected"), within=10)
    control_plane.taint(TAINT)
    stage.settle()
    assert stage.holders("alice") == {"node1", "node2"}
    assert stage.snapshot("alice").holds("Protected")


def test_it_takes_a_copy_once_it_has_a_worker_of_the_pool():
    stage, control_plane = beside_a_control_plane()
    stage.machines["node1"].room = 1
    stage.scale(2)
    stage.run(30)
    [unscheduled] = [pod for pod in stage.workers() if not pod.node]
    stage.api.edit(unscheduled, {"spec": {"nodeName": control_plane.name}})  # as if it tolerated the taint
    stage.until(lambda: stage.holders("alice") == {"node1", "node2"}, within=10)


def test_it_takes_a_copy_of_a_snapshot_that_names_it():
    stage, _ = beside_a_control_plane()
    stage.user.apply_snapshot("golden", actor="alice", placeOn=["node2"])
    stage.until(lambda: stage.api.find(SNAPSHOT, HOME, "golden").holds("Protected"))
    assert stage.holders("alice") == {"node1"}
