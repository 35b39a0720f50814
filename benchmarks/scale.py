"""The operator with 100, 1,000 and 10,000 paused actors, each with a Snapshot that has two copies.

etcd, the API server and the operator are real, and share this machine. The agents are stand-ins: they speak the
real protocol over mutual TLS and do no work. So are the ten Nodes and their kubelets. etcd does not sync to disk.
The operator starts and pauses the first 100 actors. The rest are copies of those, written straight to etcd.

Start-up    From starting the process until it has looked at every object and is idle.
At rest     Writes that the API server counts from that start until two minutes after, Leases aside.
            That spans a round of upkeep, and the lists that follow a start.
Resume      From the spec patch until a watch shows Ready, one at a time, of actors chosen at random.
Memory      The leader's peak resident size after start-up, the resumes and a drain; a standby's after taking over.
Drain       The operator's CPU from a cordon and the eviction of the guard until every copy has left the node.
            Nodes hold unequal shares, so linear is taken as the ratio of the copies that had to move.
Failover    SIGKILL to the leader while a standby waits, and a resume asked for straight after.
Sustained   Ten bursts of 100 resumes, 32 at a time, with --write-rate lifted. The pauses between are not timed. The
            baseline is the rate of bare status writes, 32 at a time with no operator running, divided by the
            writes that the operator makes for a resume, Events aside.
"""

import asyncio
import random
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import click

from benchmarks import report
from benchmarks.report import Figure
from benchmarks.scale_population import actor_name
from benchmarks.scale_rig import NAMESPACE, SLOTS, rig_in, until
from unpin.api import names
from unpin.controller import standby_watch

REST_SECONDS = 130
RESUME_ROUNDS = 2
BURSTS = 10
AT_ONCE = 32
BARE_WRITES = 1500


@dataclass
class Measured:
    actors: int
    start_seconds: float = 0
    start_cpu: float = 0
    writes_at_rest: int = 0
    resumes: tuple[float, ...] = ()
    drained_copies: int = 0
    drain_cpu: float = 0
    drain_seconds: float = 0
    peak_mib: float = 0

    def resume_ms(self, percentile):
        return 1000 * statistics.quantiles(self.resumes, n=100)[percentile - 1]


def some_actors(rig, count=SLOTS):
    return [actor_name(number) for number in random.sample(range(rig.population.size), count)]


async def at_once(work, items):
    left = iter(items)

    async def one_by_one():
        for item in left:
            await work(item)

    began = time.monotonic()
    await asyncio.gather(*(one_by_one() for _ in range(AT_ONCE)))
    return time.monotonic() - began


async def start_up(rig, measured, rest_seconds):
    await rig.grow_to(measured.actors)
    before, began = await rig.writes(), time.monotonic()
    operator = rig.start_operator()
    await until(lambda: operator.has_logged("reconciling"))
    measured.start_seconds = await operator.idle() - began
    measured.start_cpu = operator.cpu_seconds()
    await asyncio.sleep(rest_seconds)
    measured.writes_at_rest = (await rig.writes() - before).total()
    return operator


async def resume_singly(rig, operator, measured):
    for _ in range(RESUME_ROUNDS):
        actors = some_actors(rig)
        measured.resumes += tuple([await rig.resume(name) for name in actors])
        await rig.pause(actors)
        await operator.idle()


async def drain(rig, operator, measured, node):
    held = rig.agents[node].held
    measured.drained_copies = len(held)
    cpu, began = operator.cpu_seconds(), time.monotonic()
    await rig.kube.patch("Node", "", node, {"spec": {"unschedulable": True}})
    await rig.kube.delete("Pod", names.SYSTEM_NAMESPACE, rig.nodes.guards[node])
    await until(lambda: node not in rig.nodes.guards and not held)
    measured.drain_seconds = await operator.idle() - began
    measured.drain_cpu = operator.cpu_seconds() - cpu
    await rig.kube.patch("Node", "", node, {"spec": {"unschedulable": False}})
    await until(lambda: node in rig.nodes.guards)
    await operator.idle()


async def fail_over(rig, leader):
    standby = rig.start_operator()
    await until(lambda: standby.has_logged("standing by"))
    if rig.population.size >= standby_watch.LARGE:
        await until(
            lambda: all(standby.has_logged(f"following every {k}") for k in ("PausedActor", "Snapshot"))
        )
    await standby.idle()
    [name] = some_actors(rig, 1)
    api_cpu, cpu, began = await rig.api_cpu_seconds(), standby.cpu_seconds(), time.monotonic()
    leader.kill()
    resumed = asyncio.create_task(rig.resume(name))
    await until(lambda: standby.has_logged("leading"))
    lease = time.monotonic() - began
    await resumed
    seconds, cpu = time.monotonic() - began, standby.cpu_seconds() - cpu
    api_cpu = await rig.api_cpu_seconds() - api_cpu
    report.under(
        f"The next resume after the leader is killed, {rig.population.size:,} actors",
        Figure(seconds, "s"),
        20,
    )
    report.note(
        f"{lease:.1f} s for the Lease; CPU of the API server {api_cpu:.1f} s, of the standby {cpu:.1f} s"
    )
    await rig.pause([name])
    await standby.idle()
    report.under("The standby's peak memory, once it leads", Figure(standby.peak_mib(), "MiB"), 400)
    await standby.stop()


