"""Those who remove nodes, each with its own sequence of signal, evict, wait and delete."""

from tests.sim.harness.api_server import unstamp
from tests.sim.harness.clock import Tasks

AUTOSCALER_TAINT = "ToBeDeletedByClusterAutoscaler"
KARPENTER_TAINT = "karpenter.sh/disrupted"
SPOT_TAINT = "cloud.google.com/impending-node-termination"
STYLES = ("kubectl", "autoscaler", "karpenter", "spot")


class Drain:
    """When it has got its way, the machine is destroyed or, with `keep`, left for the caller."""

    def __init__(self, machine, style="kubectl", keep=False):
        self.machine, self.style, self._keep = machine, style, keep
        self._world, self._api = machine.world, machine.world.api
        self.done = self.cancelled = self._committed = False
        self.evicted_at = None
        self._tasks = Tasks()
        self._world.say(machine.name, "is drained by", style)
        self._world.drains.append(self)
        self._tasks.spawn(self._run())

    @property
    def active(self):
        return not self.done and not self.cancelled

    def cancel(self):
        """Evictions cannot be taken back. Nor can a spot notice, or Karpenter's deletion of the Node."""
        if self.active and not self._committed:
            self._world.say(self.machine.name, "is no longer drained by", self.style)
            self._world.faults.injected["cancelled drain"] += 1
            self.cancelled = True
            self._tasks.cancel()
            self.lift_signal()

    def lift_signal(self):
        if self.style == "kubectl":
            self.machine.cordon(False)
        else:
            self.machine.taint(AUTOSCALER_TAINT if self.style == "autoscaler" else KARPENTER_TAINT, False)

    async def _run(self):
        node = self.machine.node
        await getattr(self, f"_{self.style}")()
        if self.cancelled:
            return
        self.done = True
        self._world.say(self.machine.name, "is let go by", self.style)
        if self.style != "spot" and node.uid in self._api.by_uid:
            self._world.model.node_let_go(self)
        if not self._keep:
            self.machine.destroy()
            await self._world.clock.sleep(self._world.random.uniform(1, 60))
            self.machine.delete_node()

    def _evict(self, grace=None, finished_too=True):
        """The agent is left for last, as its manifest asks."""
        self.evicted_at = self.evicted_at or self._world.now
        pods = [pod for pod in self._api.pods(node=self.machine.name) if pod.role != "agent"]
        pods = [pod for pod in pods if finished_too or not pod.finished]
        for pod in pods:
            self._api.remove(pod, grace=grace)
        return pods

    def _until_gone(self, pods, timeout=None):
        return self._world.changed.until(
            lambda: all(pod.uid not in self._api.by_uid for pod in pods), timeout
        )

    async def _kubectl(self):
        self.machine.cordon()
        await self._world.clock.sleep(0.05)
        await self._until_gone(self._evict())

    async def _autoscaler(self):
        self.machine.taint(AUTOSCALER_TAINT)
        await self._world.clock.sleep(5)
        if not await self._until_gone(self._evict(grace=600, finished_too=False), 630):
            self.cancel()

    async def _karpenter(self):
        self.machine.taint(KARPENTER_TAINT)
        await self._world.clock.sleep(self._world.random.uniform(0.1, 15))
        self._committed = True
        if node := self.machine.node:
            self._api.edit(node, {"metadata": {"finalizers": ["karpenter.sh/termination"]}})
            self._api.remove(node)
        while any(map(self._holds_karpenter, self._evict())):
            await self._world.changed.wait(60)
            await self._world.clock.sleep(1)

    def _holds_karpenter(self, pod):
        overdue = pod.deleting and self._world.now > unstamp(pod.metadata["deletionTimestamp"]) + 60
        return not pod.finished and not overdue

    async def _spot(self):
        self._committed = True
        self.machine.taint(SPOT_TAINT)
        await self._world.clock.sleep(self._world.random.uniform(15, 30))
