"""Counts each actor's held requests and those in flight, and makes the operator's report from them."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from unpin.api.gateway import GatewayReport, Traffic
from unpin.gateway import metrics
from unpin.gateway.objects import Actor
from unpin.gateway.settings import Settings
from unpin.gateway.view import View
from unpin.gateway.watch import Key


@dataclass(slots=True)
class _Entry:
    key: Key
    held: int = 0
    in_flight: dict[asyncio.Timeout, int] = field(default_factory=dict)  # with the run that each went to
    ended_at: float | None = None
    was_auto: bool = False  # in this run, so the operator may wait for this replica to confirm its pause


class RequestTracker:
    """Knows this replica's requests by actor, and cuts those that outlast their actor's run."""

    def __init__(self, view: View, settings: Settings) -> None:
        self.held = 0
        self.sequence = 0  # counts the changes to the report that the operator may be waiting for
        self._actors = view.actors.objects
        self._settings = settings
        self._entries: dict[str, _Entry] = {}  # by UID
        self._held_in = Counter[str]()  # by namespace
        self._changed: dict[Key, asyncio.Event] = {}
        self._report_changed = asyncio.Event()
        self._closing = False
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

    @contextmanager
    def in_flight(self, key: Key, uid: str, run: int, cut: asyncio.Timeout) -> Iterator[None]:
        """Count a request as in flight for the length of the block.

        `cut` gets a deadline if the request outlasts its actor's run, or this replica.
        """
        entry = self._entry(key, uid)
        entry.in_flight[cut] = run
        if self._closing:
            self._update_cuts(uid)
        try:
            yield
        finally:
            del entry.in_flight[cut]
            entry.ended_at = time.monotonic()
            actor = self._actor(uid)
            # While requests are held, they may be waiting for this actor's slot.
            if not entry.in_flight and (self.held or (actor and actor.pausing)):
                self.mark_report_changed()
            self._forget_if_unused(uid)

    def close(self) -> None:
        """Give every request in flight, now or later, a deadline, as this replica is stopping."""
        self._closing = True
        for uid in self._entries:
            self._update_cuts(uid)

    async def wait_for_change(self, key: Key, seconds: float) -> None:
        """Wait until the actor changes, for `seconds` at most."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.setdefault(key, asyncio.Event()).wait()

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
                    idle_seconds=None if entry.ended_at is None else round(now - entry.ended_at, 3),
                    pausing=actor.pausing if (actor := self._actor(uid)) else None,
                )
                for uid, entry in self._entries.items()
            )
        )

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

    def mark_report_changed(self) -> None:
        """Answer the operator's long poll now."""
        self.sequence += 1
        self._report_changed.set()
        self._report_changed.clear()

    def _on_change(self, key: Key, old: Actor | None, new: Actor | None) -> None:
        if changed := self._changed.pop(key, None):
            changed.set()
        if old and new and old.auto and not new.auto:
            self._entry(key, new.uid).was_auto = True
        if new and new.pausing and (new.auto or new.uid in self._entries):
            self._entry(key, new.uid)
            if not old or old.pausing != new.pausing:
                self.mark_report_changed()
        for uid in {actor.uid for actor in (old, new) if actor and actor.uid in self._entries}:
            self._update_cuts(uid)
            self._forget_if_unused(uid)

    def _update_cuts(self, uid: str) -> None:
        """Give a deadline to each request whose run is ending, and lift it if the run goes on after all."""
        actor = self._actor(uid)
        for cut, run in self._entries[uid].in_flight.items():
            if cut.expired():
                continue
            if actor and actor.running == run and not self._closing:
                cut.reschedule(None)  # the pause was withdrawn
            elif cut.when() is None:
                cut.reschedule(asyncio.get_running_loop().time() + self._settings.close_streams_after)

    def _forget_if_unused(self, uid: str) -> None:
        entry, actor = self._entries[uid], self._actor(uid)
        served = entry.ended_at is not None or entry.was_auto
        has_run = actor and (actor.pausing or (actor.running is not None and served))
        if not (entry.held or entry.in_flight or has_run):
            del self._entries[uid]
