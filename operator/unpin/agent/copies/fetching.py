"""One fetch of a copy: from the peers that have it, or else from the object store."""

import asyncio
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from prometheus_client import Counter

from unpin import transfer
from unpin.agent.metrics import Metrics
from unpin.agent.scheduling.queue import Ticket
from unpin.api.agent import CopyReport, FetchCopy, Holding
from unpin.objectstore.errors import NotStored, ObjectStoreError
from unpin.store import Copy, Store
from unpin.store.arrival import Arrival


@dataclass
class Fetch:
    command: FetchCopy
    ticket: Ticket
    task: asyncio.Task[None] | None = None
    done_bytes: int = 0
    failure: str = ""
    store_lacks_it: bool = False
    arrival: Arrival | None = None  # of the attempt that is under way, if its memory may come last
    is_restorable: bool = False
    _received: int = 0
    _counting: threading.Lock = field(default_factory=threading.Lock)

    def report(self) -> CopyReport:
        return CopyReport(
            id=self.command.id,
            namespace=self.command.namespace,
            state=Holding.FAILED if self.failure else Holding.TRANSFERRING,
            digest=self.command.digest,
            size_bytes=self.command.size_bytes,
            done_bytes=self.done_bytes,
            message=self.failure,
            store_lacks_it=bool(self.failure) and self.store_lacks_it,
            is_restorable=self.is_restorable,
        )

    def can_go_on(self, wanted: FetchCopy) -> bool:
        """Say whether this fetch can serve a newer command without starting again.

        It cannot if one of its sources is no longer named: that one may be dead, and finding out would be
        slow.
        """
        current = self.command
        if current.digest != wanted.digest or not set(current.sources) <= set(wanted.sources):
            return False
        # Nor does it wait for an object store, which may be stalled, once a peer has the copy.
        return bool(current.sources) or (not wanted.sources and current.store == wanted.store)

    def has_more_than(self, tried: FetchCopy) -> bool:
        """Say whether the latest command has a source, a store or a right that the tried one lacked."""
        wanted = self.command
        return (
            bool(set(wanted.sources) - set(tried.sources))
            or wanted.store not in (None, tried.store)
            or (wanted.vital and not tried.vital)
        )

    async def cancel(self) -> None:
        if self.task:
            self.ticket.ending = True
            self.task.cancel()
            await asyncio.wait([self.task])

    async def attempt(
        self,
        store: Store,
        tls: ssl.SSLContext,
        metrics: Metrics,
        throttle: transfer.Throttle,
        progress: Callable[[int], None],
    ) -> None:
        """Try each peer, and then the object store. Raise TransferError if none gives the copy."""
        command, self.store_lacks_it = self.command, False
        address = command.namespace, command.id, command.digest

        def meter(what: transfer.Counted, size: int) -> None:
            if what is transfer.Counted.RECEIVED:
                self._count(metrics.from_peers, size)

        try:
            # With no sources, this still finds a cached copy.
            copy = await transfer.fetch(
                store,
                tls,
                *address,
                command.sources,
                bases=command.resembles,
                progress=progress,
                throttle=throttle,
                meter=meter,
                vital=command.vital,
                arrival=self.arrival,
            )
        except transfer.TransferError as error:
            if self.arrival:
                self.arrival.partial, self.is_restorable = None, False
            if command.store is None:
                raise
            earlier = f"{error}; " if command.sources else ""
            copy = await self._download(command, store, metrics, throttle, progress, earlier)
        metrics.saved.inc(max(copy.size_bytes - self._received, 0))

    async def _download(
        self,
        command: FetchCopy,
        store: Store,
        metrics: Metrics,
        throttle: transfer.Throttle,
        progress: Callable[[int], None],
        earlier_failures: str,
    ) -> Copy:
        # Imported here, so that an agent with no object store stays small.
        from unpin.objectstore.download import download

        def metered(size: int) -> None:
            self._count(metrics.from_stores, size)
            throttle(size)

        assert command.store
        try:
            return await download(
                store,
                command.store,
                command.namespace,
                command.id,
                command.digest,
                bases=command.resembles,
                progress=progress,
                throttle=metered,
                vital=command.vital,
                arrival=self.arrival,
            )
        except ObjectStoreError as error:
            self.store_lacks_it = isinstance(error, NotStored)
            raise transfer.TransferError(f"{earlier_failures}{command.store.url}: {error}") from error

    def _count(self, counter: Counter, size: int) -> None:
        counter.inc(size)
        with self._counting:
            self._received += size
