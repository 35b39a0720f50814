"""Defines the gateway's metrics. No label names an actor."""

from prometheus_client import Counter, Gauge, Histogram

from unpin.gateway.refusal import Outcome

_REQUESTS = Counter("unpin_gateway_requests_total", "Requests that have ended, by outcome.", ["outcome"])
REQUESTS = {outcome: _REQUESTS.labels(outcome) for outcome in Outcome}
HELD = Gauge("unpin_gateway_held_requests", "Requests that wait for their actor.")
HOLD_SECONDS = Histogram(
    "unpin_gateway_hold_seconds",
    "How long requests were held, whatever their outcome.",
    buckets=(0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120),
)
