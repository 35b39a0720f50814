"""Only a pod that the operator made, still as it was made, is a worker."""

import pytest

from tests.sim.harness.api_server import POD
from tests.sim.harness.controllers import GUARD_OWNER
from tests.sim.harness.drains import Drain
from tests.sim.harness.stage import Stage
from tests.sim.harness.tenant import WORKER_EDITS


def warnings(stage):
    return [event.message for event in stage.events if event.reason == "WorkerChanged"]


@pytest.mark.parametrize("how", WORKER_EDITS)
def test_an_actor_moves_whole_out_of_a_worker_that_was_changed(how):
    stage = Stage().open("alice", replicas=1)
    worker = stage.worker_of("alice")
    stage.tenant.edit(worker, how)
    stage.until(lambda: worker.uid not in stage.api.by_uid and stage.actor("alice").holds("Ready"), 30)
    assert (stage.lives("alice"), len(stage.workers())) == (2, 1)
    assert "WorkerLost" not in stage.shown["alice"]
    assert [worker.name in message for message in warnings(stage)] == [True]


@pytest.mark.parametrize("how", ["no role label", "no pool label", "no metadata"])
@pytest.mark.parametrize("operator_is_down", [False, True])
def test_a_drain_loses_nothing_whatever_marks_its_worker_has_lost(how, operator_is_down):
    stage = Stage().open("alice", replicas=2)
    if operator_is_down:
        stage.leader.crash()
    stage.tenant.edit(stage.worker_of("alice"), how)
    drain = Drain(stage.machine_of("alice"))
    stage.until(lambda: drain.done)
    stage.converge()
    assert (stage.lives("alice"), len(stage.workers())) == (2, 2)


def test_an_idle_worker_that_lost_its_label_while_the_operator_was_down_is_replaced():
    stage = Stage().open(replicas=1)
    [worker] = stage.workers()
    stage.leader.crash()
    stage.tenant.edit(worker, "no role label")
    stage.until(lambda: worker.uid not in stage.api.by_uid, 60)
    stage.converge()


def test_a_forged_worker_gets_no_actor_and_is_deleted():
    stage = Stage().open("alice", replicas=1)
    forged = stage.tenant.forge(stage.worker_of("alice"))
    stage.user.apply_actor("bob")
    stage.converge()
    assert (forged.uid in stage.api.by_uid, stage.actor("bob").reason()) == (False, "NoCapacity")
    assert stage.lives("alice") == 1


def test_labels_and_annotations_that_others_add_change_nothing():
    stage = Stage().open("alice", replicas=1)
    worker = stage.worker_of("alice")
    added = {
        "labels": {"topology.kubernetes.io/zone": "a"},
        "annotations": {"cni.example.com/ip": "10.1.1.1"},
    }
    stage.api.edit(worker, {"metadata": added})
    stage.converge()
    assert ([pod.uid for pod in stage.workers()], stage.lives("alice")) == ([worker.uid], 1)


def test_tolerations_that_come_as_a_scheduling_gate_is_lifted_change_nothing():
    container = {"name": "actor", "image": "app:1", "command": ["run"]}
    stage = Stage().open(
        template={"spec": {"containers": [container], "schedulingGates": [{"name": "queue"}]}}
    )
    [worker] = stage.workers()
    stage.api.edit(worker, {"spec": {"schedulingGates": None, "tolerations": [{"key": "spot"}]}})
    stage.converge()
    assert [pod.uid for pod in stage.workers()] == [worker.uid]


def test_a_controller_that_changes_every_worker_slows_the_pool_and_is_named():
    stage = Stage().open(replicas=0)

    def meddle(old, new):
        if new and new.kind == POD and new.role == "worker" and not old:
            stage.clock.after(1, lambda: stage.tenant.edit(new, "a toleration"))

    stage.api.watchers.append(meddle)
    stage.scale(1)
    stage.run(3600)
    stage.until(lambda: stage.pool().reason() == "WorkerChanged")
    assert stage.workers_made() < 80
    stage.api.watchers.remove(meddle)
    stage.converge()


@pytest.mark.parametrize("earlier", ["release", "key"])
def test_workers_of_an_earlier_release_or_key_are_sealed_as_they_stand(earlier):
    stage = Stage().open("alice", replicas=2)
    before = {pod.uid for pod in stage.workers()}
    stage.leader.crash()
    if earlier == "key":
        stage.install_key = b"another"
    else:
        stage.api.edit(stage.pool(), {"status": {"sealKey": None}})
        for pod in stage.workers():
            stage.api.edit(pod, WORKER_EDITS["no seal"](pod))
    stage.start("bob")
    stage.converge()
    assert ({pod.uid for pod in stage.workers()}, stage.lives("alice")) == (before, 1)
    stage.tenant.edit(stage.worker_of("alice"), "no seal")
    stage.until(lambda: warnings(stage))


def test_a_worker_that_its_agent_refuses_is_replaced():
    stage = Stage().open(replicas=1)
    [worker] = stage.workers()
    stage.machines[worker.node].kubelet.containers[worker.uid].runs_another_program = True
    stage.start("alice")
    assert stage.worker_of("alice").uid != worker.uid
    assert ["agent refused" in message for message in warnings(stage)] == [True]
    stage.converge()


def test_a_pod_of_another_operators_kind_of_the_same_name_is_left_alone():
    stage = Stage().open(replicas=1)
    owner = {"apiVersion": "example.com/v1", "kind": "WorkerPool", "name": "pool", "controller": True}
    metadata = {"name": "theirs", "ownerReferences": [owner | {"uid": GUARD_OWNER}]}
    pod = stage.api.create(
        POD, "default", {"metadata": metadata, "spec": {"containers": [{"name": "c", "image": "i"}]}}
    )
    stage.run(1500)
    assert stage.api.by_uid[pod.uid].labels == {}


@pytest.mark.parametrize("resources", ["2Gi", ["2Gi"], {"requests": "2Gi"}, {"requests": {"memory": []}}])
def test_malformed_resources_hold_no_node(resources):
    stage = Stage().open("alice", replicas=1)
    machine = stage.machine_of("alice")
    stage.user.change_container(stage.pool(), resources=resources)
    drain = Drain(machine)
    stage.until(lambda: drain.done)
