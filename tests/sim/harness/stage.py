"""A world for scripted tests: short ways to set a scene, to strike at one call, and to see what was shown."""

from collections import defaultdict

from tests.sim.harness.api_server import ACTOR, POD
from tests.sim.harness.user import HOME
from tests.sim.harness.world import World

ONE_COPY = {"copies": 1}
STORE = {"url": "s3://bucket/unpin", "secretRef": {"name": "s3"}}
SLOW_TO_COPY = 10**9  # bytes; 20 s


class Stage(World):
    def __init__(self, snapshot_bytes=20_000_000, **shape):
        self.shown = defaultdict(list)  # each actor's reasons for Ready, in order
        self.calls, self._traps = [], []
        super().__init__(**shape)
        self.snapshot_bytes = snapshot_bytes
        self.faults.script = self._meet
        self.api.watchers.append(self._note)

    def _note(self, _, new):
        if new and new.kind == ACTOR and new.reason() and self.shown[new.name][-1:] != [new.reason()]:
            self.shown[new.name].append(new.reason())

    def _meet(self, call):
        self.calls.append(call)
        for trap in self._traps:
            matches, then = trap
            if matches(call):
                self._traps.remove(trap)
                return then()
        return None

    def eagerly(self):
        """No actor runs before its copy is whole."""
        self.lazy_from = 0
        return self

    def at_next(self, matches, then):
        """Call `then` as the operator makes its next such call. It may return a Fate for that call."""
        self._traps.append((matches, then))

    def calls_of(self, verb):
        return [call for call in self.calls if call.verb == verb]

    def effects(self):
        return [call for call in self.calls if call.has_effect]

    def workers_made(self):
        return sum(call.key[:2] == (POD, HOME) for call in self.calls_of("create"))

    def workers(self, node=None):
        return [pod for pod in self.api.pods("worker", node) if not pod.deleting]

    def guarded(self):
        return {guard.node for guard in self.api.pods("guard") if guard.finalizers}

    def worker_of(self, name):
        return self.api.find(POD, HOME, self.actor(name).status["worker"])

    def machine_of(self, name):
        return self.machines[self.actor(name).status["node"]]

    def snapshot(self, name):
        return self.snapshot_of(self.actor(name))

    def holders(self, name):
        copies = self.snapshot(name).status["copies"]
        return {copy["node"] for copy in copies if copy["state"] == "Verified"}

    def lives(self, name):
        """How many runs the memory of the actor's one process spans."""
        [process] = self.model.running[self.actor(name).uid]
        return len(process.history)

    def drain_phases(self):
        return [drain["phase"] for drain in self.pool().status["drains"]]

    def until_shown(self, name, reason, within=120):
        self.until(lambda: self.actor(name).reason() == reason, within)

    def open(self, *actors, **pool):
        self.user.apply_pool(**pool)
        self.until(lambda: self.pool(pool.get("name", "pool")).holds("Ready"))
        self.start(*actors, pool=pool.get("name", "pool"))
        return self

    def start(self, *names, **spec):
        for name in names:
            self.user.apply_actor(name, **spec)
            self.until_shown(name, "Running")

    def want(self, name, state):
        self.user.change(self.actor(name), state=state)

    def scale(self, replicas):
        self.user.change(self.pool(), replicas=replicas)

    def pause(self, *names, protected=True):
        for name in names:
            self.want(name, "Paused")
            self.until_shown(name, "Paused")
            self.until(lambda name=name: not protected or self.snapshot(name).holds("Protected"))

    def resume(self, name):
        self.want(name, "Running")
        self.until_shown(name, "Running")

    def away_from_its_worker(self):
        """Alice is paused with her only copy on node1, whose worker bob has taken. Node2's stands free."""
        self.open("alice", replicas=1, durability=ONE_COPY).pause("alice")
        self.start("bob")
        self.scale(2)
        self.until(lambda: self.pool().status["freeSlots"] == 1)
        assert (self.holders("alice"), self.machine_of("bob").name) == ({"node1"}, "node1")
        return self


def reserves(name):
    """Matches the write that gives the actor a slot."""
    return lambda call: (
        call.verb == "status" and call.key == (ACTOR, HOME, name) and "run" in call.body["status"]
    )
