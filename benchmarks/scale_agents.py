"""Stand-in agents: the real server, fence and inventory over mutual TLS, with no process and no file behind them."""

import platform
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web

from unpin.agent.inventory import Inventory
from unpin.agent.server.commands import Server
from unpin.agent.server.fence import Fence
from unpin.api import agent as protocol
from unpin.api.agent import CopyReport, Holding, RunReport, RunState
from unpin.api.names import AGENT_PORT
from unpin.sandbox.machine import describe

SNAPSHOT_BYTES = 16 << 20
# A real list of features, as each Snapshot carries one.
MACHINE = describe(platform.machine(), Path("/proc/cpuinfo").read_text())


class StandInAgent(Server):
    """Every command has succeeded by the time it is answered."""

    def __init__(self, node, host, identity, directory, origins):
        """`origins` is shared by all agents, and stands for the manifests that a transfer would bring."""
        self.inventory = Inventory(node, f"disk-of-{node}", MACHINE)
        super().__init__(
            lambda: identity, Fence(directory / f"{node}.epoch"), self.inventory, None, None, None
        )
        self._address, self._tls, self._origins = (host, AGENT_PORT), identity.server, origins
        self._reports, self.held = {}, set()

    @asynccontextmanager
    async def serving(self):
        runner = web.AppRunner(self.application(), access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, *self._address, ssl_context=self._tls).start()
            yield self
        finally:
            await runner.cleanup()

    def hold(self, address):
        namespace, id_ = address
        copy = CopyReport(
            namespace=namespace,
            id=id_,
            state=Holding.VERIFIED,
            digest=id_.replace("-", "").ljust(64, "0"),
            size_bytes=SNAPSHOT_BYTES,
            path=f"/var/lib/unpin/snapshots/{namespace}/{id_}",
            origin=self._origins[address],
        )
        self.held.add(address)
        self.inventory.set_copy(address, copy)

    async def _carry_out(self, command):
        address = command.namespace, command.id
        run = self._reports.get(address)
        match command:
            case protocol.StartRun() if run is None:
                self._origins[address] = command.origin
                self._reports[address] = RunReport(
                    namespace=command.namespace,
                    id=command.id,
                    actor=command.origin.actor,
                    worker_uid=command.worker_uid,
                    slot=command.slot,
                    state=RunState.RUNNING,
                    ran=True,
                    ready=True,
                    was_ready=True,
                    port=8080 + command.slot,
                )
            case protocol.PauseRun() if run and run.state is RunState.RUNNING:
                self.hold(address)
                self._reports[address] = run.but(
                    state=RunState.PAUSED, ready=False, pause_attempt=command.attempt
                )
            case protocol.ForgetRun():
                self._reports.pop(address, None)
            case protocol.FetchCopy():
                self.hold(address)
            case protocol.DeleteCopy():
                self.held.discard(address)
                self.inventory.set_copy(address, None)
            case protocol.StartRun() | protocol.PauseRun():
                pass  # a repeat
            case _:
                raise NotImplementedError(f"nothing in this benchmark should cause a {command.kind}")
        self.inventory.set_run(address, self._reports.get(address))
