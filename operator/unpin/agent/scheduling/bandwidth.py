"""How fast transfers go. Each priority shares one rate, and gives way while a higher one moves bytes."""

import math
import threading
import time

from unpin.agent.limits import Limits
from unpin.agent.scheduling.queue import Ticket
from unpin.api.agent import Priority

# A transfer that has been silent for this long is stalled or done, and holds no other back.
BUSY_SECONDS = 0.25
# Waits are cut into steps, so that a cancellation or a new priority takes effect soon.
STEP_SECONDS = 0.05


class Bandwidth:
    def __init__(self, limits: Limits) -> None:
        self._rates = {
            Priority.RESUME: math.inf,
            Priority.DRAIN: limits.drain_bandwidth or math.inf,
            Priority.BACKGROUND: limits.background_bandwidth or math.inf,
        }
        self._yield_rate = limits.yield_bandwidth or math.inf
        self._lock = threading.Lock()
        self._moved_at = dict.fromkeys(Priority, -math.inf)
        self._booked_until = dict.fromkeys(Priority, -math.inf)

    def throttle(self, ticket: Ticket, size: float) -> None:
        """Block a transfer's thread until it may move so many bytes."""
        while size > 0 and not ticket.ending:
            with self._lock:
                priority, now = ticket.priority, time.monotonic()
                self._moved_at[priority] = now
                rate = self._rates[priority]
                if any(now - self._moved_at[other] < BUSY_SECONDS for other in Priority if other < priority):
                    rate = min(rate, self._yield_rate)
                if rate == math.inf:
                    return
                step = min(size, rate * STEP_SECONDS)
                until = max(self._booked_until[priority], now - STEP_SECONDS) + step / rate
                self._booked_until[priority] = until
            size -= step
            if until > now:
                time.sleep(until - now)
