"""examples/agent-sandbox, as it is. The cluster has no route out, so the project brings the package's wheel."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import distribution

import pytest
import zstandard

from tests.e2e.harness.kube import ROOT, kubectl
from unpin.client import Client

EXAMPLE = ROOT / "examples/agent-sandbox"


def pack_wheel(name, directory):
    """Put a package that is installed here back into the wheel that it came in."""
    installed = distribution(name)
    tag = re.search(r"^Tag: (.*)", installed.read_text("WHEEL"), re.MULTILINE)[1]
    with zipfile.ZipFile(directory / f"{name}-{installed.version}-{tag}.whl", "w") as wheel:
        for file in installed.files:
            if file.suffix != ".pyc" and file.name not in ("INSTALLER", "REQUESTED"):
                wheel.write(file.locate(), file)


@pytest.mark.slow
def test_a_sandbox_installs_a_package_forks_three_ways_and_keeps_the_best(editor, tmp_path):
    editor.enforce_restricted()
    editor.kubectl("apply", "-f", EXAMPLE / "pool.yaml")
    project = shutil.copytree(EXAMPLE / "project", tmp_path / "project")
    pack_wheel("zstandard", project)
    with (project / "requirements.txt").open("a") as requirements:
        requirements.write("--no-index\n--find-links .\n")
    config = json.loads(kubectl("config", "view", "--minify", "--flatten", "-o", "json"))
    config["users"][0]["user"]["as"] = editor.USER
    config["contexts"][0]["context"]["namespace"] = editor.name
    (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(config))

    environment = os.environ | {"KUBECONFIG": str(kubeconfig)}
    done = subprocess.run(
        [sys.executable, EXAMPLE / "agent.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )

    assert done.returncode == 0 and not done.stderr, done.stderr
    name, size, sizes = re.fullmatch(r"(\S+) wins with (\d+) bytes, of (.*)\n", done.stdout).groups()
    result = (tmp_path / "result.zst").read_bytes()
    assert len(set(json.loads(sizes))) == 3 and len(result) == int(size) == min(json.loads(sizes))
    assert b"class ArgumentParser" in zstandard.decompress(result)
    with Client(kubeconfig=kubeconfig) as unpin:
        [best] = unpin.actors()
        best.pause()
        assert best.name == name and best.run("python -c 'import zstandard'").exit_code == 0


def test_the_page_shows_the_program_as_it_is():
    assert (EXAMPLE / "agent.py").read_text() in (ROOT / "docs/agent-sandbox.md").read_text()
