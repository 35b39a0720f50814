"""Makes a verified local copy from an object store."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from unpin.api.agent import Holding
from unpin.api.object_store import StoreAccess
from unpin.objectstore import packs
from unpin.objectstore.bucket import Bucket
from unpin.objectstore.errors import NotStored
from unpin.objectstore.layout import Location
from unpin.objectstore.tasks import Throttle, blaming_this_node, each, pace
from unpin.store import Copy, DamagedError, Store, StoreError, UnreadableError
from unpin.store.arrival import HOLD_BACK_POLL, Arrival
from unpin.store.deferring import chunks_outside
from unpin.store.directory import CopyDirectory
from unpin.store.manifest import MAX_MANIFEST_BYTES
from unpin.store.pages import ZERO_CHUNK_HASH, ZEROS, PageFiles, hints_of
from unpin.store.partial import Partial
from unpin.threads import Check, on_thread

MAX_BASES = 4
PROGRESS_SECONDS = 1.0


async def download(
    store: Store,
    access: StoreAccess,
    namespace: str,
    id: str,
    digest: str,
    *,
    bases: Iterable[str] = (),
    progress: Callable[[int], None] | None = None,
    throttle: Throttle | None = None,
    vital: bool = False,
    arrival: Arrival | None = None,
) -> Copy:
    """Return a verified copy that is synced to disk, or raise NotStored or another ObjectStoreError.

    A copy that is already here is checked and used; a damaged one is repaired. `bases` are ids of local
    copies in the namespace: a pack is not fetched if they have all its chunks. `progress` gets the bytes
    done, on the event loop, at most once a second. What arrived is kept for the next fetch, from any source.
    A `vital` copy may pass the high watermark. With an `arrival`, a large actor's memory comes last.
    """
    job = _Download(store, Location(namespace, id, digest), (id, *bases), throttle, vital)
    with blaming_this_node("store the copy"):
        if copy := await on_thread(job.reuse):
            return copy
        return await job.run(await Bucket.open(access, namespace), progress, arrival)


class _Packing(NamedTuple):
    partial: Partial
    plan: list[tuple[int, ...]]
    fetch: Callable[[int], Awaitable[None]]

    def wanted(self) -> dict[int, tuple[int, ...]]:
        """Return by their numbers the packs that have a missing chunk."""
        missing = set(self.partial.missing())
        return {number: chunks for number, chunks in enumerate(self.plan) if not missing.isdisjoint(chunks)}


async def _fetch_memory_last(arrival: Arrival, partial: Partial, packing: _Packing) -> None:
    """Fetch the packs that a restore needs, and then the others, with those first that the actor waits for."""
    if not (deferred := arrival.deferring.parts_of(partial.manifest)):
        return await each(packing.wanted(), packing.fetch)
    outside, fetch = chunks_outside(partial.manifest, deferred), packing.fetch
    await on_thread(lambda check: partial.check_links(check, outside))
    needed, wanted = set(filter(partial.lacks, outside)), packing.wanted()
    left = {number: None for number, chunks in wanted.items() if needed.isdisjoint(chunks)}
    pack_of = {chunk: number for number in left for chunk in wanted[number]}
    await each([number for number in wanted if number not in left], fetch)
    await on_thread(partial.set_metadata)
    arrival.announce(partial)

    def choose() -> int | None:
        urgent = (pack_of[chunk] for chunk in arrival.wanted if pack_of.get(chunk) in left)
        return next(urgent, None if arrival.needs_the_link() else next(iter(left)))

    async def fetch_next(_: int) -> None:
        while (number := choose()) is None:  # noqa: ASYNC110
            await asyncio.sleep(HOLD_BACK_POLL)
        del left[number]
        await fetch(number)

    return await each(range(len(left)), fetch_next)


class _Download:
    def __init__(
        self, store: Store, location: Location, bases: Sequence[str], throttle: Throttle | None, vital: bool
    ) -> None:
        self._store, self._location, self._bases, self._throttle = store, location, bases, throttle
        self._vital = vital

    def reuse(self, _: Check) -> Copy | None:
        """Return this node's own copy if it has one that checks, cached or not."""
        try:
            return self._store.promote(*self._location)
        except StoreError:
            copy = self._store.get(self._location.namespace, self._location.id)
            if copy and copy.state is Holding.VERIFIED:
                raise  # another snapshot under this id, which is not ours to replace
            return None

    async def run(
        self, bucket: Bucket, progress: Callable[[int], None] | None, arrival: Arrival | None
    ) -> Copy:
        encoded = await bucket.get(self._location.manifest, MAX_MANIFEST_BYTES)
        reported = time.monotonic()

        async def fetch(number: int) -> None:
            nonlocal reported
            pack = await bucket.get(self._location.pack(number), packs.MAX_PACK_BYTES)
            await on_thread(lambda check: self._unpack(partial, pack, plan[number], check))
            if progress and time.monotonic() - reported >= PROGRESS_SECONDS:
                reported = time.monotonic()
                progress(partial.done_bytes())

        with ExitStack() as stack:
            partial = await on_thread(lambda check: self._begin(encoded, stack, check))
            plan = await asyncio.to_thread(packs.plan, partial.manifest)
            packing, gently = _Packing(partial, plan, fetch), bool(arrival and arrival.is_awaited)
            try:
                await (
                    _fetch_memory_last(arrival, partial, packing)
                    if arrival
                    else each(packing.wanted(), fetch)
                )
                await on_thread(lambda check: partial.check_links(check, gently=gently))
                await each(packing.wanted(), fetch)
            except (DamagedError, OSError):
                await on_thread(lambda _: self._discard())  # a full disk needs the room
                raise
            return await on_thread(lambda check: self._commit(partial, check))

    def _begin(self, encoded: bytes, stack: ExitStack, check: Check) -> Partial:
        pace(self._throttle, len(encoded), check)
        try:
            partial = stack.enter_context(self._store.receive(*self._location, encoded, vital=self._vital))
        except UnreadableError:
            raise  # the right key or release may yet read it
        except DamagedError as error:
            raise NotStored(f"the object store's copy is damaged: {error}") from error
        with self._discarding_on_error():
            partial.prepare(check)
            with partial.open_files() as files:
                for chunk in partial.missing():
                    if partial.manifest.hash_of(chunk) == ZERO_CHUNK_HASH:  # no pack has these
                        partial.accept(files, chunk, ZEROS, hints_of(ZEROS))
                copies = (self._store.get(self._location.namespace, id) for id in dict.fromkeys(self._bases))
                for base in [copy for copy in copies if copy][:MAX_BASES]:
                    with suppress(StoreError, OSError):  # a base only saves time
                        self._take_from(base, partial, files, check)
        return partial

    def _take_from(self, base: Copy, partial: Partial, files: PageFiles, check: Check) -> None:
        """Fill in the missing chunks that a local copy has."""
        manifest = self._store.read_manifest(base)
        has = {manifest.hash_of(chunk): chunk for chunk in range(manifest.pages.chunk_count)}
        with PageFiles(CopyDirectory(base.path.parent).root, manifest.pages) as source:
            for chunk in partial.missing():
                check()
                if (found := has.get(partial.manifest.hash_of(chunk))) is not None:
                    data, _ = source.read_chunk(found)
                    partial.accept(files, chunk, data, hints_of(data))

    def _unpack(self, partial: Partial, pack: bytes, chunks: Sequence[int], check: Check) -> None:
        with partial.open_files() as files:
            for chunk, data in packs.decode(pack, partial.manifest, chunks):
                check()
                if partial.lacks(chunk) and not partial.accept(files, chunk, data, hints_of(data)):
                    raise packs.mismatch(partial.manifest, chunk)
        pace(self._throttle, len(pack), check)

    def _commit(self, partial: Partial, check: Check) -> Copy:
        with self._discarding_on_error():
            partial.finish(check)
        check()
        return self._store.commit_received(partial)

    def _discard(self) -> None:
        self._store.discard(self._location.namespace, self._location.id)

    @contextmanager
    def _discarding_on_error(self) -> Iterator[None]:
        """Discard the partial copy after damage or a disk error, since a failed sync may have lost pages."""
        try:
            yield
        except (DamagedError, OSError):
            self._discard()
            raise
