"""The node's copies: sealing, checking, fetching and deleting them, with the inventory kept in step."""

import asyncio
import ssl
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import structlog

from unpin import transfer
from unpin.agent import durable
from unpin.agent.fetch_queue import FetchQueue
from unpin.agent.inventory import Inventory, Key
from unpin.agent.readers import StoreWithReaders
from unpin.api.agent import CopyReport, DeleteCopy, FetchCopy, Holding, Origin
from unpin.store import Copy, RefusedError, StoreError

log = structlog.get_logger(__name__)

# The high watermark: free space under both of these.
MIN_FREE_SHARE = 0.1
MIN_FREE_BYTES = 10 << 30

# A deletion must return, so a peer that reads for longer is cut off, and goes on from its next source.
READERS_SECONDS = 10.0


@dataclass
class _Fetch:
    command: FetchCopy
    task: asyncio.Task[None] | None = None
    done_bytes: int = 0
    failure: str = ""

    def report(self) -> CopyReport:
        return CopyReport(
            id=self.command.id,
            namespace=self.command.namespace,
            state=Holding.FAILED if self.failure else Holding.TRANSFERRING,
            digest=self.command.digest,
            size_bytes=self.command.size_bytes,
            done_bytes=self.done_bytes,
            message=self.failure,
        )

    async def cancel(self) -> None:
        if self.task:
            self.task.cancel()
            await asyncio.wait([self.task])


class Copies:
    """The caller gives it one command at a time for each copy."""

    def __init__(
        self, store: StoreWithReaders, inventory: Inventory, tls: Callable[[], ssl.SSLContext]
    ) -> None:
        self._store = store
        self._inventory = inventory
        self._tls = tls
        self._queue = FetchQueue()
        self._fetches: dict[Key, _Fetch] = {}
        self._deleting: set[Key] = set()
        self._users = Counter[Key]()
        self._released = asyncio.Event()
        self._publish_all()

    def publish(self, key: Key) -> None:
        report = None
        if key in self._fetches:
            report = self._fetches[key].report()
        elif copy := self._store.get(*key):
            report = copy.report()
        self._inventory.set_copy(key, None if key in self._deleting else report)

    def holds(self, key: Key) -> bool:
        return self._store.get(*key) is not None

    @contextmanager
    def in_use(self, key: Key) -> Iterator[None]:
        """Keep a copy from being deleted or replaced."""
        self._users[key] += 1
        try:
            yield
        finally:
            self._users -= Counter([key])
            self._released.set()

    async def verify(self, key: Key, digest: str) -> Copy:
        copy = self._store.get(*key)
        if key in self._deleting or (copy and copy.state is Holding.CACHED):
            raise RefusedError("this node's copy has been deleted")
        try:
            return await asyncio.to_thread(self._store.verify, *key, digest)
        finally:
            self.publish(key)

    async def stage(self, key: Key) -> Path:
        return await asyncio.to_thread(self._store.stage, *key)

    async def seal(self, key: Key, origin: Origin) -> None:
        await asyncio.to_thread(self._store.commit, *key, origin)
        self.publish(key)

    async def is_sealed(self, key: Key) -> bool:
        """Whether an interrupted pause left a whole snapshot, which is then on disk for certain."""
        copy = self._store.get(*key)
        if copy is None or copy.state is not Holding.VERIFIED:
            return False
        try:
            await self.verify(key, copy.digest)
        except StoreError:
            return False
        # The interruption may have come between the last rename and its sync.
        await asyncio.to_thread(durable.sync_directory, copy.path.parent.parent)
        return True

    async def abandon(self, key: Key) -> None:
        """Remove what a failed pause left."""
        await asyncio.to_thread(self._store.discard, *key)
        if self.holds(key):
            await asyncio.to_thread(self._store.delete, *key)
            self.publish(key)

    async def fetch(self, command: FetchCopy) -> None:
        key = command.namespace, command.id
        if (fetch := self._fetches.get(key)) and not fetch.failure:
            if _can_go_on(fetch.command, command):
                fetch.command = command
                self._queue.reprioritize(key, command.priority)
                return
            await fetch.cancel()
        copy = self._store.get(*key)
        if copy and copy.state is Holding.VERIFIED:
            self._fetches.pop(key, None)
        else:
            fetch = self._fetches[key] = _Fetch(command)
            fetch.task = asyncio.create_task(self._see_through(key, fetch))
        self.publish(key)

    async def delete(self, command: DeleteCopy) -> None:
        key = command.namespace, command.id
        self._deleting.add(key)
        self.publish(key)
        evicted: list[Copy] = []
        try:
            if fetch := self._fetches.get(key):
                await fetch.cancel()
                self._fetches.pop(key, None)
            await self._until_unused(key)
            await asyncio.to_thread(self._store.wait_for_readers, key, READERS_SECONDS)
            evicted = await asyncio.to_thread(self._store.delete, *key, keep_cached=command.keep_cached)
        finally:
            self._deleting.remove(key)
            self.publish(key)
        self._publish_each(evicted)
        log.info("copy deleted", namespace=command.namespace, snapshot=command.id)

    async def check_space(self) -> None:
        if await self._is_short_of_space():
            self._publish_each(await asyncio.to_thread(self._store.trim_cache, 0))
        self._inventory.set_disk_full(await self._is_short_of_space())

    async def tidy(self) -> None:
        await asyncio.to_thread(self._store.clean)
        self._publish_all()

    async def close(self) -> None:
        await asyncio.gather(*(fetch.cancel() for fetch in self._fetches.values()))

    async def _see_through(self, key: Key, fetch: _Fetch) -> None:
        async with self._queue.turn(key, fetch.command.priority):
            while True:
                tried = fetch.command
                try:
                    await self._transfer(key, fetch)
                except Exception as error:
                    if set(fetch.command.sources) - set(tried.sources):
                        continue
                    fetch.failure = str(error) or type(error).__name__
                    expected = isinstance(error, transfer.TransferError | StoreError | OSError)
                    log.warning("fetch failed", copy="/".join(key), error=str(error), exc_info=not expected)
                else:
                    del self._fetches[key]
                    log.info("copy fetched", namespace=tried.namespace, snapshot=tried.id)
                return self.publish(key)

    async def _transfer(self, key: Key, fetch: _Fetch) -> None:
        def progress(done_bytes: int) -> None:
            fetch.done_bytes = done_bytes
            self.publish(key)

        await self._until_unused(key)
        command = fetch.command
        if not self.holds(key) and await self._is_short_of_space():
            await self.check_space()
            if self._inventory.disk_full:
                raise RefusedError("the node's disk is above its high watermark")
        await transfer.fetch(
            self._store,
            self._tls(),
            *key,
            command.digest,
            command.sources,
            bases=command.resembles,
            progress=progress,
        )

    async def _is_short_of_space(self) -> bool:
        space = await asyncio.to_thread(self._store.space)
        return space.free_bytes < min(space.total_bytes * MIN_FREE_SHARE, MIN_FREE_BYTES)

    async def _until_unused(self, key: Key) -> None:
        while self._users[key]:
            self._released.clear()
            await self._released.wait()

    def _publish_all(self) -> None:
        self._publish_each(self._store.copies())

    def _publish_each(self, copies: list[Copy]) -> None:
        for copy in copies:
            self.publish((copy.namespace, copy.id))


def _can_go_on(current: FetchCopy, wanted: FetchCopy) -> bool:
    """A source that is no longer named may be dead, and waiting to find that out would be slow."""
    return current.digest == wanted.digest and set(current.sources) <= set(wanted.sources)
