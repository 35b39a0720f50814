"""Where the ports of an actor in a shared worker are, on the worker pod's address."""

from collections.abc import Sequence

FIRST_SHARED_PORT = 20000
MAX_SLOTS = 100
MAX_PORTS = 100  # so that the last one is below 30000, and clear of the ephemeral ports


def shared_port(slot: int, index: int) -> int:
    """The pod's port for the `index`th TCP port that the template's first container declares, counted from 0."""
    return FIRST_SHARED_PORT + index * MAX_SLOTS + slot


def beyond_the_limit(ports: Sequence[int]) -> str:
    """Say which of these TCP ports, in their declared order, a shared worker does not forward. "" if none."""
    if not (closed := [port for port in ports[MAX_PORTS:] if port not in ports[:MAX_PORTS]]):
        return ""
    more = f" and {len(closed) - 1} more" if len(closed) > 1 else ""
    return (
        f"a shared worker forwards only the first {MAX_PORTS} TCP ports of its template, so callers cannot reach "
        f"port {closed[0]}{more}; declare the ports that callers need first, or set actorsPerWorker to 1"
    )
