"""Takes a draft of a running actor. It is no step of the supervisor, so nothing that is asked of the run waits."""

import asyncio
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from unpin.agent.copies.copies import Written
from unpin.agent.copies.drafts import Drafts, Taken
from unpin.agent.inventory import Key
from unpin.agent.runs.checkpoint import write_changes
from unpin.agent.runs.run import ActiveRun
from unpin.core.conditions import moment
from unpin.sandbox.engine import CheckpointFailed, IncrementalEngine
from unpin.threads import cancel_once, to_the_end


async def take_draft(run: ActiveRun, drafts: Drafts, key: Key) -> Taken:
    """Take a draft, unless the run begins to pause or ends first."""
    if not (engine := run.incremental):
        raise CheckpointFailed("this node takes no drafts")
    if run.is_interrupted or not run.process:
        raise CheckpointFailed(f"run {run.report.id} is not running on this node")
    task = asyncio.create_task(drafts.take(key, partial(_write, run, engine)))
    run.drafting.add(task)
    try:
        await to_the_end(asyncio.gather(task, return_exceptions=True), partial(cancel_once, task))
    finally:
        run.drafting.remove(task)
    if task.cancelled():
        raise CheckpointFailed("the actor's run began to pause, or ended")
    return task.result()


async def _write(run: ActiveRun, engine: IncrementalEngine, into: Path) -> Written:
    with ExitStack() as stack:

        async def reserve() -> None:
            assert run.process
            stack.enter_context(await run.node.room.reserve(run.record.key, run.process, vital=False))

        await to_the_end(reserve())  # or a cancellation would leave the room reserved
        reused = await write_changes(run, engine.draft, into)
    return Written(run.command.origin.but(run=run.report.id, taken_at=moment(time.time())), reused)
