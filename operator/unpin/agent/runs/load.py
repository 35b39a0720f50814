"""Reports how much of the processor a running actor uses, for its pool's `idleWhen.cpuBelow`."""

import asyncio
import time

from unpin.agent.runs.run import ActiveRun
from unpin.api.agent import LEAST_MILLICORES, LOAD_SECONDS, RunState
from unpin.sandbox.engine import Run, SandboxError
from unpin.sandbox.usage.processor import MeteredEngine

_FIRST_AFTER = 1.0  # so that it does not compete with the first request after a resume


def to_report(millicores: float, reported: int) -> int:
    """Return the figure to report. It stays as it is while the use wavers, since each change is a message."""
    if millicores < LEAST_MILLICORES:
        return 0
    return reported if abs(millicores - reported) <= reported / 10 else round(millicores)


async def report_load(run: ActiveRun, process: Run) -> None:
    """Measure until it is cancelled."""
    if not isinstance(engine := run.node.engine, MeteredEngine):
        return
    last: tuple[float, float] | None = None
    await asyncio.sleep(_FIRST_AFTER)
    while True:
        try:
            used, now = await engine.processor_seconds(process), time.monotonic()
        except (OSError, SandboxError) as error:
            run.log.warning("cannot read a run's processor time", error=str(error))
        else:
            if last and run.report.state is RunState.RUNNING:
                millicores = to_report(1000 * (used - last[0]) / (now - last[1]), run.report.millicores)
                if millicores != run.report.millicores:
                    run.update(run.report.but(millicores=millicores))
            last = used, now
        await asyncio.sleep(LOAD_SECONDS)
