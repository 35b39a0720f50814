"""Which drafts are still of use, and which copy an actor's next snapshot should build on."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from unpin.api.agent import DRAFT_IDLE_SECONDS
from unpin.store.copy import Copy


class Pins:
    """The drafts that are served to peers, and that the cache's limits leave alone. A restart forgets them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._used_at: dict[str, float] = {}  # by digest
        self._readers = Counter[str]()

    def __contains__(self, copy: object) -> bool:
        if not (isinstance(copy, Copy) and copy.is_sound and (used_at := self._used_at.get(copy.digest))):
            return False
        return self.is_being_read(copy) or time.monotonic() - used_at < DRAFT_IDLE_SECONDS

    def add(self, draft: Copy) -> None:
        self._used_at[draft.digest] = time.monotonic()

    def remove(self, copy: Copy) -> None:
        self._used_at.pop(copy.digest, None)

    def note_use(self, copy: Copy) -> None:
        if copy in self:
            self.add(copy)

    def is_being_read(self, copy: Copy) -> bool:
        return copy.digest in self._readers

    @contextmanager
    def reading(self, copy: Copy) -> Iterator[None]:
        """Keep a draft pinned, if it is, however long the block takes."""
        reader = Counter([copy.digest] if copy in self else [])
        with self._lock:
            self._readers += reader
        try:
            yield
        finally:
            self.note_use(copy)
            with self._lock:
                self._readers -= reader


def outdated(copies: Sequence[Copy]) -> list[Copy]:
    """Return the drafts whose actor has a later draft or copy here."""
    return [draft for draft in copies if draft.is_draft and any(_follows(copy, draft) for copy in copies)]


def _follows(copy: Copy, draft: Copy) -> bool:
    if copy.actor != draft.actor or not copy.is_sound:
        return False
    if draft.origin and draft.origin.run == copy.id:  # the pause of its run
        return True
    # Each alone could mislead: an old snapshot may arrive late, and the nodes' clocks may differ.
    return copy.arrived_ns > draft.arrived_ns and copy.taken_at >= draft.taken_at


def best_base(copies: Sequence[Copy], actor: tuple[str, str], restored_from: Copy | None) -> Copy | None:
    """Return the actor's newest undamaged copy or draft, or else the copy that it was forked from."""
    own = [copy for copy in copies if copy.actor == actor and copy.is_sound]
    stale = outdated(own)
    if current := [copy for copy in own if copy not in stale]:
        return max(current, key=lambda copy: (copy.is_draft, copy.arrived_ns))
    return restored_from if restored_from and restored_from.actor and restored_from.is_sound else None
