"""Fetches a copy from the first source that can give it."""

import asyncio
import os
import socket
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
from unpin.transfer.stream import Stream
from unpin.transfer.wire import (
    SERVER_NAME,
    Ask,
    Connection,
    Hello,
    PeerError,
    Request,
    Sockets,
    Throttle,
    TransferError,
    blaming_peer,
)

STREAMS = 3 if len(os.sched_getaffinity(0)) > 2 else 2  # a stream with no core to run on slows the others
BATCH_CHUNKS = 4
CONNECT_SECONDS = 5.0
STALL_SECONDS = 20.0
PROGRESS_SECONDS = 1.0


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
) -> Copy:
    """Return a verified copy that is synced to disk, or raise TransferError.

    A copy that is already here, also a cached one, is checked and used; a damaged one is repaired.
    `bases` are ids of local copies in the namespace that may share pages, best first. The same actor's
    other copies are added to them. `progress` gets the bytes done, on the event loop, at most once a second.
    A `vital` copy may pass the high watermark. With an `arrival`, a large actor's memory comes last.

    Cancel the task to stop: it ends once its threads have. What arrived is kept for the next fetch, until
    `Store.delete`, `discard` or `clean`. A copy that was all but done may still be committed.
    """
    hello = Hello(namespace=namespace, id=id, digest=digest)
    job = _Fetch(store, tls, hello, tuple(bases), throttle, meter, vital, arrival)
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
    vital: bool = False
    arrival: Arrival | None = None
    partial: Partial | None = None
    _bases: list[Base] = field(default_factory=list)
    _sockets: Sockets = field(default_factory=Sockets)
    _cancelled: bool = False

    def cancel(self) -> None:
        self._cancelled = True
        self._sockets.cut()

    def run(self, sources: Sequence[str]) -> Copy:
        try:
            return self._reuse() or self._download(sources)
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

    def _download(self, sources: Sequence[str]) -> Copy:
        failures = []
        with ExitStack() as stack:
            for source in sources:
                self._sockets = Sockets()
                self._check_cancelled()
                try:
                    partial = self.partial or self._begin(source, stack)
                    with self._discarding_on_error():
                        self._pull(source, partial)
                except PeerError as error:
                    failures.append(f"{source}: {error}")
                else:
                    return self._commit(partial)
        raise TransferError("; ".join(failures) or "there is no source to fetch the copy from")

    def _begin(self, source: str, stack: ExitStack) -> Partial:
        """Get the manifest from a source, and prepare the partial copy and its bases."""
        with self._connect(source) as connection:
            connection.ask(Request(Ask.MANIFEST, compress=True))
            encoded = bytes(connection.receive(MAX_MANIFEST_BYTES).data)
        try:
            hello = self.hello
            partial = stack.enter_context(
                self.store.receive(hello.namespace, hello.id, hello.digest, encoded, vital=self.vital)
            )
        except DamagedError as error:
            raise PeerError(str(error)) from error
        with self._discarding_on_error():
            partial.prepare(self._check_cancelled)
        self._bases = choose_bases(self.store, partial.manifest.header, self.base_ids)
        self._count_present(partial)
        self.partial = partial
        return partial

    def _count_present(self, partial: Partial) -> None:
        manifest = partial.manifest
        for chunk in set(range(manifest.pages.chunk_count)).difference(partial.missing()):
            if manifest.hash_of(chunk) == ZERO_CHUNK_HASH:  # of which a sparse file has very many
                self.meter(Counted.ZERO, CHUNK)
            else:
                hints = partial.directory.read_hints(chunk * CHUNK_PAGES, manifest.pages.pages_in(chunk))
                count_saved(self.meter, hints, fetched_pages=0)

    def _pull(self, source: str, partial: Partial) -> None:
        if not (self.arrival and (deferred := self.arrival.deferring.parts_of(partial.manifest))):
            self._pull_chunks(source, partial, partial.missing())
            return
        self._pull_chunks(source, partial, filter(partial.lacks, chunks_outside(partial.manifest, deferred)))
        partial.set_metadata(self._check_cancelled)
        self.arrival.announce(partial)
        self._pull_deferred(source, partial, self.arrival)

    def _pull_chunks(self, source: str, partial: Partial, chunks: Iterable[int]) -> None:
        batches = list(batched(chunks, BATCH_CHUNKS))
        shared = iter(batches)
        self._run_streams(source, partial, [lambda stream: stream.pull(shared) for _ in batches[:STREAMS]])

    def _pull_deferred(self, source: str, partial: Partial, arrival: Arrival) -> None:
        """Pull them in their order, with one more stream for those that the actor waits for."""
        chunks, has_ended = iter(partial.missing()), threading.Event()

        def pull_in_order(stream: Stream) -> None:
            stream.pull(arrival.in_the_background(partial, chunks, BATCH_CHUNKS))

        def pull_wanted(stream: Stream) -> None:
            while (wanted := arrival.next_wanted(partial, BATCH_CHUNKS, has_ended.is_set)) is not None:
                if wanted:
                    stream.pull(iter([wanted]))
                else:
                    stream.keep_alive()

        def on_any_end() -> None:
            has_ended.set()
            arrival.wake()

        self._run_streams(source, partial, [pull_wanted, *[pull_in_order] * STREAMS], on_any_end)

    def _run_streams(
        self,
        source: str,
        partial: Partial,
        works: Sequence[Callable[[Stream], None]],
        on_any_end: Callable[[], None] = lambda: None,
    ) -> None:
        """Do each work on a connection of its own. The first error ends them all."""

        def run(work: Callable[[Stream], None]) -> None:
            with self._connect(source) as connection:
                work(Stream(connection, partial, self._bases, self.meter))

        with ThreadPoolExecutor(STREAMS + 1, "unpin-stream") as pool:
            for future in as_completed([pool.submit(run, work) for work in works]):
                on_any_end()
                if error := future.exception():
                    self._sockets.cut()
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

    @contextmanager
    def _connect(self, source: str) -> Iterator[Connection]:
        host, _, port = source.rpartition(":")
        if not (host and port.isdecimal() and int(port) < 65536):
            raise PeerError("it is not of the form host:port")
        with (
            blaming_peer(),
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS) as plain,
        ):
            plain.settimeout(STALL_SECONDS)
            sock = self.tls.wrap_socket(plain, server_hostname=SERVER_NAME, do_handshake_on_connect=False)
        with self._sockets.connection(sock, self.throttle, self.meter, STALL_SECONDS) as connection:
            connection.greet()
            connection.send(self.hello.model_dump_json().encode())
            yield connection
