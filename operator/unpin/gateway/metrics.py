"""Defines the gateway's metrics. No label names an actor."""

from prometheus_client import Counter, Gauge, Histogram

from unpin.gateway.refusal import Outcome

_REQUESTS = Counter("unpin_gateway_requests_total", "Requests that have ended, by outcome.", ["outcome"])
# A load balancer's checks would dilute the share of requests that fail.
_COUNTED: dict[Outcome, Counter] = {
    each: _REQUESTS.labels(each) for each in Outcome if each not in (Outcome.HEALTHY, Outcome.UNHEALTHY)
}
HELD = Gauge("unpin_gateway_held_requests", "Requests that wait for their actor.")
HOLD_SECONDS = Histogram(
    "unpin_gateway_hold_seconds",
    "How long requests were held, whatever their outcome.",
    buckets=(0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120),
)
VIEW_FRESH = Gauge("unpin_gateway_view_fresh", "1 while the API server confirms this replica's view, else 0.")


def count_request(outcome: Outcome) -> None:
    if counter := _COUNTED.get(outcome):
        counter.inc()
