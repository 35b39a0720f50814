"""A kubelet and its containers: workers, guards and the agent."""

from dataclasses import dataclass, field
from math import inf

from tests.sim.harness.agent import Agent
from tests.sim.harness.api_server import POD, Object, stamp, unstamp
from tests.sim.harness.clock import Tasks
from tests.sim.harness.controllers import ready_condition
from tests.sim.harness.truth import End

SHUTTING_DOWN = "node is shutting down"
_ENDED = {"reason": "Terminated", "message": "Pod was terminated in response to imminent node shutdown."}
_TOO_LATE = {"reason": "NodeShutdown", "message": "Pod was rejected as the node is shutting down."}
_NO_ROOM = {"reason": "OutOfpods", "message": "Pod was rejected: Node didn't have enough resource: pods"}


@dataclass(eq=False)
class Container:
    pod: Object
    id: str
    ip: str
    image: str  # with its digest
    started_at: float
    processes: list = field(default_factory=list)
    stopping_since: float = inf
    deadline: float = inf
    runs_another_program: bool = False
    deaf: bool = False  # its SIGTERM came before it could take one


class Kubelet:
    def __init__(self, machine):
        self._machine, self._world, self._api = machine, machine.world, machine.world.api
        self.containers = {}  # by the pod's UID
        self.shutting_down = False
        self.full = (
            False  # at maxPods, for guards: the scheduler sends no worker then, and the agent preempts
        )
        self.guard_waits_for = None  # the reason of a container that never starts
        self._starting, self._admitted = set(), set()
        self._failed = {}  # by the pod's UID: why it is not to run again
        self._tasks = Tasks()
        self._due = False
        self._api.watchers.append(self._changed)

    def _changed(self, old, new):
        obj = new or old
        if obj.kind == POD and obj.node == self._machine.name:
            self.sync_soon()

    def sync_soon(self):
        if not self._due and self._machine.online:
            self._due = True
            self._world.clock.after(self._world.random.uniform(0.02, 0.4), self._sync)

    async def shut_down(self, ordinary, critical):
        """Ordinary pods first, and the critical agent once they have all ended or their time is up."""
        self.shutting_down = True
        self._machine.trouble("shutdown", True)
        self.sync_soon()
        for seconds, roles in ((ordinary, ("worker", "guard")), (critical, ("agent",))):
            pods = [pod for pod in self._api.pods(node=self._machine.name) if pod.role in roles]
            self._failed |= {pod.uid: _ENDED for pod in pods if not pod.finished}
            deadline = self._world.now + seconds
            for container in [self.containers[pod.uid] for pod in pods if pod.uid in self.containers]:
                self._stop(container, deadline, End.FAULT)
            while self._world.now <= deadline and any(pod.uid in self.containers for pod in pods):
                await self._world.clock.sleep(0.5)
        await self._world.clock.sleep(0.5)
        self._machine.power_off()

    def halt(self):
        self.shutting_down = False
        self._machine.trouble("shutdown", False)
        self._failed.clear()  # a pod whose end was never reported starts again
        self._tasks.cancel()
        self._starting.clear()
        for container in list(self.containers.values()):
            self.kill(container)

    def kill(self, container, end=End.FAULT):
        """If its pod stays, it is started again."""
        if self.containers.get(container.pod.uid) is not container:
            return
        del self.containers[container.pod.uid]
        for process in list(container.processes):
            process.end(end)
        if self._machine.agent and self._machine.agent.container is container:
            self._machine.agent.die()
        self.sync_soon()

    def reap(self, container):
        if container.deadline < inf and not container.processes:
            self.kill(container)

    def _sync(self):
        self._due, now = False, self._world.now
        if not self._machine.online:
            return
        if node := self._machine.node:
            ready = ready_condition(node, not self.shutting_down, now, SHUTTING_DOWN * self.shutting_down)
            self._api.edit(node, {"status": {"conditions": [ready]}})
        pods = {pod.uid: pod for pod in self._api.pods(node=self._machine.name)}
        for uid, container in list(self.containers.items()):
            if uid not in pods:
                self._stop(container, now + self._world.random.uniform(2, 19), End.FORCED)
            elif pods[uid].deleting:
                deadline = max(now + 2, unstamp(pods[uid].metadata["deletionTimestamp"]))
                self._stop(container, deadline, End.GRACE_OVER if pods[uid].grace else End.FORCED)
            elif pods[uid].spec["containers"][0]["image"] != container.pod.spec["containers"][0]["image"]:
                self._stop(container, now + pods[uid].spec["terminationGracePeriodSeconds"], End.GRACE_OVER)
        for uid, pod in pods.items():
            container = self.containers.get(uid)
            self._admit(pod)
            over = pod.deleting or pod.finished or uid in self._failed
            if not container and not over and uid not in self._starting and not self._waits_for(pod):
                self._tasks.spawn(self._start(pod))
            self._publish(pod, container)
            if not container and pod.deleting:
                self._api.remove(pod, grace=0)

    def _admit(self, pod):
        if pod.uid not in self._admitted and (self.shutting_down or (self.full and pod.role == "guard")):
            self._failed[pod.uid] = _TOO_LATE if self.shutting_down else _NO_ROOM
        self._admitted.add(pod.uid)

    def _waits_for(self, pod):
        return self.guard_waits_for if pod.role == "guard" else None

    async def _start(self, pod):
        world = self._world
        self._starting.add(pod.uid)
        slowness = {"worker": self._machine.start_seconds, "agent": self._machine.agent_start_seconds}
        await world.clock.sleep(world.random.uniform(0.5, 3) + slowness.get(pod.role, 0))
        self._starting.remove(pod.uid)
        live = self._api.by_uid.get(pod.uid)
        if live and not live.deleting and not live.finished and pod.uid not in self._failed:
            image = world.pull(pod.spec["containers"][0]["image"])
            container = Container(
                pod, f"containerd://{world.new_id()}", world.address_of(pod), image, world.now
            )
            self.containers[pod.uid] = container
            if pod.role == "agent":
                if self._machine.agent:  # of a pod that was force-deleted
                    self.kill(self._machine.agent.container)
                Agent(self._machine, container)
        self.sync_soon()

    def _stop(self, container, deadline, end):
        if deadline >= container.deadline or (
            end is End.FORCED and container.deadline < self._world.now + 19
        ):
            return
        first, container.deadline = container.deadline == inf, deadline
        container.stopping_since = min(container.stopping_since, self._world.now)
        container.deaf = container.stopping_since < container.started_at + 0.5 and not container.processes
        agent = self._machine.agent
        if agent and agent.container is container:
            if first:
                agent.tasks.spawn(agent.wind_down(lambda: self.kill(container)))
        elif container.pod.role == "worker" and not container.processes and not container.deaf:
            self.kill(container)
        else:
            self._world.clock.after(deadline - self._world.now, lambda: self.kill(container, end))

    def _publish(self, pod, container):
        status = {"name": pod.spec["containers"][0]["name"]}
        known = next(iter(pod.status.get("containerStatuses", ())), {})
        if container:
            state = {"running": {"startedAt": stamp(container.started_at)}}
            status |= {"state": state, "containerID": container.id, "imageID": container.image}
        else:
            status |= {
                "state": {"waiting": {"reason": self._waits_for(pod) or "ContainerCreating"}},
                "imageID": known.get("imageID", ""),
            }
        ended = pod.finished or (not container and (pod.deleting or pod.uid in self._failed))
        cause = pod.status if pod.finished else self._failed.get(pod.uid, {}) if ended else {}
        whole = {
            **{field: cause[field] for field in ("reason", "message") if field in cause},
            "phase": "Failed" if ended else "Running" if container else "Pending",
            "conditions": [ready_condition(pod, bool(container), self._world.now)],
            "containerStatuses": [status],
        }
        if container or "podIP" in pod.status:
            whole["podIP"] = self._world.address_of(pod)
        self._api.replace_status(*pod.key, {"status": whole})
