"""Kubernetes' own controllers: the scheduler, the DaemonSet, node lifecycle and the garbage collectors."""

from tests.sim.harness.api_server import KINDS, NODE, POD, stamp
from unpin.api import names

OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
NOT_READY_AFTER = 40
EVICT_AFTER = 300
COLLECT_PODS_AFTER = 40
GUARD_OWNER = "guard-owner"


def ready_condition(old, ready, now, message=""):
    status, before = "True" if ready else "False", old.conditions.get("Ready") if old else None
    if before and before["status"] == status and before.get("message", "") == message:
        return before
    return {"type": "Ready", "status": status, "message": message, "lastTransitionTime": stamp(now)}


class Controllers:
    def __init__(self, world):
        self._world, self._api = world, world.api
        self._due = False
        self.pull_secrets = []  # of the agents
        world.api.watchers.append(self._changed)

    def _changed(self, old, new):
        obj = new or old
        if obj.kind == NODE and new is None:
            delay = COLLECT_PODS_AFTER + self._world.random.uniform(0, 20)
            self._world.clock.after(delay, lambda: self._collect_pods(obj.name))
        if not self._due and (obj.kind == NODE or old is None or new is None or new.finished):
            self._due = True
            self._world.clock.after(self._world.random.uniform(0.01, 0.3), self._sync)

    def _sync(self):
        self._due, api = False, self._api
        for kind in KINDS:
            for obj in api.all(kind):
                orphan = obj.owner not in (None, GUARD_OWNER) and obj.owner not in api.by_uid
                if (orphan or obj.namespace in api.emptied_namespaces) and not obj.deleting:
                    api.remove(obj)
        for node in api.all(NODE):
            if OUT_OF_SERVICE in node.taints and not node.holds("Ready"):
                for pod in api.pods(node=node.name):
                    if pod.role == "worker" or pod.deleting:
                        api.remove(pod, grace=0)
            for pod in api.pods("agent", node.name):
                if pod.finished and node.holds("Ready"):  # in place of the DaemonSet's back-off
                    api.remove(pod)
            if not api.pods("agent", node.name):
                self._start_agent(node)
        for pod in api.pods():
            if not pod.node and not pod.deleting and pod.role == "worker":
                self._schedule(pod)
            elif old_node := pod.node and not api.find(NODE, "", pod.node) and pod.node:
                self._world.clock.after(
                    COLLECT_PODS_AFTER + 20, lambda name=old_node: self._collect_pods(name)
                )

    def _start_agent(self, node):
        metadata = {"name": f"agent-{self._world.new_id()[:5]}", "labels": {names.ROLE_LABEL: "agent"}}
        spec = {"nodeName": node.name, "containers": [{"name": "agent", "image": names.DEFAULT_IMAGE}]}
        spec["imagePullSecrets"] = [{"name": name} for name in self.pull_secrets]
        self._api.create(POD, names.SYSTEM_NAMESPACE, {"metadata": metadata, "spec": spec})

    def _schedule(self, pod):
        load = {
            node.name: sum(not other.finished for other in self._api.pods("worker", node.name))
            for node in self._api.all(NODE)
            if node.holds("Ready") and not node.spec.get("unschedulable") and not node.taints
        }
        fitting = [name for name in load if load[name] < self._world.machines[name].room]
        if fitting:
            node = min(fitting, key=lambda name: (load[name], name))
            self._api.edit(pod, {"spec": {"nodeName": node}, "status": {"conditions": []}})
        else:
            refusal = {"type": "PodScheduled", "status": "False", "message": "no node has room"}
            self._api.edit(pod, {"status": {"phase": "Pending", "conditions": [refusal]}})

    def _collect_pods(self, node):
        if not self._api.find(NODE, "", node):
            for pod in self._api.pods(node=node):
                self._api.remove(pod, grace=0)

    async def miss(self, machine):
        """Runs while a kubelet is not heard from."""
        api, clock = self._api, self._world.clock
        await clock.sleep(NOT_READY_AFTER)
        for obj in filter(None, [machine.node, *api.pods(node=machine.name)]):
            api.edit(obj, {"status": {"conditions": [ready_condition(obj, False, clock.now)]}})
        await clock.sleep(EVICT_AFTER)
        for pod in api.pods("worker", machine.name):
            api.remove(pod)
