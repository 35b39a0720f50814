"""The steps that pause an actor: onto this node's disk, or by a handover to a peer."""

import asyncio
from functools import partial

from unpin.agent.handover.handover import CalledOff, Handover, is_out_of_room
from unpin.agent.handover.memory import NoMemory
from unpin.agent.runs.checkpoint import dump, dump_to_disk
from unpin.agent.runs.run import FENCED, ActiveRun
from unpin.api.agent import EndCause, RunState
from unpin.sandbox.engine import SandboxError
from unpin.store import StoreError
from unpin.store.errors import TooLargeError


async def pause(run: ActiveRun) -> None:
    """Pause the actor onto this node's disk. If room ran out and some could be freed, try once more."""
    assert run.process
    room = run.node.room
    async with run.node.dumping:
        if run.stop_request or run.handovers:
            return
        attempt, times_freed = run.report.pause_attempt, room.times_freed
        drafts = set(run.drafting)
        error = await _try_on_disk(run)
        if error and is_out_of_room(error) and drafts:  # they are cancelled, and may still have had the room
            await asyncio.wait(drafts)
            await run.node.engine.thaw(run.process)
            error = await _try_on_disk(run)
        if error and is_out_of_room(error) and not isinstance(error, TooLargeError):
            await room.make()
            if room.times_freed != times_freed and not run.stop_request:
                await run.node.engine.thaw(run.process)
                error = await _try_on_disk(run)
            room.changed.set()
        if error:
            await undo_pause(run, str(error), attempt, lacks_room=is_out_of_room(error))


async def _try_on_disk(run: ActiveRun) -> Exception | None:
    """Write and seal the snapshot and finish the pause, or return the error.

    After an error nothing of the snapshot is left, and the actor may be frozen.
    """
    copies, key = run.node.copies, run.record.key
    with copies.in_use(key):
        try:
            reused = await dump_to_disk(run, await copies.stage(key), vital=True)
            await copies.seal(key, run.command.origin, reused)
        except (SandboxError, StoreError, OSError) as error:
            failure = error
        else:
            await finish_pause(run)
            return None
    await copies.abandon(key)
    return failure


async def hand_over(run: ActiveRun, handover: Handover) -> None:
    """Write the snapshot to memory, and keep the actor frozen until a peer has it or the attempt fails."""
    assert run.process
    node, process = run.node, run.process
    if run.stop_if_pause_fails:
        handover.call_off(FENCED)
    try:
        await node.records.save(run.record)
        footprint = await node.engine.footprint(process)
        await node.handovers.offer(
            handover, run.command.origin, footprint, partial(dump, run), partial(node.engine.thaw, process)
        )
        await handover.until_finished()
    except (CalledOff, NoMemory, SandboxError, StoreError, OSError) as error:
        await handover.drop()
        await undo_pause(run, f"the handover failed: {error}", handover.attempt)
        await run.close_handovers(1)
    else:
        run.record = run.record.but(handed_over=handover.key[1])
        await finish_handover(run)


async def finish_handover(run: ActiveRun) -> None:
    """Record that a peer has the snapshot, and finish the pause. It stays in memory until the run is over."""
    await run.try_to_save()  # before the kill, or the next agent would take that for a loss
    await finish_pause(run, handed_over=run.record.handed_over)


async def finish_pause(run: ActiveRun, *, handed_over: str | None = None) -> None:
    """Kill the actor and report the run as Paused."""
    message = run.stop_if_pause_fails
    await run.conclude(
        lambda report: report.but(
            state=RunState.PAUSED, message=message, pause_error="", handed_over=handed_over
        )
    )


async def undo_pause(run: ActiveRun, failure: str, attempt: int, *, lacks_room: bool = False) -> None:
    """Let the actor run on after a failed pause, or stop it if the node's actors are being stopped.

    Call it only once no snapshot is left, or a later recovery would take that for the actor's last state.
    """
    assert run.process
    run.log.warning("pause failed", error=failure)
    if run.stop_if_pause_fails:
        run.stop(EndCause.WORKER_LOST, f"{run.stop_if_pause_fails}, and the pause failed: {failure}")
    if not run.stop_request:
        await run.node.engine.thaw(run.process)
        if attempt != run.report.pause_attempt:
            return  # a newer attempt has come meanwhile, and gets a try of its own
    run.update(
        run.report.but(
            state=RunState.RUNNING, ready=False, message="", pause_error=failure, lacks_room=lacks_room
        )
    )
    await run.try_to_save()
