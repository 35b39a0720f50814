"""Counts each actor's held requests and those in flight, and makes the operator's report from them."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from unpin.api.gateway import GatewayReport, Traffic
from unpin.gateway import metrics
from unpin.gateway.flight import Ending, Flight
from unpin.gateway.objects import Actor
from unpin.gateway.settings import Settings
from unpin.gateway.view import View
from unpin.gateway.watch import Key


@dataclass(slots=True)
class _Entry:
    key: Key
    held: int = 0
    in_flight: set[Flight] = field(default_factory=set)
    silent: set[Flight] = field(default_factory=set)  # of those
    ended_at: float | None = None
    was_served: bool = False  # in this run, so the operator may wait for this replica to confirm its pause


class RequestTracker:
    """Knows this replica's requests by actor, and ends those that outlast their actor's run or its token."""

    def __init__(self, view: View, settings: Settings) -> None:
        self.held = 0
        self.sequence = 0  # counts the changes to the report that the operator may be waiting for
        self.closing = False
        self.on_end_of_route: Callable[[str], None] = lambda uid: None
        self._view = view
        self._actors = view.actors.objects
        self._settings = settings
        self._entries: dict[str, _Entry] = {}  # by UID
        self._held_in = Counter[str]()  # by namespace
        self._changed: dict[Key, asyncio.Event] = {}
        self._report_changed = asyncio.Event()
        view.actors.on_change = self._on_change

    def has_room(self, key: Key, actor: Actor) -> bool:
        """Tell whether the limits allow one more held request for this actor."""
        entry, limits = self._entries.get(actor.uid), self._settings
        return (
            self.held < limits.max_held
            and self._held_in[key[0]] < limits.max_held_per_namespace
            and (entry.held if entry else 0) < limits.max_held_per_actor
        )

    @contextmanager
    def holding(self, key: Key, uid: str) -> Iterator[None]:
        """Count a request as held for the length of the block."""
        entry, began = self._entry(key, uid), time.monotonic()
        self._count_held(entry, +1)
        try:
            yield
        finally:
            self._count_held(entry, -1)
            metrics.HOLD_SECONDS.observe(time.monotonic() - began)
            self._forget_if_unused(uid)

    def begin(self, flight: Flight, key: Key, actor: Actor) -> None:
        """Count a request to an actor that runs as in flight, until `end`."""
        assert actor.running is not None
        flight.uid, flight.run, flight.token = actor.uid, actor.running, actor.token
        entry = self._entry(key, actor.uid)
        entry.in_flight.add(flight)
        if entry.silent and len(entry.in_flight) == len(entry.silent) + 1:
            self.mark_report_changed()
        if self.closing:
            flight.end_in(self._settings.close_streams_after)

    def end(self, flight: Flight) -> None:
        """Stop counting a request, if it had begun."""
        if not flight.uid:
            return
        entry, actor = self._entries[flight.uid], self._actor(flight.uid)
        entry.in_flight.remove(flight)
        if flight in entry.silent:  # the actor has not been used
            entry.silent.remove(flight)
            flight.on_data = None
        else:
            entry.ended_at = time.monotonic()
        # While requests are held, they may be waiting for this actor's slot.
        if len(entry.in_flight) == len(entry.silent) and (self.held or (actor and actor.pausing)):
            self.mark_report_changed()
        self._forget_if_unused(flight.uid)

    def find_silent_streams(self) -> None:
        now = time.monotonic()
        for uid, entry in self._entries.items():
            if not (entry.in_flight and (actor := self._actor(uid))):
                continue
            pool = self._view.pool_of(entry.key[0], actor)
            silent = set[Flight]()
            if pool and pool.streams_silent_for is not None:
                since = now - pool.streams_silent_for
                silent = {
                    each for each in entry.in_flight if each.data_at is not None and each.data_at <= since
                }
            if silent != entry.silent:
                for flight in silent ^ entry.silent:
                    flight.on_data = self._on_data if flight in silent else None
                entry.silent = silent
                self._update_endings(uid)
                self.mark_report_changed()

    def close(self) -> None:
        """Give every request in flight, now or later, a deadline, as this replica is stopping."""
        self.closing = True
        for uid in self._entries:
            self._update_endings(uid)
        while self._changed:
            self._changed.popitem()[1].set()

    async def wait_for_change(self, key: Key, seconds: float | None) -> None:
        """Wait until the actor changes, for `seconds` at most."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.setdefault(key, asyncio.Event()).wait()

    async def wait_while_asleep(self, key: Key, flight: Flight) -> None:
        """Wait for as long as a new request, in place of this one that has ended, would wake its actor."""
        while not self.closing and (actor := self._actors.get(key)):
            same = (actor.uid, actor.token) == (flight.uid, flight.token)
            if not (same and actor.auto and actor.running is None) or actor.deleting or actor.needs_a_person:
                return
            await self.wait_for_change(key, None)

    async def wait_for_new_report(self, after: int, seconds: float) -> None:
        """Wait until the report's sequence number is no longer `after`, for `seconds` at most."""
        if after == self.sequence:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._report_changed.wait()

    def report(self) -> GatewayReport:
        now = time.monotonic()
        return GatewayReport(
            actors=tuple(
                Traffic.model_construct(
                    namespace=entry.key[0],
                    actor=entry.key[1],
                    uid=uid,
                    held=entry.held,
                    in_flight=len(entry.in_flight),
                    silent=len(entry.silent),
                    idle_seconds=None if entry.ended_at is None else round(now - entry.ended_at, 3),
                    pausing=actor.pausing if (actor := self._actor(uid)) else None,
                )
                for uid, entry in self._entries.items()
            )
        )

    def mark_report_changed(self) -> None:
        """Answer the operator's long poll now."""
        self.sequence += 1
        self._report_changed.set()
        self._report_changed.clear()

    def _entry(self, key: Key, uid: str) -> _Entry:
        if uid not in self._entries:
            self._entries[uid] = _Entry(key)
        return self._entries[uid]

    def _actor(self, uid: str) -> Actor | None:
        actor = self._actors.get(self._entries[uid].key)
        return actor if actor and actor.uid == uid else None

    def _count_held(self, entry: _Entry, step: int) -> None:
        had_any = bool(entry.held)
        entry.held += step
        self.held += step
        self._held_in += Counter({entry.key[0]: step})  # which drops a zero
        metrics.HELD.inc(step)
        if had_any != bool(entry.held):
            self.mark_report_changed()

    def _on_data(self, flight: Flight) -> None:
        flight.on_data = None
        self._entries[flight.uid].silent.remove(flight)
        self.mark_report_changed()

    def _on_change(self, key: Key, old: Actor | None, new: Actor | None) -> None:
        if changed := self._changed.pop(key, None):
            changed.set()
        if old and old.route and not (new and (new.uid, new.route) == (old.uid, old.route)):
            self.on_end_of_route(old.uid)
        served = bool(new and self._view.serves(key[0], new))
        if old and new and not served and self._view.serves(key[0], old):
            self._entry(key, new.uid).was_served = True
        if new and new.pausing and (served or new.uid in self._entries):
            self._entry(key, new.uid)
            if not old or old.pausing != new.pausing:
                self.mark_report_changed()
        for uid in {actor.uid for actor in (old, new) if actor and actor.uid in self._entries}:
            self._update_endings(uid)
            self._forget_if_unused(uid)

    def _update_endings(self, uid: str) -> None:
        """End each request that may not go on, now or by a deadline, which is lifted if it may after all."""
        entry, actor = self._entries[uid], self._actor(uid)
        for flight in entry.in_flight:
            revoked = actor and actor.token not in (None, flight.token)
            if revoked and flight.is_answered:
                flight.end_now(Ending.NEW_TOKEN)
            elif actor and actor.pausing and flight in entry.silent:
                flight.end_now(Ending.SILENCE)
            elif actor and actor.running == flight.run and not (revoked or self.closing):
                flight.go_on()  # the pause was withdrawn
            else:
                flight.end_in(self._settings.close_streams_after)

    def _forget_if_unused(self, uid: str) -> None:
        entry, actor = self._entries[uid], self._actor(uid)
        served = entry.ended_at is not None or entry.was_served
        has_run = actor and (actor.pausing or (actor.running is not None and served))
        if not (entry.held or entry.in_flight or has_run):
            del self._entries[uid]
