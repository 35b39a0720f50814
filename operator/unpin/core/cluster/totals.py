"""Totals over all actors and snapshots. Each change adjusts them, so reading them looks at no object."""

from bisect import bisect_left, insort
from collections import Counter

from unpin.api.actor import ActorPhase, PausedActor
from unpin.api.reasons import Reason
from unpin.api.snapshot import Snapshot
from unpin.core.cluster.objects import Object

# With these, nothing is at risk.
_NOT_WANTED = (Reason.SUPERSEDED, Reason.DELETING)


class Totals:
    def __init__(self) -> None:
        self.phases = Counter[ActorPhase]()
        self.waiting = Counter[str]()  # by the reason of Ready, as in a pool's status
        self.rolled_back = 0
        self.snapshots = 0
        self.snapshot_bytes = 0
        self.unprotected = Counter[str]()  # by the reason of Protected
        self.unprotected_bytes = 0
        self.unprotected_since: list[float] = []  # oldest first

    def replace(self, old: Object | None, new: Object | None) -> None:
        for obj, step in ((old, -1), (new, 1)):
            if isinstance(obj, PausedActor):
                self._count_actor(obj, step)
            elif isinstance(obj, Snapshot) and obj.status.digest:
                self._count_snapshot(obj, step)

    def _count_actor(self, actor: PausedActor, step: int) -> None:
        status = actor.status
        self.phases[status.phase] += step
        self.rolled_back += step * status.holds("RolledBack")
        if status.phase is ActorPhase.PENDING and status.conditions:
            self.waiting[status.reason("Ready")] += step

    def _count_snapshot(self, snapshot: Snapshot, step: int) -> None:
        size, protected = snapshot.status.size_bytes or 0, snapshot.status.condition("Protected")
        self.snapshots += step
        self.snapshot_bytes += step * size
        if protected is None or protected.holds or protected.reason in _NOT_WANTED:
            return
        self.unprotected[protected.reason] += step
        self.unprotected_bytes += step * size
        since = protected.last_transition_time.timestamp()
        if step > 0:
            insort(self.unprotected_since, since)
        else:
            del self.unprotected_since[bisect_left(self.unprotected_since, since)]
