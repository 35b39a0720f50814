"""Fetches a copy from the first source that can give it."""

import asyncio
import os
import ssl
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import batched

from unpin.api.agent import Holding
from unpin.store import Copy, DamagedError, Store, StoreError
from unpin.store.arrival import Arrival
from unpin.store.deferring import chunks_outside
from unpin.store.manifest import MAX_MANIFEST_BYTES
from unpin.store.pages import CHUNK, CHUNK_PAGES, ZERO_CHUNK_HASH
from unpin.store.partial import Partial
from unpin.store.tree import explained
from unpin.transfer.bases import Base, choose_bases
from unpin.transfer.meter import Counted, Meter, count_saved, unmetered
from unpin.transfer.source import Source
from unpin.transfer.stream import Stream
from unpin.transfer.wire import (
    Ask,
    Hello,
    PeerError,
    Request,
    Throttle,
    TransferError,
)

STREAMS = 3 if len(os.sched_getaffinity(0)) > 2 else 2  # a stream with no core to run on slows the others
BATCH_CHUNKS = 4
PROGRESS_SECONDS = 1.0
_WORTH_INDEXING = 64  # indexing this many chunks takes about as long as fetching one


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
    meter: Meter = unmetered,
    vital: bool = False,
    arrival: Arrival | None = None,
    draft: bool = False,
    on_begun: Callable[[Partial], object] = lambda _: None,
) -> Copy:
    """Return a verified copy that is synced to disk, or raise TransferError.

    A copy that is already here, also a cached one, is checked and used; a damaged one is repaired.
    `bases` are ids of local copies in the namespace that may share pages, best first. The same actor's
    other copies are added to them. `progress` gets the bytes done, on the event loop, at most once a second.
    A `vital` copy may pass the high watermark. With an `arrival`, a large actor's memory comes last.
    A `draft` is neither synced nor, where this node has its files already, checked. `on_begun` is called on a
    thread, once it is known what must be fetched.

    Cancel the task to stop: it ends once its threads have. What arrived is kept for the next fetch, until
    `Store.delete`, `discard` or `clean`. A copy that was all but done may still be committed.
    """
    hello = Hello(namespace=namespace, id=id, digest=digest)
    job = _Fetch(store, tls, hello, tuple(bases), throttle, meter, vital, arrival, draft, on_begun)
    # A thread of its own, so that long transfers cannot fill the loop's shared executor.
    executor = ThreadPoolExecutor(1, "unpin-fetch")
    outcome = asyncio.get_running_loop().run_in_executor(executor, job.run, tuple(sources))
    executor.shutdown(wait=False)
    try:
        while not (await asyncio.wait([outcome], timeout=PROGRESS_SECONDS))[0]:
            if progress and job.partial:
                progress(job.partial.done_bytes())
    except BaseException:
        job.cancel()
        while not outcome.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([outcome])
        outcome.exception()  # which the cancellation outranks
        raise
    return outcome.result()