async def resume_in_bursts(rig, operator):
    """Resumes a second, and the operator's writes and CPU seconds for each."""
    seconds = writes = cpu = 0
    for _ in range(BURSTS):
        actors, before, cpu_before = some_actors(rig), await rig.writes(), operator.cpu_seconds()
        seconds += await at_once(rig.resume, actors)
        await operator.idle()
        cpu += operator.cpu_seconds() - cpu_before
        made = await rig.writes() - before
        writes += made.total() - made["events"] - len(actors)  # the patches are the user's
        await rig.pause(actors)
        await operator.idle()
    resumes = BURSTS * SLOTS
    return resumes / seconds, writes / resumes, cpu / resumes


async def bare_write_rate(rig):
    actors, _ = await anext(rig.kube.pages("PausedActor"))
    latest = {actor["metadata"]["name"]: actor for actor in actors}

    async def write(name):
        for _ in range(BARE_WRITES // len(latest)):
            body = latest[name]
            metadata = {field: body["metadata"][field] for field in ("name", "uid", "resourceVersion")}
            status = body["status"] | {"runs": body["status"]["runs"] + 1}
            body = {
                "apiVersion": names.API_VERSION,
                "kind": "PausedActor",
                "metadata": metadata,
                "status": status,
            }
            latest[name] = await rig.kube.replace_status("PausedActor", NAMESPACE, name, body)

    return BARE_WRITES // len(latest) * len(latest) / await at_once(write, list(latest))


def report_sizes(few, some, many):
    size, times = f"{many.actors:,} paused actors", many.actors / some.actors
    report.row(f"Writes at rest, {size}", many.writes_at_rest, "none", "0", many.writes_at_rest == 0)
    report.under(f"Operator's peak memory, {size}", Figure(many.peak_mib, "MiB"), 400)
    p95 = [Figure(each.resume_ms(95), "ms", f"{each.actors:,} actors") for each in (many, few)]
    report.at_most(f"Resume p95, {size}, stand-in agents", *p95, times=1.3)
    report.note(f"p50 {many.resume_ms(50):.1f} ms, against {few.resume_ms(50):.1f} ms")

    def linear(work, field, unit, times):
        figures = [Figure(getattr(each, field), unit, f"{each.actors:,} actors") for each in (many, some)]
        report.at_most(work, *figures, times=times)

    linear("Start-up time", "start_seconds", "s", times)
    report.note(f"operator's CPU {many.start_cpu:.1f} s, against {some.start_cpu:.1f} s")
    linear("Peak memory", "peak_mib", "MiB", times)
    report.note(
        f"{1024 * (many.peak_mib - some.peak_mib) / (many.actors - some.actors):.1f} KiB for each actor"
    )
    linear(
        "Operator's CPU for a drain, stand-in agents",
        "drain_cpu",
        "s",
        round(many.drained_copies / some.drained_copies, 1),
    )
    for each in (many, some):
        report.note(f"{each.drained_copies:,} copies left the node in {each.drain_seconds:.1f} s")


async def measure(directory, most):
    few, some, many = sizes = [Measured(size) for size in (SLOTS, max(SLOTS, most // 10), most)]
    async with rig_in(directory) as rig:
        for measured, node in zip(sizes, (None, "node1", "node2"), strict=True):
            operator = await start_up(rig, measured, REST_SECONDS if measured is many else 0)
            if measured is not some:
                await resume_singly(rig, operator, measured)
            if node:
                await drain(rig, operator, measured, node)
            measured.peak_mib = operator.peak_mib()
            if measured is not many:
                await operator.stop()
        report_sizes(few, some, many)

        await fail_over(rig, operator)
        operator = rig.start_operator("--write-rate=1000000")
        await until(lambda: operator.has_logged("reconciling"))
        await operator.idle()
        rate, writes, cpu = await resume_in_bursts(rig, operator)
        await operator.stop()
        bare = await bare_write_rate(rig)
        bound = Figure(bare / writes, "/s", f"{bare:.0f} bare writes a second / {writes:.2f} for a resume")
        report.at_least(
            f"Sustained resumes, {most:,} actors, stand-in agents", Figure(rate, "/s"), bound, 0.5
        )
        report.note(f"operator's CPU {1000 * cpu:.1f} ms for each")


@click.command(help=__doc__.partition("\n")[0])
@click.option("--actors", default=10_000, type=click.IntRange(min=2 * SLOTS), help="The largest size.")
@click.option("--keep", type=click.Path(path_type=Path), help="A new directory in which to leave the logs.")
def main(actors, keep):
    print(
        "The API server and the operator are real. Agents and Nodes are stand-ins that do no work.",
        flush=True,
    )
    random.seed(0)
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(measure(keep or Path(directory), actors))


if __name__ == "__main__":
    main()
