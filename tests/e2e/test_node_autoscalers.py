"""cluster-autoscaler, Karpenter and spot notices.

None of them runs here. These tests hold unpin's pods against their rules, and replay their calls.
"""

import pytest

from tests.e2e.harness.kube import evict
from tests.e2e.harness.templates import counter
from tests.e2e.harness.waiting import eventually

AUTOSCALER_TAINT = "ToBeDeletedByClusterAutoscaler"
KARPENTER_TAINT = "karpenter.sh/disrupted"
SPOT_TAINT = "cloud.google.com/impending-node-termination"
SPOT_NOTICE_SECONDS = 30


def controller_kind(pod):
    owners = pod["metadata"].get("ownerReferences", [])
    return next((owner["kind"] for owner in owners if owner.get("controller")), None)


def tolerates(pod, key, effect="NoSchedule"):
    tolerations = pod["spec"].get("tolerations", [])
    return any(each.get("key", key) == key and each.get("effect", effect) == effect for each in tolerations)


def annotation(pod, name):
    return pod["metadata"].get("annotations", {}).get(name)


def test_unpins_pods_follow_the_rules_of_kubectl_drain_cluster_autoscaler_and_karpenter(tenant, cluster):
    [worker] = tenant.pool(workers=1).workers()
    node = worker["spec"]["nodeName"]
    [guard], [agent] = cluster.guards(node), cluster.agents(node)

    # A budget that allows no disruption would keep both autoscalers from picking the node.
    assert not cluster.api.list("poddisruptionbudgets", guard.namespace) + tenant.list("poddisruptionbudgets")
    for pod in (guard, worker, *cluster.operators()):
        assert controller_kind(pod) not in (None, "DaemonSet", "Node"), pod.name
        assert not any("emptyDir" in volume for volume in pod["spec"].get("volumes", [])), pod.name
        assert annotation(pod, "cluster-autoscaler.kubernetes.io/safe-to-evict") == "true", pod.name
        assert not annotation(pod, "karpenter.sh/do-not-disrupt"), pod.name
        assert not tolerates(pod, KARPENTER_TAINT), pod.name
    # kubectl and cluster-autoscaler wait for the object. Karpenter waits for the process, until it is overdue.
    assert guard["metadata"]["finalizers"]
    assert guard["spec"]["terminationGracePeriodSeconds"] >= 3600
    assert worker["spec"]["terminationGracePeriodSeconds"] == 600
    # The agent has to outlive the others.
    assert controller_kind(agent) == "DaemonSet"
    assert annotation(agent, "cluster-autoscaler.kubernetes.io/enable-ds-eviction") == "false"
    assert agent["spec"]["priorityClassName"] == "system-node-critical"
    for effect in ("NoSchedule", "NoExecute"):
        assert all(tolerates(agent, key, effect) for key in (AUTOSCALER_TAINT, KARPENTER_TAINT, SPOT_TAINT))


def cluster_autoscaler(cluster, node, pool):
    cluster.taint(node, AUTOSCALER_TAINT)
    spared = "cluster-autoscaler.kubernetes.io/enable-ds-eviction"
    pods = [pod for pod in cluster.pods_on(node) if annotation(pod, spared) != "false" and is_ours(pod, pool)]
    for pod in pods:
        evict(pod.namespace, pod.name, grace=600)
    evicted = {pod.uid for pod in pods}
    eventually("the evicted pods to go", lambda: not evicted & {pod.uid for pod in cluster.pods_on(node)})


def karpenter(cluster, node, pool):
    cluster.taint(node, KARPENTER_TAINT)

    def evict_what_runs():
        # It pays no heed to finalizers: a pod whose process has ended no longer counts.
        pods = [
            pod for pod in cluster.pods_on(node) if is_ours(pod, pool) and not tolerates(pod, KARPENTER_TAINT)
        ]
        running = [pod for pod in pods if pod.status["phase"] not in ("Succeeded", "Failed")]
        for pod in running:
            if not pod.deleting:
                evict(pod.namespace, pod.name)
        return running

    eventually("every process to end", evict_what_runs, lambda running: not running)


def a_spot_notice(cluster, node, pool):
    """Nothing is evicted and nothing waits. The test only skips the rest of the notice."""
    cluster.taint(node, SPOT_TAINT)
    eventually(
        "the node to be empty before the notice ends",
        lambda: pool.drain_of(node),
        lambda drain: drain.get("phase") == "Drained",
        seconds=SPOT_NOTICE_SECONDS,
    )


def is_ours(pod, pool):
    """Leaves out the cluster's own pods, and those that earlier tests are still removing."""
    return pod.namespace == pool.tenant.name or pod["metadata"].get("labels", {}).get("unpin.dev/role") in (
        "guard",
        "agent",
    )


@pytest.mark.parametrize("empty", [cluster_autoscaler, karpenter, a_spot_notice])
def test_no_state_is_lost_when_a_node_is_removed_by(tenant, cluster, empty):
    node = cluster.quiet_node()
    pool = tenant.pool(counter(BALLAST_MIB=4), workers=3)
    paused = pool.actor_on(node, "paused")
    paused.count_to(3)
    assert paused.pause().copies().keys() == {node}
    running = pool.actor_on(node, "running")
    running.count_to(2)
    cluster.limit_link(node, "32mbit")  # so that a node released too early would take state with it

    empty(cluster, node, pool)
    cluster.remove_node(node)

    moved = running.wait_until(
        "another node", lambda actor: actor.holds("Ready") and actor.status["node"] != node
    )
    assert not moved.holds("RolledBack")
    paused.resume()
    assert (running.increment(), paused.increment()) == (3, 4)
