"""A node where CRIU does not work says so, and gets no actors."""

import json

from tests.e2e.harness.kube import SYSTEM, kubectl
from tests.e2e.harness.waiting import consistently, eventually

BROKEN = "broken-criu"


def patch_agents(type_, patch):
    kubectl("-n", SYSTEM, "patch", "daemonset/unpin-agent", f"--type={type_}", "-p", json.dumps(patch))


def set_agent_spec(cluster, field, value):
    patch_agents("json", [{"op": "replace", "path": f"/spec/{field}", "value": value}])
    eventually(
        "the DaemonSet's controller to see the change",
        lambda: cluster.api.get("daemonsets", "unpin-agent", SYSTEM),
        lambda agents: agents.status["observedGeneration"] == agents["metadata"]["generation"],
    )


def break_criu(cluster, node):
    """Replace one node's agent with one whose `criu` always fails."""
    original = cluster.api.get("daemonsets", "unpin-agent", SYSTEM)["spec"]
    pod = original["template"]["spec"]
    [agent] = cluster.agents(node)
    path = kubectl("-n", SYSTEM, "exec", agent.name, "--", "sh", "-c", "command -v criu").strip()

    script = "#!/bin/sh\necho 'Error: broken for a test' >&2\nexit 1\n"
    kubectl("-n", SYSTEM, "create", "configmap", BROKEN, f"--from-literal=criu={script}")
    cluster.undo.callback(kubectl, "-n", SYSTEM, "delete", "configmap", BROKEN)
    cluster.undo.callback(set_agent_spec, cluster, "updateStrategy", original["updateStrategy"])
    cluster.undo.callback(lambda: cluster.replace_pods(cluster.agents(node)))
    cluster.undo.callback(set_agent_spec, cluster, "template", original["template"])

    first, *others = pod["containers"]
    mounts = [*first["volumeMounts"], {"name": BROKEN, "mountPath": path, "subPath": "criu"}]
    broken = pod | {
        "containers": [first | {"volumeMounts": mounts}, *others],
        "volumes": [*pod["volumes"], {"name": BROKEN, "configMap": {"name": BROKEN, "defaultMode": 0o755}}],
    }
    set_agent_spec(cluster, "updateStrategy", {"type": "OnDelete"})  # the other agents stay as they are
    set_agent_spec(cluster, "template/spec", broken)
    cluster.replace_pods([agent])


def test_a_node_whose_self_test_fails_says_so_and_gets_no_actors(tenant, cluster):
    node = cluster.nodes[0]

    def warnings():
        events = cluster.api.list("events", fields=f"involvedObject.kind=Node,involvedObject.name={node}")
        unfit = (event for event in events if event["type"] == "Warning" and "Unfit" in event["reason"])
        return {event["metadata"]["resourceVersion"] for event in unfit}

    earlier = warnings()
    break_criu(cluster, node)
    pool = tenant.pool(workers=1, nodes=[node], wait=False)
    alice = tenant.actor(pool=pool.name)

    assert node in pool.wait_for("Ready", False, "NodeUnfit").message("Ready")
    eventually("a new warning on the Node", lambda: warnings() - earlier)
    eventually("the worker to be ready", lambda: any(worker.holds("Ready") for worker in pool.workers()))
    alice.wait_for("Ready", False)
    consistently("alice to have no worker", alice.get, lambda actor: not actor.status.get("worker"))
    assert pool.status.get("freeSlots", 0) == 0
