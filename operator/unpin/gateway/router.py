"""Takes a request of either version of HTTP from its head to a connection with its actor."""

import asyncio
import time

from unpin.gateway import calls
from unpin.gateway.access import Access, Ticket
from unpin.gateway.agents import Agents
from unpin.gateway.calls import Call
from unpin.gateway.dispatch import Dispatcher
from unpin.gateway.flight import Flight
from unpin.gateway.http2.channel import Channel
from unpin.gateway.readiness import Readiness
from unpin.gateway.refusal import Field, Outcome, Refusal
from unpin.gateway.settings import Settings
from unpin.gateway.spares import Connection, Http1Spares, Place, Spares
from unpin.gateway.tracker import RequestTracker
from unpin.gateway.view import View

_UPKEEP_SECONDS = 0.25


class Router:
    """What all of a replica's requests share."""

    def __init__(self, view: View, tracker: RequestTracker, readiness: Readiness, settings: Settings) -> None:
        self.tracker = tracker
        self.settings = settings
        self.http1_spares = Http1Spares()
        self.http2_spares = Spares(Channel.to_actor)
        self._view = view
        self._readiness = readiness
        self._access = Access(view, settings)
        self._agents = Agents(view)
        self._dispatcher = Dispatcher(view, self._access, self._agents, tracker)
        tracker.on_end_of_route = self._drop_spares

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(_UPKEEP_SECONDS)
                self.tracker.find_silent_streams()
                self.http1_spares.drop_old()
                self.http2_spares.drop_old()
        finally:
            self._drop_spares(None)
            await self._agents.close()

    def call_of(self, address: str, method: bytes, host: bytes, target: bytes, fields: list[Field]) -> Call:
        """Return the call that a request makes, or raise the gateway's own answer to it."""
        if not calls.is_health_check(host, target):
            return calls.call_of(address, method, host, target, fields)
        if fault := "it is stopping" if self.tracker.closing else self._readiness.fault():
            raise Refusal(Outcome.UNHEALTHY, "NotReady", f"This replica is not ready: {fault}.")
        raise Refusal(Outcome.HEALTHY, "Ready", "This replica is ready.")

    async def connect[C: Connection](
        self, call: Call, flight: Flight, spares: Spares[C]
    ) -> tuple[Ticket, Place, C]:
        """Admit a call and wait for its actor, or raise a Refusal. Tell the tracker when the flight ends."""
        deadline = time.monotonic() + self.settings.hold_timeout
        ticket = await self._access.admit(call, deadline)
        if call.tokens.new_cookie and call.is_a_visit and self._view.actors.objects[ticket.key].token:
            raise call.tokens.swap(call.target)
        return ticket, *await self._dispatcher.connect(ticket, flight, spares, deadline)

    def still_serves(self, ticket: Ticket, place: Place) -> bool:
        """Tell whether a connection may be kept. A pause should find none open."""
        actor = self._view.actors.objects.get(ticket.key)
        return bool(actor and actor.route and (actor.uid, actor.route.run) == (place.uid, place.run))

    def _drop_spares(self, uid: str | None) -> None:
        self.http1_spares.drop(uid)
        self.http2_spares.drop(uid)
