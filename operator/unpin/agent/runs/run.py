"""One run as the agent knows it: its record, what has been asked of it, and how it is reported and ended."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import structlog

from unpin.agent.copies.copies import Copies, Written
from unpin.agent.disk.room import Room
from unpin.agent.handover.handover import Handover, Handovers
from unpin.agent.inventory import Inventory
from unpin.agent.limits import Limits
from unpin.agent.metrics import Metrics
from unpin.agent.runs.container import most_bytes_of
from unpin.agent.runs.largeness import large_bytes
from unpin.agent.runs.records import Record, Records
from unpin.api.agent import EndCause, RunReport, RunState, StartRun
from unpin.sandbox.engine import CheckpointFailed, Engine, IncrementalEngine, Run
from unpin.store.sealing import Reused
from unpin.threads import cancel_once, to_the_end

log = structlog.get_logger(__name__)

# Most restored actors pass their first probe. A report of "not ready yet" would hold up the one that says so.
QUIET_SECONDS = 0.05

FENCED = "the agent is stopping the node's actors"


@dataclass(frozen=True)
class NodeParts:
    """The parts of the agent that all of a node's runs share."""

    engine: Engine
    copies: Copies
    records: Records
    inventory: Inventory
    boot: str
    limits: Limits
    metrics: Metrics
    dumping: asyncio.Semaphore  # limits the pauses and checkpoints that run at once
    room: Room
    handovers: Handovers
    key_id: str = ""  # of the install key
    incremental: IncrementalEngine | None = None  # the engine, if its snapshots can and may share files


@dataclass(eq=False)
class CheckpointRequest:
    into: Path
    failure: str = "the checkpoint was interrupted"
    taken_at: datetime | None = None
    reused: Reused | None = None
    over: asyncio.Event = field(default_factory=asyncio.Event)


