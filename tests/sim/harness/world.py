"""One simulated cluster, and the loop that steps it and checks it."""

import logging
import traceback
from collections import Counter
from random import Random

import structlog

from tests.sim.harness import narration, rest
from tests.sim.harness.api_server import ACTOR, NODE, POOL, SNAPSHOT, ApiServer
from tests.sim.harness.clock import START, Clock, Signal, Tasks
from tests.sim.harness.controllers import Controllers
from tests.sim.harness.faults import Faults
from tests.sim.harness.gateway import Gateway
from tests.sim.harness.machine import Machine
from tests.sim.harness.model import Model, Violation
from tests.sim.harness.object_store import ObjectStore
from tests.sim.harness.replica import Lease, Replica
from tests.sim.harness.tenant import Tenant
from tests.sim.harness.user import HOME, User
from unpin.controller import context, executor
from unpin.core.settings import Settings

# Longer than any timer of the operator that ends in a write.
QUIET_SECONDS = 700
SETTLE_WITHIN = 4 * 3600
MOST_STEPS_TO_SETTLE = 60_000


class _Log(structlog.make_filtering_bound_logger(logging.CRITICAL)):
    """A reconcile survives any error, so its log is where an unexpected one shows."""

    def __init__(self, world):
        self._world = world

    def exception(self, *_, **__):
        self._world.model.fail(8, f"an unexpected error: {traceback.format_exc(-4)}")


class World:
    def __init__(self, seed=0, nodes=3, replicas=1, room=4, gateways=0, trace=None, **settings):
        self.random, self.clock, self.trace = Random(seed), Clock(), trace
        self.seed = seed
        self.steps = self.decisions = 0
        self.settings = Settings(**settings)
        self.snapshot_bytes, self.pause_seconds = 20_000_000, 0.0
        self.lazy_from = 64 << 20  # as the agents' flag
        self.live_from = 64 << 20  # from this size, agents say that drafts are worth while
        self.write_rate = 1_000_000  # the bytes that an actor changes in a second
        self.sent = Counter()  # bytes, by the node that they left
        self.machines, self.agents, self.drains, self.events = {}, {}, [], []
        self.install_key = b"install key"
        self.tags, self._addresses = {}, {}
        self.tasks, self.changed = Tasks(), Signal(self.clock)
        self.api, self.faults, self.store = ApiServer(self), Faults(self), ObjectStore(self)
        self.api.watchers.append(self._changed)
        self.model, self.controllers, self.user = Model(self), Controllers(self), User(self)
        self.tenant = Tenant(self)
        self._log = _Log(self)
        for _ in range(nodes):
            self.add_machine(room=room)
        self.gateways = {}
        for _ in range(gateways):
            Gateway(self)
        self.lease = Lease(self)
        self.replicas = [Replica(self, f"operator{number + 1}") for number in range(replicas)]

    @property
    def now(self):
        return self.clock.now

    @property
    def leader(self):
        return self.lease.holder

    def new_id(self):
        return f"{self.random.getrandbits(32):08x}"

    def address_of(self, pod):
        number = self._addresses.setdefault(pod.uid, len(self._addresses))
        return f"10.0.{number // 256}.{number % 256}"

    def pull(self, image):
        return image if "@" in image else f"app@sha256:{self.tags.get(image, image.replace(':', '-'))}"

    def add_machine(self, **traits):
        return Machine(self, f"node{len(self.machines) + 1}", **traits)

    def actor(self, name, namespace=HOME):
        return self.api.find(ACTOR, namespace, name)

    def pool(self, name="pool", namespace=HOME):
        return self.api.find(POOL, namespace, name)

    def snapshot_of(self, actor):
        return self.api.find(SNAPSHOT, actor.namespace, actor.status.get("snapshot"))

    def say(self, *words):
        if self.trace:
            self.trace(f"{self.steps:>7} {self.now - START:9.3f} " + " ".join(map(str, words)))

    def _changed(self, old, new):
        if self.trace:
            self.say("   ", narration.describe(new) if new else f"{old.kind} {old.name} is gone")
        if (obj := new or old).kind == NODE:
            self.machines[obj.name].changed.fire()
        self.changed.fire()

    def run(self, seconds, until=None, most_steps=None):
        """Whether `until` came true in that time. Every invariant is checked after every step."""
        limit, last_step = self.now + seconds, self.steps + (most_steps or MOST_STEPS_TO_SETTLE * 10)
        logs, context.log, executor.log = (context.log, executor.log), self._log, self._log
        try:
            while not (until and until()):
                if not self.clock.step(limit):
                    return False
                self.steps += 1
                self.model.check()
                if self.steps > last_step:
                    raise Violation(7, f"no end of work; the last: {self.model.last_effect}")
            return True
        finally:
            context.log, executor.log = logs

    def until(self, condition, within=120):
        assert self.run(within, condition), f"not within {within} s:\n{narration.summary(self)}"

    def settle(self):
        """Run until the operator has done nothing for a long time."""
        began, steps = self.now, self.steps
        while (left := max(began, self.model.last_effect_at) + QUIET_SECONDS - self.now) > 1e-3:
            if self.now > began + SETTLE_WITHIN:
                raise Violation(7, f"it never comes to rest; the last: {self.model.last_effect}")
            self.run(left, most_steps=max(1, steps + MOST_STEPS_TO_SETTLE - self.steps))

    def converge(self):
        """Require rest, the wanted state, and that a new leader finds nothing to do."""
        self.settle()
        rest.check(self)
        self.model.resting = True
        self.leader.crash(gracefully=True)
        self.run(40)
        self.model.resting = False
