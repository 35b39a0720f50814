"""Keeps connections to actors for a moment, for the next requests to the same run."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from unpin.gateway.peer import Peer

# Less than servers commonly wait before they close a connection, which a request must not race against.
SPARE_SECONDS = 1.0
TRIAL_SECONDS = 0.1
_FIRST_REST_SECONDS, _LAST_REST_SECONDS = 0.5, 60.0
_FORGET_AFTER_SECONDS = 60.0


class Place(NamedTuple):
    """One port of one run."""

    uid: str
    run: int
    host: str
    port: int


class Connection(Protocol):
    @property
    def is_at_rest(self) -> bool: ...

    def close(self) -> None: ...


class Spares[C: Connection]:
    """The connections of one protocol that no request uses. `speak` begins that protocol on a new one."""

    def __init__(self, speak: Callable[[Peer], C]) -> None:
        self.speak = speak
        self._kept: dict[Place, list[tuple[float, C]]] = {}  # each with its deadline, the oldest first

    def take(self, place: Place) -> C | None:
        kept = self._kept.get(place)
        while kept:
            until, connection = kept.pop()
            if connection.is_at_rest and time.monotonic() < until:
                return connection
            connection.close()
        return None

    def put(self, place: Place, connection: C) -> None:
        self._kept.setdefault(place, []).append((time.monotonic() + SPARE_SECONDS, connection))

    def drop(self, uid: str | None = None) -> None:
        """Close the spares of one actor, or all."""
        for place in [place for place in self._kept if uid in (None, place.uid)]:
            for _, connection in self._kept.pop(place):
                connection.close()

    def drop_old(self) -> None:
        now = time.monotonic()
        for place, kept in list(self._kept.items()):
            while kept and kept[0][0] <= now:
                kept.pop(0)[1].close()
            if not kept:
                del self._kept[place]


@dataclass(slots=True)
class _Server:
    answered_at: float
    newest_answered: float = 0.0  # when that connection was opened
    keeps_connections: bool = False
    next_trial_at: float = 0.0
    rest: float = _FIRST_REST_SECONDS


class Http1Spares(Spares[Peer]):
    """Reuses connections only to a server that is busy, and has passed a trial.

    Some servers close a connection without saying so, and some serve no other while one is open. So at first each
    request has a connection of its own. In a trial one is left open, and must stay so while a later one is answered.
    """

    def __init__(self) -> None:
        super().__init__(lambda peer: peer)
        self._servers: dict[Place, _Server] = {}

    def wants(self, place: Place, peer: Peer) -> bool:
        """Tell whether the actor should be asked to leave this connection open after its next answer."""
        server, now = self._servers.get(place), time.monotonic()
        if server and server.keeps_connections:
            # A server with few threads must get round to other connections.
            return now - peer.opened_at < SPARE_SECONDS
        if not server or now < server.next_trial_at or now - server.answered_at > TRIAL_SECONDS:
            return False
        server.next_trial_at, server.rest = now + server.rest, min(server.rest * 2, _LAST_REST_SECONDS)
        return True

    def note_answer(self, place: Place, peer: Peer, *, left_open: bool) -> None:
        """Note a whole answer, and take over its connection if that is left open."""
        now = time.monotonic()
        if not (server := self._servers.get(place)):
            server = self._servers[place] = _Server(now)
        server.answered_at, server.newest_answered = now, max(server.newest_answered, peer.opened_at)
        if left_open and server.keeps_connections:
            self.put(place, peer)
        elif left_open:
            # A later request needs time to be answered, and more when this replica is overloaded.
            seconds = min(max(TRIAL_SECONDS, 3 * (now - peer.opened_at)), SPARE_SECONDS)
            asyncio.get_running_loop().call_later(seconds, self._end_trial, server, peer, now)

    def note_failure(self, place: Place) -> None:
        if server := self._servers.get(place):
            server.keeps_connections, server.next_trial_at = False, time.monotonic() + _LAST_REST_SECONDS

    def drop_old(self) -> None:
        super().drop_old()
        since = time.monotonic() - _FORGET_AFTER_SECONDS
        self._servers = {
            place: server for place, server in self._servers.items() if server.answered_at > since
        }

    def _end_trial(self, server: _Server, peer: Peer, began: float) -> None:
        server.keeps_connections = peer.is_at_rest and server.newest_answered > began
        peer.close()
