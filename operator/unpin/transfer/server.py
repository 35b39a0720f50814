"""Serves this node's verified copies to its peers."""

import ssl
from collections.abc import Callable

from unpin.store import Copy, Store
from unpin.transfer.wire import PORT, Throttle


class TransferServer:
    """Runs on its own threads. Assign to `tls` to use a renewed certificate for new connections."""

    tls: ssl.SSLContext

    def __init__(
        self,
        store: Store,
        tls: ssl.SSLContext,
        *,
        on_damaged: Callable[[Copy], None] | None = None,
        throttle: Throttle | None = None,
    ) -> None:
        """`on_damaged` is called on a server thread, once the store has marked the copy."""
        raise NotImplementedError

    def start(self, host: str = "", port: int = PORT) -> int:
        """Listen, by default on every address, and return the port."""
        raise NotImplementedError

    def close(self) -> None:
        """Stop listening, cut every connection and wait for the threads."""
        raise NotImplementedError
