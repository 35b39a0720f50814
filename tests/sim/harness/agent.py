"""A stand-in for the agent: its fence, its reports and its self-fence. Its other parts stand beside it."""

from tests.sim.harness.agent_copies import Copies
from tests.sim.harness.agent_drafts import Drafts
from tests.sim.harness.agent_jobs import Jobs
from tests.sim.harness.agent_runs import Runs
from tests.sim.harness.clock import Signal, Tasks
from unpin.agentclient import AgentRefused, AgentUnreachable, Deposed
from unpin.api import agent as protocol

POLL_NODE_EVERY, PATIENCE, PAUSE_WITHIN = 4, 24, 15
_RUN_COMMANDS = protocol.RunCommand.__value__


class Agent:
    def __init__(self, machine, container):
        world = self.world = machine.world
        self.machine, self.container, self.disk = machine, container, machine.disk
        self.session, self.sequence = world.new_id(), 0
        self.tasks = Tasks()
        self.progress = Signal(world.clock)  # anything that one of its own tasks may wait for
        self.closing = False
        self._tables = {"runs": {}, "copies": {}, "jobs": {}}
        self._serials, self._turns, self._callers = {}, set(), {}
        self._space = self._measure()
        machine.agent = world.agents[container.ip] = self
        machine.trouble("no agent", False)
        self.copies, self.jobs, self.drafts = Copies(self), Jobs(self), Drafts(self)
        self.runs = Runs(self)
        self.tasks.spawn(self._watch_node())
        machine.changed.fire()

    def die(self):
        self.world.say(self.machine.name, "agent ends")
        self.machine.agent = None
        del self.world.agents[self.container.ip]
        self.machine.trouble("no agent", True)
        self.tasks.cancel()
        for answer in self._callers:
            answer(AgentUnreachable("connection reset"))
        self.machine.changed.fire()

    def publish(self, table, address, item):
        if self._tables[table].get(address, (0, None))[1] != item:
            self._advance()
            self._tables[table][address] = self.sequence, item

    def check_space(self):
        if self.disk.full:
            self.copies.trim_cache()
        self._space = self._measure()
        self._advance()

    def _measure(self):
        room = 0 if self.disk.full else self.disk.room
        return {"disk_full": room is not None, "room_bytes": 1 << 40 if room is None else int(room)}

    def _advance(self):
        self.sequence += 1
        self.machine.changed.fire()
        self.progress.fire()

    def report(self, since):
        lists = {}
        for name, table in self._tables.items():
            news = [(address, item) for address, (at, item) in table.items() if since is None or at > since]
            lists[name] = tuple(item for _, item in news if item)
            lists[f"removed_{name}"] = tuple(key for key, item in news if not item and since is not None)
        return protocol.Report(
            node=self.machine.name,
            disk=self.disk.id,
            session=self.session,
            sequence=self.sequence,
            since=since,
            machine=self.machine.processor,
            passes_env=self.machine.passes_env,
            **self._space,
            **lists,
        )

    def admit_epoch(self, epoch):
        if epoch < self.disk.epoch:
            raise Deposed(f"epoch {epoch} is over")
        if epoch > self.disk.epoch:
            self.disk.epoch = epoch
            self._serials.clear()
            self.machine.changed.fire()

    def receive(self, envelope, answer):
        self._callers[answer] = None
        self.tasks.spawn(self._serve(envelope, answer))

    async def _serve(self, envelope, answer):
        try:
            await self._obey(envelope)
            outcome = self.report(envelope.seen)
        except (AgentRefused, AgentUnreachable) as error:
            outcome = error
        del self._callers[answer]
        answer(outcome)

    async def _obey(self, envelope):
        command = envelope.command
        self.admit_epoch(envelope.epoch)
        if envelope.session != self.session:
            raise AgentRefused("the session is over")
        subject = isinstance(command, _RUN_COMMANDS), command.namespace, command.id
        await self.progress.until(lambda: subject not in self._turns)
        if self.closing:
            raise AgentUnreachable("the agent is shutting down")
        self.admit_epoch(envelope.epoch)
        if envelope.serial < self._serials.get(subject, 0):
            raise AgentRefused("the command is late")
        self._serials[subject] = envelope.serial
        self.world.model.commanded(self.machine, command)
        self._turns.add(subject)
        try:
            part = (
                self.runs if subject[0] else self.jobs if isinstance(command, protocol.Job) else self.copies
            )
            await part.obey(command, (command.namespace, command.id))
        finally:
            self._turns.remove(subject)
            self.progress.fire()

    def _node_is_deleted(self):
        return self.machine.online and not self.machine.node

    async def _watch_node(self):
        machine, seen = self.machine, bool(self.machine.node)
        while True:
            await machine.changed.until(self._node_is_deleted)
            await self.world.clock.sleep(self.world.random.uniform(0, POLL_NODE_EVERY))
            if not await machine.changed.until(lambda: machine.node, PATIENCE if seen else 0):
                await self.runs.fence(PAUSE_WITHIN)
                await machine.changed.until(lambda: machine.node)
                await self.world.clock.sleep(self.world.random.uniform(0, POLL_NODE_EVERY))
                self.runs.fenced = False
            seen = True

    async def wind_down(self, exit_):
        if self._node_is_deleted():
            await self.runs.fence(PAUSE_WITHIN)
        self.closing = True
        await self.progress.until(lambda: not self.runs.busy)
        await self.world.clock.sleep(0.1)
        exit_()
