"""Gives an actor's processes the pages that they wait for, and between those, all the others."""

import os
import select
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from unpin.sandbox.engine import Loading, SandboxError
from unpin.sandbox.lazy.following import Brake, Follower
from unpin.sandbox.lazy.space import Space
from unpin.sandbox.linux.userfaultfd import Changing
from unpin.sandbox.run.first_pages import MOST_PAGES, Page
from unpin.sandbox.run.loading import LoadingNote

_NEXT_FAULT_WITHIN = 0.0003  # seconds. A thread that has had one page mostly wants another
_BACKGROUND_AT_LEAST_EVERY = 0.004
_RETRY = 0.001
_NOTE_EVERY = 0.1
_ASK_FOR_THE_NEXT_AFTER = 1.0  # a transfer may be bringing other chunks first
_MOST_SPACES = 4096


class Loader:
    """Serves all of one actor's address spaces. `first` are the pages to load before the others."""

    def __init__(
        self, note: LoadingNote, first: Iterable[Page], patience: float, headroom: int | None
    ) -> None:
        self.asked_for: dict[Page, None] = {}  # one page of each chunk that the actor waited for
        self._note, self._first, self._patience = note, deque(first), patience
        self._spaces: dict[int, Space] = {}  # by descriptor, forks last
        self._by_pid: dict[int, Space] = {}
        self._events = select.epoll()
        self._follower = Follower(headroom)
        self._lacks_chunks = False
        self._noted: tuple[int, ...] = ()
        self._noted_at = self._loaded_at = self._background_at = time.monotonic()

    def add(self, space: Space) -> None:
        if not space.missing.size:
            os.close(space.faults.fd)
            return
        self._spaces[space.faults.fd] = space
        if space.pid is not None:
            self._by_pid[space.pid] = space
        self._events.register(space.faults.fd, select.EPOLLIN)

    def serve_restore(self, others: list[int]) -> list[int]:
        """Serve the faults of the restore itself until one of these descriptors is readable, and return those."""
        while True:
            waits = any(space.waiting for space in self._spaces.values())
            ready = select.select([self._events.fileno(), *others], [], [], _RETRY if waits else None)[0]
            if readable := [fd for fd in others if fd in ready]:
                return readable
            if not waits:
                self._loaded_at = time.monotonic()
            self._serve_faults()
            self._keep_note()

    def load_all(self, brake: Brake) -> None:
        """Return once no page is missing. Raise SandboxError if one cannot be had."""
        self._follower.brake, self._loaded_at = brake, time.monotonic()
        while self._spaces:
            began = time.monotonic()
            try:
                rest = self._step()
            except Changing:
                self._wait(_NEXT_FAULT_WITHIN)
                self._follower.count_delay(time.monotonic() - began)
            else:
                self._wait(rest)
            self._keep_note()
        self._follower.release()  # not after an error: the actor is then killed as it is

    def _step(self) -> float:
        """Serve the faults and perhaps load one more chunk. Return how long to wait for the next event."""
        if self._serve_faults() and time.monotonic() - self._background_at < _BACKGROUND_AT_LEAST_EVERY:
            return _NEXT_FAULT_WITHIN
        self._lacks_chunks = not self._load_next()
        self._background_at = time.monotonic()
        return _RETRY if self._lacks_chunks else 0

    def _wait(self, seconds: float) -> None:
        if seconds:
            select.select([self._events], [], [], seconds)  # as epoll waits only for whole milliseconds

    def _serve_faults(self) -> bool:
        """Read the events, and answer the faults that can be answered. Say whether there were any."""
        for fd, _ in self._events.poll(0):
            with self._working_on(self._spaces[fd]) as space:
                for child in self._follower.follow(space):
                    self.add(child)
        if len(self._spaces) > _MOST_SPACES:
            raise SandboxError(f"the actor has more than {_MOST_SPACES} processes whose memory is loading")
        served = False
        for space in [space for space in self._spaces.values() if space.waiting]:
            try:
                with self._working_on(space):
                    for address in list(space.waiting):
                        served |= self._answer(space, address)
            except Changing:
                pass  # the others need not wait for it
        return served

    def _answer(self, space: Space, address: int) -> bool:
        was_missing = space.chunk_of(address) is not None
        # Until the restore is over, other mappings may not be in their places.
        if not space.load(address, alone=self._follower.brake is None):
            return False
        del space.waiting[address]
        if was_missing:
            self._loaded_at = time.monotonic()
            if space.pid is not None and len(self.asked_for) < MOST_PAGES:
                self.asked_for[space.pid, address] = None
        return True

    def _load_next(self) -> bool:
        """Load one chunk that no thread waits for. False if none could be had."""
        for space, address in self._next_pages():
            with self._working_on(space):
                if not space.load(address):
                    continue
            self._loaded_at = time.monotonic()
            return True
        return not self._spaces

    def _next_pages(self) -> Iterator[tuple[Space, int]]:
        while self._first and not (found := self._if_missing(self._first[0])):
            self._first.popleft()
        if self._first and found:
            yield found
        yield from [(space, space.missing.first()) for space in self._spaces.values()]

    def _if_missing(self, page: Page) -> tuple[Space, int] | None:
        pid, address = page
        space = self._by_pid.get(pid)
        return (space, address) if space and space.chunk_of(address) is not None else None

    @contextmanager
    def _working_on(self, space: Space) -> Iterator[Space]:
        """Let go of the space after the block, if it is gone or has all its pages."""
        try:
            yield space
        except ProcessLookupError:
            space.missing.take(0, 1 << 64)
            self._follower.note_end(space)
        finally:
            if not space.missing.size and self._spaces.get(space.faults.fd) is space:
                del self._spaces[space.faults.fd]
                self._events.unregister(space.faults.fd)
                os.close(space.faults.fd)

    def write_note(self) -> None:
        """Tell the agent what is left and what is awaited."""
        left, urgent = sum(space.missing.size for space in self._spaces.values()), self._urgent_chunks()
        self._note.write(Loading(left, self._lacks_chunks or bool(urgent), urgent))
        self._noted, self._noted_at = urgent, time.monotonic()

    def _keep_note(self) -> None:
        """Write the note if it is old or has news, and give up if nothing has come for too long."""
        now = time.monotonic()
        if now - self._noted_at >= _NOTE_EVERY:
            for space in list(self._spaces.values()):
                with self._working_on(space):
                    space.faults.is_settled()  # which finds those that have ended
        elif self._urgent_chunks() == self._noted:
            return
        self.write_note()
        if now - self._loaded_at > self._patience:
            raise SandboxError(f"no copy of its snapshot gave the next page within {self._patience:g} s")

    def _urgent_chunks(self) -> tuple[int, ...]:
        pages = [(space, address) for space in self._spaces.values() for address in space.waiting]
        if self._lacks_chunks:
            pages += filter(None, map(self._if_missing, self._first))
            if time.monotonic() - self._loaded_at > _ASK_FOR_THE_NEXT_AFTER:
                pages += [(space, space.missing.first()) for space in self._spaces.values()]
        chunks = filter(None, (space.chunk_of(address) for space, address in pages))
        return tuple(
            dict.fromkeys(file.number_in_snapshot(each) for file, each in chunks if file.is_unchecked(each))
        )
