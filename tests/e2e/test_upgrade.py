"""A rolling upgrade of unpin disturbs no actor. The new version is the same build under another tag."""

import json

import pytest

from tests.e2e.harness.kube import SYSTEM, kubectl
from tests.e2e.harness.templates import counter
from tests.e2e.harness.waiting import eventually
from tests.support.install import WORKLOADS


def own_pods(cluster):
    return cluster.api.list("pods", SYSTEM, "app.kubernetes.io/name=unpin")


def image_of(pod):
    return pod["spec"]["containers"][0]["image"]


def set_template(component, template):
    patch = json.dumps([{"op": "replace", "path": "/spec/template", "value": template}])
    kubectl(
        "patch", "--namespace", SYSTEM, WORKLOADS[component], f"unpin-{component}", "--type=json", "-p", patch
    )


def runs_everywhere(cluster, image, count):
    states = [(image_of(pod), pod.holds("Ready"), pod.deleting) for pod in own_pods(cluster)]
    return states == [(image, True, False)] * count


@pytest.mark.slow
def test_running_actors_run_on_and_paused_ones_resume_after_a_rolling_upgrade(tenant, cluster):
    pool = tenant.pool(counter(tenant.name), copies=2)
    running, paused = pool.actor("running"), pool.actor("paused")
    paused.count_to(3)
    snapshot = paused.pause()
    snapshot.wait_for_copies(2)

    def inventory():
        node = running.node
        return {
            "run": [running.status[field] for field in ("worker", "address", "runs")],
            "pids": cluster.shell(node, 'grep -las "$1" /proc/[0-9]*/cmdline; true', pattern),
            "workers": {
                each.uid: each.status["containerStatuses"][0]["containerID"] for each in pool.workers()
            },
            "guards": {guard.uid for node in snapshot.copies() for guard in cluster.guards(node)},
            "copies": snapshot.copies(),
        }

    pattern = f"[{tenant.name[0]}]{tenant.name[1:]}"  # does not match the search's own arguments
    before, count = inventory(), sum(not pod.deleting for pod in own_pods(cluster))
    assert before["pids"]
    old = image_of(cluster.agents()[0])
    new = f"{old}-next"
    for node in {pod["spec"]["nodeName"] for pod in cluster.agents()}:
        cluster.shell(node, 'ctr --namespace k8s.io images tag --force "$1" "$2"', old, new)

    @cluster.undo.callback
    def wait_for_the_old_version():
        # Quicker than a second rolling update.
        kubectl(
            "delete", "pods", "--namespace", SYSTEM, "--selector=unpin.dev/role=agent", "--ignore-not-found"
        )
        eventually("the old version to be back", lambda: runs_everywhere(cluster, old, count), seconds=120)

    answers = []

    def upgraded():
        answers.append(running.increment())
        return runs_everywhere(cluster, new, count)

    with running.record() as history:
        for component, kind in WORKLOADS.items():
            template = cluster.api.get(f"{kind.lower()}s", f"unpin-{component}", SYSTEM)["spec"]["template"]
            cluster.undo.callback(set_template, component, template)
            changed = json.loads(json.dumps(template).replace(old, new))
            changed["spec"]["containers"][0].setdefault("env", []).append(
                {"name": "RELEASE", "value": "next"}
            )
            set_template(component, changed)
        eventually("every pod to run the new version", upgraded, seconds=120)
        eventually("a new leader", cluster.leader, lambda pod: pod and image_of(pod) == new)
        # Only the new operator can answer a new generation.
        running.patch(onWorkerLoss="Hold")
        running.wait_for("Ready")
        snapshot.wait_for_copies(2)

    assert answers == list(range(1, len(answers) + 1))
    assert {(state.status["phase"], state.holds("RolledBack")) for state in history} == {("Running", False)}
    assert inventory() == before
    paused.resume()
    assert paused.increment() == 4
    running.pause()
    running.resume()
    assert running.increment() == len(answers) + 1
