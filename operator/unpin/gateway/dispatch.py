"""Holds a request until its actor can take it, and connects it to that actor and no other.

Each request gets a new connection, which is checked against the view once it is open. So nothing is sent into a
slot's next actor, or into a connection that a pause has closed, and a failure to connect is safe to try again.
"""

import asyncio
import time
from contextlib import ExitStack

from unpin.gateway.access import Access, Caller, stale_view
from unpin.gateway.objects import Actor
from unpin.gateway.peer import Peer
from unpin.gateway.refusal import Outcome, Refusal
from unpin.gateway.settings import Settings
from unpin.gateway.tracker import RequestTracker
from unpin.gateway.view import View
from unpin.gateway.watch import Key

_CONNECT_SECONDS = 2.5
_FIRST_RETRY_SECONDS = 0.01
_LOOK_AGAIN_SECONDS = 1.0  # for what is no change to the actor: a pool, a worker, the view's freshness


class Dispatcher:
    """Gives each admitted request a connection to its actor, and holds the request until it can."""

    def __init__(self, view: View, tracker: RequestTracker, settings: Settings) -> None:
        self._view = view
        self._tracker = tracker
        self._settings = settings
        self._access = Access(view, settings)

    async def connect(self, address: str, key: Key, cut: asyncio.Timeout, flight: ExitStack) -> Peer:
        """Return a connection to the actor once it serves, or raise a Refusal.

        The request counts as in flight until `flight` is closed.
        """
        deadline = time.monotonic() + self._settings.hold_timeout
        caller = await self._access.admit(address, key, deadline)
        held_for, delay = "", _FIRST_RETRY_SECONDS
        with ExitStack() as hold:
            while True:
                actor, failure = self._checked_actor(caller, key), ""
                if self._is_serving(key, actor):
                    try:
                        return await self._open(key, actor, cut, flight)
                    except OSError as error:
                        failure = error.strerror or "timed out"
                    if actor != self._checked_actor(caller, key):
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

    def _checked_actor(self, caller: Caller, key: Key) -> Actor:
        if isinstance(result := self._access.check(caller, key), Refusal):
            raise result
        return result

    def _is_serving(self, key: Key, actor: Actor) -> bool:
        """Tell whether a fresh view still shows this run of the actor serving at its worker's address."""
        now = self._view.actors.objects.get(key)
        return bool(
            actor.route
            and now
            and (now.uid, now.route, now.auto, now.deleting) == (actor.uid, actor.route, True, False)
            and self._view.fresh
            and self._view.leads_to_its_worker(key[0], actor.route)
        )

    async def _open(self, key: Key, actor: Actor, cut: asyncio.Timeout, flight: ExitStack) -> Peer:
        """Connect to the actor, check that it still serves, and count the request as in flight."""
        assert actor.route
        async with asyncio.timeout(_CONNECT_SECONDS):
            peer = await Peer.connect(actor.route.host, actor.route.port)
        # From this check to the count there is no await, so no report can let go of the actor in between.
        if not self._is_serving(key, actor):
            peer.close()
            raise ConnectionAbortedError(0, "it stopped serving")
        flight.enter_context(self._tracker.in_flight(key, actor.uid, actor.route.run, cut))
        return peer

    def _refusal(self, outcome: Outcome, actor: Actor, failure: str) -> Refusal:
        if not self._view.fresh:
            return stale_view()
        if actor.route:
            cause = failure or "its address is not its worker's"
            return Refusal(outcome, "Unreachable", f"The actor is Ready, but cannot be reached: {cause}.")
        return Refusal(outcome, actor.reason, actor.message)
