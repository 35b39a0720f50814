"""An agent put together from its parts, with no knowledge of Kubernetes."""

import asyncio
import itertools
import ssl
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import structlog
from aiohttp import web

from unpin import transfer
from unpin.agent.cluster.takeover import Takeover
from unpin.agent.copies.copies import Copies
from unpin.agent.copies.drafts import Drafts
from unpin.agent.copies.readers import StoreWithReaders
from unpin.agent.disk.reserve import Reserve
from unpin.agent.disk.room import Room
from unpin.agent.handover.handover import Handovers
from unpin.agent.handover.memory import Memory, available_bytes
from unpin.agent.inventory import Inventory
from unpin.agent.jobs import Jobs
from unpin.agent.limits import MIB, Limits
from unpin.agent.metrics import Metrics
from unpin.agent.runs.records import Records
from unpin.agent.runs.run import NodeParts
from unpin.agent.runs.runs import Runs
from unpin.agent.scheduling.scheduler import Scheduler
from unpin.agent.server.commands import Server
from unpin.agent.server.console import Console
from unpin.agent.server.fence import Fence
from unpin.agent.server.networks import Networks
from unpin.agent.upkeep import SPACE_CHECK_SECONDS, attempt, keep_up
from unpin.api.names import AGENT_PORT, TRANSFER_PORT
from unpin.core.settings import backoff
from unpin.pki.tls import AgentIdentity
from unpin.sandbox.engine import Engine, IncrementalEngine, LazyEngine, NetworkEngine
from unpin.store import Copy, Store
from unpin.store.deferring import Deferring
from unpin.store.manifest import key_id_of

log = structlog.get_logger(__name__)

FIRST_SELF_TEST_SECONDS = 10.0
FIRST_SELF_TEST_RETRY_SECONDS = 2.0
SELF_TEST_BYTES = 64 * MIB  # with less room than this, the disk may be why it failed


@dataclass(frozen=True)
class Settings:
    node: str
    root: Path
    boot: str  # changes when the node restarts
    host: str | None = None  # every address
    port: int = AGENT_PORT
    transfer_port: int = TRANSFER_PORT
    self_test_retry_seconds: float = 60.0  # at most
    limits: Limits = field(default_factory=Limits)
    handovers: Path = Path("/run/unpin/handovers")  # for mount points, off the disk that may be full
    available_memory: Callable[[], int] = available_bytes

    @property
    def runs(self) -> Path:
        return self.root / "runs"

    @cached_property
    def reserve(self) -> Reserve:
        return Reserve(self.root / "reserve")


