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
from unpin.gateway.tally import Tally
from unpin.gateway.view import View
from unpin.gateway.watch import Key

_CONNECT_SECONDS = 2.5
_FIRST_RETRY_SECONDS = 0.01
_LOOK_AGAIN_SECONDS = 1.0  # for what is no change to the actor: a pool, a worker, the view's freshness


class Dispatcher:
    def __init__(self, view: View, tally: Tally, settings: Settings) -> None:
        self._view = view
        self._tally = tally
        self._settings = settings
        self._access = Access(view, settings)

    async def connect(self, address: str, key: Key, cut: asyncio.Timeout, flight: ExitStack) -> Peer:
        """The request counts as in flight until `flight` is closed. Raises a Refusal."""
        deadline = time.monotonic() + self._settings.hold_timeout
        caller = await self._access.admit(address, key, deadline)
        held_for, pause = "", _FIRST_RETRY_SECONDS
        with ExitStack() as hold:
            while True:
                actor, failure = self._judge(caller, key), ""
                if self._is_serving(key, actor):
                    try:
                        return await self._open(key, actor, cut, flight)
                    except OSError as error:
                        failure = error.strerror or "timed out"
                    if actor != self._judge(caller, key):
                        continue
                if actor.hopeless and self._view.fresh:
                    raise self._refusal(Outcome.UNAVAILABLE, actor, failure)
                if (left := deadline - time.monotonic()) <= 0:
                    raise self._refusal(Outcome.TIMED_OUT, actor, failure)
                if held_for != actor.uid:
                    hold.close()
                    if not self._tally.has_room(key, actor):
                        raise self._refusal(Outcome.OVERLOADED, actor, failure)
                    hold.enter_context(self._tally.holding(key, held_for := actor.uid))
                wait = _LOOK_AGAIN_SECONDS
                if actor.route:
                    wait, pause = pause, min(pause * 2, _LOOK_AGAIN_SECONDS)
                await self._tally.wait_for_change(key, min(wait, left))

    def _judge(self, caller: Caller, key: Key) -> Actor:
        if isinstance(verdict := self._access.judge(caller, key), Refusal):
            raise verdict
        return verdict

    def _is_serving(self, key: Key, actor: Actor) -> bool:
        now = self._view.actors.objects.get(key)
        return bool(
            actor.route
            and now
            and (now.uid, now.route, now.auto, now.deleting) == (actor.uid, actor.route, True, False)
            and self._view.fresh
            and self._view.leads_to_its_worker(key[0], actor.route)
        )

    async def _open(self, key: Key, actor: Actor, cut: asyncio.Timeout, flight: ExitStack) -> Peer:
        assert actor.route
        async with asyncio.timeout(_CONNECT_SECONDS):
            peer = await Peer.connect(actor.route.host, actor.route.port)
        # From this check to the count there is no await, so no report can let go of the actor in between.
        if not self._is_serving(key, actor):
            peer.close()
            raise ConnectionAbortedError(0, "it stopped serving")
        flight.enter_context(self._tally.passing(key, actor.uid, actor.route.run, cut))
        return peer

    def _refusal(self, outcome: Outcome, actor: Actor, failure: str) -> Refusal:
        if not self._view.fresh:
            return stale_view()
        if actor.route:
            cause = failure or "its address is not its worker's"
            return Refusal(outcome, "Unreachable", f"The actor is Ready, but cannot be reached: {cause}.")
        return Refusal(outcome, actor.reason, actor.message)
