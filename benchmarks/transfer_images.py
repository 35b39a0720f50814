"""Real CRIU images of one Python actor, made once and kept under UNPIN_CACHE."""

import json
import os
import subprocess
import tarfile
import tempfile
from hashlib import sha256
from pathlib import Path

from tests.sandbox.actors import Actor
from tests.sandbox.containers import Container
from unpin.sandbox.criu.engine import CriuEngine
from unpin.sandbox.criu.program import CriuPaths

# A third each of zeros, of bytes that do not compress, and of small Python objects.
HEAP = """
import gc, itertools, random
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096
gc.disable()
chance, third, records = random.Random(1), SIZE // 3, []
zeros = bytearray(b"\\0") * third
weights = bytearray(third)
words = [chance.randbytes(4).hex() for _ in range(5000)]
def fill():
    for at in range(0, third, 1 << 20):
        weights[at : at + (1 << 20)] = chance.randbytes(min(1 << 20, third - at))
        yield
    while resident() < SIZE:
        records.extend(
            {"id": len(records), "hits": 0, "score": chance.random(), "text": " ".join(chance.sample(words, 6))}
            for _ in range(1000)
        )
        yield
steps = fill()
"""

CHANGE = """
pages = third // 4096
for buffer in zeros, weights:
    for page in chance.sample(range(pages), pages // 20):
        buffer[page * 4096 : (page + 1) * 4096] = chance.randbytes(4096)
for record in chance.sample(records, pages // 20):
    record["hits"] += 1
"""


def node_paths(scratch):
    native = Path(__file__).parents[1] / "native"
    subprocess.run(["make", "-sC", native, "install", f"DESTDIR={scratch}"], check=True)
    return CriuPaths(
        criu=Path(os.environ["UNPIN_TEST_CRIU"]),
        init=scratch / "usr/local/bin/unpin-init",
        cgroups=Path("/sys/fs/cgroup"),
        cgroup_namespace=Path(f"/proc/{os.getpid()}/ns/cgroup"),
    )


async def images(paths, mib, count):
    """Successive snapshots. Before each next one the actor is resumed, and changes 5% of its heap's pages."""
    recipe = sha256(f"{HEAP}{CHANGE}{os.environ['UNPIN_TEST_PYTHON_IMAGE']}".encode()).hexdigest()[:12]
    home = Path(os.environ["UNPIN_CACHE"], "bench", f"images-{mib}-{count}-{recipe}")
    if not home.exists():  # noqa: ASYNC240
        home.parent.mkdir(0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home.parent) as scratch:
            (await _make(paths, Path(scratch), mib, count)).rename(home)
    return [home / str(number) for number in range(count)]


async def _make(paths, scratch, mib, count):
    (made := scratch / "images").mkdir()
    worker = Container(scratch, _python_layers(scratch), paths.init.with_name("unpin-idle"))
    try:
        async with CriuEngine(paths) as engine:
            actor = await Actor(engine, scratch).start(worker)
            await _run(actor, f"SIZE = {mib << 20}{HEAP}")
            # In steps, since an answer may take only so long.
            while await actor.ask("len(list(itertools.islice(steps, 50)))"):
                pass
            for number in range(count):
                if number:
                    await actor.resume(worker, made / str(number - 1))
                    await _run(actor, CHANGE)
                (await actor.pause()).rename(made / str(number))
    finally:
        worker.remove()
    return made


async def _run(actor, program):
    if error := await actor.ask(f"exec({program!r})"):
        raise RuntimeError(f"the actor failed with {error}")


def _python_layers(scratch):
    layers = []
    with tarfile.open(os.environ["UNPIN_TEST_PYTHON_IMAGE"]) as archive:
        for index, name in enumerate(json.load(archive.extractfile("manifest.json"))[0]["Layers"]):
            (layer := scratch / f"layer-{index}").mkdir()
            subprocess.run(["tar", "-xC", layer], input=archive.extractfile(name).read(), check=True)
            layers.insert(0, layer)
    return layers
