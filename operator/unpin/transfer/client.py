"""Fetches a copy from the first source that can give it."""

import ssl
from collections.abc import Callable, Iterable, Sequence

from unpin.store import Copy, Store
from unpin.transfer.wire import Throttle


async def fetch(
    store: Store,
    tls: ssl.SSLContext,
    namespace: str,
    id: str,
    digest: str,
    sources: Sequence[str],
    *,
    bases: Iterable[str] = (),
    progress: Callable[[int], None] | None = None,
    throttle: Throttle | None = None,
) -> Copy:
    """Return a verified copy that is synced to disk, or raise TransferError.

    A copy that is already here, also a cached one, is checked and used; a damaged one is repaired.
    `bases` are ids of local copies in the namespace that may share pages, best first. The same actor's
    other copies are added to them. `progress` gets the bytes done, on the event loop, at most once a second.

    Cancel the task to stop: it ends once its threads have. What arrived is kept for the next fetch, until
    `Store.delete`, `discard` or `clean`.
    """
    raise NotImplementedError
