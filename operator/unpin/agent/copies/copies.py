"""The node's copies: making, checking, moving and deleting them, with the inventory kept in step."""

import asyncio
import os
import ssl
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import structlog

from unpin import transfer
from unpin.agent.copies.fetching import Fetch
from unpin.agent.copies.lazy_copy import LazyCopy
from unpin.agent.copies.readers import StoreWithReaders
from unpin.agent.disk import durable
from unpin.agent.disk.room import Room
from unpin.agent.inventory import Inventory, Key
from unpin.agent.metrics import Metrics
from unpin.agent.scheduling.queue import Ticket
from unpin.agent.scheduling.scheduler import Scheduler
from unpin.api.agent import (
    AdoptDirectory,
    CloneCopy,
    CopyReport,
    DeleteCopy,
    FetchCopy,
    Holding,
    Origin,
    Priority,
    StartRun,
    UploadCopy,
)
from unpin.store import Copy, RefusedError, StoreError, adoption, cloning, disk
from unpin.store.arrival import Arrival
from unpin.store.deferring import Deferring
from unpin.store.sealing import Reused
from unpin.threads import on_thread, to_the_end

log = structlog.get_logger(__name__)

# A deletion must return, so a peer that reads for longer is cut off, and goes on from its next source.
READERS_SECONDS = 10.0
_MOST_KEPT_EAGER = 1000


class Written(NamedTuple):
    """What it takes to seal the files that an engine has written."""

    origin: Origin
    reused: Reused | None = None


