"""A node's store: copies of snapshots, each with a signed manifest. See docs/formats.md."""

from unpin.store.copy import Copy
from unpin.store.errors import CopyMissingError, DamagedError, RefusedError, StoreError, UnreadableError
from unpin.store.space import Space, Watermarks
from unpin.store.store import Store

__all__ = [
    "Copy",
    "CopyMissingError",
    "DamagedError",
    "RefusedError",
    "Space",
    "Store",
    "StoreError",
    "UnreadableError",
    "Watermarks",
]
