"""Replicas of the operator: the real Reconciler, with stand-ins for its Lease, its lists and its long polls."""

from contextlib import suppress
from math import inf

from tests.sim.harness.api_server import stamp
from tests.sim.harness.clock import Signal, Tasks
from tests.sim.harness.ports import Ports
from tests.sim.harness.watch import Watch
from unpin.agentclient import Deposed
from unpin.controller import replica as real
from unpin.controller.reconciler import Reconciler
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
        self.reconciler, self.leading, self.working = None, False, False
        self._start()

    def _start(self):
        world, ports = self.world, Ports(self)
        reconciler = self.reconciler = Reconciler(
            ports, ports, ports, world.events.append, world.settings, lambda: world.now
        )
        reconciler.leading = lambda: self.leading
        reconciler.on_deposed = lambda: world.clock.after(0, lambda e=reconciler.epoch: self.step_down(e))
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
        for name, since in self.world.api.closed_namespaces.items() if self.reconciler else ():
            body = {"metadata": {"name": name, "deletionTimestamp": stamp(since)}}
            self.reconciler.mirror.observe_namespace(body)

    def crash(self, gracefully=False):
        world = self.world
        if not self.reconciler:
            return
        world.say(self.name, "stops" if gracefully else "crashes")
        self.step_down(self.reconciler.epoch, 0 if gracefully else LEASE_SECONDS)
        self.tasks.cancel()
        for watch in self.watches.values():
            watch.close()
        world.api.watchers.remove(self._changed)
        self.reconciler = None
        world.clock.after(world.random.uniform(1, 15), self._start)

    def step_down(self, epoch, lease_lasts=0):
        if self.leading and self.reconciler.epoch == epoch:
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
            epoch = self.reconciler.epoch
            self.world.lease.release(self, epoch)
            self.world.clock.after(seconds, lambda: self.step_down(epoch))
            self.world.model.blur(seconds + 20)

    def list_soon(self, kind):
        self._list_at[kind] = self.world.now
        self._list_due.fire()

    async def _list(self, kind):
        await self.reconciler.mirror.resync(kind)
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
                self.leading, self.reconciler.epoch = True, lease.epoch
                self.world.say(self.name, "leads, epoch", lease.epoch)
                self._term.spawn(self._lead())

    async def _lead(self):
        reconciler, clock = self.reconciler, self.world.clock
        reconciler.updater.use_seal_key(self.world.install_key, clock.now)
        reconciler.updater.recall_leftovers(self.world.api.leftovers, clock.now)
        try:
            for kind in Kind:
                await self._list(kind)
            await reconciler.mirror.read_workers_of_actors()
        except KubeError:
            self.step_down(reconciler.epoch)
            return
        reconciler.take_over()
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
                await self.reconciler.mirror.find_unlabelled_workers()
            await self.world.clock.sleep(real._FIND_UNLABELLED_WORKERS_EVERY)

    def _is_ready(self, name):
        node = self.reconciler.view.node_object(name)
        return node is not None and node.ready

    async def _work(self):
        queue, news, clock = self.reconciler.queue, Signal(self.world.clock), self.world.clock
        queue.on_work = news.fire

        async def reconcile(key):
            self.world.decisions += 1
            await self.reconciler.reconcile(key)
            if self.world.leader is self:
                self.world.api.leftovers = tuple(self.reconciler.view.leftovers.values())
            if len(queue) > queue.active:
                news.fire()

        while True:
            self._mend_links()  # any news of an agent's address wakes its node
            open_to = [urgency for urgency, places in real._PLACES.items() if queue.active < places]
            if open_to and (key := queue.take(clock.now, least=max(open_to))):
                self._term.spawn(reconcile(key))
                await clock.sleep(1e-4)
            else:
                due = queue.next_timer() if open_to else inf
                await news.wait(None if due == inf else due - clock.now + 1e-4)

    def _mend_links(self):
        wanted = [(node.name, node.host) for node in self.reconciler.view.nodes.values() if node.host]
        for address in [address for address in self._links if address not in wanted]:
            self._links.pop(address).cancel()
        for address in wanted:
            if address not in self._links:
                self._links[address] = self._term.spawn(self._follow(*address))

    async def _follow(self, node, host):
        reconciler, world = self.reconciler, self.world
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
                        reconciler.updater.lose_agent(node, world.now)
                        self._tried.add(node)
                        await machine.changed.until(reachable)
                        await world.clock.sleep(world.random.uniform(0.1, 1))
            reconciler.on_deposed()
        finally:
            reconciler.updater.lose_agent(node, world.now)

    async def _follow_gateway(self, uid, gateway):
        updater, world = self.reconciler.updater, self.world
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
        reconciler, world, machine = self.reconciler, self.world, agent.machine
        header = reconciler.view.inventory(machine.name, world.now).header
        follows = header and reconciler.view.node(machine.name).connected and header.session == agent.session
        since = header.sequence if follows else None

        def broken():
            return machine.agent is not agent or not machine.online

        agent.admit_epoch(reconciler.epoch)
        await machine.changed.until(
            lambda: broken() or agent.sequence != since or agent.disk.epoch > reconciler.epoch
        )
        if broken():
            return False
        agent.admit_epoch(reconciler.epoch)
        report, delay = agent.report(since), world.random.uniform(0.001, 0.01)
        if world.faults.strikes("stale event"):
            delay = world.random.uniform(0.1, 4)
            world.model.blur(delay)
        await world.clock.sleep(delay)
        reconciler.updater.report(report, world.now, watched=True)
        return True
