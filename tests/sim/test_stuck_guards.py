"""A guard that does not run protects nothing, and its node says so."""

import pytest

from tests.sim.harness.api_server import POD
from tests.sim.harness.drains import Drain
from tests.sim.harness.stage import ONE_COPY, Stage
from unpin.api import names
from unpin.kube.errors import Rejected


def warnings(stage):
    events = (event for event in stage.events if event.reason == "GuardNotRunning")
    return [event.message for event in events if event.obj.metadata.name.startswith("node")]


def guards_made(stage):
    return sum(call.key[:2] == (POD, names.SYSTEM_NAMESPACE) for call in stage.calls_of("create"))


def fail_guard(stage, node):
    """As under node pressure. No other is admitted."""
    machine, [guard] = stage.machines[node], stage.api.pods("guard", node)
    machine.fill_with_pods()
    stage.api.edit(guard, {"status": {"phase": "Failed", "reason": "Evicted"}})
    machine.kubelet.kill(machine.kubelet.containers[guard.uid])


def test_a_full_node_gets_no_actor_says_why_and_is_tried_ever_more_slowly():
    stage = Stage(nodes=1)
    stage.machines["node1"].fill_with_pods()
    stage.user.apply_pool(replicas=1)
    stage.user.apply_actor("alice")
    stage.run(30)
    assert stage.pool().reason() == "GuardNotRunning"
    assert "maxPods" in stage.actor("alice").message()
    stage.run(3600)
    [warning] = warnings(stage)
    assert "OutOfpods" in warning
    assert "maxPods" in stage.pool().message()
    assert guards_made(stage) < 20
    assert len(stage.api.pods("guard")) <= 2
    assert stage.workers_made() == 2
    stage.machines["node1"].fill_with_pods(False)
    stage.until_shown("alice", "Running", within=320)
    stage.converge()


@pytest.mark.parametrize(
    ("reason", "said"), [("ImagePullBackOff", "pull secret"), ("ContainerCreating", "has not started")]
)
def test_a_pending_guard_does_not_count(reason, said):
    stage = Stage(nodes=1)
    kubelet = stage.machines["node1"].kubelet
    kubelet.guard_waits_for = reason
    stage.user.apply_pool(replicas=1)
    stage.user.apply_actor("alice")
    stage.run(300)
    assert (stage.actor("alice").phase, guards_made(stage)) == ("Pending", 1)
    assert said in stage.pool().message()
    assert said in warnings(stage)[0]
    kubelet.guard_waits_for = None
    kubelet.sync_soon()
    stage.until_shown("alice", "Running", within=10)


def test_a_guard_that_cannot_pull_is_replaced_by_one_with_the_new_agents_secrets():
    stage = Stage(nodes=1)
    stage.machines["node1"].kubelet.guard_waits_for = "ImagePullBackOff"
    stage.user.apply_pool(replicas=1)
    stage.run(30)
    stage.controllers.pull_secrets = ["registry"]
    stage.api.remove(*stage.api.pods("agent"))
    stage.run(300)
    [guard] = stage.api.pods("guard")
    assert (guard.spec["imagePullSecrets"], guards_made(stage)) == ([{"name": "registry"}], 2)


def test_a_guard_that_the_api_server_refuses_is_reported(monkeypatch):
    stage = Stage(nodes=1)
    create = stage.api.create

    def forbid_guards(kind, namespace, body):
        if (name := body["metadata"]["name"]).startswith("unpin-guard"):
            raise Rejected(f'pods "{name}" is forbidden: exceeded quota')
        return create(kind, namespace, body)

    monkeypatch.setattr(stage.api, "create", forbid_guards)
    stage.user.apply_pool(replicas=1)
    stage.run(300)
    assert "exceeded quota" in stage.pool().message()
    assert len(warnings(stage)) == 1
    assert guards_made(stage) < 35
    monkeypatch.undo()
    stage.start("alice")
    stage.converge()


def test_a_drain_does_not_count_on_a_full_node_and_finds_another():
    stage = Stage(nodes=2).open("alice", replicas=1, durability=ONE_COPY)
    stage.pause("alice")
    stage.scale(0)
    stage.machines["node2"].fill_with_pods()
    drain = Drain(stage.machines["node1"])
    stage.run(900)
    assert drain.active
    assert stage.pool().reason("Draining") == "DrainHeld"
    assert "node2" in stage.pool().message("Draining")
    assert "maxPods" in stage.pool().message("Draining")
    stage.add_machine()
    stage.until(lambda: drain.done)
    stage.converge()
    assert stage.holders("alice") == {"node3"}


def test_a_keeper_whose_guard_fails_is_relieved():
    stage = Stage(nodes=2).open("alice", replicas=1)
    stage.pause("alice")
    stage.settle()
    assert stage.snapshot("alice").status["keeper"] == "node1"
    fail_guard(stage, "node1")
    stage.until(lambda: stage.snapshot("alice").status["keeper"] == "node2", within=10)


def test_a_pause_waits_for_a_guard_that_is_starting_but_not_for_ever():
    stage = Stage(nodes=1).open("alice", replicas=1)
    machine, [guard] = stage.machines["node1"], stage.api.pods("guard")
    machine.kubelet.guard_waits_for = "ContainerCreating"
    machine.kubelet.kill(machine.kubelet.containers[guard.uid])
    stage.run(1)
    stage.want("alice", "Paused")
    assert not stage.run(50, until=lambda: stage.actor("alice").holds("Paused"))
    stage.until_shown("alice", "Paused", within=15)
    stage.until(lambda: "No guard can run" in stage.snapshot("alice").message("Protected"), within=2)


def test_a_cancelled_drain_of_a_full_node_releases_the_guard_that_takes_the_last_place():
    stage = Stage(nodes=1).open("alice", replicas=1)
    stage.pause("alice", protected=False)
    machine, [old] = stage.machines["node1"], stage.api.pods("guard")
    drain = Drain(machine)
    stage.run(10)
    machine.fill_with_pods()
    drain.cancel()
    stage.until(lambda: old.uid not in stage.api.by_uid, within=10)
    machine.fill_with_pods(False)
    stage.converge()


def test_a_failed_guard_on_a_leaving_node_is_replaced():
    stage = Stage(nodes=1).open("alice", replicas=1)
    stage.machines["node1"].cordon()
    stage.run(30)
    fail_guard(stage, "node1")
    stage.machines["node1"].fill_with_pods(False)
    stage.until(lambda: any(guard.phase == "Running" for guard in stage.api.pods("guard")), within=10)
