"""Limits how often a caller may show a wrong token.

A caller over its limit is refused even the right token, or the limit would not slow its guessing. So that this hurts
nobody else, failures are counted for each actor apart, and for each of the clients that a proxy names. And a caller
that has shown the right token before is still served with it, although that helps a guesser who shares its address.
"""

import math
import time
from collections import OrderedDict

from unpin.gateway.calls import Call
from unpin.gateway.objects import Actor
from unpin.gateway.refusal import Outcome, Refusal

WINDOW_SECONDS = 60.0
# Any caller can name clients that it does not have, so its address has a limit too: that of this many clients.
CLIENTS_PER_ADDRESS = 10
_MOST_REMEMBERED = 1 << 16

type _Source = tuple[str, bytes | None, str, bytes | None]  # the actor's UID and token, an address, a client


class Guesses:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._failures = OrderedDict[_Source, tuple[float, int]]()  # until when, and how many
        self._proven = OrderedDict[_Source, None]()

    def note(self, call: Call, actor: Actor, *, right: bool) -> None:
        """Count a call's tokens if they are wrong, or raise a Refusal if its caller may not try any."""
        client = actor.uid, actor.token, call.address, call.client
        if right and client in self._proven:
            self._proven.move_to_end(client)
            return
        if not call.has_failed:  # it is checked again once the view has caught up
            now = time.monotonic()
            limits = {client: self._limit, (*client[:3], None): self._limit * CLIENTS_PER_ADDRESS}
            for source, limit in limits.items():
                until, count = self._failures.get(source, (now, 0))
                if count >= limit and now < until:
                    raise _throttled(math.ceil(until - now))
            if not right:
                call.has_failed = True
                for source in limits:
                    self._count(source, len(call.tokens.digests), now)
        if right:
            _remember(self._proven, client, None)

    def _count(self, source: _Source, failures: int, now: float) -> None:
        until, count = self._failures.get(source, (now, 0))
        window = (until, count + failures) if now < until else (now + WINDOW_SECONDS, failures)
        _remember(self._failures, source, window)


def _remember[T](table: OrderedDict[_Source, T], source: _Source, value: T) -> None:
    table[source] = value
    table.move_to_end(source)
    if len(table) > _MOST_REMEMBERED:
        table.popitem(last=False)


def _throttled(seconds: int) -> Refusal:
    message = f"This caller has shown too many wrong tokens for this actor. Try again in {seconds} s."
    return Refusal(Outcome.THROTTLED, "TooManyFailures", message, [(b"Retry-After", b"%d" % seconds)])
