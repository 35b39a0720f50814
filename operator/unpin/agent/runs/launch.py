"""The step that starts an actor, or restores it from a snapshot."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from unpin.agent.runs import checks, lazy
from unpin.agent.runs.run import ActiveRun
from unpin.api.agent import EndCause, RunState
from unpin.sandbox.engine import (
    CopyDamaged,
    Launch,
    LaunchFailed,
    LazyEngine,
    Run,
    SandboxError,
    WorkerRefused,
    WorkerUnusable,
)
from unpin.store.errors import DiskFullError


async def launch(run: ActiveRun, clearing: Sequence[asyncio.Task[None]]) -> None:
    """Start or restore the actor. If that fails, end the run with the cause."""
    command, engine = run.command, run.node.engine
    run.stage_began = time.monotonic()
    try:
        plan = checks.plan(command, run.home, run.node.limits.default_storage_limit)
        if command.snapshot and not command.files_only and run.node.copies.may_load_lazily(lazy.copy_of(run)):
            run.process = await _restore_lazily(run, plan, clearing)
        elif command.snapshot:
            with run.node.copies.in_use((command.namespace, command.snapshot)):
                run.process = await (_start if command.files_only else _restore)(run, plan, clearing)
        else:
            run.process = await _start(run, plan, clearing)
    except checks.CannotLaunch as error:
        return await run.end(error.cause, str(error), ran=False)
    except WorkerUnusable as error:
        refused = isinstance(error, WorkerRefused)
        return await run.end(EndCause.WORKER_UNUSABLE, str(error), ran=False, worker_refused=refused)
    except SandboxError as error:
        ran = await engine.find(run.home) is not None
        return await run.end(EndCause.LAUNCH_FAILED, str(error), ran=ran)
    return report_launched(run, run.process)


def report_launched(run: ActiveRun, process: Run) -> None:
    """Report the run as Running, or as Pausing if a pause was asked for during the launch."""
    state = RunState.PAUSING if run.record.pause_when_launched else RunState.RUNNING
    run.record = run.record.but(launched_at=time.time(), pause_when_launched=False)
    run.update(run.report.but(state=state, ran=True, port=process.port, message=""))
    run.keep_room(process)
    run.log.info("run launched", snapshot=run.command.snapshot)


async def _start(run: ActiveRun, plan: Launch, clearing: Sequence[asyncio.Task[None]]) -> Run:
    """Start the actor's command, on the files of a snapshot if it has one."""
    engine, plan = run.node.engine, replace(plan, env=run.command.env)
    if run.command.snapshot:
        plan = replace(
            plan, files=await checks.restorable_files(run.command, run.node.copies, engine.machine())
        )
    await _create_record(run, clearing)
    await _sync_record(run)
    _commit_to_launch(run)
    process = await engine.start(plan)
    run.end_stage("start")
    return process


async def _restore(run: ActiveRun, plan: Launch, clearing: Sequence[asyncio.Task[None]]) -> Run:
    """Restore the actor from this node's copy, once every byte is checked."""
    engine = run.node.engine
    check = checks.restorable_files(run.command, run.node.copies, engine.machine())
    return await _check_and_restore(run, clearing, check, partial(engine.restore, plan))


async def _restore_lazily(run: ActiveRun, plan: Launch, clearing: Sequence[asyncio.Task[None]]) -> Run:
    """Restore the actor, and leave its memory to a loader. The copy is not kept in use: its fetch may start again.

    If that fails, the copy is blamed. The operator then launches again at once, and that restore is eager.
    """
    engine = run.node.engine
    assert isinstance(engine, LazyEngine)
    lazy.follow_load(run)
    run.node.metrics.lazy_restores.inc()
    try:
        with ExitStack() as until_restored:
            check = lazy.checked_snapshot(run, until_restored)
            return await _check_and_restore(run, clearing, check, partial(engine.restore_lazily, plan))
    except LaunchFailed as error:
        run.log.warning("a lazy restore failed", error=str(error))
        run.node.metrics.failed_loads.inc()
        run.node.copies.keep_eager(lazy.copy_of(run))
        if isinstance(error, CopyDamaged):
            await lazy.find_damage(run)
        if await engine.find(run.home):
            raise
        raise checks.CannotLaunch(
            EndCause.COPY_UNUSABLE, f"it could not be restored lazily: {error}"
        ) from error


async def _check_and_restore[T](
    run: ActiveRun,
    clearing: Sequence[asyncio.Task[None]],
    check: Coroutine[None, None, T],
    restore: Callable[[Awaitable[T], Callable[[], Awaitable[None]]], Awaitable[Run]],
) -> Run:
    """To save time, check the copy while the engine prepares the worker, and sync the record while CRIU works."""
    checking = asyncio.create_task(check)

    async def checked() -> T:
        files = await checking
        run.end_stage("verify")
        _commit_to_launch(run)
        return files

    try:
        await _create_record(run, clearing)
        process = await restore(checked(), lambda: _sync_record(run))
    finally:
        await asyncio.gather(checking, return_exceptions=True)
    run.end_stage("restore")
    run.delay_unready_reports()
    return process


async def _create_record(run: ActiveRun, clearing: Sequence[asyncio.Task[None]]) -> None:
    """Write the record before the run has a home, so that the next agent knows whose that home is."""
    if clearing:
        await asyncio.wait(clearing)
    with _blaming_the_worker():
        await run.node.room.require_floor()  # the operator's view may lag
        await run.node.records.create_unsynced(run.record)


async def _sync_record(run: ActiveRun) -> None:
    """Sync the record before the actor's code runs, or a power cut could hide that it had."""
    with _blaming_the_worker():
        await run.node.records.sync(run.record.key)


def _commit_to_launch(run: ActiveRun) -> None:
    """Give up if the run has been stopped. Otherwise note that the actor's code may run from now on."""
    if run.stop_request:
        raise checks.CannotLaunch(*run.stop_request)
    run.note(run.report.but(ran=True))


@contextmanager
def _blaming_the_worker() -> Iterator[None]:
    """Raise the disk's errors as WorkerUnusable, so that the actor goes to another worker."""
    try:
        yield
    except DiskFullError as error:
        raise WorkerUnusable(str(error)) from error
    except OSError as error:
        raise WorkerUnusable(f"cannot record the run: {error}") from error
