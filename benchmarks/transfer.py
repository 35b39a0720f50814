"""Copying a snapshot between two agents, against rsync, tar over ssh, and S3.

The images are CRIU's, of a Python actor with 256 MiB resident (transfer_images.py). Ours is timed from the
command to the target agent until it reports a verified copy, with mutual TLS. Every contender reads from the
page cache, writes a new directory, and syncs each file and directory; each one's result is compared with the
image once. They take turns, and each one's best round counts. A baseline is the best of several settings.

All runs in a network namespace of its own, whose loopback counts the bytes: both ways, with every header.
Processor time is that of all processes, at both ends. Memory is an agent's peak resident size, from its start.
"""

import asyncio
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import report
from benchmarks.report import Figure
from benchmarks.transfer_agents import agent_process, seed
from benchmarks.transfer_baselines import ssh_server, through_s3
from benchmarks.transfer_images import images, node_paths
from tests.support.agents import new_secrets
from tests.support.s3 import s3_server

ROUNDS = 7
MIB = 1 << 20
USUAL_MIB, LARGE_MIB = 256, 2560


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float
    wire_bytes: int


def _processor_seconds(pid):
    """Of a process and its descendants, living or not."""
    total = 0.0
    with suppress(OSError):  # it has just ended
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
        total = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            total += sum(map(_processor_seconds, children.read_text().split()))
    return total


def _wire_bytes():
    return int(Path("/proc/self/net/dev").read_text().partition("lo:")[2].split()[0])


async def _measure(work):
    processor, wire, started = _processor_seconds(os.getpid()), _wire_bytes(), time.perf_counter()
    await work
    seconds = time.perf_counter() - started
    return Cost(seconds, _processor_seconds(os.getpid()) - processor, _wire_bytes() - wire)


def _compare(image, copy):
    subprocess.run(["diff", "--recursive", "--brief", "--no-dereference", image, copy], check=True)


async def race(contenders, rounds=ROUNDS):
    """Each contender's least cost, by its name."""
    costs = {name: [] for name in contenders}
    for number in range(rounds):
        for name, contender in contenders.items():
            costs[name].append(await contender(check=number == 0))
    return {name: Cost(*map(min, zip(*found, strict=True))) for name, found in costs.items()}


class Bench:
    def __init__(self, scratch):
        self.scratch, self.paths, self.secrets = scratch, node_paths(scratch), new_secrets()

    @asynccontextmanager
    async def agents(self, snapshots):
        """Two new agents, and the copies that the first one holds."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as home:
            copies = [seed(Path(home, "a"), self.secrets, f"s{n}", each) for n, each in enumerate(snapshots)]
            async with (
                agent_process(Path(home, "a"), self.secrets, self.paths) as source,
                agent_process(Path(home, "b"), self.secrets, self.paths) as target,
            ):
                yield source, target, copies

    def ours(self, source, target, copy):
        async def contend(check):
            cost = await _measure(target.fetch(copy, source))
            if check:
                _compare(copy.path, target.copies[copy.id].path)
            await target.delete(copy)
            return cost

        return contend

    def baseline(self, tool, image, *options):
        async def contend(check):
            target = self.scratch / "baseline"
            cost = await _measure(asyncio.to_thread(tool, image, target, *options))
            if check:
                _compare(image, target)
            shutil.rmtree(target)
            return cost

        return contend

    def rsyncs(self, ssh, image, settings, *common):
        return {f"rsync {each}": self.baseline(ssh.rsync, image, *each.split(), *common) for each in settings}


def _report_speed(work, costs, prefixes, times):
    ours = costs["ours"]
    best, name = min((cost, name) for name, cost in costs.items() if name.startswith(prefixes))
    report.faster(work, Figure(ours.seconds, "s"), Figure(best.seconds, "s", name), times)
    report.note(f"processor time: {ours.processor_seconds:.2f} s against {best.processor_seconds:.2f} s")


async def speed(bench, ssh, bucket):
    first, second = await images(bench.paths, USUAL_MIB, 2)
    async with bench.agents([first, second]) as (source, target, (old, new)):
        costs = await race(
            {
                "ours": bench.ours(source, target, old),
                **bench.rsyncs(ssh, first, ["--zl=1", "--zl=-1", "--zl=1 --zt=2"]),
                "tar, zstd -1 -T0, ssh": bench.baseline(ssh.tar, first, "-1 -T0"),
                "S3, zstd -1 -T0": bench.baseline(partial(through_s3, bucket), first, "-1 -T0"),
            }
        )
        _report_speed("First copy", costs, ("rsync", "tar"), 1.5)
        _report_speed("First copy, against an object store", costs, "S3", 2)

        await target.fetch(old, source)
        settings = ["--zl=1", "--zl=1 -B4096", "--zl=3 -B4096"]
        rsyncs = bench.rsyncs(ssh, second, settings, f"--copy-dest={first}")
        costs = await race({"ours": bench.ours(source, target, new), **rsyncs})
    _report_speed("Next snapshot, 5% of pages changed and scattered: time", costs, "rsync", 3)
    fewest, name = min((costs[name].wire_bytes, name) for name in rsyncs)
    sent = Figure(costs["ours"].wire_bytes / MIB, "MiB")
    report.at_most("The same: bytes", sent, Figure(fewest / MIB, "MiB", name), 1.05)


async def scale(bench):
    seconds, peaks, sizes = {}, {}, {}
    for mib, count in ((USUAL_MIB, 2), (LARGE_MIB, 1)):
        async with bench.agents((await images(bench.paths, mib, count))[:1]) as (source, target, [copy]):
            seconds[mib] = (await race({"ours": bench.ours(source, target, copy)}))["ours"].seconds
            peaks[mib] = {"source": source.peak_mib(), "target": target.peak_mib()}
            sizes[mib] = copy.size_bytes
    for end in ("source", "target"):
        large, usual = Figure(peaks[LARGE_MIB][end], "MiB"), Figure(peaks[USUAL_MIB][end], "MiB", "256 MiB")
        report.at_most(f"Memory of the {end} agent, moving 2.5 GiB", large, usual, 1.5)
        report.under("The same, outright", large, 300)
    per_gib = {mib: seconds[mib] / sizes[mib] * (1 << 30) for mib in sizes}
    large, usual = Figure(per_gib[LARGE_MIB], "s/GiB"), Figure(per_gib[USUAL_MIB], "s/GiB", "256 MiB")
    report.at_most("Time, moving 2.5 GiB", large, usual)


async def main():
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)  # noqa: ASYNC221
    with tempfile.TemporaryDirectory(prefix="bench-", dir=os.environ["UNPIN_CACHE"]) as scratch:
        bench = Bench(Path(scratch))
        with ssh_server(bench.scratch / "ssh") as ssh, s3_server(bench.scratch / "s3") as s3:
            await speed(bench, ssh, s3.client())
        await scale(bench)


if __name__ == "__main__":
    os.unshare(os.CLONE_NEWNET)
    asyncio.run(main())
