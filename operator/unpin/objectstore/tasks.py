"""Concurrent steps that have all ended when their caller has, even if it is cancelled."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from unpin.objectstore.errors import ObjectStoreError
from unpin.store import StoreError
from unpin.store.tree import explained

STREAMS = 3

type Check = Callable[[], None]
type Throttle = Callable[[int], None]
"""Called on threads with a count of bytes on the wire. It limits the rate by blocking."""


async def on_thread[T](work: Callable[[Check], T]) -> T:
    """`work` is given a function that raises once the caller is cancelled."""
    cancelled = threading.Event()

    def check() -> None:
        if cancelled.is_set():
            raise ObjectStoreError("it was cancelled")

    outcome = asyncio.get_running_loop().run_in_executor(None, work, check)
    try:
        await asyncio.wait([outcome])
    except asyncio.CancelledError:
        cancelled.set()
        while not outcome.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([outcome])
        outcome.exception()  # which the cancellation outranks
        raise
    return outcome.result()


async def each[T](items: Iterable[T], step: Callable[[T], Awaitable[None]]) -> None:
    """A few at a time. The first error stops the rest."""
    shared = iter(items)

    async def stream() -> None:
        for item in shared:
            await step(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(STREAMS):
                group.create_task(stream())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def pace(throttle: Throttle | None, size: int, check: Check) -> None:
    """In small steps, so that a low rate does not hold up a cancellation."""
    step = 256 << 10
    for done in range(0, size, step):
        check()
        if throttle:
            throttle(min(step, size - done))


@contextmanager
def blaming_this_node(action: str) -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise ObjectStoreError(f"this node cannot {action}: {error}") from error
    except OSError as error:
        raise ObjectStoreError(f"this node cannot {action}: {explained(error)}") from error
