"""Each of CRIU's test programs sets some state up, and checks it when it is told to end. Between those, it moves."""

import json
import os
from pathlib import Path

import pytest

from unpin.sandbox.engine import CheckpointFailed, LaunchFailed

LAYER = Path(os.environ["UNPIN_TEST_ZDTM"])
PROGRAMS = json.loads((LAYER / "zdtm/programs.json").read_text())
SUPERVISOR = """
def start(name, options):
    command = [f"./{name}", f"--pidfile={name}.pid", f"--outfile={name}.out", *options]
    try:
        return subprocess.run(command, cwd="/zdtm", stdout=-3, stderr=-3, timeout=15).returncode == 0
    except subprocess.TimeoutExpired:
        return False

def finish(name):
    os.kill(int(Path(f"/zdtm/{name}.pid").read_text()), 15)
    result, deadline = Path(f"/zdtm/{name}.out"), time.monotonic() + 18
    while not result.exists():
        if time.monotonic() > deadline:
            return "it hangs"
        time.sleep(0.02)
    text = result.read_text(errors="replace")
    return "ok" if "PASS" in text and "FAIL" not in text else " ".join(text.split())[-300:]
"""


async def start(actor, pod, name):
    await (await actor.start(pod)).ask(f"exec({SUPERVISOR!r})")
    return await actor.ask(f"start({name!r}, {PROGRAMS[name]!r})") is True


async def outcome_of_move(actor, pod, name):
    try:
        await actor.move(pod)
    except CheckpointFailed as error:
        return f"refused: {error}"
    except LaunchFailed as error:
        return f"stranded: {error}"
    verdict = await actor.ask(f"finish({name!r})")
    return "" if verdict == "ok" else f"wrong: {verdict}"


@pytest.mark.parametrize("name", PROGRAMS)
async def test_it_survives_a_move(actor, worker, python_image, name):
    layers = [LAYER, *python_image]
    if not await start(actor, worker(layers), name):
        pytest.skip("it does not start in an actor")
    if fault := await outcome_of_move(actor, worker(layers), name):
        if not await start(actor, worker(layers), name) or await actor.ask(f"finish({name!r})") != "ok":
            pytest.skip("it fails in an actor with no pause at all")
        pytest.fail(f"{name}: {fault}", pytrace=False)
