"""A store that knows which copies are being read, so that a deletion can wait for its readers."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from unpin.agent.inventory import Key
from unpin.agent.limits import Limits
from unpin.store import Copy, Store, Watermarks
from unpin.store.directory import CopyDirectory


class StoreWithReaders(Store):
    def __init__(self, root: Path, keys: Sequence[bytes], limits: Limits) -> None:
        self._readers = Counter[Key]()
        self._readers_changed = threading.Condition()
        watermarks = Watermarks(limits.keep_free_percent, limits.keep_free_bytes, limits.floor_bytes)
        super().__init__(root, keys, cache_bytes=limits.cache_bytes, watermarks=watermarks)

    @contextmanager
    def reading(self, copy: Copy) -> Iterator[CopyDirectory]:
        reader = Counter([(copy.namespace, copy.id)])
        with self._readers_changed:
            self._readers += reader
        try:
            with super().reading(copy) as directory:
                yield directory
        finally:
            with self._readers_changed:
                self._readers -= reader
                self._readers_changed.notify_all()

    def wait_for_readers(self, key: Key, seconds: float) -> None:
        with self._readers_changed:
            self._readers_changed.wait_for(lambda: not self._readers[key], seconds)
