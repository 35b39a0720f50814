"""Work that must have ended before its cancellation counts."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

type Check = Callable[[], None]


class _Cancelled(Exception):
    pass


async def to_the_end[T](work: Awaitable[T], hurry: Callable[[], None] = lambda: None) -> T:
    """If the caller is cancelled, call `hurry` and wait for the work."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        hurry()
        while not task.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        if not task.cancelled():
            task.exception()  # which the cancellation outranks
        raise
    return task.result()


def cancel_once(task: asyncio.Task[Any]) -> None:
    """Cancel a task, unless it is clearing up after that already."""
    if not task.cancelling():
        task.cancel()


async def on_thread[T](work: Callable[[Check], T]) -> T:
    """`work` is given a function to call often, which raises once the caller is cancelled."""
    cancelled = threading.Event()

    def check_cancelled() -> None:
        if cancelled.is_set():
            raise _Cancelled

    return await to_the_end(asyncio.to_thread(work, check_cancelled), cancelled.set)
