"""The step that follows a restart of the agent, or an error that no other step expected."""

from unpin.agent.runs import lazy
from unpin.agent.runs.checkpoint import thaw
from unpin.agent.runs.launch import report_launched
from unpin.agent.runs.pause import finish_handover, finish_pause, undo_pause
from unpin.agent.runs.run import ActiveRun
from unpin.agent.runs.watch import end_after_exit
from unpin.api.agent import EndCause, RunState


async def recover(run: ActiveRun, interruption: str) -> None:
    """Compare the record with the engine and the store, and finish or undo whatever was under way."""
    engine, copies, state = run.node.engine, run.node.copies, run.report.state
    rebooted = bool(run.record.command) and run.record.boot != run.node.boot
    process = run.process = None if rebooted else await engine.find(run.home)
    if run.record.handed_over:
        return await finish_handover(run)
    alive = process is not None and await engine.alive(process)
    if process and alive:
        run.keep_room(process)
        if run.report.loading:
            lazy.follow_load(run)
    if run.record.may_be_frozen and alive:
        await thaw(run)
    if state is RunState.PAUSING or run.record.command is None:
        with copies.in_use(run.record.key):
            if await copies.is_sealed(run.record.key) or (copies.has(run.record.key) and not alive):
                return await finish_pause(run)
        await copies.abandon(run.record.key)
    if run.record.command is None:
        await run.end(EndCause.WORKER_LOST, "the agent could not read the run's record")
    elif rebooted:
        await run.end(EndCause.WORKER_LOST, "the node restarted", ran=True)
    elif process is None and state is RunState.STARTING:
        await run.end(EndCause.LAUNCH_FAILED, f"the launch was interrupted: {interruption}", ran=False)
    elif process is None:
        await run.end(EndCause.WORKER_LOST, "the actor's process is gone")
    elif not alive:
        run.update(run.report.but(ran=True, ready=False))
        await end_after_exit(run, process)
    elif state is RunState.PAUSING:
        attempt = run.report.pause_attempt
        await run.close_handovers(len(run.handovers))
        await undo_pause(run, f"the pause was interrupted: {interruption}", attempt)
    elif state is RunState.STARTING:
        report_launched(run, process)
    else:
        run.update(run.report)
    return None
