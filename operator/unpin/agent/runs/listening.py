"""Tells an actor that has not opened a port of its template where it listens instead.

It never ends the actor: a program may open another port first, and take any time to open the right one.
"""

import asyncio
import errno
import os
import time
from ipaddress import ip_address
from typing import Protocol

from unpin.agent.runs.container import Container, Probe, TcpSocket
from unpin.agent.runs.probes import Prober
from unpin.api.agent import RunReport
from unpin.sandbox.engine import ListeningEngine

# How long a closed port counts as a slow start, beyond what the probes allow for.
PATIENCE_SECONDS = 60.0
SILENT_PATIENCE_SECONDS = 300.0  # if the actor listens on nothing at all
FIRST_LOOK_SECONDS = 1.0
_LONGEST_REST_SECONDS = 10.0
_MOST_NAMED = 8
_REFUSED = os.strerror(errno.ECONNREFUSED)
_THEN_RESTART = "then change spec.restart."

type Listeners = set[tuple[str, int]]


class OnReadiness(Protocol):
    def __call__(self, ready: bool, message: str, not_listening: bool = False, /) -> None:
        """Take whether the actor is ready, what is awaited, and whether a port has stayed closed for too long."""


class PortWatch:
    """Passes readiness on, with what it knows of the first port and the probes' ports, until each has been open."""

    def __init__(self, prober: Prober, tell: OnReadiness, report: RunReport) -> None:
        self._prober, self._tell = prober, tell
        self._ready, self._awaited = report.ready, ""
        self._unopened = _ports_of(prober.container)
        self._closed: tuple[int, str] | None = None  # a port, and what to say of it
        self._is_overdue = report.not_listening
        self._began = time.monotonic()

    def on_readiness(self, ready: bool, awaited: str, _not_listening: bool = False, /) -> None:
        self._ready, self._awaited = ready, awaited
        if ready and (port := _port_that_readiness_proves(self._prober.container)) in self._unopened:
            self._unopened.remove(port)
        self._pass_on()

    def explain(self, failure: str) -> str:
        return ". ".join(filter(None, (failure, self._advice)))

    @property
    def _advice(self) -> str:
        return self._closed[1] if self._closed and self._closed[0] in self._unopened else ""

    def _pass_on(self) -> None:
        if self._is_overdue and self._advice:
            self._tell(self._ready, self._advice, True)
        else:
            self._tell(self._ready, "" if self._ready else self.explain(self._awaited), False)

    async def watch(self) -> None:
        while self._unopened and isinstance(self._prober.engine, ListeningEngine):
            await asyncio.sleep(min(max(self._waited() / 5, FIRST_LOOK_SECONDS), _LONGEST_REST_SECONDS))
            await self.look()
            self._pass_on()

    def _waited(self) -> float:
        return time.monotonic() - self._began

    async def look(self) -> None:
        engine = self._prober.engine
        if not (self._unopened and isinstance(engine, ListeningEngine)):
            return
        try:
            listeners = await engine.listeners(self._prober.run)
        except OSError:
            return
        closed = [port for port in list(self._unopened) if await self._is_closed(port, listeners)]
        patience = PATIENCE_SECONDS if listeners else SILENT_PATIENCE_SECONDS
        self._is_overdue |= self._waited() >= patience + _time_allowed(self._prober.container)
        is_news = closed and (listeners or self._is_overdue)
        self._closed = (closed[0], in_words(closed[0], listeners)) if is_news else None

    async def _is_closed(self, port: int, listeners: Listeners) -> bool:
        """Whether a caller would be refused. A sidecar may be the one that accepts."""
        # An actor that is ready is spared a connection that its template did not ask for.
        is_open = self._ready and any(port == own and not ip_address(at).is_loopback for at, own in listeners)
        failure = "" if is_open else await self._prober.failure(Probe(tcp_socket=TcpSocket(port=port)))
        if not failure and port in self._unopened:
            self._unopened.remove(port)
        return failure == _REFUSED


def in_words(port: int, listeners: Listeners) -> str:
    """Say where the actor listens in place of this port, and what to do."""
    everywhere = "listen on 0.0.0.0, or on :: in an IPv6 cluster"
    if not listeners:
        return (
            f"The actor listens on no TCP port, and its template names port {port}. If it only starts slowly, "
            f"wait, or give it a startupProbe. Otherwise correct the template's command or port, {_THEN_RESTART}"
        )
    if addresses := sorted(address for address, own in listeners if own == port):
        return (
            f"The actor listens on port {port} only at {' and '.join(addresses[:_MOST_NAMED])}, where callers do "
            f"not reach it. Have it {everywhere}, {_THEN_RESTART}"
        )
    reachable = {own for address, own in listeners if not ip_address(address).is_loopback}
    local = {own for _, own in listeners} - reachable
    ports = [*map(str, sorted(reachable)), *(f"{own} (loopback only)" for own in sorted(local))]
    more = f" and {len(ports) - _MOST_NAMED} more" if len(ports) > _MOST_NAMED else ""
    return (
        f"The actor listens on port{'s' * (len(ports) > 1)} {', '.join(ports[:_MOST_NAMED])}{more}, and not on port "
        f"{port}, which its template names. Make the two agree{'' if reachable else f', have it {everywhere}'}, "
        f"{_THEN_RESTART}"
    )


def _probes_of(container: Container) -> list[Probe]:
    return list(filter(None, (container.startup_probe, container.readiness_probe, container.liveness_probe)))


def _port_of(container: Container, probe: Probe) -> int | None:
    return container.port_number(action.port) if isinstance(action := probe.action, TcpSocket) else None


def _ports_of(container: Container) -> list[int]:
    ports = (*(_port_of(container, probe) for probe in _probes_of(container)), container.first_port)
    return list(dict.fromkeys(filter(None, ports)))


def _port_that_readiness_proves(container: Container) -> int | None:
    probe = container.readiness_probe
    return _port_of(container, probe) if probe else container.first_port


def _time_allowed(container: Container) -> float:
    """The seconds that the template's probes say that a start may take."""
    startup = container.startup_probe
    delay = max((probe.initial_delay_seconds for probe in _probes_of(container)), default=0)
    return delay + (startup.failure_threshold * startup.period_seconds if startup else 0)
