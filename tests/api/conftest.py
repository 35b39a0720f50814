"""One real API server for the whole session, with the CRDs installed."""

import json
import secrets
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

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