@dataclass
class _Fetch:
    store: Store
    tls: ssl.SSLContext
    hello: Hello
    base_ids: tuple[str, ...]
    throttle: Throttle | None
    meter: Meter
    vital: bool
    arrival: Arrival | None
    draft: bool
    on_begun: Callable[[Partial], object]
    partial: Partial | None = None
    _bases: dict[frozenset[int], list[Base]] = field(
        default_factory=dict
    )  # by the inodes that they leave out
    _source: Source | None = None
    _cancelled: bool = False

    def cancel(self) -> None:
        self._cancelled = True
        if source := self._source:
            source.cut()

    def run(self, sources: Sequence[str]) -> Copy:
        try:
            return (self._reuse_draft() if self.draft else self._reuse()) or self._download(sources)
        except StoreError as error:
            raise TransferError(str(error)) from error
        except OSError as error:
            raise TransferError(f"this node cannot store the copy: {explained(error)}") from error

    def _check_cancelled(self) -> None:
        if self._cancelled:
            raise TransferError("the transfer was cancelled")

    def _reuse(self) -> Copy | None:
        """Return this node's own copy if it has one that checks, cached or not."""
        try:
            return self.store.promote(self.hello.namespace, self.hello.id, self.hello.digest)
        except StoreError:
            copy = self.store.get(self.hello.namespace, self.hello.id)
            if copy and copy.state is Holding.VERIFIED:
                raise  # another snapshot under this id, which is not ours to replace
            return None

    def _reuse_draft(self) -> Copy | None:
        copy = self.store.get(self.hello.namespace, self.hello.id)
        if not (copy and copy.is_draft and copy.is_sound and copy.digest == self.hello.digest):
            return None
        self.store.pins.add(copy)
        return copy

    def _download(self, addresses: Sequence[str]) -> Copy:
        failures = []
        with ExitStack() as stack:
            for address in addresses:
                source = self._source = Source(address, self.tls, self.hello, self.throttle, self.meter)
                self._check_cancelled()
                try:
                    partial = self.partial or self._begin(source, stack)
                    with self._discarding_on_error():
                        self._pull(source, partial)
                except PeerError as error:
                    failures.append(f"{address}: {error}")
                    continue
                finally:
                    source.hang_up()
                return self._commit(partial)
        raise TransferError("; ".join(failures) or "there is no source to fetch the copy from")

    def _begin(self, source: Source, stack: ExitStack) -> Partial:
        """Get the manifest from a source, and prepare the partial copy."""
        with source.connection() as connection:
            connection.ask(Request(Ask.MANIFEST, compress=True))
            encoded = bytes(connection.receive(MAX_MANIFEST_BYTES).data)
        try:
            hello = self.hello
            partial = stack.enter_context(
                self.store.receive(
                    hello.namespace, hello.id, hello.digest, encoded, vital=self.vital, draft=self.draft
                )
            )
        except DamagedError as error:
            raise PeerError(str(error)) from error
        with self._discarding_on_error():
            partial.prepare(self._check_cancelled)
        self._count_present(partial)
        self.partial = partial
        self.on_begun(partial)
        return partial

    def _count_present(self, partial: Partial) -> None:
        manifest = partial.manifest
        linked, linked_bytes = partial.loans.chunks(), manifest.header.data_bytes - partial.new_bytes()
        self.meter(Counted.REUSED, linked_bytes)
        self.meter(Counted.ZERO, len(linked) * CHUNK - linked_bytes)
        for chunk in set(range(manifest.pages.chunk_count)).difference(partial.missing(), linked):
            if manifest.hash_of(chunk) == ZERO_CHUNK_HASH:  # of which a sparse file has very many
                self.meter(Counted.ZERO, CHUNK)
            else:
                hints = partial.directory.read_hints(chunk * CHUNK_PAGES, manifest.pages.pages_in(chunk))
                count_saved(self.meter, hints, fetched_pages=0)

    def _bases_for(self, partial: Partial, chunk_count: int) -> list[Base]:
        """Index the bases for so many chunks. A few are not worth indexing the linked files for."""
        are_few = chunk_count * _WORTH_INDEXING < len(partial.loans.chunks())
        skipped = frozenset(inode.number for inode in partial.loans.inodes() if are_few)
        if skipped not in self._bases:
            self._bases.clear()
            self._bases[skipped] = choose_bases(self.store, partial.manifest.header, self.base_ids, skipped)
        return self._bases[skipped]

    def _pull(self, source: Source, partial: Partial) -> None:
        """Fetch what is missing, and then what proves wrong in linked files."""
        arrival = self.arrival
        if arrival and (deferred := arrival.deferring.parts_of(partial.manifest)):
            needed = chunks_outside(partial.manifest, deferred)
            partial.check_links(self._check_cancelled, needed)
            self._pull_chunks(source, partial, list(filter(partial.lacks, needed)))
            partial.set_metadata(self._check_cancelled)
            arrival.announce(partial)
            self._pull_deferred(source, partial, arrival)
        else:
            self._pull_chunks(source, partial, partial.missing())
        source.hang_up()
        partial.check_links(self._check_cancelled, gently=bool(arrival and arrival.is_awaited))
        self._pull_chunks(source, partial, partial.missing())

    def _pull_chunks(self, source: Source, partial: Partial, chunks: Sequence[int]) -> None:
        if batches := list(batched(chunks, BATCH_CHUNKS)):
            shared, bases = iter(batches), self._bases_for(partial, len(chunks))
            works = [lambda stream: stream.pull(shared) for _ in batches[:STREAMS]]
            self._run_streams(source, partial, bases, works)

    def _pull_deferred(self, source: Source, partial: Partial, arrival: Arrival) -> None:
        """Pull them in their order, with one more stream for those that the actor waits for."""
        if not (missing := partial.missing()):
            return
        chunks, has_ended, bases = iter(missing), threading.Event(), self._bases_for(partial, len(missing))

        def pull_in_order(stream: Stream) -> None:
            stream.pull(arrival.in_the_background(partial, chunks, BATCH_CHUNKS))

        def pull_wanted(stream: Stream) -> None:
            while (wanted := arrival.next_wanted(partial, BATCH_CHUNKS, has_ended.is_set)) is not None:
                if any(map(partial.loans.is_unchecked, wanted)):
                    partial.check_links(self._check_cancelled, wanted)
                elif wanted:
                    stream.pull(iter([wanted]))
                else:
                    stream.keep_alive()

        def on_any_end() -> None:
            has_ended.set()
            arrival.wake()

        self._run_streams(source, partial, bases, [pull_wanted, *[pull_in_order] * STREAMS], on_any_end)

    def _run_streams(
        self,
        source: Source,
        partial: Partial,
        bases: list[Base],
        works: Sequence[Callable[[Stream], None]],
        on_any_end: Callable[[], None] = lambda: None,
    ) -> None:
        """Do each work on a connection of its own. The first error ends them all."""

        def run(work: Callable[[Stream], None]) -> None:
            with source.connection() as connection:
                work(Stream(connection, partial, bases, self.meter))

        with ThreadPoolExecutor(STREAMS + 1, "unpin-stream") as pool:
            for future in as_completed([pool.submit(run, work) for work in works]):
                on_any_end()
                if error := future.exception():
                    source.cut()
                    raise error

    def _commit(self, partial: Partial) -> Copy:
        with self._discarding_on_error():
            partial.finish(self._check_cancelled)
        self._check_cancelled()
        return self.store.commit_received(partial)

    @contextmanager
    def _discarding_on_error(self) -> Iterator[None]:
        """Discard the partial copy after damage or an error of the disk, so that the next try starts afresh.

        A full disk needs the room, and a failed sync may have lost pages.
        """
        try:
            yield
        except (DamagedError, OSError):
            self.store.discard(self.hello.namespace, self.hello.id)
            raise
