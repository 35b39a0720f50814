"""A graceful node shutdown: the kubelet ends the pods, with no cordon, taint or eviction."""

import pytest

from tests.sim.harness.api_server import SNAPSHOT
from tests.sim.harness.faults import Fate
from tests.sim.harness.stage import ONE_COPY, SLOW_TO_COPY, Stage
from tests.sim.harness.user import HOME
from unpin.api.agent import Priority


def running_and_paused(snapshot_bytes=20_000_000):
    """On node1, alice runs, and bob is paused with his only copy."""
    stage = Stage(snapshot_bytes).open("alice", "bob", replicas=1, actorsPerWorker=2, durability=ONE_COPY)
    stage.pause("bob")
    return stage, stage.machines["node1"]


@pytest.mark.parametrize("returns", [True, False])
def test_a_running_actor_and_an_only_copy_leave_in_time(returns):
    stage, machine = running_and_paused()
    machine.shut_down()
    stage.until(lambda: not machine.powered)
    assert stage.actor("alice").holds("Ready")
    assert stage.machine_of("alice") is not machine
    stage.run(100)
    if returns:
        machine.power_on()
    else:
        machine.destroy()
        machine.delete_node()
    stage.resume("bob")
    stage.converge()
    assert (stage.lives("alice"), stage.lives("bob")) == (2, 2)
    assert not stage.actor("alice").holds("RolledBack")
    assert "WorkerUnreachable" not in stage.shown["alice"]
    assert any("it is shutting down" in event.message for event in stage.events)


def test_only_copies_go_ahead_of_spare_ones():
    stage = Stage().open("alice", "bob", replicas=1, actorsPerWorker=2)
    stage.pause("bob")
    stage.calls.clear()
    stage.machines["node1"].shut_down()
    stage.until(lambda: stage.actor("alice").status.get("snapshot") and stage.actor("alice").holds("Ready"))

    def priorities(name):
        fetches = stage.calls_of("FetchCopy")
        return {call.body.priority for call in fetches if call.body.id == stage.snapshot(name).status["id"]}

    assert priorities("bob") == {Priority.BACKGROUND}
    assert Priority.DRAIN in priorities("alice")


def test_what_could_not_leave_in_time_resumes_when_the_node_boots_again():
    stage, machine = running_and_paused(SLOW_TO_COPY)
    machine.bandwidth /= 100
    [old_guard] = stage.api.pods("guard", machine.name)
    machine.shut_down(ordinary=60)
    stage.until(lambda: not machine.powered)
    stage.until_shown("alice", "SnapshotUnavailable")
    stage.run(300)
    machine.bandwidth *= 100
    machine.power_on()
    stage.resume("bob")
    stage.converge()
    assert (stage.lives("alice"), stage.lives("bob"), stage.drain_phases()) == (2, 2, [])
    assert old_guard.uid not in stage.api.by_uid
    assert not any(event.reason == "GuardNotRunning" for event in stage.events)


def test_a_kubelet_that_is_shutting_down_is_sent_no_guards():
    stage = Stage(nodes=1).open("alice", replicas=1)
    [guard] = stage.api.pods("guard")
    stage.machines["node1"].shut_down(ordinary=15)
    stage.run(45)
    assert [(pod.uid, pod.phase) for pod in stage.api.pods("guard")] == [(guard.uid, "Failed")]


def test_a_first_copy_that_no_leader_has_seen_keeps_its_guard():
    stage = Stage()
    machine = stage.machines["node1"]
    machine.disk.imports.add((HOME, "vm"))
    stage.at_next(lambda call: call.verb == "AdoptDirectory", lambda: Fate.CRASH_AFTER)
    stage.user.apply_snapshot("kept", source={"node": "node1", "path": "vm"})
    stage.until(lambda: machine.disk.copies)
    machine.shut_down(ordinary=0.1, critical=0.1)
    stage.run(100)
    assert not stage.api.find(SNAPSHOT, HOME, "kept").status.get("digest")
    assert "node1" in stage.guarded()
    machine.power_on()
    stage.converge()
    assert stage.api.find(SNAPSHOT, HOME, "kept").holds("Protected")
