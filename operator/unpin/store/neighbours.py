"""What a copy that is being made needs of the store, in order to share files with the copies there."""

from typing import Protocol

from unpin.store.copy import Copy
from unpin.store.manifest import Manifest
from unpin.store.space import Reservation


class Neighbours(Protocol):
    def copies(self) -> list[Copy]: ...

    def read_manifest(self, copy: Copy) -> Manifest: ...

    def mark(self, copy: Copy, message: str) -> None: ...

    def reserve(self, size_bytes: int, *, vital: bool = False, files: int = 0) -> Reservation: ...
