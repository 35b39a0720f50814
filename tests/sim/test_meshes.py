"""What a mesh's injector reads on the pods that unpin makes."""

import pytest

from tests.sim.harness.stage import Stage

ISTIO, LINKERD = "sidecar.istio.io/inject", "linkerd.io/inject"


@pytest.mark.parametrize(
    ("metadata", "istio", "linkerd"),
    [
        ({}, "false", "disabled"),
        ({"labels": {ISTIO: "true"}}, "true", "disabled"),
        ({"labels": {"istio.io/rev": "canary"}}, None, "disabled"),
        ({"annotations": {ISTIO: "true"}}, None, "disabled"),
        ({"annotations": {LINKERD: "enabled"}}, "false", "enabled"),
    ],
)
def test_a_shared_worker_is_injected_only_if_its_template_asks_and_a_guard_never(metadata, istio, linkerd):
    container = {"name": "actor", "image": "app:1", "command": ["run"]}
    template = {"metadata": metadata, "spec": {"containers": [container]}}
    stage = Stage(nodes=1).open(template=template, actorsPerWorker=2)
    [worker], [guard] = stage.workers(), stage.api.pods("guard")
    assert (worker.labels.get(ISTIO), worker.annotations[LINKERD]) == (istio, linkerd)
    assert (guard.labels[ISTIO], guard.annotations[LINKERD]) == ("false", "disabled")


def test_a_worker_that_is_not_shared_follows_its_namespace():
    [worker] = Stage(nodes=1).open().workers()
    assert ISTIO not in worker.labels and LINKERD not in worker.annotations


def test_a_worker_of_an_earlier_release_is_not_replaced():
    stage = Stage(nodes=1).open(actorsPerWorker=2)
    [worker] = stage.workers()
    stage.api.edit(worker, {"metadata": {"labels": {ISTIO: None}, "annotations": {LINKERD: None}}})
    stage.converge()
    assert [pod.uid for pod in stage.workers()] == [worker.uid]