class Copies:
    """Makes, fetches and deletes copies. The caller gives it one command at a time for each copy."""

    def __init__(
        self,
        store: StoreWithReaders,
        inventory: Inventory,
        tls: Callable[[], ssl.SSLContext],
        scheduler: Scheduler,
        metrics: Metrics,
        room: Room,
        deferring: Deferring | None = None,
    ) -> None:
        """Without `deferring`, this node restores no actor lazily."""
        self._deferring = deferring
        self._eager = deque[Key](maxlen=_MOST_KEPT_EAGER)
        self._store = store
        self._inventory = inventory
        self._tls = tls
        self._scheduler = scheduler
        self._metrics = metrics
        self._room = room
        self._in_memory: dict[Key, CopyReport] = {}
        self._fetches: dict[Key, Fetch] = {}
        self._deleting: set[Key] = set()
        self._damaged: set[Key] = set()
        self._users = Counter[Key]()
        self._released = asyncio.Event()
        # An earlier agent's fetches show as failed, so that they are taken up again or deleted.
        self._interrupted = set(store.partials())
        for key in self._interrupted:
            self.publish(key)
        self._publish_all()

    def publish(self, key: Key) -> None:
        """Bring the inventory's report of a copy up to date."""
        copy = self._store.get(*key)
        if copy is None or copy.state is not Holding.DAMAGED:
            self._damaged.discard(key)
        elif key not in self._damaged:
            self._damaged.add(key)
            self._metrics.damaged.inc()
            log.warning("a copy is damaged", namespace=copy.namespace, snapshot=copy.id, why=copy.message)
        subject = None if key in self._deleting else self._fetches.get(key) or copy
        report = self._in_memory.get(key) or (subject.report() if subject else None)
        if report is None and key in self._interrupted:
            message = "the agent restarted"
            report = CopyReport(namespace=key[0], id=key[1], state=Holding.FAILED, message=message)
        self._inventory.set_copy(key, report)

    def is_verified(self, key: Key) -> bool:
        copy = self._store.get(*key)
        return copy is not None and copy.state is Holding.VERIFIED

    def has(self, key: Key) -> bool:
        return self._store.get(*key) is not None

    def is_in_memory(self, key: Key) -> bool:
        return key in self._in_memory

    @contextmanager
    def in_memory(self, report: CopyReport) -> Iterator[None]:
        """Report a handover's snapshot, which is not in the store."""
        key = report.namespace, report.id
        self._in_memory[key] = report
        self.publish(key)
        try:
            yield
        finally:
            del self._in_memory[key]
            self.publish(key)

    @contextmanager
    def in_use(self, key: Key) -> Iterator[None]:
        """Keep a copy from being deleted or replaced."""
        self._users[key] += 1
        try:
            yield
        finally:
            self._users -= Counter([key])
            self._released.set()

    @contextmanager
    def making(self, key: Key) -> Iterator[None]:
        """Keep a copy in use while it is made, and then report it."""
        self._interrupted.discard(key)
        try:
            with self.in_use(key):
                yield
        finally:
            self.publish(key)

    async def verify(self, key: Key, digest: str, *, unless_fresh: bool = False) -> Copy:
        """Check every byte of a copy, and report any damage. A deleted copy is refused, even if it is cached."""
        with self._checking(key):
            return await asyncio.to_thread(self._store.verify, *key, digest, unless_fresh=unless_fresh)

    def may_load_lazily(self, key: Key) -> bool:
        """Say whether a copy is arriving with its memory last, or is here and large."""
        if not self._deferring or key in self._eager:
            return False
        if fetch := self._fetches.get(key):
            return fetch.is_restorable
        return (copy := self._store.get(*key)) is not None and copy.size_bytes >= self._deferring.least_bytes

    async def open_lazily(self, key: Key, digest: str, until: ExitStack) -> LazyCopy:
        """Do as `verify` does, except for the chunks that can wait. A copy that is arriving was checked as it came."""
        assert self._deferring
        whole, arriving = self._store.places(*key)
        manifest, fetch = None, self._fetches.get(key)
        # Only a later attempt could replace the partial copy, and none begins before this has opened it.
        if fetch and fetch.arrival and fetch.arrival.partial and fetch.command.digest == digest:
            with suppress(FileNotFoundError):  # it has just become whole, or been discarded
                directory = until.enter_context(disk.opened(arriving))
                manifest = fetch.arrival.partial.manifest
        is_arriving = manifest is not None
        if manifest is None:
            with self._checking(key):
                directory = until.enter_context(disk.opened(whole))
                manifest = await asyncio.to_thread(self._store.verify_except, *key, digest, self._deferring)
        deferred = self._deferring.parts_of(manifest)
        return LazyCopy(manifest, deferred, (arriving, whole), os.fstat(directory).st_ino, is_arriving)

    def hurry(self, key: Key, chunks: Sequence[int]) -> bool:
        """Have a fetch, which a running actor depends on, bring these chunks next. False if none is under way."""
        if not (fetch := self._fetches.get(key)):
            return False
        fetch.ticket.jump_the_queue()
        if fetch.arrival and chunks:
            fetch.arrival.want(chunks)
        return fetch.arrival is not None

    def keep_eager(self, key: Key) -> None:
        """Restore from this copy only once it is whole and checked, since the other way has failed."""
        self._eager.append(key)
        if fetch := self._fetches.get(key):
            fetch.is_restorable = False
            self.publish(key)

    async def stage(self, key: Key) -> Path:
        return await asyncio.to_thread(self._store.stage, *key)

    def base_for(self, command: StartRun) -> Copy | None:
        return self._store.base_for(command.namespace, command.origin.actor_uid, command.snapshot)

    async def seal(self, key: Key, origin: Origin, reused: Reused | None = None) -> None:
        copy = await asyncio.to_thread(self._store.commit, *key, origin, reused=reused)
        self._metrics.reused.inc(copy.bytes_shared_with(reused.base if reused else None))
        self.publish(key)

    async def is_sealed(self, key: Key) -> bool:
        """Say whether an interrupted pause left a whole snapshot, which is then on disk for certain."""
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
        if self.has(key):
            await asyncio.to_thread(self._store.delete, *key)
            self.publish(key)

    async def take(self, key: Key, write: Callable[[Path], Awaitable[Written]]) -> None:
        """Make a snapshot of what `write` puts in a directory."""
        with self.making(key):
            try:
                written = await write(await to_the_end(self.stage(key)))
                await to_the_end(self.seal(key, *written))
            except BaseException:
                await to_the_end(asyncio.to_thread(self._store.discard, *key))
                raise

    async def clone(self, command: CloneCopy) -> None:
        key, original = (command.namespace, command.id), (command.namespace, command.original)
        with self.making(key):
            try:
                await on_thread(partial(cloning.clone, self._store, *key, command.original))
            finally:
                self.publish(original)  # it may have proved damaged

    async def adopt(self, command: AdoptDirectory) -> None:
        key = command.namespace, command.id
        with self.making(key):
            await on_thread(partial(adoption.adopt, self._store, *key, command.path, command.max_bytes))

    async def upload(self, command: UploadCopy, ticket: Ticket) -> None:
        from unpin.objectstore.upload import upload  # an agent with no object store stays small

        key = command.namespace, command.id
        async with self._scheduler.upload(ticket, command.store.url) as throttle:

            def metered(size: int) -> None:
                self._metrics.sent.inc(size)
                throttle(size)

            try:
                await upload(self._store, command.store, *key, throttle=metered)
            finally:
                self.publish(key)  # it may have proved damaged

    async def fetch(self, command: FetchCopy) -> None:
        """Start to fetch a copy, or give a fetch that is under way its new sources and priority."""
        key = command.namespace, command.id
        self._interrupted.discard(key)
        if (fetch := self._fetches.get(key)) and not fetch.failure:
            if fetch.can_go_on(command):
                fetch.command = command
                fetch.ticket.reprioritize(command.priority)
                if fetch.arrival:
                    fetch.arrival.is_awaited = command.priority is Priority.RESUME
                return
            await fetch.cancel()
        if self.is_verified(key):
            self._fetches.pop(key, None)
        else:
            fetch = self._fetches[key] = Fetch(command, Ticket(command.priority))
            fetch.task = asyncio.create_task(self._run_fetch(key, fetch))
        self.publish(key)

    async def delete(self, command: DeleteCopy) -> None:
        """Cancel a copy's fetch, wait for its users and readers, and then delete or cache it."""
        key = command.namespace, command.id
        self._deleting.add(key)
        self._interrupted.discard(key)
        self.publish(key)
        evicted: list[Copy] = []
        try:
            if fetch := self._fetches.get(key):
                await fetch.cancel()
                self._fetches.pop(key, None)
            await self._until_unused(key)
            if not ((copy := self._store.get(*key)) and copy.is_draft):
                await asyncio.to_thread(self._store.wait_for_readers, key, READERS_SECONDS)
            evicted = await asyncio.to_thread(self._store.delete, *key, keep_cached=command.keep_cached)
        finally:
            self._deleting.remove(key)
            self.publish(key)
        self._publish_each(evicted)
        await self._room.refresh()  # on a full disk, a copy that was just cached goes too
        log.info("copy deleted", namespace=command.namespace, snapshot=command.id)

    async def trim_cache(self) -> None:
        self._publish_each(await asyncio.to_thread(self._store.trim_cache))

    async def tidy(self) -> None:
        """Trim the cache, and remove what crashes and abandoned transfers left."""
        await self.trim_cache()
        await asyncio.to_thread(self._store.clean)
        self._publish_all()

    async def close(self) -> None:
        await asyncio.gather(*(fetch.cancel() for fetch in self._fetches.values()))

    async def _run_fetch(self, key: Key, fetch: Fetch) -> None:
        """Wait for a turn and fetch the copy. After a failure, try again if a newer command offers more."""

        def progress(done_bytes: int) -> None:
            fetch.done_bytes = done_bytes
            self.publish(key)

        async with self._scheduler.fetch(fetch.ticket) as throttle:
            while True:
                await self._until_unused(key)
                tried, fetch.arrival = fetch.command, self._new_arrival(key, fetch)
                try:
                    await fetch.attempt(self._store, self._tls(), self._metrics, throttle, progress)
                except Exception as error:
                    fetch.arrival, fetch.is_restorable = None, False
                    with suppress(OSError):
                        await self._room.refresh()
                    if fetch.has_more_than(tried):
                        continue
                    fetch.failure = str(error) or type(error).__name__
                    expected = isinstance(error, transfer.TransferError | StoreError | OSError)
                    log.warning("fetch failed", copy="/".join(key), error=str(error), exc_info=not expected)
                else:
                    del self._fetches[key]
                    log.info("copy fetched", namespace=tried.namespace, snapshot=tried.id)
                return self.publish(key)

    def _new_arrival(self, key: Key, fetch: Fetch) -> Arrival | None:
        if not self._deferring:
            return None

        def announce() -> None:
            fetch.is_restorable = fetch.arrival is arrival and key not in self._eager
            self.publish(key)

        arrival = Arrival(self._deferring, partial(asyncio.get_running_loop().call_soon_threadsafe, announce))
        arrival.is_awaited = fetch.command.priority is Priority.RESUME
        return arrival

    @contextmanager
    def _checking(self, key: Key) -> Iterator[None]:
        copy = self._store.get(*key)
        if key in self._deleting or (copy and copy.state is Holding.CACHED):
            raise RefusedError("this node's copy has been deleted")
        try:
            yield
        finally:
            self.publish(key)

    async def _until_unused(self, key: Key) -> None:
        while self._users[key]:
            self._released.clear()
            await self._released.wait()

    def _publish_all(self) -> None:
        self._publish_each(self._store.copies())

    def _publish_each(self, copies: list[Copy]) -> None:
        for copy in copies:
            self.publish((copy.namespace, copy.id))
