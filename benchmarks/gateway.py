"""What the gateway adds, on the test cluster. One pod makes every request and takes every time.

A wake is timed from a request to the Service, for a paused actor in state Auto, to its answer. The baseline is
a plain resume, as in resume.py. The two take turns in one worker, with the same program and a local snapshot.

The proxy's cost is measured on a running aiohttp server, with connections kept alive by the caller, through the
Service and straight to status.address. It has no target.
"""

from statistics import median, quantiles

from benchmarks import report
from benchmarks.report import Figure
from benchmarks.resume import POD, ms
from benchmarks.resume_rig import note_medians, open_rig
from tests.e2e.harness import templates
from unpin.api.names import DEFAULT_IMAGE

NEEDS_CLUSTER = True

ROUNDS = 15
REQUESTS = 1000
CLIENTS = 16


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
    rates = (
        Figure(rig.caller.requests("awake", way, CLIENTS, REQUESTS // 4)[1], "/s") for way in (True, False)
    )
    report.note("{} clients at once: {}, and {} direct".format(CLIENTS, *rates))


def main():
    with open_rig() as rig:
        wakes(rig)
        proxy(rig)


if __name__ == "__main__":
    main()
