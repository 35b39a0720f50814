"""The only evidence about requests: what the gateways have reported, and the console's calls."""

from math import inf

from unpin.api.actor import ActorPhase, PausedActor
from unpin.api.gateway import TRUST_ACCESS_FOR, TRUST_VIEW_FOR, GatewayReport, Traffic, is_served_in
from unpin.api.pool import WorkerPool
from unpin.core.cluster.objects import Key, Kind, key_of


class Requests:
    def __init__(self) -> None:
        self.reports: dict[str, dict[Key, Traffic]] = {}  # by the UID of a gateway that is connected
        self.last_used: dict[Key, float] = {}
        self._calls: dict[str, Traffic] = {}  # by the actor's UID
        # By worker and slot: for whom, until when.
        self._resting: dict[tuple[str, int], tuple[str, float]] = {}
        self._serving_running: dict[tuple[str, str], float] = {}  # by namespace and pool: until when

    def follow_pool(self, old: WorkerPool | None, new: WorkerPool | None, now: float) -> None:
        """Note whether gateways serve a pool's actors in state Running. They may hear late that they no longer do."""
        if new and new.spec.gateway.serve_running:
            self._serving_running[new.metadata.namespace, new.metadata.name] = inf
        elif old and old.spec.gateway.serve_running:
            self._serving_running = {pool: end for pool, end in self._serving_running.items() if now < end}
            self._serving_running[old.metadata.namespace, old.metadata.name] = now + TRUST_ACCESS_FOR

    def follow(self, old: PausedActor, new: PausedActor | None, now: float) -> None:
        """Keep an actor's slot from others for a while, if it stopped serving without the gateways'
        agreement.

        A gateway whose view lags may go on sending requests to that slot.
        """
        until = self._serving_running.get((old.metadata.namespace, old.spec.pool), -inf)
        served = new is not None and is_served_in(new.spec.state, until == inf)
        # The operator asks the gateways before it pauses an actor that they serve.
        is_safe = new and served and (new.status.holds("Ready") or new.status.phase is ActorPhase.PAUSING)
        was_served = is_served_in(old.spec.state, now < until) and old.status.holds("Ready")
        if (run := old.status.run) and was_served and not is_safe:
            self._resting = {slot: rest for slot, rest in self._resting.items() if now < rest[1]}
            self._resting[run.worker_uid, run.slot] = old.metadata.uid, now + TRUST_VIEW_FOR

    def slot_is_clear_at(self, worker_uid: str, slot: int, actor: PausedActor) -> float:
        last, until = self._resting.get((worker_uid, slot), ("", 0.0))
        return 0.0 if last == actor.metadata.uid else until

    def routed_until(self, actor: PausedActor) -> float:
        """Until when a gateway whose view lags may still take the actor for one that it serves."""
        run = actor.status.run
        last, until = self._resting.get((run.worker_uid, run.slot), ("", 0.0)) if run else ("", 0.0)
        return until if last == actor.metadata.uid else 0.0

    def take(self, gateway: str, report: GatewayReport | None, now: float) -> list[Key]:
        """Take a gateway's report in, and return the actors with news. None is for a gateway that no longer
        answers.
        """
        old = self.reports.pop(gateway, {})
        new = {Key(Kind.ACTOR, each.namespace, each.actor): each for each in report.actors} if report else {}
        if report:
            self.reports[gateway] = new
        for key, each in new.items():
            idle = 0.0 if each.held or _is_busy(each) else each.idle_seconds
            if idle is not None:
                self.last_used[key] = max(self.last_used.get(key, 0.0), now - idle)
        return [key for key in old | new if _gist(old.get(key)) != _gist(new.get(key))]

    def count_call(self, actor: PausedActor, held: int = 0, in_flight: int = 0) -> None:
        """Add to the console's calls that wait for the actor, and to those that are under way in it."""
        metadata = actor.metadata
        none = Traffic(namespace=metadata.namespace, actor=metadata.name, uid=metadata.uid)
        calls = self._calls.pop(metadata.uid, none)
        calls = calls.but(held=calls.held + held, in_flight=calls.in_flight + in_flight)
        if calls != none:
            self._calls[metadata.uid] = calls

    def has_call(self, actor: PausedActor) -> bool:
        """Whether a call through the console is under way in the actor."""
        calls = self._calls.get(actor.metadata.uid)
        return bool(calls and calls.in_flight)

    def at(self, gateway: str, actor: PausedActor) -> Traffic | None:
        found = self.reports[gateway].get(key_of(actor))
        return found if found and found.uid == actor.metadata.uid else None

    def of(self, actor: PausedActor) -> list[Traffic]:
        found = (self.at(gateway, actor) for gateway in self.reports)
        return list(filter(None, (*found, self._calls.get(actor.metadata.uid))))

    def has_waiting(self, actor: PausedActor) -> bool:
        """Whether a request or a call is held until the actor runs."""
        return any(each.held for each in self.of(actor))

    def in_flight(self, actor: PausedActor) -> bool:
        """Whether a pause would cut a request off, be it only a silent stream."""
        return any(each.in_flight for each in self.of(actor))

    def is_busy(self, actor: PausedActor) -> bool:
        """Whether a request is in flight that is not a silent stream."""
        return any(map(_is_busy, self.of(actor)))


def _is_busy(traffic: Traffic) -> bool:
    return traffic.in_flight > traffic.silent


def _gist(traffic: Traffic | None) -> object:
    return traffic and (
        traffic.uid,
        traffic.held > 0,
        traffic.in_flight > 0,
        _is_busy(traffic),
        traffic.pausing,
    )
