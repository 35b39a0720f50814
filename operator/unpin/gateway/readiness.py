"""Decides whether a replica should be sent callers."""

import math
import time

from unpin.gateway.view import View

# Longer than a leader goes on without the API server, and than this replica takes to catch up after an outage.
LEFT_BEHIND_AFTER = 15.0
_LONGEST_GAP_SECONDS = 5.0  # between the polls of one leader


class Readiness:
    """Tells an outage of the API server, which no other replica would serve better, from being cut off alone.

    Only a leader polls, and it stops soon after it loses the API server. So if polls go on while the view stays
    stale, the fault is this replica's.
    """

    def __init__(self, view: View) -> None:
        self._view = view
        self._has_begun = False
        self._polled_at = -math.inf
        self._stale_since = math.inf  # in this series of polls

    def note_poll(self) -> None:
        now, view = time.monotonic(), self._view
        if view.fresh or now - self._polled_at > _LONGEST_GAP_SECONDS:
            self._stale_since = now
        self._has_begun, self._polled_at = True, now
        view.left_behind = not view.fresh and (
            view.left_behind or now - self._stale_since > LEFT_BEHIND_AFTER
        )

    def fault(self) -> str:
        """Return why the replica is not ready, or nothing."""
        if self._view.fresh:
            self._view.left_behind = False
        elif not self._view.usable:
            return "the view of the cluster is not fresh"
        # Until its first poll, an operator could pause an actor without asking this replica, and exclusive workers
        # may not know its address. It is better than no replica, though.
        self._has_begun = self._has_begun or not self._view.has_ready("operator", "gateway")
        return "" if self._has_begun else "waiting for the operator's first poll"
