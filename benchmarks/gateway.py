"""What the gateway adds, on the test cluster. One pod makes every request and takes every time.

A wake is timed from a request to the Service, for a paused actor in state Auto, to its answer. The baseline is
a plain resume, as in resume.py. The two take turns in one worker, with the same program and a local snapshot.

The proxy's cost is measured on a running aiohttp server, with connections kept alive by the caller, through the
Service and straight to status.address. For the rate, the two ways take turns.

The WebSockets all go through one replica to one actor, and each echoes a message once all are open. The replica's
resident memory must stay within what its pod requests. The baseline is the actor's, an aiohttp server that holds
the other ends.
"""

from contextlib import ExitStack
from pathlib import Path
from statistics import median, quantiles

from benchmarks import report
from benchmarks.report import Figure
from benchmarks.resume import POD, ms
from benchmarks.resume_rig import Remote, note_medians, open_rig
from tests.e2e.harness import templates
from tests.e2e.harness.kube import SYSTEM
from unpin.api.names import DEFAULT_IMAGE
from unpin.api.quantity import parse_bytes

NEEDS_CLUSTER = True

ROUNDS = 15
REQUESTS = 1000
CLIENTS = 16
RATE_ROUNDS = 5
A_THIRD = 0.334
SOCKETS = 5000


def wakes(rig):
    tenant, caller = rig.tenant, rig.caller
    tenant.pool(POD, workers=1, nodes=rig.cluster.nodes[:1], idleTimeout="300ms")
    tenant.actor("plain", pool="pool", state="Paused")
    tenant.actor("auto", pool="pool", state="Auto")
    caller.until("plain", "Paused")
    resumed, woken = [], []
    for _ in range(ROUNDS + 1):
        resumed.append(rig.timed(caller.resume, "plain"))
        caller.pause("plain")
        rig.settle("plain")
        woken.append(rig.timed(caller.wake, "auto"))
        caller.until("auto", "Paused")
        rig.settle("auto")
    del resumed[0], woken[0]  # those were starts
    wake, resume = (median(each["seconds"] for each in rounds) for rounds in (woken, resumed))
    report.at_most(f"Wake a paused actor, p50 of {ROUNDS}", ms(wake), ms(resume, "a plain resume"), 1.2)
    note_medians("a wake", [each["stages"] for each in woken])
    note_medians("a resume", [each["stages"] for each in resumed])


def proxy(rig):
    talker = templates.pod(DEFAULT_IMAGE, "python", "-c", templates.program("talker.py"))
    rig.tenant.pool(talker, workers=1, nodes=rig.cluster.nodes[:1], name="talkers")
    rig.tenant.actor("awake", pool="talkers", state="Auto")
    rig.caller.wake("awake")
    proxied, direct = (rig.caller.requests("awake", way, 1, REQUESTS)[0] for way in (True, False))
    print(f"A request to a running actor, p50 of {REQUESTS} (no target)")
    print(f"  ours      {ms(median(proxied))}\n  baseline  {ms(median(direct), 'direct')}")
    report.note(
        "p99: {}, and {} direct".format(*(ms(quantiles(each, n=100)[-1]) for each in (proxied, direct)))
    )
    rounds = [
        [rig.caller.requests("awake", way, CLIENTS, REQUESTS // 2)[1] for way in (True, False)]
        for _ in range(RATE_ROUNDS)
    ]
    proxied, direct = map(median, zip(*rounds, strict=True))
    work = f"Requests from {CLIENTS} clients at once, p50 of {RATE_ROUNDS} rounds"
    report.at_least(work, Figure(proxied, "/s"), Figure(direct, "/s", "direct"), A_THIRD)


def sockets(rig):
    program = Path(__file__).with_name("gateway_sockets.py")
    pod = templates.pod(DEFAULT_IMAGE, "python", "-c", program.read_text(), "actor")
    rig.tenant.pool(pod, workers=1, nodes=rig.cluster.nodes[:1], name="echoes")
    rig.tenant.actor("echo", pool="echoes", state="Auto")
    replica = next(
        each for each in rig.cluster.api.list("pods", SYSTEM, "unpin.dev/role=gateway") if each.holds("Ready")
    )
    address, host = replica.status["podIP"], f"echo.{rig.tenant.name}"
    url = f"http://[{address}]" if ":" in address else f"http://{address}"

    with ExitStack() as stack:
        caller = Remote(stack, rig.tenant.name, "caller", program.name)

        def resident():
            actor = int(caller.get(f"{url}:8000/resident", host))
            lines = caller.get(f"{url}:8080/metrics", host).splitlines()
            ours = next(
                float(line.split()[1]) for line in lines if line.startswith("process_resident_memory")
            )
            return ours / 2**20, actor / 2**20

        before = resident()
        caller.open(f"{url}:8000", host, SOCKETS)
        echoed, after = caller.talk(), resident()

    allowed = parse_bytes(replica["spec"]["containers"][0]["resources"]["requests"]["memory"]) / 2**20
    report.row(
        f"{SOCKETS:,} open WebSockets in one replica",
        f"{Figure(after[0], 'MiB')}, and {echoed:,} answer",
        Figure(after[1], "MiB", "the actor that holds their other ends"),
        f"all answer, within the pod's request of {Figure(allowed, 'MiB')}",
        echoed == SOCKETS and after[0] <= allowed,
    )
    each = (Figure((full - empty) * 1024 / SOCKETS, "KiB") for empty, full in zip(before, after, strict=True))
    report.note("for each socket: {}, and {} in the actor".format(*each))


def main():
    with open_rig() as rig:
        wakes(rig)
        proxy(rig)
        sockets(rig)


if __name__ == "__main__":
    main()
