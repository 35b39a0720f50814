"""Replicas of the operator: the real handlers and dispatcher, with stand-ins for the Lease, lists and long polls."""

from contextlib import suppress
from math import inf
from types import SimpleNamespace

from tests.sim.harness.api_server import stamp
from tests.sim.harness.clock import Signal, Tasks
from tests.sim.harness.ports import Ports
from tests.sim.harness.watch import Watch
from unpin.agentclient import Deposed
from unpin.controller import replica as real
from unpin.controller.budget import WriteBudget
from unpin.controller.context import Context
from unpin.controller.handlers import RECONCILERS, namespaces
from unpin.controller.takeover import take_over
from unpin.core.cluster.objects import Kind
from unpin.kube.errors import KubeError

LEASE_SECONDS = 10
POLL_TIMEOUT = 6


class Lease:
    def __init__(self, world):
        self.holder, self.epoch = None, 0
        self.freed = Signal(world.clock)

    def release(self, replica, epoch):
        if (self.holder, self.epoch) == (replica, epoch):
            self.holder = None
            self.freed.fire()


class Replica:
    def __init__(self, world, name):
        self.world, self.name = world, name
        self.tasks, self._term = Tasks(), Tasks()
        self.context, self.leading, self.working = None, False, False
        self._start()

    def _start(self):
        world, ports = self.world, Ports(self)
        budget = WriteBudget(1, lambda: world.now)  # nothing spends it
        context = self.context = Context(
            RECONCILERS, ports, ports, ports, world.events.append, world.settings, budget, lambda: world.now
        )
        context.leading = lambda: self.leading
        context.on_deposed = lambda: world.clock.after(0, lambda e=context.epoch: self.step_down(e))
        context.save_leftovers = self._save_leftovers
        self.unconfirmed = {}  # writes that landed, and that it was told may not have
        self.watches = {kind: Watch(self, kind) for kind in Kind}
        self._list_at = {kind: world.now + every for kind, every in real._LIST_EVERY.items()}
        self._list_due = Signal(world.clock)
        world.api.watchers.append(self._changed)
        for watch in self.watches.values():
            watch.open()
        self.tell_of_namespaces()
        self.tasks.spawn(self._keep_listing())
        self.tasks.spawn(self._stand_for_leader())

    def _changed(self, old, new):
        self.watches[(new or old).kind].tell(old, new)

    def tell_of_namespaces(self):
        for name, since in self.world.api.closed_namespaces.items() if self.context else ():
            body = {"metadata": {"name": name, "deletionTimestamp": stamp(since)}}
            self.deliver(namespaces.on_namespace_event, "MODIFIED", body)

    def deliver(self, handler, type_, body):
        """Call one of Kopf's handlers with a watch event, as Kopf does."""
        event = {"type": type_, "object": body}
        task = self.tasks.spawn(handler(event=event, memo=SimpleNamespace(context=self.context)))
        assert task.done, "a handler that waits delays the later events of its object"

    def crash(self, gracefully=False):
        world = self.world
        if not self.context:
            return
        world.say(self.name, "stops" if gracefully else "crashes")
        self.step_down(self.context.epoch, 0 if gracefully else LEASE_SECONDS)
        self.tasks.cancel()
        for watch in self.watches.values():
            watch.close()
        world.api.watchers.remove(self._changed)
        self.context = None
        world.clock.after(world.random.uniform(1, 15), self._start)

    def step_down(self, epoch, lease_lasts=0):
        if self.leading and self.context.epoch == epoch:
            self.world.say(self.name, "no longer leads")
            self.leading = self.working = False
            self._term.cancel()
            self.unconfirmed.clear()
            self.world.clock.after(lease_lasts, lambda: self.world.lease.release(self, epoch))
            self.world.model.blur(lease_lasts + 20)
            self.world.model.tenants.blind(lease_lasts + 20)

    def lose_lease_unawares(self, seconds):
        """Its rival takes over while it still acts, as if its clock had stood still."""
        if self.leading:
            epoch = self.context.epoch
            self.world.lease.release(self, epoch)
            self.world.clock.after(seconds, lambda: self.step_down(epoch))
            self.world.model.blur(seconds + 20)

    def list_soon(self, kind):
        self._list_at[kind] = self.world.now
        self._list_due.fire()

    async def _list(self, kind):
        await self.context.mirror.resync(kind)
        self._list_at[kind] = self.world.now + real._LIST_EVERY[kind]

    async def _keep_listing(self):
        while True:
            kind = min(self._list_at, key=self._list_at.get)
            if self._list_at[kind] > self.world.now:
                await self._list_due.wait(self._list_at[kind] - self.world.now + 1e-3)
                continue
            try:
                await self._list(kind)
            except KubeError:
                await self.world.clock.sleep(1)

    async def _stand_for_leader(self):
        lease = self.world.lease
        while True:
            await self.world.clock.sleep(0.5)
            await lease.freed.until(lambda: not lease.holder)
            if not self.leading:
                lease.holder, lease.epoch = self, lease.epoch + 1
                self.leading, self.context.epoch = True, lease.epoch
                self.world.say(self.name, "leads, epoch", lease.epoch)
                self._term.spawn(self._lead())

    async def _lead(self):
        context, clock = self.context, self.world.clock
        context.updater.use_seal_key(self.world.install_key, clock.now)
        context.updater.recall_leftovers(self.world.api.leftovers, clock.now)
        try:
            for kind in Kind:
                await self._list(kind)
            await context.mirror.read_workers_of_actors()
        except KubeError:
            self.step_down(context.epoch)
            return
        take_over(context)
        self._term.spawn(self._find_unlabelled_workers())
        self._links, self._tried = {}, set()
        self._mend_links()
        for uid, gateway in self.world.gateways.items():
            self._term.spawn(self._follow_gateway(uid, gateway))
        deadline = clock.now + 3
        while (
            clock.now < deadline and {node for node, _ in self._links if self._is_ready(node)} - self._tried
        ):
            await clock.sleep(0.05)
        self.working = True
        await self._work()

    async def _find_unlabelled_workers(self):
        while True:
            with suppress(KubeError):
                await self.context.mirror.find_unlabelled_workers()
            await self.world.clock.sleep(real._FIND_UNLABELLED_WORKERS_EVERY)

    def _is_ready(self, name):
        node = self.context.view.node_object(name)
        return node is not None and node.ready

    async def _work(self):
        context, news, clock = self.context, Signal(self.world.clock), self.world.clock
        context.queue.on_work = news.fire
        with context.dispatcher.term(lambda reconcile: self._term.spawn(self._reconcile(reconcile))):
            while True:
                self._mend_links()  # any news of an agent's address wakes its node
                if wait := context.dispatcher.start_next():
                    await news.wait(None if wait == inf else wait + 1e-4)
                else:
                    await clock.sleep(1e-4)

    async def _reconcile(self, reconcile):
        self.world.decisions += 1
        await reconcile
        await self._save_leftovers()

    async def _save_leftovers(self):
        if self.world.leader is self:
            self.world.api.leftovers = tuple(self.context.view.leftovers.values())

    def _mend_links(self):
        wanted = [(node.name, node.host) for node in self.context.view.nodes.values() if node.host]
        for address in [address for address in self._links if address not in wanted]:
            self._links.pop(address).cancel()
        for address in wanted:
            if address not in self._links:
                self._links[address] = self._term.spawn(self._follow(*address))

    async def _follow(self, node, host):
        context, world = self.context, self.world
        machine = world.machines[node]

        def reachable():
            return machine.online and world.agents.get(host)

        try:
            with suppress(Deposed):
                while True:
                    while (agent := reachable()) and await self._poll(agent):
                        self._tried.add(node)
                    if not machine.online:
                        await machine.changed.until(reachable, POLL_TIMEOUT)
                    if not (agent and agent is reachable()):
                        context.updater.lose_agent(node, world.now)
                        self._tried.add(node)
                        await machine.changed.until(reachable)
                        await world.clock.sleep(world.random.uniform(0.1, 1))
            context.on_deposed()
        finally:
            context.updater.lose_agent(node, world.now)

    async def _follow_gateway(self, uid, gateway):
        updater, world = self.context.updater, self.world
        try:
            while True:
                await gateway.changed.until(lambda: gateway.reachable)
                sequence, report = gateway.sequence, gateway.report()
                await world.clock.sleep(world.random.uniform(0.001, 0.01))
                updater.gateway_report(uid, report, world.now)
                await gateway.changed.until(lambda sequence=sequence: gateway.sequence != sequence)
                if not gateway.reachable:
                    updater.lose_gateway(uid, world.now)
        finally:
            updater.lose_gateway(uid, world.now)

    async def _poll(self, agent):
        context, world, machine = self.context, self.world, agent.machine
        header = context.view.inventory(machine.name, world.now).header
        follows = header and context.view.node(machine.name).connected and header.session == agent.session
        since = header.sequence if follows else None

        def broken():
            return machine.agent is not agent or not machine.online

        agent.admit_epoch(context.epoch)
        await machine.changed.until(
            lambda: broken() or agent.sequence != since or agent.disk.epoch > context.epoch
        )
        if broken():
            return False
        agent.admit_epoch(context.epoch)
        report, delay = agent.report(since), world.random.uniform(0.001, 0.01)
        if world.faults.strikes("stale event"):
            delay = world.random.uniform(0.1, 4)
            world.model.blur(delay)
        await world.clock.sleep(delay)
        context.updater.report(report, world.now, watched=True)
        return True
