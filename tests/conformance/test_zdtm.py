"""Each of CRIU's test programs sets some state up, and checks it when it is told to end. Between those, it moves."""

import json
import os
from pathlib import Path

import pytest

from unpin.sandbox.engine import CheckpointFailed

LAYER = Path(os.environ["UNPIN_TEST_ZDTM"])
PROGRAMS = json.loads((LAYER / "zdtm/programs.json").read_text())
# These fail in an actor even with no pause, for the reason that is given.
UNFIT = {
    "it changes a sysctl": "socket_icmp socket6_icmp ipc_namespace",
    "it mounts": "change_mnt_context mnt_ext_manual mnt_ext_auto mnt_ext_master mnt_tracefs",
    "it needs a raw socket": "packet_sock_spkt",
    "it needs huge pages": "maps09 maps10 memfd02-hugetlb",
    "it needs UDP-Lite, which not every kernel has": "socket_udplite",
    "it is for POWER": "vsx",
    "it needs an init that leaves orphaned zombies alone": "helper_zombie_child",
}
REFUSED = {"inotify00": "an inotify watch"}
SUPERVISOR = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
os.environ["LD_LIBRARY_PATH"] = "/zdtm"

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


@pytest.mark.parametrize("name", PROGRAMS)
async def test_it_survives_a_move(actor, worker, python_image, name):
    for reason, names in UNFIT.items():
        if name in names.split():
            pytest.skip(reason)
    layers = [LAYER, *python_image]
    await (await actor.start(worker(layers))).ask(f"exec({SUPERVISOR!r})")
    assert await actor.ask(f"start({name!r}, {PROGRAMS[name]!r})") is True

    if name in REFUSED:
        with pytest.raises(CheckpointFailed, match=REFUSED[name]):
            await actor.move(worker(layers))
    else:
        await actor.move(worker(layers))

    assert await actor.ask(f"finish({name!r})") == "ok"
