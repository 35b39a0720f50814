"""The agent's periodic chores. Each goes on for ever, whatever fails."""

import asyncio
import random
from collections.abc import Awaitable, Callable

import structlog

from unpin.agent.copies.copies import Copies
from unpin.agent.disk.room import Room
from unpin.agent.limits import Limits
from unpin.agent.runs.records import Records
from unpin.api.agent import Holding
from unpin.core.settings import backoff
from unpin.store import Copy, Store, StoreError, scrubbing

log = structlog.get_logger(__name__)

SPACE_CHECK_SECONDS = 1.0
FOOTPRINT_SECONDS = 10.0
YOUNG_FOOTPRINT_SECONDS = 0.5
DRAFTS_SECONDS = 5.0
RESERVE_SECONDS = 2.0
SETTLE_SECONDS = 0.2  # after a launch or a pause, whose caller should have the processor first
LONGEST_RETRY_SECONDS = 30.0
TIDY_SECONDS = 600.0
FIRST_SCRUB_SECONDS = 600.0  # an agent that has just started has better things to do


async def keep_up(store: Store, copies: Copies, room: Room, records: Records, limits: Limits) -> None:
    """Tidy the store, keep the reported room and the reserve current, and scrub, until cancelled."""

    async def measure_all() -> None:
        await room.measure(everything=True)

    async def measure_new() -> None:
        await room.measure(everything=False)

    async def expire_drafts() -> None:
        if any(copy.is_draft for copy in store.copies()):
            await copies.trim_cache()

    async def scrub() -> None:
        await _scrub(store, copies, limits.scrub_rate)

    async with asyncio.TaskGroup() as chores:
        chores.create_task(_repeat(copies.tidy, 0, TIDY_SECONDS))
        chores.create_task(_repeat(room.refresh, SPACE_CHECK_SECONDS, SPACE_CHECK_SECONDS))
        chores.create_task(_repeat(measure_all, FOOTPRINT_SECONDS, FOOTPRINT_SECONDS))
        chores.create_task(_repeat(measure_new, YOUNG_FOOTPRINT_SECONDS, YOUNG_FOOTPRINT_SECONDS))
        chores.create_task(_repeat(expire_drafts, DRAFTS_SECONDS, DRAFTS_SECONDS))
        chores.create_task(_repeat(records.keep_reserve, RESERVE_SECONDS, RESERVE_SECONDS))
        chores.create_task(_after_each(room.launched, measure_new))
        chores.create_task(_after_each(room.changed, room.refresh))
        if limits.scrub_rate:
            first = min(FIRST_SCRUB_SECONDS, limits.scrub_interval)
            chores.create_task(_repeat(scrub, first, limits.scrub_interval))


async def _repeat(chore: Callable[[], Awaitable[None]], first: float, rest: float) -> None:
    """Do a chore after `first` seconds and then every `rest` seconds, but less often while it fails."""
    await asyncio.sleep(first)
    failures = 0
    while True:
        failures = 0 if await attempt(chore) else failures + 1
        await asyncio.sleep(backoff(failures + 1, rest, max(rest, LONGEST_RETRY_SECONDS)))


async def _after_each(event: asyncio.Event, chore: Callable[[], Awaitable[None]]) -> None:
    """Do a chore shortly after each time that the event is set."""
    while True:
        await event.wait()
        await asyncio.sleep(SETTLE_SECONDS)
        event.clear()
        await attempt(chore)


async def attempt(chore: Callable[[], Awaitable[None]]) -> bool:
    """Do a chore, log any error, and return whether it worked."""
    try:
        await chore()
    except Exception:
        log.exception("a chore failed", chore=chore.__name__)
        return False
    return True


async def _scrub(store: Store, copies: Copies, rate: int) -> None:
    stored = store.copies()
    random.shuffle(stored)  # so that restarts do not keep the same copies from their turn
    for copy in stored:
        if copy.state is Holding.VERIFIED:
            await _scrub_one(store, copy, rate)
            copies.publish((copy.namespace, copy.id))


async def _scrub_one(store: Store, copy: Copy, rate: int) -> None:
    steps = scrubbing.scrub(store, copy)
    try:
        while size := await asyncio.to_thread(next, steps, 0):  # noqa: ASYNC110
            await asyncio.sleep(size / rate)
    except (StoreError, OSError) as error:
        log.warning("cannot scrub a copy", namespace=copy.namespace, snapshot=copy.id, error=str(error))
