"""One real API server for the whole session, with the CRDs installed."""

import asyncio
import json
import secrets
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from yarl import URL

from tests.support.control_plane import control_plane
from unpin.kube.client import Kube

CRDS = Path(__file__).parents[2] / "crds"


@dataclass(frozen=True)
class Kubectl:
    kubeconfig: Path
    namespace: str = "default"

    def run(self, *args, stdin=None):
        """The finished process, whether or not it failed. A dict or list on stdin is sent as JSON."""
        if isinstance(stdin, list):
            stdin = {"apiVersion": "v1", "kind": "List", "items": stdin}
        flags = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.kubeconfig.parent / 'cache'}"]
        return subprocess.run(
            ["kubectl", *flags, f"--namespace={self.namespace}", *args],
            input=json.dumps(stdin) if isinstance(stdin, dict) else stdin or "",
            capture_output=True,
            text=True,
            timeout=90,
        )

    def __call__(self, *args, stdin=None):
        """The output of a command that must succeed."""
        result = self.run(*args, stdin=stdin)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def apply(self, manifest):
        return self("apply", "-f", "-", stdin=manifest)

    def get(self, *args):
        return json.loads(self("get", *args, "-o", "json"))


class Relay:
    """Stands in front of the API server, and can swallow what its connections carry."""

    def __init__(self, target):
        self.connections = 0
        self._stalled_through = 0
        self._target = target
        self._writers = []

    def stall_open_connections(self):
        self._stalled_through = self.connections

    def stall_all_connections(self):
        self._stalled_through = float("inf")

    def close(self):
        for writer in self._writers:
            writer.close()

    async def serve(self, reader, writer):
        self.connections += 1
        number = self.connections
        far_reader, far_writer = await asyncio.open_connection(self._target.host, self._target.port)
        self._writers += [writer, far_writer]
        await asyncio.gather(self._copy(number, reader, far_writer), self._copy(number, far_reader, writer))

    async def _copy(self, number, reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                if number > self._stalled_through:
                    writer.write(data)
        writer.close()


@pytest.fixture(scope="session")
def kubeconfig(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("control-plane")) as path:
        kubectl = Kubectl(path)
        kubectl("apply", "-k", str(CRDS))
        kubectl("wait", "--for=condition=Established", "crd", "--all", "--timeout=60s")
        yield path


@pytest.fixture
async def kube(kubeconfig, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
    client = await Kube.connect()
    yield client
    await client.close()


@pytest.fixture
def namespace(kubeconfig):
    name = f"test-{secrets.token_hex(4)}"
    Kubectl(kubeconfig)("create", "namespace", name)
    return name


@pytest.fixture
def kubectl(kubeconfig, namespace):
    return Kubectl(kubeconfig, namespace)


@pytest.fixture
async def relayed(kubeconfig, tmp_path, monkeypatch):
    """A client, and the relay that it reaches the API server through."""
    config = json.loads(kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"]
    relay = Relay(URL(cluster["server"]))
    async with await asyncio.start_server(relay.serve, "127.0.0.1", 0) as server:
        cluster["server"] = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        (tmp_path / "relayed").write_text(json.dumps(config))
        with monkeypatch.context() as patch:
            patch.setenv("KUBECONFIG", str(tmp_path / "relayed"))
            client = await Kube.connect()
        yield client, relay
        relay.close()
        await client.close()
