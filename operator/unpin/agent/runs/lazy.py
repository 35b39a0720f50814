"""The agent's part in a lazy restore: it checks all but the memory, and gets the loader the chunks that it lacks."""

import asyncio
import time
from contextlib import ExitStack, suppress

from unpin.agent.inventory import Key
from unpin.agent.runs import checks
from unpin.agent.runs.run import ActiveRun
from unpin.api.agent import RunState
from unpin.sandbox.engine import LazyEngine, LazySnapshot, Unchecked
from unpin.store import StoreError

_POLL_WHILE_ARRIVING, _POLL = 0.001, 0.05
_DAMAGE_SUSPECTED_AFTER, _STALLED_AFTER = 0.5, 5.0
_LOADED_POLL = 0.02


def copy_of(run: ActiveRun) -> Key:
    return run.command.namespace, run.command.snapshot or ""


async def checked_snapshot(run: ActiveRun, until: ExitStack) -> LazySnapshot:
    """Return the snapshot to restore, or raise CannotLaunch."""
    with checks.blaming_the_copy(run.command):
        copy = await run.node.copies.open_lazily(copy_of(run), run.command.digest, until)
    checks.require_match(run.command, copy.manifest.header.origin, run.node.engine.machine())
    unchecked = {
        part.path: Unchecked(part.start, part.chunks.start, copy.manifest.hashes_of(part.chunks))
        for part in copy.deferred
    }
    return LazySnapshot(copy.places, copy.inode, unchecked, copy.is_arriving)


async def find_damage(run: ActiveRun) -> None:
    """Check the whole copy. If that marks it as damaged, the operator has it repaired."""
    if run.node.copies.is_verified(copy_of(run)):
        with suppress(StoreError, OSError):
            await run.node.copies.verify(copy_of(run), run.command.digest)


def follow_load(run: ActiveRun) -> None:
    """Report the run as loading, and look after its load in the background until that is over."""
    if isinstance(engine := run.node.engine, LazyEngine) and not run.following_load:
        run.note(run.report.but(loading=True))
        run.following_load = asyncio.create_task(_follow(run, engine))


def must_wait(run: ActiveRun) -> bool:
    """Say whether a snapshot has been asked for, and some of the actor's memory is not in yet."""
    return run.report.loading and (run.report.state is RunState.PAUSING or bool(run.checkpoints))


def is_left_to_the_next_agent(run: ActiveRun) -> bool:
    """Say whether the agent must go for the load to go on: only its successor can be told of another source."""
    return run.agent_is_leaving and run.load_has_stalled


async def wait_for_load(run: ActiveRun) -> None:
    """The step before such a snapshot. It does not take the turn of another actor's."""
    assert run.process
    tending = asyncio.create_task(run.node.engine.wait(run.process))
    try:
        while must_wait(run) and not (run.stop_request or is_left_to_the_next_agent(run)):  # noqa: ASYNC110
            await asyncio.sleep(_LOADED_POLL)
    finally:
        tending.cancel()
        await asyncio.gather(tending, return_exceptions=True)


async def _follow(run: ActiveRun, engine: LazyEngine) -> None:
    copies, key = run.node.copies, copy_of(run)
    bytes_left, moved_at, suspected_after = 0, time.monotonic(), _DAMAGE_SUSPECTED_AFTER
    while True:
        is_launching = run.report.state is RunState.STARTING
        try:
            loading = await engine.loading(run.home)
        except OSError as error:  # such as a lack of descriptors
            run.log.warning("cannot follow a load", error=str(error))
            await asyncio.sleep(_STALLED_AFTER)
            continue
        if not is_launching and (loading is None or loading.failure):
            break
        if not (loading and loading.is_waiting and loading.bytes_left == bytes_left):
            bytes_left, moved_at = loading.bytes_left if loading else 0, time.monotonic()
        elif time.monotonic() - moved_at > suspected_after:
            suspected_after *= 4
            await find_damage(run)
        run.load_has_stalled = time.monotonic() - moved_at > _STALLED_AFTER
        is_arriving = copies.hurry(key, loading.urgent if loading else ())
        await asyncio.sleep(_POLL_WHILE_ARRIVING if is_arriving else _POLL)
    if loading:
        run.log.warning("a load failed", error=loading.failure)
        run.node.metrics.failed_loads.inc()
        copies.keep_eager(key)
    if not run.over.is_set():
        run.update(run.report.but(loading=False))
