"""Real agents on loopback, with real TLS, stores and transfers. Only the checkpoint engine is a fake."""

import asyncio
import itertools
import shutil
import socket
from collections import defaultdict
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from unpin.agent.limits import Limits
from unpin.agent.service import Agent, Settings
from unpin.agentclient import AgentClient
from unpin.api.agent import (
    DeleteCopy,
    Envelope,
    FetchCopy,
    ForgetRun,
    Machine,
    Origin,
    PauseRun,
    Priority,
    StartRun,
)
from unpin.pki import AGENT_SECRET, AUTHORITY_SECRET, operator_context, renew
from unpin.pki.tls import AgentIdentity
from unpin.sandbox.engine import Ending, ExecResult, Run

HOST = "127.0.0.1"
NAMESPACE = "team"
MACHINE = Machine(architecture="amd64", cpu_features="avx sse2")

# Raised in an engine call, this ends the run's task on the spot, as the death of the agent would.
CRASH = asyncio.CancelledError


def new_secrets():
    return renew({}, datetime.now(UTC))


def origin(actor="alice", **changes):
    return Origin(
        actor=actor, actor_uid=f"{actor}-uid", pool="p", revision="r1", image="img@sha256:1", machine=MACHINE
    ).but(**changes)


def start_run(id="one", actor="alice", **changes):
    return StartRun(
        namespace=NAMESPACE,
        id=id,
        origin=origin(actor),
        worker_uid=f"worker-of-{actor}",
        container_id="containerd://c",
        container={"command": ["count"]},
    ).but(**changes)


def restore_run(copy, id="two", **changes):
    return start_run(id, snapshot=copy.id, digest=copy.digest).but(**changes)


def fetch_copy(copy, *sources, priority=Priority.BACKGROUND):
    return FetchCopy(
        namespace=copy.namespace,
        id=copy.id,
        digest=copy.digest,
        size_bytes=copy.size_bytes,
        sources=sources,
        priority=priority,
    )


def delete_copy(id="one", **changes):
    return DeleteCopy(namespace=NAMESPACE, id=id, **changes)


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


async def eventually(condition):
    async with asyncio.timeout(10):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


@dataclass
class Process:
    run: Run
    memory: bytes
    files: bytes = b""  # which no footprint counts
    forks: int = 0  # each shares the memory, and a footprint counts it again
    frozen: bool = False
    ending: Ending | None = None
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    def end(self, message="killed", worker_lost=False):
        self.ending = self.ending or Ending(worker_lost, None, message)
        self.ended.set()


class FakeEngine:
    """Its processes outlive agents. A step is a method's name, or "after " and the name."""

    def __init__(self):
        self.processes = {}
        self.calls = []
        self.launches = []
        self.exec_status = defaultdict(int)
        self.failing = {}
        self._held = {}

    def hold(self, step):
        self._held[step] = asyncio.Event()
        return self._held[step]

    async def reached(self, step):
        await eventually(lambda: step in self.calls)

    async def _step(self, step):
        self.calls.append(step)
        if step in self._held:
            await self._held[step].wait()
        if step in self.failing:
            raise self.failing.pop(step)

    def release_all(self):
        for event in self._held.values():
            event.set()

    def machine(self):
        return MACHINE

    async def self_test(self, scratch):
        await self._step("self_test")

    async def start(self, launch):
        return await self._launch("start", launch, b"new")

    async def restore(self, launch, snapshot, before_running):
        directory = await snapshot
        await before_running()
        await self._step("read snapshot")
        return await self._launch("restore", launch, (directory / "pages.img").read_bytes())

    async def _launch(self, step, launch, memory):
        await self._step(step)
        launch.home.mkdir()
        self.launches.append(launch)
        run = Run(launch.run_id, launch.home, launch.port)
        self.processes[run.run_id] = Process(run, memory)
        await self._step(f"after {step}")
        return run

    async def footprint(self, run):
        if held := self._held.get(f"footprint of {run.run_id}"):
            await held.wait()
        process = self.processes[run.run_id]
        return len(process.memory) * (1 + process.forks)

    async def checkpoint(self, run, into):
        await self._step("checkpoint")
        process = self.processes[run.run_id]
        process.frozen = True
        (into / "pages.img").write_bytes(process.memory)
        if process.files:
            (into / "layer").write_bytes(process.files)
        await self._step("after checkpoint")

    async def save_files(self, home, into):
        await self._step("save_files")
        (into / "layer").write_bytes(self.processes[(await self.find(home)).run_id].files)

    async def thaw(self, run):
        await self._step("thaw")
        self.processes[run.run_id].frozen = False

    async def kill(self, run):
        await self._step("kill")
        self.processes[run.run_id].end()
        await self._step("after kill")

    async def discard(self, home):
        if run := await self.find(home):
            self.processes[run.run_id].end()
        shutil.rmtree(home, ignore_errors=True)

    async def find(self, home):
        runs = (process.run for process in self.processes.values() if process.run.home == home)
        return next(runs, None) if home.exists() else None

    async def alive(self, run):
        return self.processes[run.run_id].ending is None

    async def wait(self, run):
        await self.processes[run.run_id].ended.wait()
        return self.processes[run.run_id].ending

    async def execute(self, run, argv, timeout):
        self.calls.append(argv[0])
        return ExecResult(self.exec_status[argv[0]], f"{argv[0]} says no")

    async def connect(self, run, port, host=None):
        assert host is None
        connection = socket.socket()
        connection.setblocking(False)
        try:
            await asyncio.get_running_loop().sock_connect(connection, (HOST, port))
        except BaseException:
            connection.close()
            raise
        return connection


