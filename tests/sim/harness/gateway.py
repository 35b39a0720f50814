"""A replica of the gateway. It holds a request until its own view, which lags, shows the actor Ready."""

from dataclasses import dataclass

from tests.sim.harness.api_server import ACTOR, POD
from tests.sim.harness.clock import Signal
from unpin.api import names
from unpin.api.gateway import CLOSE_STREAMS_AFTER, GatewayReport, Traffic

HOLD_FOR = 60
SHORT_REQUEST = 1


@dataclass(eq=False)
class Request:
    actor: object
    seconds: float
    passed_on: bool = False
    answered: bool = False


class Gateway:
    def __init__(self, world):
        self._world = world
        self.changed, self.sequence = Signal(world.clock), 0
        self.reachable = True  # by the operator
        self._seen, self._due_at = {}, 0.0  # actors, by UID
        self._requests, self._ended_at = [], {}
        body = {
            "metadata": {"name": f"gateway-{world.new_id()[:5]}", "labels": {names.ROLE_LABEL: "gateway"}},
            "spec": {"containers": [{"name": "gateway"}]},
            "status": {
                "podIP": f"10.1.0.{len(world.gateways)}",
                "conditions": [{"type": "Ready", "status": "True"}],
                "containerStatuses": [{"name": "gateway", "state": {"running": {}}}],
            },
        }
        world.gateways[world.api.create(POD, names.SYSTEM_NAMESPACE, body).uid] = self
        world.api.watchers.append(self._watch)

    def set_reachable(self, reachable):
        self.reachable = reachable
        self._tell()

    def request(self, actor, seconds=0.05):
        request = Request(actor, seconds)
        self._world.tasks.spawn(self._serve(request))
        return request

    def report(self):
        actors = []
        for uid, actor in self._seen.items():
            mine, run = [r for r in self._requests if r.actor.uid == uid], actor.status.get("run")
            pausing = (run["number"], run["pauseAttempt"]) if actor.phase == "Pausing" else None
            if mine or (pausing and actor.spec["state"] == "Auto") or (run and uid in self._ended_at):
                traffic = Traffic(
                    namespace=actor.namespace,
                    actor=actor.name,
                    uid=uid,
                    held=sum(not request.passed_on for request in mine),
                    in_flight=sum(request.passed_on for request in mine),
                    idle_seconds=self._world.now - self._ended_at[uid] if uid in self._ended_at else None,
                    pausing=pausing,
                )
                actors.append(traffic)
        return GatewayReport(actors=tuple(actors))

    def _watch(self, old, new):
        world, obj = self._world, new or old
        if obj.kind != ACTOR:
            return
        lag = world.random.uniform(0.1, 3) if world.faults.strikes("stale event") else 0.01
        self._due_at = max(self._due_at + 1e-5, world.now + lag)

        def see():
            self._seen[obj.uid] = obj
            if not new:
                del self._seen[obj.uid]
            self._tell()

        world.clock.after(self._due_at - world.now, see)

    def _tell(self):
        self.sequence += 1
        self.changed.fire()

    def _serving(self, uid):
        actor = self._seen.get(uid)
        return actor and actor.spec["state"] == "Auto" and actor.phase == "Running" and actor.holds("Ready")

    async def _serve(self, request):
        uid = request.actor.uid
        self._requests.append(request)
        self._tell()
        if await self.changed.until(lambda: self._serving(uid), HOLD_FOR):
            request.passed_on = True
            self._tell()
            await self._pass_on(request, self._seen[uid].status.get("address"))
            self._ended_at[uid] = self._world.now
        self._requests.remove(request)
        self._tell()

    async def _pass_on(self, request, address):
        world, uid = self._world, request.actor.uid
        running = (process for processes in world.model.running.values() for process in processes)
        process = next((process for process in running if process.address == address), None)
        if process and process.actor_uid != uid:
            world.model.fail(9, f"a request for {request.actor.name} reaches {process.command.origin.actor}")
        if process:
            if await self.changed.until(lambda: not self._serving(uid), request.seconds):
                await world.clock.sleep(min(request.seconds, CLOSE_STREAMS_AFTER))
            request.answered = not process.ended
