"""unpin works as an installed package, away from its checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.control_plane import control_plane

ROOT = Path(__file__).parents[2]
ACTOR = {
    "apiVersion": "unpin.dev/v1alpha1",
    "kind": "PausedActor",
    "metadata": {"name": "alice"},
    "spec": {"pool": "absent"},
}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def wheel(pip, directory):
    run(pip, "wheel", "--no-deps", "--wheel-dir", directory, ROOT)
    [built] = directory.glob("unpin-*.whl")
    return built


def git_url(pip, directory):
    """This installs the last commit, not the working tree."""
    return f"git+{ROOT.as_uri()}"


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """Shared, so that only the first install fetches the dependencies."""
    path = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", path)
    return path


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_install_runs_the_operator_against_a_kubeconfig(source, venv, tmp_path):
    pip, unpin = venv / "bin/pip", venv / "bin/unpin"
    run(pip, "uninstall", "--yes", "unpin")
    run(pip, "install", "--no-compile", "-c", ROOT / "requirements/runtime.txt", source(pip, tmp_path))
    log = tmp_path / "operator.log"

    # Each has its own API server, so that it need not wait for the other's Lease.
    with control_plane(tmp_path / "control-plane") as kubeconfig, log.open("w") as output:
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "KUBECONFIG": str(kubeconfig)}

        def kubectl(*arguments, **options):
            return run("kubectl", *arguments, env=env, **options)

        kubectl("apply", "--server-side", "-k", ROOT / "crds")
        kubectl("wait", "crds", "--all", "--for=condition=Established")
        kubectl("apply", "-f", "-", input=json.dumps(ACTOR))

        command = [unpin, "operator", "--health-port", "0"]
        with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=output, stderr=output) as operator:
            try:
                kubectl("wait", "pausedactor/alice", "--for=condition=Ready=False", "--timeout=60s")
                reason = '{.status.conditions[?(@.type=="Ready")].reason}'
                assert kubectl("get", "pausedactor/alice", "-o", f"jsonpath={reason}") == "PoolNotFound"
                assert operator.poll() is None
            finally:
                operator.kill()
                print(log.read_text())