class LoopbackNode:
    """An agent, and the view of it that an operator builds from whole reports and deltas."""

    def __init__(self, root, secrets):
        self.root = root
        self.handovers = root.with_name(f"{root.name}-handovers")
        self.self_test_retry_seconds = 0.05
        self.secrets = secrets
        self.engine = FakeEngine()
        self.boot = "first"
        self.epoch = 1
        self.limits = Limits()
        self.available_memory = 8 << 30
        self.agent = self.client = None
        self._serials = itertools.count(1)

    @property
    def source(self):
        return f"{HOST}:{self.agent.transfer_port}"

    def settings(self):
        return Settings(
            *(self.root.name, self.root, self.boot, HOST, 0, 0),
            self_test_retry_seconds=self.self_test_retry_seconds,
            limits=self.limits,
            handovers=self.handovers,
            available_memory=lambda: self.available_memory,
        )

    async def up(self, **limits):
        self.limits = replace(self.limits, **limits)
        identity = AgentIdentity.load(self.secrets[AGENT_SECRET])
        self.agent = await Agent(self.settings(), self.engine, identity).__aenter__()
        await self.connect(self.agent.port)
        return self

    async def connect(self, port):
        self.client = AgentClient(lambda: operator_context(self.secrets[AUTHORITY_SECRET]), port)
        self._apply(await self.client.watch(HOST, self.epoch, None, None))

    async def down(self):
        if self.client:
            await self.client.close()
        if agent := self.agent:
            self.agent = None
            await agent.__aexit__()

    async def crash(self):
        """End every run's task where it stands, as the death of the agent would."""
        tasks = [task for _, task in self.agent.runs._supervised.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.down()
        self.engine.release_all()

    async def restart(self, **limits):
        await self.down()
        await self.up(**limits)

    async def reboot(self):
        await self.down()
        self.engine, self.boot = FakeEngine(), f"after {self.boot}"
        await self.up()

    def envelope(self, command, **changes):
        return Envelope(
            epoch=self.epoch,
            serial=next(self._serials),
            session=self.report.session,
            seen=self.report.sequence,
            command=command,
        ).but(**changes)

    async def send(self, command, **changes):
        return self._apply(await self.client.send(HOST, self.envelope(command, **changes)))

    async def until(self, condition):
        async with asyncio.timeout(10):
            while not condition():
                seen = self.report
                self._apply(await self.client.watch(HOST, self.epoch, seen.session, seen.sequence))

    async def run_is(self, id, **fields):
        return await self._until_fields(lambda: self.runs.get(id), fields)

    async def copy_is(self, id, **fields):
        return await self._until_fields(lambda: self.copies.get(id), fields)

    async def job_is(self, id, **fields):
        return await self._until_fields(lambda: self.jobs.get(id), fields)

    async def job(self, command):
        """Send a job's command, and return its report when it has ended."""
        await self.send(command)
        await self.until(lambda: self.jobs[command.id].state != "Working")
        return self.jobs[command.id]

    def metric(self, name, **labels):
        return self.agent.metrics.registry.get_sample_value(name, labels)

    async def running(self, command=None):
        command = command or start_run()
        await self.send(command)
        await self.run_is(command.id, state="Running")
        return self.engine.processes[command.id]

    async def pause(self, id="one", attempt=1, **changes):
        await self.send(PauseRun(namespace=NAMESPACE, id=id, attempt=attempt, **changes))

    async def snapshot(self, memory=b"three" * 5000, id="one"):
        (await self.running(start_run(id))).memory = memory
        await self.pause(id)
        await self.run_is(id, state="Paused")
        return self.copies[id]

    async def forget(self, id):
        await self.send(ForgetRun(namespace=NAMESPACE, id=id))

    async def fetched(self, copy, *peers, **changes):
        await self.send(fetch_copy(copy, *(node.source for node in peers)).but(**changes))
        return await self.copy_is(copy.id, state="Verified")

    def on_disk(self):
        """The store's directories of snapshots, whole or not."""
        store = self.root / "store"
        return sorted(str(path.relative_to(store)) for path in store.glob("*/*"))

    async def _until_fields(self, find, fields):
        try:
            await self.until(lambda: find() and all(getattr(find(), k) == v for k, v in fields.items()))
        except TimeoutError:
            raise AssertionError(f"wanted {fields}, and have {find()!r}") from None
        return find()

    def _apply(self, report):
        if report.since is None:
            self.runs, self.copies, self.jobs = {}, {}, {}
        elif report.sequence < self.report.sequence:
            return report
        self.report = report
        for view, changed, removed in (
            (self.runs, report.runs, report.removed_runs),
            (self.copies, report.copies, report.removed_copies),
            (self.jobs, report.jobs, report.removed_jobs),
        ):
            view.update({item.id: item for item in changed})
            for _, id in removed:
                view.pop(id, None)
        return report


@asynccontextmanager
async def loopback_nodes(directory):
    """A function that makes nodes of one install. They are not up yet."""
    secrets, nodes = new_secrets(), []

    def make():
        nodes.append(LoopbackNode(directory / f"node{len(nodes)}", secrets))
        return nodes[-1]

    try:
        yield make
    finally:
        for node in nodes:
            node.engine.release_all()
            await node.down()
