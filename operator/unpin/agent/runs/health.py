"""When to probe an actor, and what the results mean."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from unpin.agent.runs.container import Probe, TcpSocket
from unpin.agent.runs.listening import OnReadiness, PortWatch
from unpin.agent.runs.probes import Prober
from unpin.api.agent import RunReport

# With nothing to probe, a command that fails at once must not show as ready first.
SURVIVAL_SECONDS = 0.5
_FIRST_RETRY_SECONDS = 0.002
_LOADED_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Health:
    prober: Prober
    started_at: float | None  # for a fresh start, in seconds since 1970; a restore skips initial delays
    on_readiness: OnReadiness
    is_loading: Callable[[], bool] = lambda: False  # it may then be waiting for a page, so no probe kills it

    async def watch(self, report: RunReport) -> str:
        """Probe the actor, going on from the readiness in `report`. Return only to say why it must be killed."""
        ports = PortWatch(self.prober, self.on_readiness, report)
        if report.not_listening:
            await ports.look()  # so that a checkpoint or a new agent does not take the verdict back
        async with asyncio.TaskGroup() as tasks:
            looking = tasks.create_task(ports.watch())
            reason = await replace(self, on_readiness=ports.on_readiness)._probe(report)
            looking.cancel()
        return ports.explain(reason)

    async def _probe(self, report: RunReport) -> str:
        container = self.prober.container
        if container.startup_probe and not report.was_ready:
            probe = container.startup_probe
            patience = probe.failure_threshold * probe.period_seconds
            while True:
                is_excused = self.is_loading()
                if not (
                    failure := await self._probe_eagerly(probe, "waiting for the startup probe", patience)
                ):
                    break
                if not is_excused:
                    return f"the startup probe failed: {failure}"
        async with asyncio.TaskGroup() as tasks:
            readiness = tasks.create_task(self._follow_readiness(report.ready))
            reason = await self._until_not_alive()
            readiness.cancel()
        return reason

    async def _until_not_alive(self) -> str:
        probe = self.prober.container.liveness_probe
        if probe is None:
            return await asyncio.Future[str]()
        await self._reach_age(probe.initial_delay_seconds)
        while self.is_loading():  # noqa: ASYNC110
            await asyncio.sleep(_LOADED_POLL_SECONDS)
        return f"the liveness probe failed: {await self._until_failing(probe)}"

    async def _follow_readiness(self, ready: bool) -> None:
        container = self.prober.container
        if container.readiness_probe:
            probe, awaited = container.readiness_probe, "waiting for the readiness probe"
        elif port := container.first_port:
            probe, awaited = Probe(tcp_socket=TcpSocket(port=port)), f"waiting for port {port} to accept"
        else:
            if not ready and self.started_at is not None:
                self.on_readiness(False, "waiting to see that the command keeps running")
                await asyncio.sleep(SURVIVAL_SECONDS)
            self.on_readiness(True, "")
            return
        if not ready:
            await self._probe_eagerly(probe, awaited)
            if self.started_at is not None:
                await self._until_passing(probe, awaited, passes=1)
        while True:
            self.on_readiness(True, "")
            await asyncio.sleep(probe.period_seconds)
            self.on_readiness(False, f"{awaited}: {await self._until_failing(probe)}")
            await self._until_passing(probe, awaited, passes=0)

    async def _probe_eagerly(self, probe: Probe, awaited: str, patience: float = float("inf")) -> str:
        """Probe until a pass or for `patience` seconds, and return the last failure, or "" after a pass.

        It tries more often than the probe's period, since a caller is waiting.
        """
        self.on_readiness(False, awaited)
        await self._reach_age(probe.initial_delay_seconds)
        began = time.monotonic()
        while failure := await self.prober.failure(probe):
            self.on_readiness(False, f"{awaited}: {failure}")
            waited = time.monotonic() - began
            if waited >= patience:
                break
            # Backing off in proportion adds at most a fifth to the wait.
            await asyncio.sleep(min(max(waited / 5, _FIRST_RETRY_SECONDS), probe.period_seconds))
        return failure

    async def _until_passing(self, probe: Probe, awaited: str, passes: int) -> None:
        while passes < probe.success_threshold:
            await asyncio.sleep(probe.period_seconds)
            if failure := await self.prober.failure(probe):
                self.on_readiness(False, f"{awaited}: {failure}")
            passes = 0 if failure else passes + 1

    async def _until_failing(self, probe: Probe) -> str:
        """Probe until enough tries in a row have failed, and return the last failure."""
        failures = 0
        while True:
            failure = await self.prober.failure(probe)
            failures = failures + 1 if failure else 0
            if failures >= probe.failure_threshold:
                return failure
            await asyncio.sleep(probe.period_seconds)

    async def _reach_age(self, seconds: float) -> None:
        """Wait until a freshly started actor is so many seconds old. A restored one does not wait."""
        if self.started_at is not None:
            await asyncio.sleep(min(seconds, self.started_at + seconds - time.time()))
