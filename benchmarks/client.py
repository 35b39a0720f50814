"""The client and the plugin beside kubectl, on the test cluster, from this machine.

kubectl works on the actor's own worker, so both sides have the same node, image and API server. They take turns.
A command is `true`. The file is 1 GiB of random bytes, and each copy is compared with it. `kubectl unpin` runs as
after an install, with Python's bytecode cached. Memory is the peak resident size of the plugin, and what the copies
add to the peaks of the operators and the agents.
"""

import filecmp
import os
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import median

from benchmarks import report
from benchmarks.report import Figure
from tests.e2e.harness import kube, templates
from tests.e2e.harness.cluster import Cluster, control
from tests.e2e.harness.tenant import Tenant
from unpin.client import Client

NEEDS_CLUSTER = True

COMMANDS = 20
COPIES = 3
FILE_MIB = int(os.environ.get("UNPIN_BENCH_FILE_MIB", "1024"))


class Kubectl:
    def __init__(self, namespace, cache):
        self._namespace = namespace
        self._environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(cache)}

    def __call__(self, verb, *arguments):
        """Run a command, and return its peak memory in MiB."""
        command = ["kubectl", verb, "-n", self._namespace, *map(str, arguments)]
        # A child's rusage would count this program's own memory, which it has until its exec.
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=self._environment) as process:
            peak = 0
            while "cp" in command and process.poll() is None:
                peak = max(peak, peak_mib(Path(f"/proc/{process.pid}")))
                time.sleep(0.02)
        assert process.returncode == 0, command
        return peak


def peak_mib(process):
    with suppress(OSError, IndexError):  # it has ended
        return int((process / "status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return 0


def peaks_of(program):
    """The peak memory of each of the cluster's operators or agents, all of which run on this machine's kernel."""
    peaks = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"/usr/local/bin/unpin\0{program}\0" in (process / "cmdline").read_text(errors="replace"):
                peaks[process] = peak_mib(process)
    assert peaks, f"no {program} was found"
    return peaks


def seconds_in_turns(rounds, *works, between=lambda: None):
    """The median time of each piece of work."""
    times = [[] for _ in works]
    for _ in range(rounds):
        for work, taken in zip(works, times, strict=True):
            began = time.perf_counter()
            work()
            taken.append(time.perf_counter() - began)
            between()
    return [median(taken) for taken in times]


def commands(kubectl, actor, worker):
    works = (
        lambda: kubectl("exec", worker, "--", "true"),
        lambda: actor.run(["true"], check=True),
        lambda: kubectl("unpin", "exec", actor.name, "--", "true"),
    )
    seconds_in_turns(2, *works)
    plain, client, plugin = (Figure(each * 1000, "ms") for each in seconds_in_turns(COMMANDS, *works))
    plain, state = plain._replace(label="kubectl exec"), actor.name.title()
    report.at_most(f"A command through an open client, in state {state}, p50 of {COMMANDS}", client, plain)
    report.at_most(f"kubectl unpin exec, in state {state}, p50 of {COMMANDS}", plugin, plain, 2)


def copies(kubectl, actor, worker, directory):
    source, back, peaks = directory / "source", directory / "back", []
    with source.open("wb") as file:
        for _ in range(FILE_MIB):
            file.write(os.urandom(1 << 20))
    before = peaks_of("operator") | peaks_of("agent")

    def check():
        assert filecmp.cmp(source, back, shallow=False)
        back.unlink()

    ours, theirs = f"{actor.name}:/tmp/file", f"{worker}:tmp/file"
    into = seconds_in_turns(
        COPIES,
        lambda: peaks.append(kubectl("unpin", "cp", source, ours)),
        lambda: kubectl("cp", source, theirs),
        between=os.sync,
    )
    out_of = seconds_in_turns(
        COPIES,
        lambda: peaks.append(kubectl("unpin", "cp", ours, back)),
        lambda: kubectl("cp", theirs, back),
        between=check,
    )
    for way, (plugin, plain) in {"into": into, "out of": out_of}.items():
        rates = Figure(FILE_MIB / plugin, "MiB/s"), Figure(FILE_MIB / plain, "MiB/s", "kubectl cp")
        report.at_least(f"kubectl unpin cp of {FILE_MIB:,} MiB {way} an actor, p50 of {COPIES}", *rates, 1)
    report.under("The plugin's memory in those copies", Figure(max(peaks), "MiB"), 100)
    for program in ("operator", "agent"):
        growth = max(peak - before.get(process, peak) for process, peak in peaks_of(program).items())
        report.under(f"What they add to an {program}'s peak memory", Figure(growth, "MiB"), 32)


def main():
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster = Cluster(stack.enter_context(kube.connect(directory)), control("nodes").split())
        cluster.wait_until_whole()
        stack.callback((tenant := Tenant(cluster)).remove)
        tenant.pool(templates.counter(), workers=2, nodes=cluster.nodes[:1])
        client, kubectl = (
            stack.enter_context(Client(tenant.name)),
            Kubectl(tenant.name, directory / "bytecode"),
        )
        for state in ("Auto", "Running"):
            actor = client.create(state.lower(), pool="pool", state=state)
            commands(kubectl, actor, worker := actor.status().worker)
        copies(kubectl, actor, worker, directory)


if __name__ == "__main__":
    main()
