"""The stand-in agent's jobs: taking, uploading and purging snapshots, and making drafts."""

from dataclasses import replace
from functools import partial

from tests.sim.harness.truth import Content
from unpin.api.agent import (
    AdoptDirectory,
    CheckpointRun,
    CloneCopy,
    FetchDraft,
    Holding,
    JobKind,
    JobReport,
    JobState,
    PurgeStored,
    RunState,
    TakeDraft,
    UploadCopy,
)
from unpin.core.conditions import moment

FORGET_AFTER = 600
_KINDS = {
    UploadCopy: JobKind.UPLOAD,
    PurgeStored: JobKind.PURGE,
    TakeDraft: JobKind.TAKE,
    FetchDraft: JobKind.TAKE,
}


class Jobs:
    def __init__(self, agent):
        self._agent, self._world = agent, agent.world
        self._jobs = {}

    async def obey(self, command, address):
        kind = _KINDS.get(type(command), JobKind.TAKE)
        priority = command.priority if kind is JobKind.UPLOAD else None
        known, task = self._jobs.get(address, (None, None))
        if known and (known.kind, known.attempt) == (kind, command.attempt):
            if known.state is JobState.WORKING and known.priority != priority:
                self._jobs[address] = known.but(priority=priority), task
                self._agent.publish("jobs", address, known.but(priority=priority))
            return
        if task:
            task.cancel()
        report = JobReport(
            id=command.id,
            namespace=command.namespace,
            kind=kind,
            attempt=command.attempt,
            state=JobState.WORKING,
            priority=priority,
        )
        self._agent.publish("jobs", address, report)
        self._jobs[address] = report, self._agent.tasks.spawn(self._see_through(command, address))

    def cancel(self, address):
        known, task = self._jobs.get(address, (None, None))
        if known and known.kind is not JobKind.PURGE:
            task.cancel()
            self._forget(address)

    def _forget(self, address):
        del self._jobs[address]
        self._agent.publish("jobs", address, None)

    def _update(self, address, **changes):
        report, task = self._jobs[address]
        self._jobs[address] = report.but(**changes), task
        self._agent.publish("jobs", address, self._jobs[address][0])

    async def _see_through(self, command, address):
        await self._world.clock.sleep(0.01)
        failure = await self._do(command, address) or ""
        self._world.say(self._agent.machine.name, command.kind, command.id, failure or "done")
        state = JobState.FAILED if failure else JobState.DONE
        self._update(address, state=state, message=failure)
        await self._world.clock.sleep(FORGET_AFTER)
        self._forget(address)

    async def _do(self, command, address):
        """Returns why it failed."""
        agent, store = self._agent, self._world.store
        there = agent.disk.copies.get(address)
        match command:
            case PurgeStored():
                return await store.purge(agent.machine, command.store, address)
            case UploadCopy():
                content = agent.copies.read(address)
                return (
                    await store.upload(agent.machine, command.store, address, content)
                    if content
                    else "no copy"
                )
            case TakeDraft() | FetchDraft():
                return await agent.drafts.make(command, address, partial(self._update, address))
            case _ if there and there.state is Holding.VERIFIED:
                return None
            case CheckpointRun():
                content = await self._checkpoint(command)
            case CloneCopy():
                original = agent.copies.read((command.namespace, command.original))
                content = original and replace(original, digest=f"blake3:{command.id}")
            case AdoptDirectory():
                size, digest = self._world.snapshot_bytes, f"blake3:{command.id}"
                found = (command.namespace, command.path) in agent.disk.imports and size <= command.max_bytes
                content = found and Content((command.path,), command.namespace, digest, size)
        if not content or not agent.disk.takes(content.size, vital=False):
            return "it cannot be taken"
        agent.copies.put(address, content)
        return None

    async def _checkpoint(self, command):
        runs, record = self._agent.runs, self._agent.disk.runs.get((command.namespace, command.run))
        origin = {"run": command.run, "taken_at": moment(self._world.now)}
        if record and command.files_only and record.process and (record.report.has_files or not record.over):
            await self._world.clock.sleep(self._world.random.uniform(0.05, 1))
            return record.process.capture(command.id, files_only=True, **origin)
        if not record or record.report.state is not RunState.RUNNING:
            return None
        content = await runs.checkpoint(record, command.id, **origin)
        if record.report.state is not RunState.RUNNING:
            return None  # a pause goes first
        if content:
            self._world.model.process_runs_on(record.process, command.id)
        return content
