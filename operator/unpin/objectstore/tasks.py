"""Concurrent steps that have all ended when their caller has, even if it is cancelled."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager

from unpin.objectstore.errors import ObjectStoreError
from unpin.store import StoreError
from unpin.store.tree import explained
from unpin.threads import Check

STREAMS = 3

type Throttle = Callable[[int], None]
"""Called on threads with a count of bytes on the wire. It limits the rate by blocking."""


async def each[T](items: Iterable[T], step: Callable[[T], Awaitable[None]]) -> None:
    """Run `step` for every item, a few at a time. The first error stops the rest."""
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
    """Pass so many bytes through the throttle, in small steps so that a low rate holds up no cancellation."""
    step = 256 << 10
    for done in range(0, size, step):
        check()
        if throttle:
            throttle(min(step, size - done))


@contextmanager
def blaming_this_node(action: str) -> Iterator[None]:
    """Raise the errors of the local store and disk as an ObjectStoreError that names this node."""
    try:
        yield
    except StoreError as error:
        raise ObjectStoreError(f"this node cannot {action}: {error}") from error
    except OSError as error:
        raise ObjectStoreError(f"this node cannot {action}: {explained(error)}") from error
