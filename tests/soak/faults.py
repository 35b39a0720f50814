"""Faults of the machines, of unpin's own pods and of the workers, and drains."""

import tempfile
import time
from contextlib import contextmanager

from tests.e2e.harness.cluster import WORKERS_AND_GUARDS, Drain, control
from tests.e2e.harness.kube import SYSTEM, evict, kubectl
from tests.soak.saboteur import Saboteur

OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
SPOT_NOTICE = "cloud.google.com/impending-node-termination"
ABANDON, DRAIN = "unpin.dev/abandon", "unpin.dev/drain"
CHECKPOINTS_END_WITHIN = 3  # seconds; they outlive an agent's container, but not its pod
# Kubernetes deletes the pods of a Node that is missing at two looks, which are 40 to 60 seconds apart.
PODS_ARE_COLLECTED_WITHIN = 90


def annotate(api, kind, name, key, value, namespace=None):
    return api.patch(kind, name, {"metadata": {"annotations": {key: value}}}, namespace)


def heal(world):
    api, cluster = world.api, world.cluster
    control("start-api")
    for name in cluster.nodes:
        _readmit(world, name)
        for command in (["start-node", name], ["mend-link", name], ["limit-link", name, "off"]):
            control(*command)
        world.off.discard(name)
        _register(world, name)
        cluster.untaint(name, SPOT_NOTICE)
        api.patch("nodes", name, {"spec": {"unschedulable": None}})
    for name in cluster.nodes:
        world.account_for_wipe(name)
    for pod in cluster.operators():
        if node := world.nodes.get(pod["spec"].get("nodeName")):
            node.signal_container(pod, "CONT")
    for pod in world.pods():
        if DRAIN in pod["metadata"].get("annotations", {}):
            annotate(api, "pods", pod.name, DRAIN, None, world.namespace)
    for pool in world.pools:
        world.scale(pool, pool.workers)


def _readmit(world, node):
    world.cluster.untaint(node, OUT_OF_SERVICE)
    annotate(world.api, "nodes", node, ABANDON, None)


def _register(world, node):
    if not world.api.get("nodes", node):
        world.api.create("nodes", world.registrations[node])


