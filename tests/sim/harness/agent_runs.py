"""The stand-in agent's runs. Their records are on the disk, and their processes outlive the agent."""

from dataclasses import dataclass

from tests.sim.harness.truth import End, Process
from unpin.agentclient import AgentUnreachable
from unpin.api.agent import (
    HANDOVER_IDLE_SECONDS,
    CancelRun,
    EndCause,
    FinishHandover,
    ForgetRun,
    PauseRun,
    RunReport,
    RunState,
    StartRun,
    StopRun,
)

STOP_WITHIN = 15
PAGE_PATIENCE = 120
DISK_FULL = "the disk is full"


@dataclass(eq=False)
class Record:
    report: RunReport
    command: StartRun | None = None
    process: Process | None = None
    exited: bool = False
    pause_when_launched: bool = False
    hand_over: str | None = None
    finishing: bool = False

    @property
    def over(self):
        return self.report.state in (RunState.PAUSED, RunState.ENDED)

    @property
    def address(self):
        return self.report.namespace, self.report.id


class Runs:
    def __init__(self, agent):
        self._agent, self._world, self._records = agent, agent.world, agent.disk.runs
        self.fenced = False
        self.busy = set()  # records with a step under way
        self._stops = {}
        for record in self._records.values():
            self._recover(record)

    def live(self):
        return [record for record in self._records.values() if not record.over]

    async def obey(self, command, address):
        record = self._records.get(address)
        match command:
            case StartRun() if not record:
                self._start(command, address)
            case PauseRun() if record and not record.over and command.attempt > record.report.pause_attempt:
                record.hand_over = command.hand_over
                self._begin_pause(record, pause_attempt=command.attempt, pause_error="", lacks_room=False)
            case FinishHandover() if record and record.hand_over == command.snapshot:
                record.finishing |= (command.namespace, command.snapshot) in self._agent.copies.in_memory
            case CancelRun() | StopRun() if not record:
                report = RunReport(
                    id=command.id, namespace=address[0], actor=command.actor, state=RunState.ENDED
                )
                record = self._records[address] = Record(report)
                self._update(record, cause=EndCause.STOPPED, message="cancelled before it started")
            case StopRun() if not record.over:
                self._stops.setdefault(record, (End.STOPPED, EndCause.STOPPED, "stopped by the operator"))
                self._go_on(record)
                if not await self._agent.progress.until(lambda: record.over, STOP_WITHIN):
                    raise AgentUnreachable("the run is not dead yet")
            case ForgetRun(only_files=True) if record and record.over:
                self._update(record, has_files=False)
            case ForgetRun() if record and record.over:
                del self._records[address]
                self._agent.publish("runs", address, None)

    async def fence(self, within):
        self.fenced, records = True, self.live()
        for record in records:
            self._begin_pause(record)
        await self._agent.progress.until(lambda: all(record.over for record in records), within)
        for record in records:
            self._stops.setdefault(record, (End.FAULT, EndCause.WORKER_LOST, "its Node was deleted"))
            if record.process:
                record.process.end(End.FAULT)
            self._go_on(record)

    def notice(self, process):
        record = self._records.get((process.command.namespace, process.command.id))
        if record and process.ended not in (End.PAUSED, End.STOPPED):
            self._agent.tasks.spawn(self._notice_soon(record))

    async def _notice_soon(self, record):
        await self._world.clock.sleep(0.01)
        self._go_on(record)

    def exit(self, record):
        record.exited = True
        record.process.end(End.FAULT)

    def _recover(self, record):
        state, process = record.report.state, record.process
        if record.over:
            self._update(record, has_files=record.report.has_files and self._has_files(record))
        elif record.finishing or (state is RunState.PAUSING and record.address in self._agent.disk.copies):
            self._finish_pause(record)
        elif process is None:
            self._end(record, EndCause.LAUNCH_FAILED, "the launch was interrupted", ran=False)
        elif process.ended:
            self._go_on(record)
        else:
            self._call_off_handover(record)
            self._follow_load(record)
            error = "the pause was interrupted" if state is RunState.PAUSING else record.report.pause_error
            self._update(
                record, state=RunState.RUNNING, ran=True, port=8080 + record.report.slot, pause_error=error
            )
            self._go_on(record)

    def _start(self, command, address):
        report = RunReport(
            id=command.id,
            namespace=command.namespace,
            actor=command.origin.actor,
            worker_uid=command.worker_uid,
            slot=command.slot,
            state=RunState.STARTING,
        )
        taken = any(
            (other.report.worker_uid, other.report.slot) == (command.worker_uid, command.slot)
            or other.command.origin.actor_uid == command.origin.actor_uid
            for other in self.live()
        )
        record = self._records[address] = Record(report, command)
        if self.fenced or taken or address in self._agent.disk.copies:
            self._end(record, EndCause.WORKER_UNUSABLE, "the slot is taken, or the node is fenced")
        else:
            self._update(record)
            self._go_on(record)

    def _begin_pause(self, record, **changes):
        if record.report.state is RunState.STARTING:
            record.pause_when_launched = True
            self._update(record, **changes)
        else:
            self._update(record, state=RunState.PAUSING, ready=False, **changes)
            self._go_on(record)

    def _go_on(self, record):
        """One step at a time for each run."""
        if record.over or record in self.busy:
            return
        if stop := self._stops.pop(record, None):
            if record.process:
                record.process.end(stop[0])
            self._end(record, *stop[1:])
        elif record.process and record.process.ended:
            cause = EndCause.EXITED if record.exited else EndCause.WORKER_LOST
            self._end(record, cause, "the process ended", ran=True)
        elif record.report.state is RunState.STARTING:
            self._agent.tasks.spawn(self.step(record, self._launch))
        elif record.report.state is RunState.PAUSING:
            self._agent.tasks.spawn(self.step(record, self._pause))
        elif not record.report.ready:
            self._agent.tasks.spawn(self._probe(record))

    async def step(self, record, work):
        self.busy.add(record)
        await work(record)
        self.busy.remove(record)
        self._agent.progress.fire()
        self._go_on(record)

    async def _launch(self, record):
        world, command, copies = self._world, record.command, self._agent.copies
        source = command.namespace, command.snapshot
        with copies.in_use(source):
            await world.clock.sleep(world.random.uniform(0.02, 0.3))
            content = copies.read(source, command.digest) if command.snapshot else None
        if is_lazy := bool(command.snapshot and not content and not command.files_only):
            content = copies.arriving(source, command.digest)
        container = self._agent.machine.kubelet.containers.get(command.worker_uid)
        if command.snapshot and not content:
            self._end(record, EndCause.COPY_UNUSABLE, "the copy is missing or damaged")
        elif record in self._stops:
            pass
        elif not container or container.id != command.container_id:
            self._end(record, EndCause.WORKER_UNUSABLE, "the container is gone")
        elif container.runs_another_program:
            self._end(record, EndCause.WORKER_UNUSABLE, "it runs another program", worker_refused=True)
        elif world.faults.strikes("launch fails"):
            self._end(record, EndCause.LAUNCH_FAILED, "CRIU failed")
        else:
            record.process = Process(self._agent.machine, container, command, content)
            record.process.lacks = source if is_lazy else None
            self._follow_load(record)
            size = world.snapshot_bytes
            large_bytes = 1 << (size - 1).bit_length() if size >= world.live_from else 0
            self._update(record, ran=True, large_bytes=large_bytes)
            await world.clock.sleep(0.05)
            state = RunState.PAUSING if record.pause_when_launched else RunState.RUNNING
            self._update(record, state=state, port=8080 + command.slot)

    def _follow_load(self, record):
        if record.process.lacks:
            self._update(record, loading=True)
            self._agent.tasks.spawn(self._load(record))

    async def _load(self, record):
        process, copies, world = record.process, self._agent.copies, self._world
        fed_at = world.now
        while not (process.ended or copies.read(process.lacks)):
            await world.clock.sleep(0.5)
            if copies.arriving(process.lacks, record.command.digest):
                fed_at = world.now
            elif world.now - fed_at > PAGE_PATIENCE and not process.ended:
                world.model.safety.load_starved(process)
                process.end(End.FAULT)
        process.lacks = None
        if not process.ended:
            self._update(record, loading=False)
        self._agent.progress.fire()

    async def _probe(self, record):
        await self._world.clock.sleep(self._world.random.choice((0.01, 0.1, 2)))
        if record.report.state is RunState.RUNNING and not record.process.ended:
            self._world.model.process_serves(record.process)
            self._update(record, ready=True, was_ready=True)

    async def checkpoint(self, record, id_, **origin):
        """The process's state, or None if that fails."""
        world, machine = self._world, self._agent.machine
        await self._agent.progress.until(lambda: not record.process.lacks or origin.get("files_only"))
        await world.clock.sleep(world.random.uniform(0.05, 1) + world.pause_seconds)
        if machine.fails_checkpoints or world.faults.strikes("checkpoint fails"):
            machine.trouble("checkpoint fails")
            return None
        return None if record.process.ended else record.process.capture(id_, **origin)

    async def _pause(self, record):
        if record.hand_over:
            failure = await self._hand_over(record)
        else:
            failure = await self._pause_to_disk(record)
        if not failure:
            self._finish_pause(record)
            return
        if self.fenced:
            self._stops.setdefault(record, (End.FAULT, EndCause.WORKER_LOST, "its Node was deleted"))
        self._update(record, state=RunState.RUNNING, pause_error=failure, lacks_room=failure == DISK_FULL)

    async def _pause_to_disk(self, record):
        """Returns why it failed."""
        with self._agent.copies.in_use(record.address):
            if not (content := await self.checkpoint(record, record.report.id)):
                return "CRIU failed"
            if not self._agent.disk.takes(content.size, vital=True):
                return DISK_FULL
            self._agent.copies.put(record.address, content)
            await self._world.clock.sleep(0.02)
        return ""

    async def _hand_over(self, record):
        agent, address = self._agent, (record.report.namespace, record.hand_over)
        if not (content := await self.checkpoint(record, record.hand_over)):
            record.hand_over = None
            return "CRIU failed"
        agent.copies.hold_in_memory(address, content)

        def is_over():
            ending = record in self._stops or record.process.ended or self.fenced or agent.closing
            return record.finishing or ending or address not in agent.copies.in_memory

        while not is_over():
            if (left := agent.copies.in_memory[address][1] + HANDOVER_IDLE_SECONDS - self._world.now) <= 1e-3:
                break
            await agent.progress.until(is_over, min(left, 5))
        if record.finishing:
            await self._world.clock.sleep(0.02)
            return ""
        self._call_off_handover(record)
        return "the handover was called off"

    def _call_off_handover(self, record):
        if id_ := record.hand_over:
            record.hand_over = None
            self._world.model.process_runs_on(record.process, id_)
            self._agent.copies.hold_in_memory((record.report.namespace, id_), None)

    def _finish_pause(self, record):
        record.process.end(End.PAUSED)
        id_ = record.hand_over if record.finishing else None
        self._update(record, state=RunState.PAUSED, ready=False, pause_error="", handed_over=id_)
        if id_:
            self._world.model.safety.handed_over((record.report.namespace, id_))
            self._agent.copies.hold_in_memory((record.report.namespace, id_), None)

    def _end(self, record, cause, message, **changes):
        self._update(
            record,
            state=RunState.ENDED,
            ready=False,
            cause=cause,
            message=message,
            has_files=self._has_files(record),
            **changes,
        )

    def _has_files(self, record):
        process = record.process
        return bool(process and process.ended is not End.PAUSED and process.boot == self._agent.machine.boots)

    def _update(self, record, **changes):
        report = record.report = record.report.but(**changes)
        if changes:
            self._world.say(self._agent.machine.name, "run", report.actor, report.id, changes)
        self._agent.publish("runs", record.address, report)
