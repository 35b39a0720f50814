"""Agents as processes of their own on loopback, with the real engine, store and TLS, and no Kubernetes."""

import asyncio
import multiprocessing
import re
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import structlog

from tests.support.agents import HOST, NAMESPACE, LoopbackNode, fetch_copy, origin
from unpin.agent.service import Agent, Settings
from unpin.api.agent import DeleteCopy, Holding, Priority
from unpin.pki import AGENT_SECRET
from unpin.pki.tls import AgentIdentity
from unpin.sandbox.criu.engine import CriuEngine
from unpin.store import Store


def seed(root, secrets, id, image):
    """Put an image in the store of an agent that is not running, as a pause would."""
    store = Store(root, [AgentIdentity.load(secrets[AGENT_SECRET]).install_key])
    subprocess.run(["cp", "--archive", "--link", f"{image}/.", store.stage(NAMESPACE, id)], check=True)
    return store.commit(NAMESPACE, id, origin())


class AgentProcess(LoopbackNode):
    source = pid = None

    async def fetch(self, copy, source):
        """Returns once the agent reports a verified copy, which it has then synced."""
        report = await self.send(fetch_copy(copy, source.source, priority=Priority.RESUME))
        while (held := self.copies[copy.id]).state is Holding.TRANSFERRING:
            report = self._apply(await self.client.watch(HOST, self.epoch, report.session, report.sequence))
        if held.state is not Holding.VERIFIED:
            raise RuntimeError(held.message)

    async def delete(self, copy):
        await self.send(DeleteCopy(namespace=NAMESPACE, id=copy.id))

    def peak_mib(self):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) / 1024


@asynccontextmanager
async def agent_process(root, secrets, paths):
    spawn = multiprocessing.get_context("spawn")
    near, far = spawn.Pipe()
    process = spawn.Process(target=_main, args=(root, secrets[AGENT_SECRET], paths, far))
    process.start()
    far.close()
    node = AgentProcess(root, secrets)
    try:
        port, transfer_port = near.recv()
        node.source, node.pid = f"{HOST}:{transfer_port}", process.pid
        await node.connect(port)
        yield node
    finally:
        await node.down()
        near.close()
        process.join()


def _main(root, secret, paths, pipe):
    async def serve():
        settings = Settings(root.name, root, "boot", HOST, 0, 0)
        async with CriuEngine(paths) as engine, Agent(settings, engine, AgentIdentity.load(secret)) as agent:
            pipe.send((agent.port, agent.transfer_port))
            await asyncio.to_thread(pipe.poll, None)  # until the other end closes

    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("warning"))
    asyncio.run(serve())
