"""Where the ports of an actor in a shared worker are, on the worker pod's address."""

FIRST_SHARED_PORT = 20000
MAX_SLOTS = 100
MAX_PORTS = 100  # so that the last one is below 30000, and clear of the ephemeral ports


def shared_port(slot: int, index: int) -> int:
    """The pod's port for the `index`th TCP port that the template's first container declares, counted from 0."""
    return FIRST_SHARED_PORT + index * MAX_SLOTS + slot