class ClusterFaults(Saboteur):
    def _signal(self, pod, signal):
        node = self._world.nodes[pod["spec"]["nodeName"]]
        assert node.signal_container(pod, signal), f"{pod.name} does not run"

    def _harm(self, name):
        self._world.harmed[name] = max(time.monotonic(), self._world.harmed.get(name, 0))

    @contextmanager
    def _powered_off(self, node):
        def power_on():
            _readmit(self._world, node)
            control("start-node", node)
            self._world.off.discard(node)
            self._world.harmed[node] = time.monotonic()
            self._world.account_for_wipe(node)

        self._world.off.add(node)
        with self._undone_by(power_on):
            self._world.harmed[node] = float("inf")
            control("stop-node", node)
            self._hit(node)
            yield

    def reboot_node(self):
        with self._powered_off(self._node()):
            self._hold(0, 20)

    def lose_node(self):
        """It is declared gone once it is off, as the manual demands, and later returns with its disk."""
        node = self._node()
        with self._powered_off(node):
            self._hold(0, 8)
            if self._random.random() < 0.5:
                kubectl("taint", "node", node, f"{OUT_OF_SERVICE}:NoExecute")
            else:
                annotate(self._api, "nodes", node, ABANDON, "true")
            self._hold(15, 30)

    def wipe_node(self):
        """It returns with an empty disk."""
        node = self._node()
        control("disk", node, "wipe")
        with self._powered_off(node):
            self._hold(0, 8)

    def _delete_node(self, node):
        self._world.unregistered_at[node] = time.monotonic()
        assert self._api.delete("nodes", node), "it has gone"

    def remove_node(self):
        """It is powered off and its Node is deleted, as a cloud does. It registers again as it boots."""
        node = self._node()
        with self._powered_off(node):
            self._delete_node(node)
            self._hold(0, 15)

    def unregister_node(self):
        """The machine runs on, and its Node is back before anyone may give it up. So no loss is excused."""
        node = self._node(
            lambda name: time.monotonic() > self._world.unregistered_at[name] + PODS_ARE_COLLECTED_WITHIN
        )
        with self._claimed(node), self._undone_by(_register, self._world, node):
            self._delete_node(node)
            self._hit(node)
            self._hold(0, 12)

    def stop_api(self):
        with self._undone_by(control, "start-api"):
            control("stop-api")
            self._hit("for a while")
            self._hold(0, 15)

    def cut_link(self):
        node = self._node()
        with self._undone_by(control, "mend-link", node):
            control("cut-link", node)
            self._hit(node)
            self._hold(3, 35)

    def limit_link(self):
        node, rate = self._node(), self._random.choice(["2mbit", "10mbit"])
        with self._undone_by(control, "limit-link", node, "off"):
            control("limit-link", node, rate)
            self._hit(f"{node} {rate}")
            self._hold(8, 20)

    @contextmanager
    def _cordoned(self, node):
        with self._undone_by(self._api.patch, "nodes", node, {"spec": {"unschedulable": None}}):
            assert self._api.patch("nodes", node, {"spec": {"unschedulable": True}}), "it has no Node"
            self._hit(node)
            yield

    def _drain(self, seconds):
        node, flags = self._node(), self._random.choice([[], [WORKERS_AND_GUARDS], [WORKERS_AND_GUARDS]])
        with self._cordoned(node), tempfile.TemporaryFile("a+") as output:
            drain, deadline = Drain(node, flags, output), time.monotonic() + seconds
            while not (drain.ended or time.monotonic() > deadline or self._world.calm.wait(0.25)):
                pass
            drain.stop()
            self._world.journal.write("drain", node=node, output=repr(drain))

    def drain_node(self):
        self._drain(40)

    def cancel_drain(self):
        self._drain(self._random.uniform(0.5, 3))

    def cordon(self):
        with self._cordoned(self._node()):
            self._hold(1, 12)

    def spot_notice(self):
        node = self._node()
        with self._undone_by(self._cluster.untaint, node, SPOT_NOTICE):
            kubectl("taint", "node", node, f"{SPOT_NOTICE}:NoSchedule")
            self._hit(node)
            self._hold(1, 12)

    def _kill(self, pod):
        self._signal(pod, "KILL")
        self._hit(f"{pod.name} on {pod['spec']['nodeName']}")
        # The kubelet restarts a container at once only the first time.
        if pod.status["containerStatuses"][0]["restartCount"]:
            time.sleep(CHECKPOINTS_END_WITHIN)
            self._api.delete("pods", pod.name, SYSTEM, grace=1)

    def _stop(self, pod):
        assert not pod.deleting and self._api.delete("pods", pod.name, SYSTEM), f"{pod.name} is going already"
        self._hit(f"{pod.name} on {pod['spec']['nodeName']}")

    def _leader(self):
        leader = self._cluster.leader()
        assert leader, "there is no leader"
        return leader

    def kill_agent(self):
        """If it can, in the middle of a pause or a resume."""
        node, began = self._node(), time.monotonic()
        agent = self._any(self._cluster.agents(node))
        while time.monotonic() < began + 5 and not self._world.calm.wait(0.02):
            if self._world.busy_at.get(node, 0) > began:
                break
        self._hold(0, 0.2)
        self._kill(agent)

    def restart_agent(self):
        self._stop(self._any(self._cluster.agents(self._node())))

    def kill_leader(self):
        self._kill(self._leader())

    def stop_leader(self):
        self._stop(self._leader())

    def freeze_leader(self):
        leader = self._leader()
        with self._undone_by(self._world.nodes[leader["spec"]["nodeName"]].signal_container, leader, "CONT"):
            self._signal(leader, "STOP")
            self._hit(leader.name)
            self._hold(5, 16)

    def force_delete_worker(self):
        worker = self._worker()
        self._world.harmed[worker.name] = float("inf")  # its node may learn of it much later
        assert self._api.delete("pods", worker.name, self._world.namespace, grace=0), "it has gone"
        self._hit(worker.name)

    def kill_worker(self):
        worker = self._worker()
        self._harm(worker.name)
        self._signal(worker, "KILL")
        self._harm(worker.name)
        self._hit(worker.name)

    def kill_actor(self):
        node = self._world.nodes[self._node()]
        process = self._any(sorted(node.processes()))
        self._harm(process.actor)
        assert node.ask(f"kill -KILL {process.pid} && echo done"), "it has ended"
        self._hit(f"{process.actor} on {node.name}")

    def evict_worker(self):
        worker = self._worker()
        evict(self._world.namespace, worker.name)
        self._hit(worker.name)

    def drain_worker(self):
        worker, namespace = self._worker().name, self._world.namespace
        with self._undone_by(annotate, self._api, "pods", worker, DRAIN, None, namespace):
            assert annotate(self._api, "pods", worker, DRAIN, "true", namespace), "it has gone"
            self._hit(worker)
            self._hold(0, 4)

    def scale(self):
        pool = self._random.choice(self._world.pools)
        with self._undone_by(self._world.scale, pool, pool.workers + self._random.randint(0, 1)):
            self._world.scale(pool, self._random.randrange(pool.workers))
            self._hold(0, 8)
