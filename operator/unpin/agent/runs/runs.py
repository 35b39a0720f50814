"""The node's runs. This module allows only one run in a slot, and one run of an actor."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import structlog

from unpin.agent.copies.copies import Written
from unpin.agent.copies.drafts import Drafts, Taken
from unpin.agent.inventory import Key
from unpin.agent.runs.checkpoint import save_files
from unpin.agent.runs.draft import take_draft
from unpin.agent.runs.records import Record
from unpin.agent.runs.run import ActiveRun, NodeParts
from unpin.agent.runs.supervisor import Supervisor
from unpin.api.agent import (
    CancelRun,
    CheckpointRun,
    EndCause,
    FinishHandover,
    ForgetRun,
    PauseRun,
    RunReport,
    RunState,
    StartRun,
    StopRun,
    TakeDraft,
)
from unpin.sandbox.engine import CheckpointFailed, FilesDamaged

log = structlog.get_logger(__name__)

RECOVERY_SECONDS = 10.0
STOP_SECONDS = 15.0


class StillRunning(Exception):
    """A run or its handover is being stopped, and has not ended yet."""


class Runs:
    def __init__(self, node: NodeParts) -> None:
        self._node = node
        self._known: set[Key] = set()
        self._supervised: dict[Key, tuple[ActiveRun, asyncio.Task[None]]] = {}
        self._with_files: dict[Key, Record] = {}  # ended runs whose homes are kept until they are forgotten
        self._fenced = ""

    async def load(self) -> None:
        """Take over an earlier agent's runs."""
        for record in await asyncio.to_thread(self._node.records.load):
            self._known.add(record.key)
            if record.report.has_files and record.boot == self._node.boot:
                self._with_files[record.key] = record
                self._node.inventory.set_run(record.key, record.report)
            elif record.report.is_over:  # a layer is not synced, so a restart of the node may have torn it
                self._node.inventory.set_run(record.key, record.report.but(has_files=False))
                await self._discard_home(record.key)
            else:
                self._supervise(record, is_new=False)

    async def until_recovered(self) -> None:
        """Wait until each run has been checked against the engine, but at most RECOVERY_SECONDS.

        So one that is slow to recover does not hold up the others.
        """
        await _until_set([run.known for run in self.live()], RECOVERY_SECONDS)

    async def start(self, command: StartRun) -> None:
        """Begin a run unless it is known. One that may not start here is recorded as Ended."""
        if (command.namespace, command.id) in self._known:
            return
        report = RunReport(
            id=command.id,
            namespace=command.namespace,
            actor=command.origin.actor,
            worker_uid=command.worker_uid,
            slot=command.slot,
            state=RunState.STARTING,
        )
        if refusal := self._reason_to_refuse(command):
            await self._record_ended(report, EndCause.WORKER_UNUSABLE, refusal)
        else:
            record = Record(report=report, command=command, boot=self._node.boot, key_id=self._node.key_id)
            self._supervise(record, is_new=True)

    async def serving(self, key: Key) -> RunReport | None:
        """Return a run's report if it is Ready, and its process exists at this moment."""
        run = self._find(key)
        alive = run and run.process and await self._node.engine.alive(run.process)
        return run.report if run and alive and run.report.ready and not run.is_interrupted else None

    def pause(self, command: PauseRun) -> None:
        if run := self._find((command.namespace, command.id)):
            run.pause(command.attempt, command.orphaned, command.hand_over)

    def finish_handover(self, command: FinishHandover) -> None:
        if run := self._find((command.namespace, command.id)):
            run.finish_handover(command.snapshot)

    async def release(self, snapshot: Key) -> None:
        """End the handover of a snapshot that is about to be deleted."""
        handovers = [
            each for run, _ in self._supervised.values() for each in run.handovers if each.key == snapshot
        ]
        for handover in handovers:
            handover.call_off("its snapshot was deleted")
        if not await _until_set([handover.closed for handover in handovers], STOP_SECONDS):
            raise StillRunning(f"the handover of {snapshot[1]} has not ended yet")

    async def checkpoint(self, command: CheckpointRun, into: Path) -> Written:
        key = command.namespace, command.run
        run, _ = self._supervised.get(key, (None, None))
        if not command.files_only:
            if run and not run.over.is_set():
                return await run.checkpoint(into)
        elif run and run.process and not run.over.is_set():
            return Written(await save_files(self._node, run.record, run.process, into))
        elif (record := run.record if run else self._with_files.get(key)) and record.report.has_files:
            try:
                return Written(await save_files(self._node, record, None, into))
            except FilesDamaged:
                await self._drop_files(key)
                raise
        raise CheckpointFailed(f"run {command.run} is not running on this node")

    async def draft(self, command: TakeDraft, drafts: Drafts) -> Taken:
        if run := self._find((command.namespace, command.run)):
            return await take_draft(run, drafts, (command.namespace, command.id))
        raise CheckpointFailed(f"run {command.run} is not running on this node")

    async def cancel(self, command: CancelRun | StopRun) -> None:
        """Record a run that has not arrived as Ended, so that a late command cannot start it."""
        if (command.namespace, command.id) not in self._known:
            report = RunReport(
                id=command.id, namespace=command.namespace, actor=command.actor, state=RunState.ENDED
            )
            await self._record_ended(report, EndCause.STOPPED, "cancelled before it started")

    async def stop(self, command: StopRun) -> None:
        await self.cancel(command)
        if run := self._find((command.namespace, command.id)):
            run.stop(EndCause.STOPPED, "stopped by the operator")
            if not await _until_set([run.over], STOP_SECONDS):
                raise StillRunning(f"run {command.id} is still {run.report.state}: {run.report.message}")

    async def forget(self, command: ForgetRun) -> None:
        """Remove the record and the files of a run that is over."""
        key = command.namespace, command.id
        if key not in self._known or self._find(key):
            return
        if command.only_files:
            await self._drop_files(key)
            return
        await self._until_unsupervised(key)
        self._with_files.pop(key, None)
        await self._discard_home(key)
        await self._node.records.remove(key)
        self._known.remove(key)
        self._node.inventory.set_run(key, None)

    async def fence(self, reason: str, pause_seconds: float) -> None:
        """Pause every actor, kill those that take too long, and refuse to start others."""

        async def pause(run: ActiveRun) -> None:
            await run.known.wait()  # or its recovery would take this pause for an interrupted one
            run.pause_or_stop(reason)
            await run.over.wait()

        self.refuse_starts(reason)
        runs = self.live()
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*map(pause, runs)), pause_seconds)
        message = f"{reason}, and the pause took over {pause_seconds:.0f} s"
        kills = [run.kill_now(EndCause.WORKER_LOST, message) for run in runs if not run.over.is_set()]
        for error in filter(None, await asyncio.gather(*kills, return_exceptions=True)):
            log.error("cannot kill an actor", error=str(error))

    def refuse_starts(self, reason: str) -> None:
        """Refuse to start runs for this reason. An empty reason allows them again."""
        self._fenced = reason

    async def close(self) -> None:
        """Finish the launches and pauses that are under way, and leave the actors running."""
        for run in self.live():
            run.leave()
        await asyncio.gather(*(task for _, task in self._supervised.values()), return_exceptions=True)

    def _reason_to_refuse(self, command: StartRun) -> str:
        """Say why a run may not start on this node, or return "" if it may."""
        if reason := self._fenced or self._node.inventory.unfit:
            return reason
        if self._node.copies.has((command.namespace, command.id)):
            return f"run {command.id} has already left a snapshot"
        for run in self.live():
            if _same_slot(run.report, command):
                return f"slot {command.slot} of the worker is taken by run {run.report.id}"
            if run.record.command and run.record.command.origin.actor_uid == command.origin.actor_uid:
                return f"the actor is already on this node, as run {run.report.id}"
        return ""

    def _supervise(self, record: Record, *, is_new: bool) -> None:
        run = ActiveRun(self._node, record)
        clearing = [
            task
            for other, task in self._supervised.values()
            if is_new and _same_slot(other.report, record.report)
        ]

        async def supervise() -> None:
            try:
                await Supervisor(run).supervise(is_new=is_new, clearing=clearing)
            finally:
                del self._supervised[record.key]
                if run.report.has_files:
                    self._with_files[record.key] = run.record

        self._known.add(record.key)
        self._supervised[record.key] = run, asyncio.create_task(supervise())

    async def _record_ended(self, report: RunReport, cause: EndCause, message: str) -> None:
        record = Record(report=report.but(state=RunState.ENDED, cause=cause, message=message))
        self._known.add(record.key)
        self._node.inventory.set_run(record.key, record.report)
        await self._node.records.try_to_save(record)

    async def _until_unsupervised(self, key: Key) -> None:
        if key in self._supervised:
            await asyncio.wait([self._supervised[key][1]])

    async def _drop_files(self, key: Key) -> None:
        """Remove the files that an ended run has left, and report that."""
        await self._until_unsupervised(key)
        if record := self._with_files.pop(key, None):
            record = record.but(report=record.report.but(has_files=False))
            self._node.inventory.set_run(key, record.report)
            await self._node.records.try_to_save(record)
            await self._discard_home(key)

    async def _discard_home(self, key: Key) -> None:
        home = self._node.records.home(key)
        try:
            if home.exists():
                await self._node.engine.discard(home)
        except Exception:
            log.exception("cannot remove a run's files", path=str(home))

    def live(self) -> list[ActiveRun]:
        """The runs that are not over."""
        return [run for run, _ in self._supervised.values() if not run.over.is_set()]

    def _find(self, key: Key) -> ActiveRun | None:
        run, _ = self._supervised.get(key, (None, None))
        return run if run and not run.over.is_set() else None


def _same_slot(one: RunReport, other: RunReport | StartRun) -> bool:
    return (one.worker_uid, one.slot) == (other.worker_uid, other.slot)


async def _until_set(events: Sequence[asyncio.Event], seconds: float) -> bool:
    try:
        async with asyncio.timeout(seconds):
            for event in events:
                await event.wait()
    except TimeoutError:
        return False
    return True
