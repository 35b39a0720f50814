"""A real API server and real operator processes, the stand-ins around them, and a user who pauses and resumes."""

import asyncio
import os
import re
import secrets
import subprocess
import sys
import time
from base64 import b64decode
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import aiohttp

from benchmarks.scale_agents import StandInAgent
from benchmarks.scale_nodes import StandInNodes, changes
from benchmarks.scale_population import Population, actor_name, everything
from tests.support.control_plane import control_plane
from tests.support.ports import unused_port
from unpin import pki
from unpin.api import names
from unpin.kube.client import Kube
from unpin.pki.tls import AgentIdentity

NAMESPACE, POOL = "default", "pool"
NODES, SLOTS_PER_NODE = 10, 10
SLOTS = NODES * SLOTS_PER_NODE
PATIENCE = 600
OPERATOR = [Path(sys.executable).with_name("unpin"), "operator"]
_QUEUE_ONLY = [("name[]", "unpin_leader"), ("name[]", "unpin_queue_length")]
_CRDS = Path(__file__).parents[1] / "crds"
_WRITES = re.compile(
    r'^apiserver_request_total\{.*,resource="(\w+)".*verb="(?:POST|PUT|PATCH|DELETE)".* (\S+)$', re.M
)


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


class Replica:
    """An `unpin operator` process."""

    def __init__(self, log, http, *flags):
        self._log, self._http, self._port = log, http, unused_port()
        flags = ["--health-port=0", f"--metrics-port={self._port}", f"--identity={log.stem}", *flags]
        with log.open("w") as output:
            self.process = subprocess.Popen([*OPERATOR, *flags], stdout=output, stderr=output)

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def peak_mib(self):
        return (
            int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024
        )

    def has_logged(self, event):
        if self.process.poll() is not None:
            raise RuntimeError(f"the operator exited:\n{self._log.read_text()[-2000:]}")
        return f'"event": "{event}"' in self._log.read_text()

    async def idle(self):
        """Wait until it has had nothing to decide, and next to nothing to do, for a second. Returns since when."""
        async with asyncio.timeout(PATIENCE):
            while True:
                since, cpu = time.monotonic(), self.cpu_seconds()
                busy = await self._has_work()
                await asyncio.sleep(0.2 if busy else 1)
                if not busy and not await self._has_work() and self.cpu_seconds() < cpu + 0.05:
                    return since

    async def _has_work(self):
        async with self._http.get(f"http://127.0.0.1:{self._port}/metrics", params=_QUEUE_ONLY) as answer:
            return bool(re.search(r"^unpin_queue_length [^0]", await answer.text(), re.MULTILINE))

    async def stop(self):
        self.process.terminate()
        await asyncio.to_thread(self.process.wait)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Rig:
    def __init__(self, directory, kube, http, stack):
        self.kube, self._http, self._directory, self._stack = kube, http, directory, stack
        self._awaited, self._replicas, self._last_seen = {}, 0, None

    def start_operator(self, *flags):
        self._replicas += 1
        replica = Replica(self._directory / f"operator-{self._replicas}.log", self._http, *flags)
        self._stack.callback(replica.kill)
        return replica

    async def grow_to(self, size):
        """Returns once the API server has passed the last new actor on to its watches."""
        if size > self.population.size:
            await self.population.grow_to(size)
            await until(lambda: self._last_seen == actor_name(size - 1))

    async def writes(self):
        """The API server's own count of writes by anyone, by resource, refused ones included."""
        counts = Counter()
        for resource, count in _WRITES.findall(await self._api_metrics()):
            counts[resource] += int(float(count))
        watched = ("pausedactors", "snapshots", "workerpools", "pods", "events", "secrets", "configmaps")
        return Counter({resource: counts[resource] for resource in watched})

    async def api_cpu_seconds(self):
        return float(
            re.search(r"^process_cpu_seconds_total (\S+)", await self._api_metrics(), re.MULTILINE)[1]
        )

    async def _api_metrics(self):
        _, content = await self.kube._send("GET", "/metrics", None, None)
        return content.decode()

    async def resume(self, name):
        """The seconds from the patch until a watch shows Ready."""
        return await self._reach(name, "Ready", self._set_state(name, "Running"))

    async def pause(self, actors):
        await asyncio.gather(
            *(self._reach(name, "Paused", self._set_state(name, "Paused")) for name in actors)
        )

    def _set_state(self, name, state):
        return self.kube.patch("PausedActor", NAMESPACE, name, {"spec": {"state": state}})

    async def _reach(self, name, condition, write):
        reached = asyncio.get_running_loop().create_future()
        self._awaited[name] = condition, reached
        began = time.monotonic()
        async with asyncio.timeout(PATIENCE):
            await write
            return await reached - began

    async def _follow(self, actors):
        async for _, actor in actors:
            name = actor["metadata"]["name"]
            self._last_seen = name
            if name not in self._awaited:
                continue
            condition, reached = self._awaited[name]
            wanted = {
                "type": condition,
                "status": "True",
                "observedGeneration": actor["metadata"]["generation"],
            }
            if any(wanted.items() <= each.items() for each in actor.get("status", {}).get("conditions", ())):
                del self._awaited[name]
                reached.set_result(time.monotonic())

    async def _populate(self, group):
        """One actor for each slot is started and paused by the operator. All others are copies of those."""
        operator = self.start_operator()
        await until(lambda: operator.has_logged("reconciling"))
        secret = await self.kube.get("Secret", names.SYSTEM_NAMESPACE, pki.AGENT_SECRET)
        identity = AgentIdentity.load({key: b64decode(value) for key, value in secret["data"].items()})
        # The agents' port is fixed, so each gets a loopback address of its own.
        network = f"127.{100 + secrets.randbelow(150)}.{secrets.randbelow(250)}"
        hosts, origins = {f"node{number}": f"{network}.{number}" for number in range(1, NODES + 1)}, {}
        self.agents = {
            node: await self._stack.enter_async_context(
                StandInAgent(node, host, identity, self._directory, origins).serving()
            )
            for node, host in hosts.items()
        }
        actors = changes(self.kube, "PausedActor", names.SYSTEM_NAMESPACE)
        await anext(actors)
        self._stack.callback(group.create_task(self._follow(actors)).cancel)
        self.nodes = StandInNodes(self.kube, hosts)
        await self.nodes.start(group)
        self._stack.callback(self.nodes.task.cancel)

        container = {"name": "actor", "image": "python:3.12-slim", "command": ["count"]}
        template = {"spec": {"containers": [container]}}
        spec = {"replicas": NODES, "actorsPerWorker": SLOTS_PER_NODE, "template": template}
        await self._create("WorkerPool", POOL, spec)
        await until(lambda: len(self.nodes.guards) == NODES)
        first = [actor_name(number) for number in range(SLOTS)]
        await asyncio.gather(
            *(self._reach(name, "Ready", self._create("PausedActor", name, {"pool": POOL})) for name in first)
        )
        await self.pause(first)
        await operator.idle()
        await operator.stop()
        made = [await everything(self.kube, kind) for kind in ("PausedActor", "Snapshot")]
        self.population = Population((self._directory / "etcd-url").read_text(), *made, self.agents, origins)

    def _create(self, kind, name, spec):
        body = {"apiVersion": names.API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
        return self.kube.create(kind, NAMESPACE, body)


def _install_crds(directory):
    kubectl = ["kubectl", f"--cache-dir={directory / 'cache'}"]
    for arguments in (
        ["apply", "--server-side", "-k", _CRDS],
        ["wait", "--for=condition=Established", "crd", "--all"],
    ):
        subprocess.run([*kubectl, *arguments], check=True, stdout=subprocess.DEVNULL)


@asynccontextmanager
async def rig_in(directory):
    async with asyncio.TaskGroup() as group, AsyncExitStack() as stack:
        os.environ["KUBECONFIG"] = str(stack.enter_context(control_plane(directory)))
        _install_crds(directory)
        kube = await Kube.connect()
        stack.push_async_callback(kube.close)
        rig = Rig(directory, kube, await stack.enter_async_context(aiohttp.ClientSession()), stack)
        await rig._populate(group)
        yield rig