class ActiveRun:
    """A run that is not over yet. Requests are noted here, and the run's supervisor then acts on them."""

    def __init__(self, node: NodeParts, record: Record) -> None:
        self.node = node
        self.record = record
        self.home = node.records.home(record.key)
        self.log = log.bind(namespace=record.key[0], run=record.key[1], actor=record.report.actor)
        self.process: Run | None = None
        self.known = asyncio.Event()  # the report has been checked against the engine
        self.over = asyncio.Event()  # paused or ended
        self.wake = asyncio.Event()  # the supervisor has something to look at
        self.stop_request = (EndCause.WORKER_LOST, record.killed_because) if record.killed_because else None
        self.stop_if_pause_fails = ""  # the reason, once the node's actors are being stopped
        self.checkpoints: list[CheckpointRequest] = []  # asked for, and not begun
        self.handovers: list[Handover] = []  # not closed yet; all but the last are called off
        self.drafting: set[asyncio.Task[Any]] = set()  # cancelled when it begins to pause or to end
        self.following_load: asyncio.Task[None] | None = None  # after a lazy restore
        self.load_has_stalled = False
        self.agent_is_leaving = False
        self.stage_began: float | None = None  # monotonic, from the launch to the first readiness
        self._quiet: asyncio.TimerHandle | None = None
        node.inventory.set_run(record.key, record.report.but(ready=False))

    @property
    def report(self) -> RunReport:
        return self.record.report

    @property
    def command(self) -> StartRun:
        assert self.record.command
        return self.record.command

    @property
    def incremental(self) -> IncrementalEngine | None:
        """The engine, unless the run began under an older agent: its origin then promises an older format."""
        command, written = self.record.command, self.node.engine.machine().snapshot_format
        return (
            self.node.incremental if command and command.origin.machine.snapshot_format == written else None
        )

    @property
    def is_interrupted(self) -> bool:
        """Say whether a stop, a pause or the agent's shutdown must come before probes and checkpoints."""
        return bool(self.stop_request) or self.agent_is_leaving or self.report.state is not RunState.RUNNING

    # What can be asked of a run.

    def pause(self, attempt: int, orphaned: bool = False, hand_over: str | None = None) -> None:
        """Ask for a pause, unless this attempt or a later one has been accepted."""
        if attempt <= self.report.pause_attempt or self.over.is_set():
            return
        self.note(self.report.but(pause_attempt=attempt, pause_error="", lacks_room=False))
        if orphaned and self.record.key_id not in ("", self.node.key_id):
            # A snapshot under this key would stand in the way of putting the old one back.
            self.update(self.report.but(pause_error="it was started under another install key"))
            return
        self._call_off_handovers("a newer attempt replaced it")
        if hand_over:
            self.handovers.append(Handover((self.report.namespace, hand_over), attempt))
        self._begin_pause()

    def pause_or_stop(self, reason: str) -> None:
        """Ask for a pause, and have the actor killed if that fails."""
        self.stop_if_pause_fails = reason
        self._call_off_handovers(FENCED)
        if self.report.state is RunState.STARTING:
            self._begin_pause()
        elif self.report.state is RunState.RUNNING:
            self.note(self.report.but(pause_error="", lacks_room=False))
            self._begin_pause()

    def finish_handover(self, snapshot: str) -> None:
        for handover in self.handovers:
            if handover.key[1] == snapshot:
                handover.finish()

    async def checkpoint(self, into: Path) -> Written:
        """Write the actor's state, and return once it runs again. A pause or a stop goes first."""
        request = CheckpointRequest(into)
        self.checkpoints.append(request)
        self.wake.set()
        await to_the_end(request.over.wait(), lambda: self.withdraw(request, "it was cancelled"))
        if request.failure:
            raise CheckpointFailed(request.failure)
        return Written(self.command.origin.but(run=self.report.id, taken_at=request.taken_at), request.reused)

    def withdraw(self, request: CheckpointRequest, failure: str) -> None:
        """Fail a checkpoint, unless it has begun."""
        if request in self.checkpoints:
            self.checkpoints.remove(request)
            request.failure = failure
            request.over.set()

    def stop(self, cause: EndCause, message: str) -> None:
        """End the run after the step that is under way. A pause may yet finish."""
        self.stop_request = self.stop_request or (cause, message)
        self._call_off_handovers("the run was stopped")
        self._interrupt()
        self.wake.set()

    async def kill_now(self, cause: EndCause, message: str) -> None:
        """Stop the run, and do not wait for a checkpoint that is under way."""
        self.stop(cause, message)
        if self.process and not self.over.is_set():
            await self.node.engine.kill(self.process)

    def leave(self) -> None:
        """Finish what has been asked, then leave a running actor to the next agent."""
        self.agent_is_leaving = True
        self._call_off_handovers("the agent shut down")
        self.wake.set()

    def _interrupt(self) -> None:
        for task in self.drafting:
            cancel_once(task)

    def _begin_pause(self) -> None:
        self._interrupt()
        if self.report.state is RunState.STARTING:
            self.record = self.record.but(pause_when_launched=True)
            self.update(self.report)
        else:
            self.update(self.report.but(state=RunState.PAUSING, ready=False, message=""))
        self.wake.set()

    def _call_off_handovers(self, reason: str) -> None:
        for handover in self.handovers:
            handover.call_off(reason)

    # What the supervisor's steps share.

    def keep_room(self, process: Run) -> None:
        """Have the node keep room on its disk for this run's pause."""
        most_bytes = most_bytes_of(self.record.command, self.node.limits.default_storage_limit)
        self.node.room.count(self.record.key, process, most_bytes, self._report_size)

    def _report_size(self, footprint: int) -> None:
        least = self.node.limits.incremental_from if self.incremental else 0
        size = large_bytes(footprint, least, self.report.large_bytes)
        if size != self.report.large_bytes and self.report.state is RunState.RUNNING:
            self.update(self.report.but(large_bytes=size))

    def end_stage(self, stage: str) -> None:
        """Note how long a stage took since the last one ended. Only a launch by this agent has stages."""
        if (began := self.stage_began) is not None:
            self.stage_began = time.monotonic()
            timings = self.report.timings | {stage: round(self.stage_began - began, 6)}
            self.note(self.report.but(timings=timings))

    async def close_handovers(self, count: int) -> None:
        """Close the oldest `count` handovers, which frees their memory."""
        for handover in self.handovers[:count]:
            await handover.close()
            self.handovers.remove(handover)

    async def end(
        self,
        cause: EndCause,
        message: str,
        *,
        ran: bool | None = None,
        worker_refused: bool = False,
        has_files: bool = True,
    ) -> None:
        """Kill the actor and report the run as Ended. Without `ran`, that stays as it was reported."""
        await self.conclude(
            lambda report: report.but(
                state=RunState.ENDED,
                cause=cause,
                message=message,
                ran=report.ran if ran is None else ran,
                worker_refused=worker_refused,
                has_files=has_files and self.process is not None,
            )
        )

    async def conclude(self, outcome: Callable[[RunReport], RunReport]) -> None:
        """Kill the actor, save the run's last report, and only then publish it.

        `outcome` makes that report from the current one, which a request may change while this waits.
        """
        node = self.node
        self._interrupt()
        self.update(self.report.but(ready=False))
        if self.process:
            await node.engine.kill(self.process)
        else:
            await node.engine.discard(self.home)  # whatever half a launch left running
        await node.records.try_to_save(self.record.but(report=outcome(self.report)))
        node.copies.publish(self.record.key)
        node.room.forget(self.record.key)
        self.update(outcome(self.report))
        self.over.set()
        self.log.info("run over", state=self.report.state, cause=self.report.cause, why=self.report.message)

    async def try_to_save(self) -> None:
        await self.node.records.try_to_save(self.record)

    def note(self, report: RunReport) -> None:
        """Replace the report without publishing it. The next update does that."""
        self.record = self.record.but(report=report)

    def update(self, report: RunReport) -> None:
        """Replace the report and publish it, unless `delay_unready_reports` applies."""
        self.note(report)
        if not self._quiet or report.ready or report.state is not RunState.RUNNING:
            self._publish()

    def delay_unready_reports(self) -> None:
        """For QUIET_SECONDS, do not publish that the actor is running and not ready yet."""
        self._quiet = asyncio.get_running_loop().call_later(QUIET_SECONDS, self._publish)

    def _publish(self) -> None:
        if self._quiet:
            self._quiet.cancel()
            self._quiet = None
        self.node.inventory.set_run(self.record.key, self.report)
