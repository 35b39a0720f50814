"""What an actor's files, and the trial restore, add to a pause and a resume on the test cluster.

The actor is a Python server with 16 MiB of random bytes. It writes its files once: 50 to a directory, each of
about 2 KiB. A cycle is a pause and a resume on the same node, each from the patch to the condition or the first
answer. The agent's memory is its peak resident size since a restart, as the source or the target of a copy.

The trial is timed inside the agent's pod, on the snapshot of an actor that is still frozen; see floor.py. It runs
beside the saving of the layer, so it adds at most that time.
"""

import time
from statistics import median

from benchmarks import report
from benchmarks.report import Figure
from benchmarks.resume_rig import open_rig
from tests.e2e.harness import templates
from tests.e2e.harness.resources import Actor

NEEDS_CLUSTER = True

ROUNDS = 5
MAKE_FILES = """
import os, sys
for n in range(int(sys.argv[1])):
    os.makedirs(f"/files/{n // 50}", exist_ok=True)
    with open(f"/files/{n // 50}/{n}", "w") as file:
        file.write(f"{n:07}" * 300)
"""


def start(rig, name, files=0, ballast_mib=16, copies=1):
    spec = templates.counter(str(files), BALLAST_MIB=ballast_mib)
    spec["containers"][0]["command"][2] = MAKE_FILES + spec["containers"][0]["command"][2]
    pool = rig.tenant.pool(spec, workers=1, nodes=rig.cluster.nodes[:1], copies=copies, name=name)
    rig.tenant.actor(name, pool=name, state="Running").wait_for("Ready")
    return pool


def cycle(rig, name):
    began = time.perf_counter()
    rig.caller.pause(name)
    pause = time.perf_counter() - began
    snapshot = rig.settle(name)
    return pause, rig.counted(rig.caller.resume, name)["seconds"], snapshot


def median_cycle(rig, name, files):
    start(rig, name, files)
    cycle(rig, name)  # the first has the files to write
    rounds = [cycle(rig, name) for _ in range(ROUNDS)]
    pause, resume = (median(each[part] for each in rounds) for part in (0, 1))
    Actor(rig.tenant, name).delete()
    return Figure(
        (pause + resume) * 1000, "ms", f"{files:,} files: pause {pause:.2f} s, resume {resume:.2f} s"
    )


def many_files(rig, files=300_000):
    rig.cluster.replace_pods(rig.cluster.agents())
    rig.cluster.wait_until_whole()
    start(rig, "many", files, copies=2)
    pause, resume, snapshot = cycle(rig, "many")
    peak = max(rig.floor_on(copy["node"]).peak_of_agent() for copy in snapshot.status["copies"])
    report.under(f"The agent's memory with {files:,} files", Figure(peak / 2**20, "MiB"), 300)
    report.note(f"pause {pause:.1f} s, resume {resume:.1f} s")
    copy = snapshot.status["copies"][0]
    on_disk = int(rig.cluster.shell(copy["node"], 'du -sB1 "$1"', copy["path"]).split()[0])
    size = snapshot.status["sizeBytes"]
    figures = Figure(size / 2**20, "MiB"), Figure(on_disk / 2**20, "MiB", "du of the copy")
    report.row("Its sizeBytes", *figures, "within 5%", abs(size - on_disk) <= on_disk / 20)
    Actor(rig.tenant, "many").delete()


def trial(rig):
    floor, times = rig.floor_on(rig.cluster.nodes[0]), {}
    for mib in (16, 1024):
        [worker] = start(rig, f"trial-{mib}", ballast_mib=mib).workers()
        rig.caller.pause(f"trial-{mib}")
        [copy] = rig.settle(f"trial-{mib}").status["copies"]
        container = worker.status["containerStatuses"][0]["containerID"]
        rounds = [floor.trial(container, copy["path"]) for _ in range(ROUNDS if mib == 16 else 3)]
        times[mib] = {step: median(each[step] for each in rounds) * 1000 for step in ("criu", "trial")}
        Actor(rig.tenant, f"trial-{mib}").delete()
    bare = Figure(times[16]["criu"], "ms", "a bare restore of 16 MiB")
    for mib, steps in times.items():
        report.at_most(f"The trial restore of {mib} MiB", Figure(steps["trial"], "ms"), bare, 1.5)


def main():
    with open_rig() as rig:
        none, some = median_cycle(rig, "none", 0), median_cycle(rig, "some", 30_000)
        report.at_most("A pause and a resume with unchanged files", some, none, 3)
        trial(rig)
        many_files(rig)


if __name__ == "__main__":
    main()
