"""Holds a request until its actor can take it, and connects it to that actor and no other.

A new connection is checked once it is open, and before a byte is sent. So nothing is sent into a slot's next actor,
or into a connection that a pause has closed, and a failure to connect is safe to try again.
"""

import asyncio
import time
from contextlib import ExitStack

from unpin.gateway.access import Access, Ticket
from unpin.gateway.agents import Agents
from unpin.gateway.flight import Flight
from unpin.gateway.objects import Actor
from unpin.gateway.peer import Peer
from unpin.gateway.refusal import Outcome, Refusal, stale_view
from unpin.gateway.spares import Connection, Place, Spares
from unpin.gateway.tracker import RequestTracker
from unpin.gateway.view import View

_CONNECT_SECONDS = 2.5
_FIRST_RETRY_SECONDS = 0.01
_LOOK_AGAIN_SECONDS = 1.0  # for what is no change to the actor: a pool, a worker, the view's freshness


class Dispatcher:
    """Gives each admitted request a connection to its actor, and holds the request until it can."""

    def __init__(self, view: View, access: Access, agents: Agents, tracker: RequestTracker) -> None:
        self._view = view
        self._access = access
        self._agents = agents
        self._tracker = tracker

    async def connect[C: Connection](
        self, ticket: Ticket, flight: Flight, spares: Spares[C], deadline: float
    ) -> tuple[Place, C]:
        """Return a connection to the actor once it serves, or raise a Refusal. The flight has then begun."""
        key, held_for, delay = ticket.key, "", _FIRST_RETRY_SECONDS
        with ExitStack() as hold:
            while True:
                actor, failure = self._checked_actor(ticket), ""
                if place := self._place_of(ticket, actor):
                    try:
                        connection = await self._connection(ticket, actor, place, spares)
                        # Since the last check there was no await, so no report can have let go of the actor.
                        self._tracker.begin(flight, key, actor)
                        return place, connection
                    except OSError as error:
                        failure = error.strerror or "timed out"
                    if actor != self._checked_actor(ticket):
                        continue
                if actor.needs_a_person and self._view.fresh:
                    raise self._refusal(Outcome.UNAVAILABLE, actor, failure)
                if (left := deadline - time.monotonic()) <= 0:
                    raise self._refusal(Outcome.TIMED_OUT, actor, failure)
                if held_for != actor.uid:
                    hold.close()
                    if not self._tracker.has_room(key, actor):
                        raise self._refusal(Outcome.OVERLOADED, actor, failure)
                    hold.enter_context(self._tracker.holding(key, held_for := actor.uid))
                wait = _LOOK_AGAIN_SECONDS
                if actor.route:
                    wait, delay = delay, min(delay * 2, _LOOK_AGAIN_SECONDS)
                await self._tracker.wait_for_change(key, min(wait, left))

    def _checked_actor(self, ticket: Ticket) -> Actor:
        if isinstance(result := self._access.check(ticket), Refusal):
            raise result
        return result

    def _place_of(self, ticket: Ticket, actor: Actor) -> Place | None:
        """Return where the view shows the actor serving, if that is at its worker's address."""
        route, namespace = actor.route, ticket.key[0]
        if not (route and self._view.usable and self._view.leads_to_its_worker(namespace, route)):
            return None
        port = self._view.pod_port(namespace, route, ticket.port)
        return Place(actor.uid, route.run, route.host, port) if port else None

    async def _connection[C: Connection](
        self, ticket: Ticket, actor: Actor, place: Place, spares: Spares[C]
    ) -> C:
        if spare := spares.take(place):
            # A mesh's sidecar may hold the other end, and outlive the actor. So a spare needs the agent's word too.
            if not self._view.fresh:
                await self._check(ticket, actor, place, spare)
            return spare
        async with asyncio.timeout(_CONNECT_SECONDS):
            peer = await Peer.connect(place.host, place.port)
        await self._check(ticket, actor, place, peer)
        return spares.speak(peer)

    async def _check(self, ticket: Ticket, actor: Actor, place: Place, connection: Connection) -> None:
        """Make sure that the run is still there, or close the connection and raise.

        It was there before the connection was opened, and so it has that.
        """
        assert actor.route
        try:
            if not (self._view.fresh or await self._agents.confirm(ticket.key[0], actor.uid, actor.route)):
                raise ConnectionAbortedError(0, "its node's agent does not confirm that it runs")
            unchanged = self._access.check(ticket) == actor and self._place_of(ticket, actor) == place
            if not (unchanged and connection.is_at_rest):
                raise ConnectionAbortedError(0, "it stopped serving")
        except BaseException:
            connection.close()
            raise

    def _refusal(self, outcome: Outcome, actor: Actor, failure: str) -> Refusal:
        if not self._view.fresh:
            return stale_view()
        if actor.route:
            cause = failure or "its address is not its worker's"
            return Refusal(outcome, "Unreachable", f"The actor is Ready, but cannot be reached: {cause}.")
        return Refusal(outcome, actor.reason, actor.message)
