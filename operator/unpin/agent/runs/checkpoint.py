"""The step that writes an actor's state and lets it run on. A pause writes the state in the same way."""

import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from pathlib import Path

from unpin.agent.runs.records import Record
from unpin.agent.runs.run import ActiveRun, NodeParts
from unpin.api.agent import Origin
from unpin.core.conditions import moment
from unpin.sandbox.engine import Reuse, Run, SandboxError, Unconfirmed
from unpin.store import StoreError
from unpin.store.sealing import Reused
from unpin.threads import to_the_end


async def checkpoint(run: ActiveRun) -> None:
    """Take the oldest checkpoint that was asked for.

    The state stays Running and no probe is made, so `ready` does not change.
    """
    async with run.node.dumping:
        if run.is_interrupted or not run.checkpoints:
            return
        request = run.checkpoints.pop(0)
        run.record = run.record.but(may_be_frozen=True)
        try:
            failure = ""
            try:
                request.reused = await dump_to_disk(run, request.into, vital=False)
            except (SandboxError, StoreError, OSError) as error:
                failure = str(error)
            request.taken_at = moment(time.time())
            await thaw(run)
            request.failure = failure
        finally:
            request.over.set()


async def save_files(node: NodeParts, record: Record, process: Run | None, into: Path) -> Origin:
    """Write only the files of a run. Without a process it has ended, and its home frees the room again soon."""
    assert record.command
    async with node.dumping:
        with await node.room.reserve(record.key, process, vital=False) if process else nullcontext():
            await to_the_end(node.engine.save_files(node.records.home(record.key), into))
    return record.command.origin.but(run=record.report.id, taken_at=moment(time.time()), files_only=True)


async def thaw(run: ActiveRun) -> None:
    """Let the actor go on after a checkpoint, and record that it is no longer frozen."""
    assert run.process
    await run.node.engine.thaw(run.process)
    run.record = run.record.but(may_be_frozen=False)
    await run.try_to_save()


async def dump_to_disk(run: ActiveRun, into: Path, *, vital: bool) -> Reused | None:
    """Reserve space, save the record, and write the actor's state. A pause is `vital`."""
    assert run.process
    room, key = run.node.room, run.record.key
    with await room.reserve(key, run.process, vital=vital), room.pausing(key) if vital else nullcontext():
        await run.node.records.save(run.record)
        if not (engine := run.incremental):
            await dump(run, into)
            return None
        return await _timed(run, write_changes(run, engine.checkpoint_changes, into))


async def write_changes(
    run: ActiveRun, write: Callable[[Run, Path, Reuse], Awaitable[Unconfirmed]], into: Path
) -> Reused | None:
    """Have the engine write what the best base lacks. Reserve first, since that may evict the base."""
    assert run.process
    base = run.node.copies.base_for(run.command)
    reuse = Reuse(base.path if base else None, run.node.limits.incremental_from)
    unconfirmed = await write(run.process, into, reuse)
    return Reused(base, unconfirmed) if base and unconfirmed else None


async def dump(run: ActiveRun, into: Path) -> None:
    """Write the actor's whole state and leave it frozen. Save the record first, so that the next agent thaws it."""
    assert run.process
    await _timed(run, run.node.engine.checkpoint(run.process, into))


async def _timed[T](run: ActiveRun, writing: Awaitable[T]) -> T:
    """Count the time of a checkpoint, unless it fails."""
    began, result = time.monotonic(), await writing
    run.node.metrics.checkpoint_seconds.observe(time.monotonic() - began)
    return result
