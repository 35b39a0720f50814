"""Seals and fetches drafts: the memory and files of a running actor, which are only a base for its pause."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from unpin import transfer
from unpin.agent.copies.copies import Copies, Written
from unpin.agent.inventory import Key
from unpin.agent.metrics import Metrics
from unpin.agent.scheduling.queue import Ticket
from unpin.agent.scheduling.scheduler import Scheduler
from unpin.api.agent import FetchDraft
from unpin.store import Store
from unpin.store.partial import Partial
from unpin.threads import on_thread, to_the_end

CONCURRENT_DRAFTS = 2  # they have places of their own, so that no pause waits for one


class Taken(NamedTuple):
    digest: str
    new_bytes: int


class Drafts:
    def __init__(
        self,
        store: Store,
        copies: Copies,
        tls: Callable[[], ssl.SSLContext],
        scheduler: Scheduler,
        metrics: Metrics,
    ) -> None:
        self._store, self._copies, self._tls = store, copies, tls
        self._scheduler, self._metrics = scheduler, metrics
        self._taking = asyncio.Semaphore(CONCURRENT_DRAFTS)

    async def take(self, key: Key, write: Callable[[Path], Awaitable[Written]]) -> Taken:
        """Make a draft of what `write` puts in a directory. It can be cancelled at any point."""
        with self._counting(), self._copies.making(key):
            try:
                async with self._taking:
                    origin, reused = await write(await to_the_end(self._copies.stage(key)))
                    draft = await on_thread(
                        lambda check: self._store.commit(
                            *key, origin, reused=reused, draft=True, check_cancelled=check
                        )
                    )
            except BaseException:
                await to_the_end(asyncio.to_thread(self._store.discard, *key))
                raise
        new_bytes = max(draft.data_bytes - draft.bytes_shared_with(reused.base if reused else None), 0)
        self._metrics.draft_bytes.inc(new_bytes)
        return Taken(draft.digest, new_bytes)

    async def fetch(self, command: FetchDraft, ticket: Ticket, progress: Callable[[int, int], None]) -> None:
        """Fetch a draft from its source. `progress` gets the new bytes, and how many of them have come."""
        loop, partial = asyncio.get_running_loop(), None

        def begin(begun: Partial) -> None:
            nonlocal partial
            partial = begun
            loop.call_soon_threadsafe(report)

        def report(_: int = 0) -> None:
            if partial:
                progress(partial.new_bytes(), int(partial.new_bytes() * partial.share_done()))

        def meter(what: transfer.Counted, size: int) -> None:
            if what is transfer.Counted.RECEIVED:
                self._metrics.from_peers.inc(size)

        with self._counting(), self._copies.making((command.namespace, command.id)):
            async with self._scheduler.fetch(ticket) as throttle:
                await transfer.fetch(
                    self._store,
                    self._tls(),
                    command.namespace,
                    command.id,
                    command.digest,
                    [command.source],
                    bases=command.resembles,
                    progress=report,
                    throttle=throttle,
                    meter=meter,
                    draft=True,
                    on_begun=begin,
                )
        report()
        self._metrics.draft_bytes.inc(partial.new_bytes() if partial else 0)

    @contextmanager
    def _counting(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            self._metrics.drafts_failed.inc()
            raise
        self._metrics.drafts_done.inc()
