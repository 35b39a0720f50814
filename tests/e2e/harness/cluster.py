"""The nodes, and unpin's own pods. Whatever a test does to them is undone when it ends."""

import json
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager

from tests.e2e.harness.kube import ROOT, SYSTEM, UNPIN_KINDS, kubectl, run
from tests.e2e.harness.waiting import eventually


def control(*arguments):
    return run(str(ROOT / "hack/cluster"), *arguments)


def container_ids(pods):
    return {each.get("containerID") for pod in pods for each in pod.status.get("containerStatuses", [])}


def registration(node):
    """What registers a Node again."""
    return node | {"metadata": {key: node["metadata"][key] for key in ("name", "labels", "annotations")}}


# For a drain that leaves the operator's pods alone, which saves their restart.
WORKERS_AND_GUARDS = "--pod-selector=unpin.dev/role in (worker,guard)"


class Drain:
    """A plain `kubectl drain` in the background."""

    def __init__(self, node, flags, output):
        self._output = output
        command = ["kubectl", "drain", node, "--ignore-daemonsets", *flags]
        self._process = subprocess.Popen(command, stdout=output, stderr=output)

    @property
    def ended(self):
        return self._process.poll() is not None

    def wait(self):
        eventually("the drain to end", lambda: self, lambda drain: drain.ended)
        assert self._process.returncode == 0, f"the drain failed: {self!r}"

    def stop(self):
        self._process.kill()
        self._process.wait()

    def __repr__(self):
        self._output.seek(0)
        return self._output.read()


