"""What the reconciles of all kinds work with, and how one is started and tried again."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

import kopf
import structlog

from unpin.agentclient import AgentRefused, AgentUnreachable, Deposed
from unpin.api.model import Json
from unpin.controller.budget import WriteBudget
from unpin.controller.dispatch import PLACES, Dispatcher
from unpin.controller.executor import Busy, Executor, Outdated, Step
from unpin.controller.mirror import Mirror
from unpin.controller.ports import Agents, Api, Install
from unpin.controller.queue import Queue, Urgency
from unpin.controller.resume_timing import ResumeTimer
from unpin.core.cluster.chores import ChoreKind, Subject
from unpin.core.cluster.objects import Key, Kind
from unpin.core.cluster.view import View
from unpin.core.plan import Plan, PostEvent
from unpin.core.settings import Settings, backoff
from unpin.core.updates.updater import ViewUpdater
from unpin.kube.errors import KubeError

log = structlog.get_logger(__name__)

_REST_PER_SECOND_OF_DECIDING = 10

type Reconcile[S: Subject] = Callable[[Context, S], Awaitable[None]]


@dataclass(frozen=True)
class Reconciler[S: Subject]:
    """Tells the queue how the keys of one kind are reconciled."""

    reconcile: Reconcile[S]
    urgency: Callable[[View, S], Urgency] = lambda _view, _key: Urgency.NORMAL
    # If set, a key rests for so many seconds after each reconcile, and for longer after a slow decision.
    least_rest: float = 0.0
    on_wake: Callable[["Context", S], None] = lambda _context, _key: None


class Context:
    """One replica's view, queue and connections, which every handler and every reconcile is given."""

    def __init__(
        self,
        reconcilers: Mapping[Kind | ChoreKind, Reconciler[Any]],
        api: Api,
        agents: Agents,
        install: Install,
        post_event: Callable[[PostEvent], None],
        settings: Settings,
        budget: WriteBudget,
        clock: Callable[[], float],
    ) -> None:
        self.api, self.install, self.clock = api, install, clock
        self.view = View(settings)
        self.updater = ViewUpdater(self.view, self.wake)
        self.mirror = Mirror(api, self.updater, clock)
        self.executor = Executor(api, agents, self.mirror, post_event, clock, lambda: self.save_leftovers())
        self.resume_timer = ResumeTimer(self.view)
        self.queue = Queue()
        self.dispatcher = Dispatcher(self.queue, budget, PLACES, self._reconcile_from_queue, clock)
        self.epoch = 0
        self.leading: Callable[[], bool] = lambda: False
        self.view.is_leading = lambda: self.leading()
        self.save_leftovers: Callable[[], Awaitable[None]] = lambda: asyncio.sleep(0)
        self.on_deposed: Callable[[], None] = lambda: None
        self.on_watch_restart: Callable[[Kind], None] = lambda _kind: None
        self._reconcilers = reconcilers
        self._watched: set[Kind] = set()  # the kinds whose watch is past its listing
        self._failures: Counter[Subject] = Counter()
        self._decision_seconds: dict[Subject, float] = {}  # for the reconciles that are running
        self._postponed: dict[Subject, float] = {}

    def receive(self, kind: Kind, event: kopf.RawEvent) -> Key | None:
        """Put a watch event into the view, which queues every key that the event may affect.

        If the object's own key may be reconciled at once, take it from the queue and return it. The handler
        must then pass it to `start`. The objects of a listing come in bulk, so they are left to the queue.
        """
        body, deleted = cast(Json, event["object"]), event["type"] == "DELETED"
        if event["type"] is None:  # Kopf lists the kind each time that its watch starts
            if kind in self._watched:
                self._watched.remove(kind)
                self.on_watch_restart(kind)
            self.mirror.observe(kind, body)
            return None
        self._watched.add(kind)
        waiting = self.queue.most_urgent(self.clock())
        key = self.mirror.observe(kind, body, deleted)
        return key if self.dispatcher.claim(key, waiting) else None

    def start(self, key: Key, reconcile: Reconcile[Key]) -> None:
        """Run a handler's reconcile as a task that ends with the leader's term.

        The handler must not wait for it. Kopf passes on one object's events in turn, so the view would get
        no news of the object until the reconcile had ended.
        """
        self.dispatcher.start(key, lambda key: self._run(key, reconcile))

    def wake(self, key: Subject) -> None:
        """Queue a key, with the urgency that its kind gives it."""
        self._reconcilers[key.kind].on_wake(self, key)
        self.queue.add(key, self._urgency(key))

    def postpone(self, key: Subject, until: float) -> None:
        """Keep the key's next reconcile from starting before this time. It is postponed only once."""
        self._postponed.setdefault(key, until)

    def schedule(self, key: Subject, plan: Plan, decided_at: float) -> None:
        """Queue what a new plan asks for: a later look at its own key, and the other keys that it wakes."""
        self._decision_seconds[key] = self.clock() - decided_at
        self.queue.add_at(key, plan.again_at, self._urgency(key))
        self.updater.wake(plan.wakes)
        for reminded in plan.reminders:
            self.queue.add(reminded, Urgency.BACKGROUND)

    def steps(self, plan: Plan) -> Iterator[Step]:
        """Return the steps of a plan, in order, for as long as this replica leads."""
        return self.executor.steps(plan, self.epoch)

    def _urgency(self, key: Subject) -> Urgency:
        return self._reconcilers[key.kind].urgency(self.view, key)

    async def _reconcile_from_queue(self, key: Subject) -> None:
        await self._run(key, self._reconcilers[key.kind].reconcile)

    async def _run(self, key: Subject, reconcile: Reconcile[Any]) -> None:
        """Reconcile a key that was taken from the queue, and give it back.

        After a failure the key is tried again later. No failure of one key reaches another.
        """
        if self.clock() < (until := self._postponed.get(key, 0.0)):
            self.wake(key)
            self.queue.done(key, until)
            return
        self._postponed.pop(key, None)
        rest = self._reconcilers[key.kind].least_rest
        with structlog.contextvars.bound_contextvars(object=str(key)):
            try:
                await self.executor.settle_uncertain_writes(key)
                await reconcile(self, key)
                rest = rest and max(rest, _REST_PER_SECOND_OF_DECIDING * self._decision_seconds.get(key, 0))
                del self._failures[key]
            except (Outdated, Busy):
                self._retry(key, first=0.002)
            except (KubeError, AgentUnreachable, AgentRefused) as error:
                log.warning("will retry", cause=str(error))
                self._retry(key, first=0.1)
                if isinstance(error, Deposed):
                    self.on_deposed()
            except Exception:
                log.exception("will retry after an unexpected error")
                self._retry(key, first=1.0)
            finally:
                self._decision_seconds.pop(key, None)
                self.queue.done(key, self.clock() + rest if rest else None)

    def _retry(self, key: Subject, first: float) -> None:
        self._failures[key] += 1
        self.queue.add_at(key, self.clock() + backoff(self._failures[key], first, 15), self._urgency(key))
