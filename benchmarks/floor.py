"""The parts of a resume that no operator could avoid. This runs in an agent's pod, beside the agent.

CRIU cannot restore an actor without its mounts, descriptors and namespaces. So the engine prepares those for
a free worker, and only CRIU's process is timed, from its exec to its exit. The images are in the page cache,
and CRIU has its cache of the kernel's features, as in a resume. The restored process is killed at once.

A bare transfer is one call of the agent's own transfer client, into an empty store on the same disk, until
the copy is verified and synced. The operator hears of neither.
"""

import asyncio
import os
import secrets
import shutil
import ssl
import subprocess
import sys
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp

from unpin import transfer
from unpin.agent.cluster.api import SERVICE_ACCOUNT, Cluster
from unpin.api.names import TRANSFER_PORT
from unpin.sandbox.criu.engine import CriuEngine
from unpin.sandbox.engine import Launch
from unpin.store import Store

API = "https://{KUBERNETES_SERVICE_HOST}:{KUBERNETES_SERVICE_PORT}".format_map(os.environ)
ROOT = Path("/var/lib/unpin")


TIME_A_TRIAL = """
import sys, time
from pathlib import Path
from unpin.sandbox.criu import program, trial
from unpin.sandbox.linux import forking, namespaces
from unpin.sandbox.run import lifecycle

home, snapshot = map(Path, sys.argv[1:])
inside = namespaces.Namespaces(init := lifecycle.init_of(home), *namespaces.ALL)
began = time.perf_counter()
forking.in_child(lambda: trial.try_restore(program.CriuPaths(), home, init, inside, snapshot))
print(time.perf_counter() - began)
"""


def _peak_of_agent():
    peaks, own = [], Path("/proc/self/cgroup").read_text()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cmdline").read_bytes().endswith(b"unpin\0agent\0") and (
                process / "cgroup"
            ).read_text() == own:
                peaks.append(int((process / "status").read_text().partition("VmHWM:")[2].split()[0]) << 10)
    return max(peaks)


def _bare_dump(mib):
    program = f"import os, time; heap = os.urandom({mib} << 20); os.close(1); time.sleep(600)"
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        TemporaryDirectory(prefix="floor-", dir=ROOT) as images,
        subprocess.Popen([sys.executable, "-c", program], start_new_session=True, **streams) as process,
    ):
        try:
            process.stdout.read()
            os.sync()
            began = time.perf_counter()
            options = f"--tree={process.pid}", f"--images-dir={images}", "--manage-cgroups=ignore"
            subprocess.run(["criu", "dump", "--leave-stopped", *options], check=True, capture_output=True)
            subprocess.run(["sync", "--file-system", images], check=True)
            return time.perf_counter() - began
        finally:
            process.kill()


class Floor:
    def __init__(self, engine, identity):
        self._engine, self._identity = engine, identity

    async def restore(self, container, copy_path):
        """The seconds of each of the engine's steps, of which "criu" is the bare restore."""
        name = f"floor-{secrets.token_hex(4)}"
        try:
            launch = Launch(name, "floor", container, 0, (), ROOT / name, 8080)
            run = await self._engine.restore(
                launch, asyncio.sleep(0, Path(copy_path)), lambda: asyncio.sleep(0)
            )
            return run.timings
        finally:
            await self._engine.discard(ROOT / name)

    async def trial(self, container, copy_path):
        """The seconds of a bare restore, and of the whole trial of that actor's next snapshot."""
        name = f"floor-{secrets.token_hex(4)}"
        launch, snapshot = (
            Launch(name, "floor", container, 0, (), ROOT / name, 8080),
            ROOT / f"{name}-snapshot",
        )
        try:
            run = await self._engine.restore(
                launch, asyncio.sleep(0, Path(copy_path)), lambda: asyncio.sleep(0)
            )
            await self._engine.checkpoint(run, snapshot)
            timer = await asyncio.create_subprocess_exec(
                sys.executable, "-c", TIME_A_TRIAL, run.home, snapshot, stdout=asyncio.subprocess.PIPE
            )
            return {"criu": run.timings["criu"], "trial": float((await timer.communicate())[0])}
        finally:
            await self._engine.discard(launch.home)
            shutil.rmtree(snapshot, ignore_errors=True)

    async def dump(self, mib):
        """The seconds for CRIU to dump a plain process with so many random bytes, and for the sync of the images."""
        return await asyncio.to_thread(_bare_dump, mib)

    async def peak_of_agent(self):
        """The most bytes that the agent beside this program has had resident."""
        return await asyncio.to_thread(_peak_of_agent)

    async def fetch(self, namespace, snapshot_id, digest, agent_ip):
        with TemporaryDirectory(prefix="floor-", dir=ROOT) as directory:
            store, source = (
                Store(Path(directory), [self._identity.install_key]),
                f"{agent_ip}:{TRANSFER_PORT}",
            )
            began = time.perf_counter()
            await transfer.fetch(store, self._identity.client, namespace, snapshot_id, digest, [source])
            return time.perf_counter() - began


@asynccontextmanager
async def service():
    tls = ssl.create_default_context(cafile=SERVICE_ACCOUNT / "ca.crt")
    async with aiohttp.ClientSession() as http:
        identity = await Cluster(http, API, tls, SERVICE_ACCOUNT / "token").identity()
    async with CriuEngine() as engine:
        yield Floor(engine, identity)
