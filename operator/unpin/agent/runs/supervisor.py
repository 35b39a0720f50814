"""One run's life. A single task takes it from step to step, so the engine does one thing at a time for it.

The record is on disk before the actor runs and before a checkpoint. After a crash, or an error that no step
expects, `_recover` compares it with the engine and the store, and goes on from what is true.
"""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import structlog

from unpin.agent.copies.copies import Copies
from unpin.agent.disk.room import Room
from unpin.agent.handover.handover import CalledOff, Handover, Handovers, is_out_of_room
from unpin.agent.handover.memory import NoMemory
from unpin.agent.inventory import Inventory
from unpin.agent.limits import Limits
from unpin.agent.metrics import Metrics
from unpin.agent.runs import launch
from unpin.agent.runs.container import Container, most_bytes_of
from unpin.agent.runs.health import Health
from unpin.agent.runs.probes import Prober
from unpin.agent.runs.records import Record, Records
from unpin.api.agent import EndCause, Origin, RunReport, RunState, StartRun
from unpin.core.settings import backoff
from unpin.sandbox.engine import (
    CheckpointFailed,
    Engine,
    Launch,
    Run,
    SandboxError,
    WorkerRefused,
    WorkerUnusable,
)
from unpin.store import StoreError
from unpin.store.errors import DiskFullError, TooLargeError
from unpin.threads import to_the_end

log = structlog.get_logger(__name__)

RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 30.0
# Most restored actors pass their first probe. A report of "not ready yet" would hold up the one that says so.
QUIET_SECONDS = 0.05

_FENCED = "the agent is stopping the node's actors"


@dataclass(frozen=True)
class Node:
    """What the runs of a node share."""

    engine: Engine
    copies: Copies
    records: Records
    inventory: Inventory
    boot: str
    limits: Limits
    metrics: Metrics
    dumping: asyncio.Semaphore
    room: Room
    handovers: Handovers
    key_id: str = ""  # of the install key


@dataclass(eq=False)
class _Checkpoint:
    into: Path
    failure: str = "the checkpoint was interrupted"
    over: asyncio.Event = field(default_factory=asyncio.Event)


@contextmanager
def _recording() -> Iterator[None]:
    try:
        yield
    except DiskFullError as error:
        raise WorkerUnusable(str(error)) from error
    except OSError as error:
        raise WorkerUnusable(f"cannot record the run: {error}") from error


