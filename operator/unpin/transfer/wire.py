"""The wire format."""

from collections.abc import Callable

PORT = 7444
SERVER_NAME = "unpin-agent"

type Throttle = Callable[[int], None]
"""Called on a transfer's threads with a count of bytes on the wire. It limits the rate by blocking."""


class TransferError(Exception):
    """A copy could not be fetched. The message names each source and what went wrong with it."""
