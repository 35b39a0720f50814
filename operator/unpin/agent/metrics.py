"""What the agent tells Prometheus. No label names an actor or a snapshot."""

from collections.abc import Callable, Collection
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from unpin.agent.scheduling.queue import Ticket
from unpin.api.agent import Holding, Priority
from unpin.store import Store
from unpin.transfer import Counted

_CHECKPOINT_BUCKETS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600)


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        received = Counter(
            "unpin_transfer_received_bytes", "Bytes fetched, on the wire.", ["source"], registry=registry
        )
        self.from_peers, self.from_stores = received.labels("peer"), received.labels("store")
        self.saved = Counter(
            "unpin_transfer_saved_bytes",
            "Bytes of fetched copies that did not cross the wire: reused, zero or compressed away.",
            registry=registry,
        )
        self.sent = Counter(
            "unpin_transfer_sent_bytes", "Bytes sent to peers and object stores.", registry=registry
        )
        self.damaged = Counter("unpin_copies_damaged", "Copies found to be damaged.", registry=registry)
        self.lazy_restores = Counter(
            "unpin_lazy_restores",
            "Restores that left the actor's memory to be loaded later.",
            registry=registry,
        )
        self.failed_loads = Counter(
            "unpin_lazy_restore_failures",
            "Lazy restores that failed, before the actor ran or while its memory was loaded.",
            registry=registry,
        )
        self.reused = Counter(
            "unpin_checkpoint_reused_bytes",
            "Bytes that pauses and checkpoints did not write, since an earlier snapshot or a draft had them.",
            registry=registry,
        )
        drafts = Counter("unpin_drafts", "Drafts that were taken or fetched.", ["outcome"], registry=registry)
        self.drafts_done, self.drafts_failed = drafts.labels("done"), drafts.labels("failed")
        self.draft_bytes = Counter(
            "unpin_draft_bytes", "Bytes of those drafts that this node did not have.", registry=registry
        )
        self.checkpoint_seconds = Histogram(
            "unpin_checkpoint_seconds",
            "How long the engine took to write an actor's state, for a pause or a checkpoint.",
            buckets=_CHECKPOINT_BUCKETS,
            registry=registry,
        )

    def count_served(self, what: Counted, size: int) -> None:
        if what is Counted.SENT:
            self.sent.inc(size)

    def watch(self, store: Store, tickets: Collection[Ticket], unfit: Callable[[], bool]) -> None:
        """Register the gauges, whose values are read at each scrape."""

        def count(priority: Priority, active: bool) -> int:
            return sum((ticket.priority, ticket.active) == (priority, active) for ticket in tickets)

        def size(state: Holding) -> int:
            return sum(copy.size_bytes for copy in store.copies() if copy.state is state)

        gauge = partial(Gauge, registry=self.registry)
        transfers = gauge("unpin_transfers", "Fetches and uploads.", ["priority", "state"])
        for priority in Priority:
            for state, active in (("queued", False), ("active", True)):
                transfers.labels(priority.name.lower(), state).set_function(partial(count, priority, active))
        stored = gauge("unpin_store_bytes", "The size of this node's copies.", ["state"])
        for state in (Holding.VERIFIED, Holding.DAMAGED, Holding.CACHED):
            stored.labels(state.lower()).set_function(partial(size, state))
        free = gauge("unpin_disk_free_bytes", "Free space on the store's disk.")
        free.set_function(lambda: store.space().free_bytes)
        gauge("unpin_agent_unfit", "1 if this node cannot run actors.").set_function(unfit)