class Supervisor:
    def __init__(self, node: Node, record: Record) -> None:
        self.record = record
        self.known = asyncio.Event()  # the report has been checked against the engine
        self.over = asyncio.Event()  # paused or ended
        self.handovers: list[Handover] = []  # not closed yet; all but the last are called off
        self._node = node
        self._home = node.records.home(record.key)
        self._log = log.bind(namespace=record.key[0], run=record.key[1], actor=record.report.actor)
        self._process: Run | None = None
        self._wake = asyncio.Event()
        self._stop = (EndCause.WORKER_LOST, record.killed_because) if record.killed_because else None
        self._checkpoints: list[_Checkpoint] = []  # asked for, and not begun
        self._stop_if_pause_fails = ""
        self._leaving = False
        self._stage_began: float | None = None  # monotonic, from the launch to the first readiness
        self._quiet: asyncio.TimerHandle | None = None
        node.inventory.set_run(record.key, record.report.but(ready=False))

    @property
    def report(self) -> RunReport:
        return self.record.report

    def pause(self, attempt: int, orphaned: bool = False, hand_over: str | None = None) -> None:
        if attempt <= self.report.pause_attempt or self.over.is_set():
            return
        self._note(lacks_room=False)
        if orphaned and self.record.key_id not in ("", self._node.key_id):
            # A snapshot under this key would stand in the way of putting the old one back.
            self._update(pause_attempt=attempt, pause_error="it was started under another install key")
            return
        self._call_off_handovers("a newer attempt replaced it")
        if hand_over:
            self.handovers.append(Handover((self.report.namespace, hand_over), attempt))
        self._begin_pause(pause_attempt=attempt, pause_error="")

    def finish_handover(self, snapshot: str) -> None:
        for handover in self.handovers:
            if handover.key[1] == snapshot:
                handover.finish()

    def _call_off_handovers(self, reason: str) -> None:
        for handover in self.handovers:
            handover.call_off(reason)

    async def checkpoint(self, into: Path) -> Origin:
        """Write the actor's state, and return once it runs again. A pause or a stop goes first."""
        request = _Checkpoint(into)
        self._checkpoints.append(request)
        self._wake.set()
        await to_the_end(request.over.wait(), lambda: self._withdraw(request, "it was cancelled"))
        if request.failure:
            raise CheckpointFailed(request.failure)
        return self._command.origin

    def _withdraw(self, request: _Checkpoint, failure: str) -> None:
        if request in self._checkpoints:
            self._checkpoints.remove(request)
            request.failure = failure
            request.over.set()

    def pause_or_stop(self, reason: str) -> None:
        self._stop_if_pause_fails = reason
        self._call_off_handovers(_FENCED)
        if self.report.state is RunState.STARTING:
            self._begin_pause()
        elif self.report.state is RunState.RUNNING:
            self._begin_pause(pause_error="", lacks_room=False)

    def stop(self, cause: EndCause, message: str) -> None:
        """End the run after the step that is under way. A pause may yet finish."""
        self._stop = self._stop or (cause, message)
        self._call_off_handovers("the run was stopped")
        self._wake.set()

    async def kill_now(self, cause: EndCause, message: str) -> None:
        """Stop, and do not wait for a checkpoint that is under way."""
        self.stop(cause, message)
        if self._process and not self.over.is_set():
            await self._node.engine.kill(self._process)

    def leave(self) -> None:
        """Finish what has been asked, then leave a running actor to the next agent."""
        self._leaving = True
        self._call_off_handovers("the agent shut down")
        self._wake.set()

    async def supervise(self, *, is_new: bool, clearing: Sequence[asyncio.Task[None]] = ()) -> None:
        """`clearing` are runs that are over, and may still be clearing the slot."""
        try:
            await self._take_steps(is_new, clearing)
        finally:
            for request in list(self._checkpoints):
                self._withdraw(request, f"the actor's run was {self.report.state} before its checkpoint")
            await self._close_handovers(len(self.handovers))
        if self.over.is_set():
            try:
                await self._node.engine.discard(self._home)
            except (SandboxError, OSError) as error:
                self._log.warning("cannot remove a run's files", error=str(error))

    async def _take_steps(self, is_new: bool, clearing: Sequence[asyncio.Task[None]]) -> None:
        step = self._launch(clearing) if is_new else self._recover("the agent restarted")
        failures, recovering = 0, not is_new
        while True:
            try:
                await step
            except Exception as error:
                self._log.exception("a step of a run failed")
                self._update(message=f"trying again after: {error}")
                if self._leaving:
                    return
                failures, recovering = failures + 1, True
                await self._rest(backoff(failures, RETRY_SECONDS, LONGEST_RETRY_SECONDS))
                step = self._recover(str(error) or type(error).__name__)
                continue
            if not recovering:  # a recovery that works says nothing of the step that follows it
                failures = 0
            recovering = False
            self.known.set()
            if self.over.is_set():
                return
            if self._stop:
                step = self._end(*self._stop)
            elif self.report.state is RunState.PAUSING:
                step = self._hand_over(self.handovers[0]) if self.handovers else self._pause()
            elif self._leaving:
                await self._try_to_save()
                return
            elif self._checkpoints:
                step = self._checkpoint()
            else:
                step = self._watch()

    async def _rest(self, seconds: float) -> None:
        """A stop or a shutdown does not wait for the end of it."""
        self._wake.clear()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._wake.wait(), seconds)

    async def _launch(self, clearing: Sequence[asyncio.Task[None]]) -> None:
        command, engine = self._command, self._node.engine
        self._stage_began = time.monotonic()
        try:
            plan = launch.plan(command, self._home, self._node.limits.default_storage_limit)
            if command.snapshot:
                with self._node.copies.in_use((command.namespace, command.snapshot)):
                    self._process = await self._restore(plan, clearing)
            else:
                await self._record_launch(clearing)
                await self._sync_record()
                self._commit_to_launch()
                self._process = await engine.start(plan)
                self._end_stage("start")
        except launch.CannotLaunch as error:
            return await self._end(error.cause, str(error))
        except WorkerUnusable as error:
            refused = isinstance(error, WorkerRefused)
            return await self._end(EndCause.WORKER_UNUSABLE, str(error), ran=False, worker_refused=refused)
        except SandboxError as error:
            ran = await engine.find(self._home) is not None
            return await self._end(EndCause.LAUNCH_FAILED, str(error), ran=ran)
        return self._launched(self._process)

    async def _restore(self, plan: Launch, clearing: Sequence[asyncio.Task[None]]) -> Run:
        """The copy is checked while the engine makes the worker ready, and the record is synced beside CRIU."""
        engine = self._node.engine
        checking = asyncio.create_task(
            launch.restorable_files(self._command, self._node.copies, engine.machine())
        )

        async def checked() -> Path:
            files = await checking
            self._end_stage("verify")
            self._commit_to_launch()
            return files

        try:
            await self._record_launch(clearing)
            process = await engine.restore(plan, checked(), self._sync_record)
        finally:
            await asyncio.gather(checking, return_exceptions=True)
        self._end_stage("restore")
        self._quiet = asyncio.get_running_loop().call_later(QUIET_SECONDS, self._publish)
        return process

    async def _record_launch(self, clearing: Sequence[asyncio.Task[None]]) -> None:
        """Before the run has a home, so that the next agent knows whose that is."""
        if clearing:
            await asyncio.wait(clearing)
        with _recording():
            await self._node.room.require_floor()  # the operator's view may lag
            await self._node.records.create_unsynced(self.record)

    async def _sync_record(self) -> None:
        """Before the actor's code runs, or a power cut could hide that it had."""
        with _recording():
            await self._node.records.sync(self.record.key)

    def _commit_to_launch(self) -> None:
        if self._stop:
            raise launch.CannotLaunch(*self._stop)
        self._note(ran=True)

    def _end_stage(self, stage: str) -> None:
        """Each begins where the last one ended, and only a launch by this agent has any."""
        if (began := self._stage_began) is not None:
            self._stage_began = time.monotonic()
            self._note(timings=self.report.timings | {stage: round(self._stage_began - began, 6)})

    def _launched(self, process: Run) -> None:
        state = RunState.PAUSING if self.record.pause_when_launched else RunState.RUNNING
        self.record = self.record.but(launched_at=time.time(), pause_when_launched=False)
        self._update(state=state, ran=True, port=process.port, message="")
        self._node.room.count(
            self.record.key,
            process,
            most_bytes_of(self.record.command, self._node.limits.default_storage_limit),
        )
        self._log.info("run launched", snapshot=self._command.snapshot)

    async def _recover(self, interruption: str) -> None:
        engine, copies, state = self._node.engine, self._node.copies, self.report.state
        rebooted = bool(self.record.command) and self.record.boot != self._node.boot
        process = self._process = None if rebooted else await engine.find(self._home)
        if self.record.handed_over:
            return await self._finish_handover()
        alive = process is not None and await engine.alive(process)
        if process and alive:
            self._node.room.count(
                self.record.key,
                process,
                most_bytes_of(self.record.command, self._node.limits.default_storage_limit),
            )
        if self.record.may_be_frozen and alive:
            await self._thaw()
        if state is RunState.PAUSING or self.record.command is None:
            with copies.in_use(self.record.key):
                if await copies.is_sealed(self.record.key) or (copies.holds(self.record.key) and not alive):
                    return await self._finish_pause()
            await copies.abandon(self.record.key)
        if self.record.command is None:
            await self._end(EndCause.WORKER_LOST, "the agent could not read the run's record")
        elif rebooted:
            await self._end(EndCause.WORKER_LOST, "the node restarted", ran=True)
        elif process is None and state is RunState.STARTING:
            await self._end(EndCause.LAUNCH_FAILED, f"the launch was interrupted: {interruption}", ran=False)
        elif process is None:
            await self._end(EndCause.WORKER_LOST, "the actor's process is gone")
        elif not alive:
            self._update(ran=True, ready=False)
            await self._ended_by_itself(process)
        elif state is RunState.PAUSING:
            attempt = self.report.pause_attempt
            await self._close_handovers(len(self.handovers))
            await self._undo_pause(f"the pause was interrupted: {interruption}", attempt)
        elif state is RunState.STARTING:
            self._launched(process)
        else:
            self._update()
        return None

    async def _watch(self) -> None:
        """Follow the actor's health until it ends or something is asked of it."""
        assert self._process
        prober = Prober(self._node.engine, self._process, Container.model_validate(self._command.container))
        started_at = None if self._command.snapshot else self.record.launched_at
        health = asyncio.create_task(Health(prober, started_at, self._set_readiness).watch(self.report))
        ending = asyncio.create_task(self._node.engine.wait(self._process))
        for task in (health, ending):
            task.add_done_callback(lambda _: self._wake.set())
        try:
            saved = self.report.ready
            while not (health.done() or ending.done() or self._is_wanted or self._checkpoints):
                self._wake.clear()
                if saved == self.report.ready:
                    await self._wake.wait()
                else:
                    saved = self.report.ready
                    await self._try_to_save()
        finally:
            health.cancel()
            ending.cancel()
            await asyncio.wait([health, ending])
        if not ending.cancelled():
            ending.result()
            await self._ended_by_itself(self._process)
        elif not health.cancelled():
            self.stop(EndCause.EXITED, health.result())

    @property
    def _is_wanted(self) -> bool:
        return bool(self._stop) or self._leaving or self.report.state is not RunState.RUNNING

    def _set_readiness(self, ready: bool, message: str) -> None:
        if self.report.state is RunState.RUNNING:
            if ready != self.report.ready:
                self._wake.set()  # to be saved, so that a restart of the agent does not show in `ready`
            if ready:
                self._end_stage("ready")
                self._stage_began = None
            self._update(ready=ready, was_ready=ready or self.report.was_ready, message=message)

    async def _ended_by_itself(self, process: Run) -> None:
        ending = await self._node.engine.wait(process)
        cause = EndCause.WORKER_LOST if ending.worker_lost else EndCause.EXITED
        await self._end(*(self._stop or (cause, ending.message)))

    def _begin_pause(self, **changes: Any) -> None:
        if self.report.state is RunState.STARTING:
            self.record = self.record.but(pause_when_launched=True)
            self._update(**changes)
        else:
            self._update(state=RunState.PAUSING, ready=False, message="", **changes)
        self._wake.set()

    async def _checkpoint(self) -> None:
        """The state stays Running, and no probe is made, so `ready` does not change."""
        async with self._node.dumping:
            if self._is_wanted or not self._checkpoints:
                return
            request = self._checkpoints.pop(0)
            self.record = self.record.but(may_be_frozen=True)
            try:
                failure = ""
                try:
                    await self._dump_to_disk(request.into, vital=False)
                except (SandboxError, StoreError, OSError) as error:
                    failure = str(error)
                await self._thaw()
                request.failure = failure
            finally:
                request.over.set()

    async def _thaw(self) -> None:
        assert self._process
        await self._node.engine.thaw(self._process)
        self.record = self.record.but(may_be_frozen=False)
        await self._try_to_save()

    async def _dump_to_disk(self, into: Path, *, vital: bool) -> None:
        assert self._process
        room, key = self._node.room, self.record.key
        with (
            await room.reserve(key, self._process, vital=vital),
            room.pausing(key) if vital else nullcontext(),
        ):
            await self._node.records.save(self.record)
            await self._dump(into)

    async def _dump(self, into: Path) -> None:
        """Only once the record is saved, so that the next agent knows to thaw the actor."""
        assert self._process
        node = self._node
        began = time.monotonic()
        await node.engine.checkpoint(self._process, into)
        node.metrics.checkpoint_seconds.observe(time.monotonic() - began)

    async def _pause(self) -> None:
        assert self._process
        room = self._node.room
        async with self._node.dumping:
            if self._stop or self.handovers:
                return
            attempt, times_freed = self.report.pause_attempt, room.times_freed
            error = await self._pause_on_disk()
            if error and is_out_of_room(error) and not isinstance(error, TooLargeError):
                await room.make()
                if room.times_freed != times_freed and not self._stop:
                    await self._node.engine.thaw(self._process)
                    error = await self._pause_on_disk()
                room.changed.set()
            if error:
                await self._undo_pause(str(error), attempt, lacks_room=is_out_of_room(error))

    async def _pause_on_disk(self) -> Exception | None:
        """After an error nothing of the snapshot is left, and the actor may be frozen."""
        copies, key = self._node.copies, self.record.key
        with copies.in_use(key):
            try:
                await self._dump_to_disk(await copies.stage(key), vital=True)
                await copies.seal(key, self._command.origin)
            except (SandboxError, StoreError, OSError) as error:
                failure = error
            else:
                await self._finish_pause()
                return None
        await copies.abandon(key)
        return failure

    async def _hand_over(self, handover: Handover) -> None:
        assert self._process
        node, process = self._node, self._process
        if self._stop_if_pause_fails:
            handover.call_off(_FENCED)

        try:
            await node.records.save(self.record)
            footprint = await node.engine.footprint(process)
            await node.handovers.offer(
                handover, self._command.origin, footprint, self._dump, partial(node.engine.thaw, process)
            )
            await handover.until_finished()
        except (CalledOff, NoMemory, SandboxError, StoreError, OSError) as error:
            await handover.drop()
            await self._undo_pause(f"the handover failed: {error}", handover.attempt)
            await self._close_handovers(1)
        else:
            self.record = self.record.but(handed_over=handover.key[1])
            await self._finish_handover()

    async def _finish_handover(self) -> None:
        """The snapshot stays in memory until the run is over."""
        await self._try_to_save()  # before the kill, or the next agent would take that for a loss
        await self._finish_pause(handed_over=self.record.handed_over)

    async def _close_handovers(self, count: int) -> None:
        for handover in self.handovers[:count]:
            await handover.close()
            self.handovers.remove(handover)

    async def _finish_pause(self, **changes: Any) -> None:
        message = self._stop_if_pause_fails
        await self._conclude(state=RunState.PAUSED, message=message, pause_error="", **changes)

    async def _undo_pause(self, failure: str, attempt: int, *, lacks_room: bool = False) -> None:
        """Only once no snapshot is left, or a later recovery would take it for the actor's last state."""
        assert self._process
        self._log.warning("pause failed", error=failure)
        if self._stop_if_pause_fails:
            self.stop(EndCause.WORKER_LOST, f"{self._stop_if_pause_fails}, and the pause failed: {failure}")
        if not self._stop:
            await self._node.engine.thaw(self._process)
            if attempt != self.report.pause_attempt:
                return  # a newer attempt has come meanwhile, and gets a try of its own
        self._update(
            state=RunState.RUNNING, ready=False, message="", pause_error=failure, lacks_room=lacks_room
        )
        await self._try_to_save()

    async def _end(self, cause: EndCause, message: str, **changes: Any) -> None:
        await self._conclude(state=RunState.ENDED, cause=cause, message=message, **changes)

    async def _conclude(self, **outcome: Any) -> None:
        self._update(ready=False)
        if self._process:
            await self._node.engine.kill(self._process)
        else:
            await self._node.engine.discard(self._home)  # whatever half a launch left running
        await self._try_to_save(**outcome)
        self._node.copies.publish(self.record.key)
        self._node.room.forget(self.record.key)
        self._update(**outcome)
        self.over.set()
        self._log.info("run over", state=self.report.state, cause=self.report.cause, why=self.report.message)

    async def _try_to_save(self, **changes: Any) -> None:
        record = self.record.but(report=self.report.but(**changes))
        await self._node.records.try_to_save(record)

    def _note(self, **changes: Any) -> None:
        """It is reported with the next update."""
        self.record = self.record.but(report=self.report.but(**changes))

    def _update(self, **changes: Any) -> None:
        self._note(**changes)
        if not self._quiet or self.report.ready or self.report.state is not RunState.RUNNING:
            self._publish()

    def _publish(self) -> None:
        if self._quiet:
            self._quiet.cancel()
            self._quiet = None
        self._node.inventory.set_run(self.record.key, self.report)

    @property
    def _command(self) -> StartRun:
        assert self.record.command
        return self.record.command
