"""Takes one run from step to step. It is a single task, so the engine does one thing at a time for the run.

The record is on disk before the actor runs and before a checkpoint. After a crash, or an error that no step
expects, `recover` compares it with the engine and the store, and goes on from what is true.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from unpin.agent.runs import lazy
from unpin.agent.runs.checkpoint import checkpoint
from unpin.agent.runs.launch import launch
from unpin.agent.runs.pause import hand_over, pause
from unpin.agent.runs.recovery import recover
from unpin.agent.runs.run import ActiveRun
from unpin.agent.runs.watch import watch
from unpin.api.agent import RunState
from unpin.core.settings import backoff
from unpin.sandbox.engine import SandboxError

RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 30.0


class Supervisor:
    def __init__(self, run: ActiveRun) -> None:
        self._run = run

    async def supervise(self, *, is_new: bool, clearing: Sequence[asyncio.Task[None]] = ()) -> None:
        """Launch or recover the run, and look after it until it is over or the agent leaves.

        `clearing` are the tasks of runs that are over, and may still be clearing the slot.
        """
        run = self._run
        try:
            await self._take_steps(is_new, clearing)
        finally:
            if run.following_load:
                run.following_load.cancel()
            for request in list(run.checkpoints):
                run.withdraw(request, f"the actor's run was {run.report.state} before its checkpoint")
            await run.close_handovers(len(run.handovers))
        if run.over.is_set() and not run.report.has_files:
            try:
                await run.node.engine.discard(run.home)
            except (SandboxError, OSError) as error:
                run.log.warning("cannot remove a run's files", error=str(error))

    async def _take_steps(self, is_new: bool, clearing: Sequence[asyncio.Task[None]]) -> None:
        run = self._run
        step = launch(run, clearing) if is_new else recover(run, "the agent restarted")
        failures, recovering = 0, not is_new
        while True:
            try:
                await step
            except Exception as error:
                run.log.exception("a step of a run failed")
                run.update(run.report.but(message=f"trying again after: {error}"))
                if run.agent_is_leaving:
                    return
                failures, recovering = failures + 1, True
                await self._rest(backoff(failures, RETRY_SECONDS, LONGEST_RETRY_SECONDS))
                step = recover(run, str(error) or type(error).__name__)
                continue
            if not recovering:  # a recovery that works says nothing of the step that follows it
                failures = 0
            recovering = False
            run.known.set()
            if run.over.is_set():
                return
            if run.stop_request:
                step = run.end(*run.stop_request)
            elif lazy.must_wait(run) and not lazy.is_left_to_the_next_agent(run):
                step = lazy.wait_for_load(run)
            elif run.report.state is RunState.PAUSING and not run.report.loading:
                step = hand_over(run, run.handovers[0]) if run.handovers else pause(run)
            elif run.agent_is_leaving:
                await run.try_to_save()
                return
            elif run.checkpoints:
                step = checkpoint(run)
            else:
                step = watch(run)

    async def _rest(self, seconds: float) -> None:
        """Wait before the next try. A request, such as a stop or a shutdown, ends the wait."""
        self._run.wake.clear()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._run.wake.wait(), seconds)