class Cluster:
    def __init__(self, api, nodes):
        self.api = api
        self.nodes = nodes
        self.undo = ExitStack()
        self._stopped = {}  # node: the containers that were killed with it

    def restore(self):
        self.undo.close()
        self.wait_until_whole()

    def wait_until_whole(self):
        eventually("the nodes, agents and operator to be ready", self.ailments, lambda faults: not faults)

    def ailments(self):
        faults = []
        for name in self.nodes:
            node = self.api.get("nodes", name)
            if not node or not node.holds("Ready") or node["spec"].get("taints"):
                faults.append(f"{name} is not ready, or is tainted: {node and node['spec']}")
            if [agent.holds("Ready") and not agent.deleting for agent in self.agents(name)] != [True]:
                faults.append(f"{name} has no ready agent")
        wanted = self.api.get("deployments", "unpin-operator", SYSTEM)["spec"]["replicas"]
        if sum(pod.holds("Ready") and not pod.deleting for pod in self.operators()) < wanted:
            faults.append("an operator is not ready")
        return faults

    @property
    def has_ipv4(self):
        return "IPv4" in self.api.get("services", "kubernetes", "default")["spec"]["ipFamilies"]

    def agents(self, node=None):
        return self._pods("agent", node)

    def guards(self, node=None):
        return self._pods("guard", node)

    def operators(self):
        selector = self.api.get("deployments", "unpin-operator", SYSTEM)["spec"]["selector"]["matchLabels"]
        return self.api.list("pods", SYSTEM, ",".join(f"{key}={value}" for key, value in selector.items()))

    def leader(self):
        """The operator pod that holds the Lease, or None."""
        holder = self.api.get("leases", "unpin-operator", SYSTEM)["spec"].get("holderIdentity")
        return next((pod for pod in self.operators() if pod.name == holder), None)

    def quiet_node(self):
        """A node with no operator on it, so that its loss causes no failover."""
        busy = {pod["spec"].get("nodeName") for pod in self.operators()}
        return next(node for node in self.nodes if node not in busy)

    def others(self, *nodes):
        return [node for node in self.nodes if node not in nodes]

    @property
    def running_nodes(self):
        return self.others(*self._stopped)

    def pods_on(self, node):
        return self.api.list("pods", fields=f"spec.nodeName={node}")

    def _pods(self, role, node):
        return self.api.list(
            "pods", SYSTEM, f"unpin.dev/role={role}", f"spec.nodeName={node}" if node else ""
        )

    def replace_pods(self, pods):
        """Delete some of unpin's own pods, and wait until they are gone."""
        kubectl("delete", "pods", "--namespace", SYSTEM, *(pod.name for pod in pods))

    @contextmanager
    def without_operator(self):
        """No operator sees what the block does."""
        replicas = self.api.get("deployments", "unpin-operator", SYSTEM)["spec"]["replicas"]
        scale = "--namespace", SYSTEM, "scale", "deployment/unpin-operator"
        try:
            kubectl(*scale, "--replicas=0")
            eventually("the operator to stop", self.operators, lambda pods: not pods)
            yield
        finally:
            kubectl(*scale, f"--replicas={replicas}")
        self.wait_until_whole()

    @contextmanager
    def allowing_store(self, endpoint):
        """Pools may use this object store."""

        def set_environment(change):
            with self.without_operator():  # quicker than a rolling update
                kubectl("--namespace", SYSTEM, "set", "env", "deployment/unpin-operator", change)

        try:
            set_environment(f"UNPIN_OBJECT_STORE_ENDPOINTS={endpoint}")
            yield
        finally:
            set_environment("UNPIN_OBJECT_STORE_ENDPOINTS-")

    @contextmanager
    def small_disks(self):
        """Each node's agent gets an empty disk that can be filled, and afterwards its old one again."""

        def change(verb):
            for node in self.nodes:
                control("disk", node, verb)
            self.replace_pods([pod for node in self.nodes for pod in self.agents(node)])
            self.wait_until_whole()

        # What is being deleted would leave its files on the disks that are put aside.
        eventually(
            "earlier deletions to end",
            lambda: [each for kind in UNPIN_KINDS for each in self.api.list(kind) if each.deleting],
            lambda left: not left,
        )
        try:
            change("add")
            yield
        finally:
            change("remove")

    def fill_disk(self, node, spare_mib=0):
        """One of `small_disks`."""
        self.undo.callback(self.free_disk, node)
        control("disk", node, "fill", str(spare_mib))

    def free_disk(self, node):
        control("disk", node, "free")

    def shell(self, node, script, *arguments):
        return control("exec", node, "sh", "-c", script, "sh", *arguments)

    def exists(self, node, path):
        return bool(self.shell(node, 'if [ -e "$1" ]; then echo yes; fi', path))

    def count_processes(self, node, argument):
        """How many processes on the node have this argument."""
        return self.shell(node, "cat /proc/[0-9]*/cmdline 2>/dev/null; true").split("\0").count(argument)

    def count_actors(self, node, argument):
        """The same, of Python processes only: an actor's init has the actor's command among its arguments."""
        script = 'for each in $(grep -las "$1" /proc/[0-9]*/cmdline); do head -c 6 $each; echo; done; true'
        return self.shell(node, script, argument).split().count("python")

    def abandon(self, node):
        self.undo.callback(kubectl, "annotate", "node", node, "unpin.dev/abandon-")
        kubectl("annotate", "node", node, "unpin.dev/abandon=true")

    @contextmanager
    def without_node_object(self, name):
        """Delete a Node while its machine runs on, and register it again, with a new UID, after the block."""
        node = registration(self.api.get("nodes", name))
        kubectl("delete", "node", name)
        try:
            yield
        finally:
            kubectl("create", "-f", "-", stdin=json.dumps(node))

    def remove_node(self, node):
        """Power it off and delete its Node, as a cloud does. It registers again when it is started."""
        self.stop_node(node)
        kubectl("delete", "node", node)

    def cordon(self, node):
        self.undo.callback(self.uncordon, node)
        kubectl("cordon", node)

    def uncordon(self, node):
        kubectl("uncordon", node)

    def taint(self, node, key, effect="NoSchedule"):
        self.undo.callback(self.untaint, node, key)
        kubectl("taint", "node", node, f"{key}:{effect}")

    def untaint(self, node, key):
        found = self.api.get("nodes", node)
        if found and any(taint["key"] == key for taint in found["spec"].get("taints", [])):
            kubectl("taint", "node", node, f"{key}-")

    def drain(self, node, *flags):
        self.undo.callback(self.uncordon, node)
        # Appending lets the output be read while kubectl writes it.
        drain = Drain(node, flags, self.undo.enter_context(tempfile.TemporaryFile("a+")))  # noqa: SIM115
        self.undo.callback(drain.stop)
        return drain

    def limit_link(self, node, rate):
        self.undo.callback(control, "limit-link", node, "off")
        control("limit-link", node, rate)

    def unlimit_link(self, node):
        control("limit-link", node, "off")

    def cut_link(self, node):
        self.undo.callback(self.mend_link, node)
        control("cut-link", node)

    def mend_link(self, node):
        control("mend-link", node)

    def stop_node(self, node):
        self._stopped[node] = container_ids(self.agents(node))
        self.undo.callback(self.start_node, node)
        control("stop-node", node)

    def start_node(self, node):
        if (killed := self._stopped.pop(node, None)) is None:
            return
        control("start-node", node)
        # For a while the API still shows the killed agent as ready.
        eventually(
            f"a new agent on {node}",
            lambda: self.agents(node),
            lambda agents: agents and agents[0].holds("Ready") and not container_ids(agents) & killed,
        )
