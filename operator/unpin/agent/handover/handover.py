"""A pause on a node whose disk is full: the snapshot is kept in memory until a peer has fetched it.

Such a snapshot is in a store of its own, which only the transfer server is shown. So nothing can restore,
clone or upload it, or take it for a verified copy.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

import structlog

from unpin.agent.copies.copies import Copies
from unpin.agent.handover.memory import Claim, Memory, NoMemory
from unpin.agent.inventory import Key
from unpin.agent.limits import MIB
from unpin.api.agent import HANDOVER_IDLE_SECONDS, Holding, Origin
from unpin.sandbox.engine import NoRoom
from unpin.store import Copy, RefusedError, Store
from unpin.store.errors import is_lack_of_room
from unpin.transfer import TransferServer

log = structlog.get_logger(__name__)

LEAST_EXTRA_BYTES = 4 * MIB  # CRIU's other images, the hints and the manifest
USUAL_EXTRA_BYTES = 64 * MIB  # and what the actor has added since it was measured


class CalledOff(Exception):
    """The handover will not be finished. The text says why."""


def is_out_of_room(error: BaseException) -> bool:
    return isinstance(error, NoRoom) or is_lack_of_room(error)


class Handover:
    """One attempt to hand a snapshot over. It is decided once: finished, or called off."""

    def __init__(self, key: Key, attempt: int) -> None:
        self.key, self.attempt = key, attempt
        self.closed = asyncio.Event()  # nothing of it is left in memory
        self.resources = AsyncExitStack()
        self.offered = False
        self._decided = asyncio.Event()
        self._called_off = ""
        self._last_read = 0.0

    def finish(self) -> None:
        if self.offered:
            self._decided.set()

    def call_off(self, reason: str) -> None:
        if not self._decided.is_set():
            self._called_off = reason
            self._decided.set()

    def check(self) -> None:
        if self._called_off:
            raise CalledOff(self._called_off)

    def note_reading(self) -> None:
        """Note that a peer has read from the snapshot. It is safe to call from any thread."""
        self._last_read = time.monotonic()

    async def unless_called_off(self, waiting: Coroutine[Any, Any, object]) -> None:
        """Wait for something, but raise CalledOff as soon as the handover is called off."""
        work, decided = asyncio.create_task(waiting), asyncio.create_task(self._decided.wait())
        try:
            await asyncio.wait([work, decided], return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.cancel()
            decided.cancel()
            await asyncio.wait([work, decided])
        if not work.cancelled():
            work.result()
        self.check()

    async def until_finished(self) -> None:
        """Wait for the operator to finish the handover. Raise CalledOff if it is called off or goes unread."""
        self.note_reading()
        while not self._decided.is_set():
            left = self._last_read + HANDOVER_IDLE_SECONDS - time.monotonic()
            if left <= 0:
                self.call_off(f"no other node read the snapshot for {HANDOVER_IDLE_SECONDS:g} s")
            with suppress(TimeoutError):
                await asyncio.wait_for(self._decided.wait(), left)
        self.check()

    async def drop(self) -> None:
        """Withdraw the snapshot and free its memory."""
        self.offered = False
        try:
            await self.resources.aclose()
        except OSError as error:  # which must not keep an actor frozen
            log.error("cannot free a handover's memory", snapshot="/".join(self.key), error=str(error))

    async def close(self) -> None:
        await self.drop()
        self.closed.set()


class Handovers:
    """Makes snapshots in memory, and offers them to peers."""

    def __init__(
        self,
        memory: Memory,
        dumping: asyncio.Semaphore,
        keys: Sequence[bytes],
        copies: Copies,
        transfers: TransferServer,
    ) -> None:
        self._memory, self._dumping, self._keys = memory, dumping, keys
        self._copies, self._transfers = copies, transfers

    async def offer(
        self,
        handover: Handover,
        origin: Origin,
        footprint: int,
        dump: Callable[[Path], Awaitable[None]],
        thaw: Callable[[], Awaitable[None]],
    ) -> None:
        """Write the snapshot to memory and offer it to peers. The caller closes the handover.

        `dump` fills a directory. If the snapshot outgrows its claim, `thaw` undoes the dump for a second try.
        """
        least = footprint + footprint // 32 + LEAST_EXTRA_BYTES
        wanted: int | None = footprint + footprint // 4 + USUAL_EXTRA_BYTES
        while True:
            claim = await self._claim(handover, least, wanted)
            try:
                store, copy = await self._write(handover, claim, origin, dump)
                break
            except Exception as error:
                if not is_out_of_room(error):
                    raise
                if claim.is_all:
                    raise NoMemory(
                        "the node has too little memory: the snapshot needs more than "
                        f"the {claim.size_bytes:,} bytes that may be used: {error}"
                    ) from error
            await handover.drop()
            handover.check()
            await thaw()
            wanted = None
        self._memory.shrink(claim)
        handover.check()
        if self._copies.has(handover.key) or self._copies.is_in_memory(handover.key):
            raise RefusedError(f"this node already has a snapshot {handover.key[1]}")
        handover.resources.enter_context(self._transfers.offering(store, copy, handover.note_reading))
        handover.resources.enter_context(
            self._copies.in_memory(copy.report().but(state=Holding.IN_MEMORY, path=""))
        )
        handover.offered = True

    async def _claim(self, handover: Handover, least: int, wanted: int | None) -> Claim:
        """Wait for memory. The wait takes no place among the dumps, and the actor is not frozen for it."""
        claims = []

        async def claim() -> None:
            claims.append(await self._memory.claim(least, wanted))
            handover.resources.push_async_callback(self._memory.release, claims[0])

        await handover.unless_called_off(claim())
        return claims[0]

    async def _write(
        self, handover: Handover, claim: Claim, origin: Origin, dump: Callable[[Path], Awaitable[None]]
    ) -> tuple[Store, Copy]:
        def stage() -> tuple[Store, Path]:
            claim.mount()
            store = Store(claim.path, self._keys)
            return store, store.stage(*handover.key)

        async with self._dumping:
            handover.check()
            store, into = await asyncio.to_thread(stage)
            await dump(into)
            handover.check()
            return store, await asyncio.to_thread(store.commit, *handover.key, origin)
