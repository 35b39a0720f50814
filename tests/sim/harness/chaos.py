"""The faults that befall nodes, workers and the operator. Each undoes itself in time."""

from tests.sim.harness.clock import Signal
from tests.sim.harness.controllers import OUT_OF_SERVICE
from tests.sim.harness.drains import STYLES, Drain
from unpin.api.agent import Holding

MOST_AT_ONCE = 3


class Chaos:
    def __init__(self, world):
        self._world, self._random = world, world.random
        self._busy = []  # machines with a fault that must not meet another of its sort
        self._over = False
        self._ending = Signal(world.clock)
        self.moves = {
            self.crash_operator: 2,
            self.two_leaders: 2,
            self.stall_watch: 2,
            self.miss_events: 2,
            self.restart_agent: 2,
            self.reboot: 2,
            self.shut_down: 1.5,
            self.fill_with_pods: 1,
            self.partition: 2,
            self.delete_node: 2,
            self.lose_machine: 0.7,
            self.abandon: 0.3,
            self.cordon: 2,
            self.drain: 6,
            self.evict_guard: 1,
            self.slow_starts: 1,
            self.fill_disk: 3,
            self.pass_watermark: 1,
            self.corrupt_copy: 1.5,
            self.force_delete_worker: 1,
            self.kill_worker: 1,
            self.exit_actor: 1,
            self.store_outage: 1,
            self.lose_gateway: 0.5,
        }

    def stop(self):
        self._over = True
        self._ending.fire()
        self._world.faults.rates = {}

    async def _last(self, *choices):
        await self._ending.until(
            lambda: self._over, self._random.choice(choices) * self._random.uniform(0.5, 1.5)
        )

    def _machines(self, condition=lambda machine: True):
        machines = [m for m in self._world.machines.values() if not m.destroyed and condition(m)]
        return [self._random.choice(machines)] if machines else []

    def _afflict(self, fault):
        """One at a time for a machine. So a Node is never deleted while its agent is cut off and cannot know."""

        async def run(machine):
            self._busy.append(machine)
            await fault(machine)
            self._busy.remove(machine)
            if machine.destroyed:
                self._world.add_machine(room=machine.room, features=machine.processor.cpu_features)

        if len(self._busy) < MOST_AT_ONCE:
            for machine in self._machines(lambda machine: machine not in self._busy):
                self._world.tasks.spawn(run(machine))

    def _meanwhile(self, begin, end, *seconds):
        async def run(machine):
            begin(machine)
            await self._last(*seconds)
            end(machine)

        for machine in self._machines():
            self._world.tasks.spawn(run(machine))

    def crash_operator(self):
        self._random.choice(self._world.replicas).crash(gracefully=self._random.random() < 0.3)

    def two_leaders(self):
        if self._world.leader and len(self._world.replicas) > 1:
            self._world.leader.lose_lease_unawares(self._random.uniform(1, 8))

    def _watches(self):
        replica = self._world.leader or self._world.replicas[0]
        return [self._random.choice(list(replica.watches.values()))] if replica.context else []

    def stall_watch(self):
        for watch in self._watches():
            watch.stall(self._random.choice((1, 10, 60)))

    def miss_events(self):
        for watch in self._watches():
            watch.miss_events(self._random.choice((1, 10, 60)))

    def restart_agent(self):
        for machine in self._machines(lambda machine: machine.agent and machine.online):
            if self._random.random() < 0.5:
                machine.kubelet.kill(machine.agent.container)
            else:
                self._world.api.remove(machine.agent.container.pod)

    def reboot(self):
        async def fault(machine):
            machine.power_off()
            if self._random.random() < 0.3:
                machine.replace_disk()
            await self._last(5, 30, 100, 500)
            if self._random.random() < 0.3:
                machine.taint(OUT_OF_SERVICE)
                await self._last(1, 30)
                machine.taint(OUT_OF_SERVICE, False)
            machine.power_on()

        self._afflict(fault)

    def shut_down(self):
        async def fault(machine):
            machine.shut_down(self._random.choice((2, 15, 90)), self._random.choice((1, 15)))
            await machine.changed.until(lambda: not machine.powered)
            await self._last(5, 30, 100, 500)
            if self._random.random() < 0.4:
                machine.destroy()
                machine.delete_node()
            else:
                machine.power_on()
                await self._last(200)  # no autoscaler would wait for it until it has a new guard

        self._afflict(fault)

    def fill_with_pods(self):
        async def fault(machine):
            machine.fill_with_pods()
            await self._last(5, 60, 500)
            machine.fill_with_pods(False)
            await self._last(800)  # the same

        self._afflict(fault)

    def partition(self):
        async def fault(machine):
            for _ in range(self._random.choice((1, 1, 3))):
                machine.cut_link()
                await self._last(2, 10, 60, 500)
                machine.mend_link()
                await self._last(2, 20)

        self._afflict(fault)

    def delete_node(self):
        async def fault(machine):
            machine.delete_node()
            await self._last(0.01, 0.5, 10, 40, 150)
            if self._random.random() < 0.4:
                machine.power_off()
                if self._random.random() < 0.4:
                    machine.replace_disk()
                await self._last(1, 100)
                machine.power_on()
            machine.register()
            await self._last(60)

        self._afflict(fault)

    def lose_machine(self):
        async def fault(machine):
            machine.destroy()
            await self._last(1, 100)
            if self._random.random() < 0.5:
                machine.abandon()
                await self._last(100)
            machine.delete_node()

        self._afflict(fault)

    def abandon(self):
        async def fault(machine):
            machine.abandon()
            await self._last(1, 60)
            machine.abandon(False)

        self._afflict(fault)

    def cordon(self):
        async def fault(machine):
            machine.cordon()
            await self._last(0.05, 2, 60)
            machine.cordon(False)

        self._afflict(fault)

    def drain(self):
        random = self._random

        async def fault(machine):
            style = random.choice(STYLES)
            drain = Drain(machine, style, keep=style == "kubectl" and random.random() < 0.5)
            if random.random() < 0.4:
                await self._last(0.01, 0.1, 1, 6, 30)
                drain.cancel()
            while drain.active:
                await self._world.clock.sleep(10)
                staying = (m for m in self._world.machines.values() if not m.leaving and not m.destroyed)
                if not any(staying):  # as the message of a held drain asks
                    self._world.add_machine(room=machine.room)
            if drain.done and not machine.destroyed:
                await self._last(1, 60)
                drain.lift_signal()

        self._afflict(fault)

    def evict_guard(self):
        """With no cordon, as a descheduler would."""
        for machine in self._machines():
            for guard in self._world.api.pods("guard", machine.name):
                self._world.api.remove(guard)

    def slow_starts(self):
        seconds = self._random.choice((30, 200, 900))
        self._meanwhile(
            lambda m: setattr(m, "start_seconds", seconds), lambda m: setattr(m, "start_seconds", 0), 60
        )

    def fill_disk(self):
        self._meanwhile(lambda m: m.fill_disk(), lambda m: m.fill_disk(False), 5, 60, 800)

    def pass_watermark(self):
        room = self._world.snapshot_bytes * self._random.choice((0.5, 1.5, 8))
        self._meanwhile(lambda m: m.leave_room(room), lambda m: m.leave_room(None), 5, 60, 800)

    def store_outage(self):
        what, refuses = self._random.choice(("PUT", "GET", "DELETE", "Secret")), self._world.store.refuses
        self._meanwhile(lambda _: refuses.add(what), lambda _: refuses.discard(what), 5, 60, 300)

    def lose_gateway(self):
        for gateway in list(self._world.gateways.values())[:1]:
            self._meanwhile(
                lambda _, g=gateway: g.set_reachable(False), lambda _, g=gateway: g.set_reachable(True), 5, 60
            )

    def corrupt_copy(self):
        for machine in self._machines(lambda machine: machine.disk.copies):
            copy = self._random.choice(list(machine.disk.copies.items()))
            if copy[1].state is Holding.VERIFIED:
                self._world.say(machine.name, "has rot in", copy[0][1])
                copy[1].rotten = True
                self._world.tasks.spawn(self._scrub(machine, copy[0]))

    async def _scrub(self, machine, address):
        await self._last(10, 300)
        await machine.changed.until(lambda: machine.agent)
        machine.agent.copies.read(address)

    def _busy_workers(self):
        machines = self._world.machines.values()
        busy = [(m, c) for m in machines for c in m.kubelet.containers.values() if c.processes]
        return [self._random.choice(busy)] if busy else []

    def force_delete_worker(self):
        for _, container in self._busy_workers():
            self._world.api.remove(container.pod, grace=0)

    def kill_worker(self):
        for machine, container in self._busy_workers():
            machine.kubelet.kill(container)

    def exit_actor(self):
        for machine, container in self._busy_workers():
            if machine.agent:
                command = container.processes[0].command
                machine.agent.runs.exit(machine.disk.runs[command.namespace, command.id])
