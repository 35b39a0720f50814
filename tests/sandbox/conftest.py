"""These tests need root, runc, nft, a C compiler, UNPIN_TEST_CRIU and UNPIN_TEST_PYTHON_IMAGE."""

import json
import os
import shutil
import subprocess
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from tests.sandbox.actors import Actor, let_go_of_layers
from tests.sandbox.containers import Container
from tests.sandbox.lazy.snapshots import Held
from tests.sandbox.outside import Outside
from unpin.sandbox.criu.engine import CriuEngine
from unpin.sandbox.criu.program import CriuPaths

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def node_paths(tmp_path_factory):
    target = tmp_path_factory.mktemp("native")
    subprocess.run(["make", "-sC", HERE.parents[1] / "native", "install", f"DESTDIR={target}"], check=True)
    return CriuPaths(
        criu=Path(os.environ["UNPIN_TEST_CRIU"]),
        init=target / "usr/local/bin/unpin-init",
        cgroups=Path("/sys/fs/cgroup"),
        cgroup_namespace=Path(f"/proc/{os.getpid()}/ns/cgroup"),
        locks=target / "locks",
    )


@pytest.fixture
def paths(request, node_paths, tmp_path):
    """With the parameter "v1" or "v2", the engine sees only that one of the machine's freezers."""
    if not (version := getattr(request, "param", None)):
        return node_paths
    if (node_paths.cgroups / "cgroup.controllers").exists():
        return node_paths if version == "v2" else pytest.skip("this machine has no cgroup v1")
    wanted, other = ("freezer", "unified") if version == "v1" else ("unified", "freezer")
    if not (node_paths.cgroups / wanted).exists():
        pytest.skip(f"this machine has no freezer of cgroup {version}")
    (view := tmp_path / "cgroups").mkdir()
    for hierarchy in node_paths.cgroups.iterdir():
        if hierarchy.name != other:
            (view / hierarchy.name).symlink_to(hierarchy)
    return replace(node_paths, cgroups=view)


@pytest.fixture(scope="session")
def python_image(tmp_path_factory):
    """Layers, top first."""
    directory, layers = tmp_path_factory.mktemp("python"), []
    with tarfile.open(os.environ["UNPIN_TEST_PYTHON_IMAGE"]) as archive:
        for index, name in enumerate(json.load(archive.extractfile("manifest.json"))[0]["Layers"]):
            (layer := directory / str(index)).mkdir()
            subprocess.run(["tar", "-xC", layer], input=archive.extractfile(name).read(), check=True)
            layers.insert(0, layer)
    yield layers
    shutil.rmtree(directory)


@pytest.fixture(scope="session")
def static_image(tmp_path_factory):
    layer = tmp_path_factory.mktemp("static")
    subprocess.run(["cc", "-static", "-o", layer / "counter", HERE / "programs/counter.c"], check=True)
    return [layer]


@pytest.fixture(autouse=True)
def no_layer_is_left():
    yield
    let_go_of_layers()


@pytest.fixture
async def engine(paths):
    async with CriuEngine(paths) as engine:
        yield engine


@pytest.fixture
async def impatient(paths, tmp_path):
    """An actor whose engine soon gives up on a step that does not end."""
    async with CriuEngine(replace(paths, step_timeout=2)) as engine:
        yield Actor(engine, tmp_path)


@pytest.fixture
def worker(tmp_path, paths, python_image):
    made = []

    def make(layers=python_image, idle=None, **options):
        made.append(Container(tmp_path, layers, idle or paths.idle, **options))
        return made[-1]

    yield make
    for container in made:
        container.remove()


@pytest.fixture
def actor(engine, tmp_path):
    return Actor(engine, tmp_path)


@pytest.fixture
def outside():
    made = []
    yield lambda pod: made.append(Outside(pod)) or made[-1]
    for each in made:
        each.remove()


@pytest.fixture
async def held():
    """Pause an actor, and return a copy of its snapshot whose pages are held back."""
    made = []

    async def pause(actor, snapshot=None):
        made.append(Held(actor, snapshot or await actor.pause()))
        return made[-1]

    yield pause
    for each in made:
        each.stop_feeding()
