"""When a transfer may run, and how fast: resumes first, then drains, then the background."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from weakref import WeakValueDictionary

from unpin.agent.limits import Limits
from unpin.agent.scheduling.bandwidth import Bandwidth
from unpin.agent.scheduling.queue import Queue, Ticket
from unpin.transfer import Throttle


class Scheduler:
    """Gives each fetch and upload its turn and its throttle.

    Uploads have queues of their own, so that a stalled object store takes no fetch's place.
    """

    def __init__(self, limits: Limits) -> None:
        self.tickets: set[Ticket] = set()
        self._limits = limits
        self._bandwidth = Bandwidth(limits)
        self._fetches = Queue(limits.concurrent_resumes, limits.concurrent_copies)
        # One store can take half of the places, so another's uploads pass it.
        self._uploads = Queue(2 * limits.concurrent_uploads, 2 * limits.concurrent_uploads)
        self._by_store = WeakValueDictionary[str, Queue]()

    def fetch(self, ticket: Ticket) -> AbstractAsyncContextManager[Throttle]:
        return self._turn(ticket, self._fetches)

    def upload(self, ticket: Ticket, store: str) -> AbstractAsyncContextManager[Throttle]:
        places = self._limits.concurrent_uploads
        return self._turn(ticket, self._by_store.setdefault(store, Queue(places, places)), self._uploads)

    @asynccontextmanager
    async def _turn(self, ticket: Ticket, *queues: Queue) -> AsyncIterator[Throttle]:
        async with AsyncExitStack() as stack:
            self.tickets.add(ticket)
            stack.callback(self.tickets.remove, ticket)
            for queue in queues:
                await stack.enter_async_context(queue.turn(ticket))
            ticket.active = True
            yield partial(self._bandwidth.throttle, ticket)