class Agent:
    """A node's agent, which serves while it is entered.

    On exit it finishes the pauses that are under way, and leaves actors running.
    """

    runs: Runs
    port: int
    transfer_port: int

    def __init__(
        self,
        settings: Settings,
        engine: Engine,
        identity: AgentIdentity,
        metrics: Metrics | None = None,
        takeover: Takeover | None = None,
    ) -> None:
        """Take `metrics` and `takeover` from the caller, if it needed them before it had an identity."""
        self.identity = identity
        self.metrics = metrics or Metrics()
        self._takeover = takeover or Takeover(engine, settings.runs, settings.reserve)
        self._settings = settings
        self._engine = engine

    def renew(self, identity: AgentIdentity) -> None:
        """Use other certificates for new connections."""
        self.identity = identity
        self._transfers.tls = identity.server

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            await self._open(stack)
            self._stack = stack.pop_all()
        log.info("agent serving", node=self._settings.node, unfit=self._inventory.unfit)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def _open(self, stack: AsyncExitStack) -> None:
        """Make the agent's parts, take over the runs on disk, and begin to listen."""
        settings, loop = self._settings, asyncio.get_running_loop()
        limits, metrics, scheduler = settings.limits, self.metrics, Scheduler(settings.limits)
        records = await asyncio.to_thread(Records, settings.runs, settings.reserve)
        store = await asyncio.to_thread(StoreWithReaders, settings.root, [self.identity.install_key], limits)
        machine, has_gates = self._engine.machine(), isinstance(self._engine, NetworkEngine)
        inventory = self._inventory = Inventory(settings.node, store.disk, machine, has_gates=has_gates)
        room = Room(store, self._engine, inventory)
        copies = Copies(
            store, inventory, lambda: self.identity.client, scheduler, metrics, room, self._deferring()
        )
        self._copies = copies
        metrics.watch(store, scheduler.tickets, lambda: bool(inventory.unfit))

        def publish(copy: Copy) -> None:
            loop.call_soon_threadsafe(copies.publish, (copy.namespace, copy.id))

        store.on_evicted = store.on_marked = publish
        self._transfers = transfer.TransferServer(
            store, self.identity.server, on_damaged=publish, meter=metrics.count_served
        )
        self.transfer_port = self._transfers.start(settings.host or "", settings.transfer_port)
        stack.push_async_callback(asyncio.to_thread, self._transfers.close)

        memory = Memory(settings.handovers, settings.available_memory)
        await asyncio.to_thread(memory.clear)
        dumping, key = asyncio.Semaphore(limits.concurrent_checkpoints), self.identity.install_key
        self.runs = Runs(
            NodeParts(
                engine=self._engine,
                copies=copies,
                records=records,
                inventory=inventory,
                boot=settings.boot,
                limits=limits,
                metrics=metrics,
                dumping=dumping,
                room=room,
                handovers=Handovers(memory, dumping, [key], copies, self._transfers),
                key_id=key_id_of(key),
                incremental=self._incremental(),
            )
        )
        drafts = Drafts(store, copies, lambda: self.identity.client, scheduler, metrics)
        self._jobs = Jobs(inventory, self.runs, copies, drafts)

        inventory.set_unfit("the self-test has not finished")
        tested = asyncio.Event()
        _in_background(stack, self._test_until_fit(tested, store))
        await self._takeover.load(self.runs)
        await self.runs.until_recovered()
        await attempt(records.keep_reserve)
        stack.push_async_callback(room.close)
        await room.measure_at_start()
        await room.refresh()
        _in_background(stack, keep_up(store, copies, room, records, limits))
        # An agent that is only restarting should not report that it is unfit.
        waiting = _in_background(stack, tested.wait())
        await asyncio.wait([waiting], timeout=FIRST_SELF_TEST_SECONDS)

        networks = Networks(self._engine, self.runs)
        _in_background(stack, networks.keep_current())
        server = Server(
            lambda: self.identity,
            Fence(settings.root / "epoch.json", settings.reserve),
            inventory,
            self.runs,
            copies,
            self._jobs,
            networks,
        )
        application = Console(self._engine, inventory, records).added_to(server.application())
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=2)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        stack.push_async_callback(self._wind_down, server)
        await web.TCPSite(runner, settings.host, settings.port, ssl_context=self._listening_context()).start()
        self.port = runner.addresses[0][1]

    def _deferring(self) -> Deferring | None:
        files = self._engine.lazy_files() if isinstance(self._engine, LazyEngine) else None
        least_bytes = self._settings.limits.lazy_restore_from
        return Deferring(files, least_bytes) if files and least_bytes else None

    def _incremental(self) -> IncrementalEngine | None:
        is_wanted = self._settings.limits.incremental_from
        return self._engine if is_wanted and isinstance(self._engine, IncrementalEngine) else None

    async def _wind_down(self, server: Server) -> None:
        server.closing = True
        await asyncio.gather(self._jobs.close(), self.runs.close())
        await self._copies.close()  # last, since a pause may wait for pages that a fetch brings
        self._inventory.wake_watchers()

    def _listening_context(self) -> ssl.SSLContext:
        """Make a TLS context that passes each connection on to the current identity's context.

        A listener keeps its context for life, so it could not otherwise use a renewed certificate.
        """

        def hand_over(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
            connection.context = self.identity.server

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = self.identity.server.minimum_version
        context.verify_mode = ssl.CERT_REQUIRED
        context.num_tickets = 0  # a resumed session would skip the check against a renewed bundle
        context.sni_callback = hand_over
        return context

    async def _test_until_fit(self, tested: asyncio.Event, store: Store) -> None:
        """Repeat the engine's self-test until it passes. Until then the node is reported as unfit."""
        for failures in itertools.count(1):
            room = SELF_TEST_BYTES
            try:
                room = await asyncio.to_thread(store.room)
                await self._engine.self_test(self._settings.root / "self-test")
            except Exception as error:
                log.warning("the self-test failed", error=str(error))
                self._inventory.set_unfit(f"the checkpoint self-test failed: {error}")
            else:
                self._inventory.set_unfit("")
                return
            finally:
                tested.set()
            rest = backoff(failures, FIRST_SELF_TEST_RETRY_SECONDS, self._settings.self_test_retry_seconds)
            if room < SELF_TEST_BYTES:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._until_more_room_than(room), rest)
            else:
                await asyncio.sleep(rest)

    async def _until_more_room_than(self, size_bytes: int) -> None:
        # The report may be older than the test, and still show room that has gone.
        await asyncio.sleep(SPACE_CHECK_SECONDS)
        await self._inventory.until_more_room_than(size_bytes)


def _in_background(stack: AsyncExitStack, work: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
    task = asyncio.create_task(work)
    stack.push_async_callback(asyncio.wait, [task])
    stack.callback(task.cancel)
    return task
