"""A machine: its power, its link and its disk. Its Node object may come and go apart from it."""

from dataclasses import dataclass, field
from math import inf

from tests.sim.harness.api_server import NODE
from tests.sim.harness.clock import Signal, Tasks
from tests.sim.harness.controllers import OUT_OF_SERVICE, ready_condition
from tests.sim.harness.kubelet import SHUTTING_DOWN, Kubelet
from unpin.api import names
from unpin.api.agent import Machine as Processor

DISK_TROUBLES = {"full", "watermark"}


@dataclass(eq=False)
class Disk:
    id: str
    copies: dict = field(default_factory=dict)
    runs: dict = field(default_factory=dict)
    imports: set = field(default_factory=set)  # (namespace, path)
    epoch: int = 0
    full: bool = False
    fails_writes: bool = False  # which nothing that it reports foretells
    room: float | None = None  # past its watermark, with this much left

    def takes(self, size, vital):
        return not (self.full or self.fails_writes) and (self.room is None or (vital and self.room >= size))


class Machine:
    def __init__(self, world, name, features="sse", room=4):
        self.world, self.name, self.room = world, name, room
        self.processor = Processor(architecture="amd64", cpu_features=features, snapshot_format=2)
        self.disk = Disk(world.new_id())
        self.powered = self.cut = self.destroyed = self.fails_checkpoints = False
        self.passes_env = True  # as its agent reports
        self.start_seconds = 0.0  # added to the start of each worker
        self.agent_start_seconds = 0.0
        self.bandwidth = 50e6
        self.boots = 0
        self.agent = None
        self.kubelet = Kubelet(self)
        self.changed = Signal(world.clock)  # its power, its link, or its agent's state
        self._troubles = set()
        self._troubled_at, self._ended_at = -inf, {}
        self._missed = Tasks()
        world.machines[name] = self
        self.power_on()

    @property
    def node(self):
        return self.world.api.find(NODE, "", self.name)

    @property
    def online(self):
        return self.powered and not self.cut

    @property
    def written_off(self):
        node = self.node
        return not node or OUT_OF_SERVICE in node.taints or names.ABANDON_ANNOTATION in node.annotations

    @property
    def leaving(self):
        node = self.node
        if self.written_off or node.taints or node.spec.get("unschedulable") or node.deleting:
            return True
        if node.message() == SHUTTING_DOWN:
            return True
        return any(guard.deleting and guard.finalizers for guard in self.world.api.pods("guard", self.name))

    def trouble(self, what, present=None):
        """Keeps the record of faults that the model goes by. With no `present`, it is over at once."""
        if present or present is None or what in self._troubles:
            self._troubled_at = self._ended_at[what] = self.world.now
        (self._troubles.add if present else self._troubles.discard)(what)

    def troubled_since(self, time):
        return bool(self._troubles) or self._troubled_at >= time

    def troubled_by_more_than_its_disk_since(self, time):
        others = self._troubles - DISK_TROUBLES
        return bool(others) or any(
            at >= time for what, at in self._ended_at.items() if what not in DISK_TROUBLES
        )

    def register(self):
        if self.online and not self.node:
            status = {"conditions": [ready_condition(None, True, self.world.now)]}
            self.world.api.create(NODE, "", {"metadata": {"name": self.name}, "spec": {}, "status": status})
            self.kubelet.sync_soon()

    def power_on(self):
        if not self.powered and not self.destroyed:
            self.boots += 1
            self._set(powered=True)
            self.register()

    def power_off(self):
        if self.powered:
            self._set(powered=False)
            self.kubelet.halt()

    def shut_down(self, ordinary=15, critical=15):
        """Gracefully, by default in the times of a spot node on GKE."""
        self.world.say(self.name, "shuts down")
        self.world.tasks.spawn(self.kubelet.shut_down(ordinary, critical))

    def fill_with_pods(self, full=True):
        self.world.say(self.name, "at maxPods:", full)
        self.kubelet.full = full
        self.trouble("maxPods", full)

    def cut_link(self):
        self._set(cut=True)

    def mend_link(self):
        self._set(cut=False)

    def replace_disk(self):
        assert not self.powered
        self.world.say(self.name, "loses its disk")
        self.world.model.disk_destroyed(self)
        self.disk = Disk(self.world.new_id())

    def destroy(self):
        self.power_off()
        self.replace_disk()
        self.destroyed = True

    def fill_disk(self, full=True):
        self.world.say(self.name, "disk full:", full)
        self.disk.full = full
        self.trouble("full", full)
        if self.agent:
            self.agent.check_space()

    def fail_checkpoints(self, failing=True):
        self.fails_checkpoints = failing
        self.trouble("no checkpoints", failing)

    def leave_room(self, room):
        self.world.say(self.name, "disk past its watermark, with room for:", room)
        self.disk.room = room
        self.trouble("watermark", room is not None)
        if self.agent:
            self.agent.check_space()

    def taint(self, key, present=True):
        if node := self.node:
            keys = [other for other in node.taints if other != key] + [key] * present
            self.world.api.edit(node, {"spec": {"taints": [{"key": key} for key in keys] or None}})

    def cordon(self, cordoned=True):
        if node := self.node:
            self.world.api.edit(node, {"spec": {"unschedulable": cordoned or None}})

    def abandon(self, abandoned=True):
        if node := self.node:
            annotations = {names.ABANDON_ANNOTATION: "true" if abandoned else None}
            self.world.api.edit(node, {"metadata": {"annotations": annotations}})

    def delete_node(self):
        if node := self.node:
            self.world.api.edit(node, {"metadata": {"finalizers": None}})
            self.world.api.remove(node)

    def _set(self, **state):
        self.world.say(self.name, state)
        was_online = self.online
        vars(self).update(state)
        self.trouble("offline", not self.online)
        if self.online:
            self._missed.cancel()
            self.kubelet.sync_soon()
        elif was_online:
            self._missed.spawn(self.world.controllers.miss(self))
        self.changed.fire()
