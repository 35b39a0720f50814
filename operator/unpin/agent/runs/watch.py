"""The step in which an actor just runs: the agent probes it, and waits for its end."""

import asyncio
from functools import partial

from unpin.agent.runs.container import Container
from unpin.agent.runs.health import Health
from unpin.agent.runs.load import report_load
from unpin.agent.runs.probes import Prober
from unpin.agent.runs.run import ActiveRun
from unpin.api.agent import EndCause, RunState
from unpin.sandbox.engine import Run


async def watch(run: ActiveRun) -> None:
    """Follow the actor's health until it ends or something is asked of it."""
    assert run.process
    prober = Prober(run.node.engine, run.process, Container.model_validate(run.command.container))
    started_at = None if run.command.snapshot and not run.command.files_only else run.record.launched_at
    probing = Health(prober, started_at, partial(_set_readiness, run), lambda: run.report.loading)
    health = asyncio.create_task(probing.watch(run.report))
    ending = asyncio.create_task(run.node.engine.wait(run.process))
    load = asyncio.create_task(report_load(run, run.process))
    for task in (health, ending):
        task.add_done_callback(lambda _: run.wake.set())
    try:
        saved = run.report.ready
        while not (health.done() or ending.done() or run.is_interrupted or run.checkpoints):
            run.wake.clear()
            if saved == run.report.ready:
                await run.wake.wait()
            else:
                saved = run.report.ready
                await run.try_to_save()
    finally:
        health.cancel()
        ending.cancel()
        load.cancel()
        await asyncio.wait([health, ending, load])
    if not ending.cancelled():
        ending.result()
        await end_after_exit(run, run.process)
    elif not health.cancelled():
        run.stop(EndCause.EXITED, health.result())


async def end_after_exit(run: ActiveRun, process: Run) -> None:
    """End a run whose process has ended, with the engine's cause unless a stop was asked for."""
    ending = await run.node.engine.wait(process)
    cause = EndCause.WORKER_LOST if ending.worker_lost else EndCause.EXITED
    await run.end(*(run.stop_request or (cause, ending.message)), has_files=ending.has_files)


def _set_readiness(run: ActiveRun, ready: bool, message: str, not_listening: bool = False) -> None:
    if run.report.state is RunState.RUNNING:
        if ready != run.report.ready:
            run.wake.set()  # to be saved, so that a restart of the agent does not show in `ready`
        if ready:
            run.end_stage("ready")
            run.stage_began = None
        was_ready = ready or run.report.was_ready
        run.update(
            run.report.but(ready=ready, was_ready=was_ready, message=message, not_listening=not_listening)
        )
