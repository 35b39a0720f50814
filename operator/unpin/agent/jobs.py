"""Jobs take a snapshot or a draft, fetch a draft, and upload or purge. Each snapshot has one at a time."""

import asyncio
from dataclasses import dataclass
from functools import partial
from weakref import WeakValueDictionary

import structlog

from unpin.agent.copies.copies import Copies
from unpin.agent.copies.drafts import Drafts
from unpin.agent.inventory import Inventory, Key
from unpin.agent.runs.runs import Runs
from unpin.agent.scheduling.queue import Ticket
from unpin.api.agent import (
    AdoptDirectory,
    CheckpointRun,
    CloneCopy,
    FetchDraft,
    JobCommand,
    JobKind,
    JobReport,
    JobState,
    Priority,
    PurgeStored,
    TakeDraft,
    UploadCopy,
)
from unpin.store.tree import explained

log = structlog.get_logger(__name__)

REMEMBERED_SECONDS = 600.0
CONCURRENT_CLONES = 8
CONCURRENT_ADOPTIONS = 2
CONCURRENT_PURGES = 4  # in each object store


@dataclass
class _Job:
    report: JobReport
    ticket: Ticket
    task: asyncio.Task[None] | None = None
    expiry: asyncio.TimerHandle | None = None

    def cancel(self) -> None:
        if self.expiry:
            self.expiry.cancel()
        if self.task:
            self.ticket.ending = True
            self.task.cancel()

    async def ended(self) -> None:
        if self.task:
            await asyncio.wait([self.task])


class Jobs:
    """Runs the node's jobs and reports them. The caller gives it one command at a time for each snapshot."""

    def __init__(self, inventory: Inventory, runs: Runs, copies: Copies, drafts: Drafts) -> None:
        self._inventory, self._runs, self._copies, self._drafts = inventory, runs, copies, drafts
        self._jobs: dict[Key, _Job] = {}
        self._cloning = asyncio.Semaphore(CONCURRENT_CLONES)
        self._adopting = asyncio.Semaphore(CONCURRENT_ADOPTIONS)
        self._purging = WeakValueDictionary[str, asyncio.Semaphore]()

    async def start(self, command: JobCommand) -> None:
        """Start a job in place of the snapshot's last one. A repeated command only changes the priority."""
        key, kind = (command.namespace, command.id), _kind(command)
        priority = command.priority if isinstance(command, UploadCopy) else None
        if last := self._jobs.get(key):
            if (last.report.kind, last.report.attempt) == (kind, command.attempt):
                return self._reprioritize(key, last, priority)
            # First, or a purge could be followed by the last writes of an upload.
            await self._abort(key, last, "a newer job replaced it")
        report = JobReport(
            id=command.id,
            namespace=command.namespace,
            kind=kind,
            attempt=command.attempt,
            state=JobState.WORKING,
            priority=priority,
        )
        usual = Priority.DRAIN if isinstance(command, FetchDraft) else Priority.BACKGROUND
        job = self._jobs[key] = _Job(report, Ticket(usual if priority is None else priority))
        job.task = asyncio.create_task(self._run(key, job, command))
        return self._inventory.set_job(key, report)

    async def release(self, key: Key) -> None:
        """End the job that makes or reads a copy, which is about to be deleted."""
        job = self._jobs.get(key)
        if job is None or job.report.kind is JobKind.PURGE:
            return
        if job.report.state is JobState.WORKING:
            await self._abort(key, job, "the copy was deleted")
        if job.report.kind is JobKind.TAKE and job.report.state is JobState.DONE:
            self._forget(key, job)

    async def close(self) -> None:
        jobs = list(self._jobs.values())
        for job in jobs:
            job.cancel()
        await asyncio.gather(*(job.ended() for job in jobs))

    def _reprioritize(self, key: Key, job: _Job, priority: Priority | None) -> None:
        if priority is not None:
            job.ticket.reprioritize(priority)
            job.report = job.report.but(priority=priority)
            self._inventory.set_job(key, job.report)

    async def _abort(self, key: Key, job: _Job, reason: str) -> None:
        job.cancel()
        await job.ended()
        if job.report.state is JobState.WORKING:
            self._finish(key, job, JobState.FAILED, reason)

    async def _run(self, key: Key, job: _Job, command: JobCommand) -> None:
        """Do a job, and report how it ended."""
        about = log.bind(job=job.report.kind, namespace=command.namespace, snapshot=command.id)
        try:
            await self._do(key, job, command)
        except Exception as error:
            message = explained(error) if isinstance(error, OSError) else str(error)
            about.warning("job failed", error=repr(error))
            self._finish(key, job, JobState.FAILED, message or type(error).__name__)
        else:
            about.info("job done")
            self._finish(key, job, JobState.DONE)

    async def _do(self, key: Key, job: _Job, command: JobCommand) -> None:
        copies = self._copies
        if job.report.kind is JobKind.TAKE and copies.is_verified(key):
            return
        match command:
            case CheckpointRun():
                await copies.take(key, partial(self._runs.checkpoint, command))
            case TakeDraft():
                taken = await self._runs.draft(command, self._drafts)
                job.report = job.report.but(digest=taken.digest, new_bytes=taken.new_bytes)
            case FetchDraft():
                await self._drafts.fetch(command, job.ticket, partial(self._report_progress, key, job))
            case CloneCopy():
                with copies.in_use((command.namespace, command.original)):
                    async with self._cloning:
                        await copies.clone(command)
            case AdoptDirectory():
                async with self._adopting:
                    await copies.adopt(command)
            case UploadCopy():
                await copies.upload(command, job.ticket)
            case PurgeStored():
                from unpin.objectstore.purge import purge  # an agent with no object store stays small

                async with self._purging.setdefault(command.store.url, asyncio.Semaphore(CONCURRENT_PURGES)):
                    await purge(command.store, *key)

    def _report_progress(self, key: Key, job: _Job, new_bytes: int, done_bytes: int) -> None:
        job.report = job.report.but(new_bytes=new_bytes, done_bytes=done_bytes)
        self._inventory.set_job(key, job.report)

    def _finish(self, key: Key, job: _Job, state: JobState, message: str = "") -> None:
        job.report = job.report.but(state=state, message=message)
        job.expiry = asyncio.get_running_loop().call_later(REMEMBERED_SECONDS, self._forget, key, job)
        self._inventory.set_job(key, job.report)

    def _forget(self, key: Key, job: _Job) -> None:
        if self._jobs.get(key) is job:
            del self._jobs[key]
            self._inventory.set_job(key, None)


def _kind(command: JobCommand) -> JobKind:
    match command:
        case UploadCopy():
            return JobKind.UPLOAD
        case PurgeStored():
            return JobKind.PURGE
        case _:
            return JobKind.TAKE
