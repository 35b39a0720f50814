"""The order in which transfers begin."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from unpin.api.agent import Priority


@dataclass(eq=False)
class Ticket:
    """One transfer's priority and its place in the queues. The transfer's threads read it too."""

    priority: Priority
    active: bool = False
    ending: bool = False  # it is being cancelled, so nothing should hold its threads back
    queues: list["Queue"] = field(default_factory=list)

    def reprioritize(self, priority: Priority) -> None:
        if priority != self.priority:
            self.priority = priority
            for queue in self.queues:
                queue.reconsider(self)

    def jump_the_queue(self) -> None:
        """Begin at once, whether or not there is a place."""
        for queue in self.queues:
            queue.admit_now(self)


class Queue:
    """Lets a limited number of transfers run at once, the most urgent first.

    Resumes have places of their own, so that they never wait behind a drain or a background copy.

    A transfer that becomes a resume while it runs keeps the place that it has until one of those is free.
    """

    def __init__(self, resumes: int, others: int) -> None:
        self._resume_places, self._other_places = resumes, others
        self._waiting = {priority: OrderedDict[Ticket, asyncio.Event]() for priority in Priority}
        self._resuming: list[Ticket] = []
        self._others: list[Ticket] = []

    @asynccontextmanager
    async def turn(self, ticket: Ticket) -> AsyncIterator[None]:
        """Wait for a place, and keep it until the block ends."""
        admitted = self._waiting[ticket.priority][ticket] = asyncio.Event()
        ticket.queues.append(self)
        self._admit()
        try:
            await admitted.wait()
            yield
        finally:
            ticket.queues.remove(self)
            for active in (self._resuming, self._others):
                if ticket in active:
                    active.remove(ticket)
            self._waiting[ticket.priority].pop(ticket, None)
            self._admit()

    def reconsider(self, ticket: Ticket) -> None:
        """Move a ticket whose priority has changed to the end of its new line."""
        for priority, line in self._waiting.items():
            if priority != ticket.priority and ticket in line:
                self._waiting[ticket.priority][ticket] = line.pop(ticket)
        self._admit()

    def admit_now(self, ticket: Ticket) -> None:
        if admitted := self._waiting[ticket.priority].pop(ticket, None):
            self._resuming.append(ticket)
            admitted.set()

    def _admit(self) -> None:
        for ticket in list(self._others):
            if ticket.priority == Priority.RESUME and self._has_room(Priority.RESUME):
                self._others.remove(ticket)
                self._resuming.append(ticket)
        for priority in Priority:
            while self._waiting[priority] and self._has_room(priority):
                ticket, admitted = self._waiting[priority].popitem(last=False)
                (self._resuming if priority == Priority.RESUME else self._others).append(ticket)
                admitted.set()

    def _has_room(self, priority: Priority) -> bool:
        if priority == Priority.RESUME:
            return len(self._resuming) < self._resume_places
        # Background transfers leave a place for a drain.
        return len(self._others) < max(self._other_places - (priority == Priority.BACKGROUND), 1)
