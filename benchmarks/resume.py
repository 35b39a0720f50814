"""A resume on the test cluster, from the patch of spec.state to the actor's first answer.

The actor is a Python server with 16 MiB of random bytes. A pod patches it, waits for Ready on an open watch,
and calls status.address; see resume_caller.py. Before each resume, the floor is measured with the same snapshot
and worker: a bare `criu restore` (see floor.py), plus three patches of another PausedActor. Percentiles are
compared with the same percentile of the floor. A new pod has the pool's template and its image on the node.

For the other node, a second actor takes the slot that the first was paused in. For a drain, each round has a
new actor, so the target holds no earlier snapshot, and the resume follows at once on the drain annotation.

Writes are counted by the API server's own metrics: every attempt to change one of unpin's kinds or a pod, but
for the kubelets' status updates and the caller's patches. A cycle includes the removal of the old snapshot.
"""

import time
from collections import Counter
from statistics import median, quantiles

from benchmarks import report
from benchmarks.report import Figure
from benchmarks.resume_rig import SETTLE_SECONDS, note_medians, open_rig
from tests.e2e.harness import templates
from tests.e2e.harness.resources import Actor

NEEDS_CLUSTER = True

ROUNDS = 20
DRAINS = 3
CYCLES = 3
NEW_PODS = 3
LINKS = {"an unlimited link": None, "1 Gbit/s": "1gbit"}
POD = templates.counter(BALLAST_MIB=16)


def ms(seconds, label=""):
    return Figure(seconds * 1000, "ms", label)


def p95(samples):
    return quantiles(samples, n=20, method="inclusive")[-1]


class Bench:
    def __init__(self, rig):
        self.rig, self.tenant, self.caller = rig, rig.tenant, rig.caller
        self.nodes = rig.cluster.nodes[:2]
        self.floors = {node: rig.floor_on(node) for node in self.nodes}
        self.tenant.actor("bystander", pool="none", state="Paused")

    def pool(self, name, copies):
        return self.when_free(self.tenant.pool(POD, workers=2, nodes=self.nodes, copies=copies, name=name))

    def when_free(self, pool):
        pool.wait_for_free_slots(2)
        self.workers = {worker["spec"]["nodeName"]: worker for worker in pool.workers()}
        return pool

    def start(self, name, pool):
        """Returns its node."""
        self.tenant.actor(name, pool=pool.name, state="Paused")
        self.caller.until(name, "Paused")
        return self.resume(name)["node"]

    def resume(self, name):
        return self.rig.counted(self.caller.resume, name)

    def pause(self, name):
        self.caller.pause(name)
        return self.rig.settle(name)

    def other(self, node):
        return next(each for each in self.nodes if each != node)

    def floor(self, node, snapshot):
        [path] = (copy["path"] for copy in snapshot.status["copies"] if copy["node"] == node)
        writes = self.caller.three_writes("bystander")
        steps = self.floors[node].restore(
            self.workers[node].status["containerStatuses"][0]["containerID"], path
        )
        time.sleep(SETTLE_SECONDS)
        return {"floor": steps["criu"] + writes, "writes": writes, "criu": steps.pop("criu"), "engine": steps}

    def round(self, name, node, snapshot):
        result = self.floor(node, snapshot) | self.rig.timed(self.caller.resume, name)
        assert result["node"] == node, f"{name} resumed on {result['node']}, not on {node}"
        return result

    def new_pod(self, number):
        spec = POD | {"affinity": self.workers[self.nodes[0]]["spec"]["affinity"]}
        return self.caller.new_pod(f"new-{number}", spec | {"terminationGracePeriodSeconds": 0})

    def writes(self):
        counts = Counter()
        for labels, count in self.rig.samples("/metrics", "apiserver_request_total"):
            what = "/".join(filter(None, (labels["resource"], labels["subresource"])))
            ours = labels["group"] == "unpin.dev" or what == "pods"
            if ours and labels["verb"] not in ("GET", "LIST", "WATCH"):
                counts[f"{labels['verb']} {what}" + " (refused)" * (labels["code"] >= "300")] += count
        return counts

    def count_writes(self):
        before = self.writes()
        for _ in range(CYCLES):
            self.pause("alice")
            self.resume("alice")
            time.sleep(SETTLE_SECONDS * 2)
        return self.writes() - before - Counter({"PATCH pausedactors": 2 * CYCLES})

    def moves(self, pool, first):
        """Of two free workers that hold a copy, an actor always gets the one on `first`."""
        self.start("bob", pool)
        self.pause("bob")
        for _ in range(ROUNDS // 2):
            snapshot = self.pause("alice")
            self.resume("bob")
            yield self.round("alice", self.other(first), snapshot)
            self.pause("bob")
            yield self.round("alice", first, self.pause("alice"))

    def drain(self, pool, name, rate):
        node = self.start(name, pool)
        snapshot, worker = self.pause(name), self.workers[node].name
        result = self.floor(node, snapshot)
        if rate:
            self.rig.cluster.limit_link(node, rate)
        source = self.rig.cluster.agents(node)[0].status["podIP"]
        copy = self.tenant.name, snapshot.status["id"], snapshot.status["digest"]
        result["transfer"] = self.floors[self.other(node)].fetch(*copy, source)
        time.sleep(SETTLE_SECONDS)
        result |= self.rig.timed(self.caller.resume, name, worker)
        assert result["node"] != node, f"{name} resumed in the drained worker"
        self.rig.cluster.undo.close()
        Actor(self.tenant, name).delete()
        self.tenant.kubectl("annotate", "pod", worker, "unpin.dev/drain-")
        self.when_free(pool)
        return result


def note_details(rounds):
    note_medians("stages", [each["stages"] for each in rounds])
    note_medians("floor", [{name: each[name] for name in ("criu", "writes")} for each in rounds])


def show_resumes(work, rounds, new_pod):
    ours, floor = ([each[name] for each in rounds] for name in ("seconds", "floor"))
    report.at_most(f"{work}, p50 of {len(rounds)}", ms(median(ours)), ms(median(floor), "floor"), 1.5)
    note_details(rounds)
    note_medians("the engine around CRIU", [each["engine"] for each in rounds])
    report.at_most("The same, p95", ms(p95(ours)), ms(p95(floor), "floor"), 2)
    report.faster("The same, p50 beside a new pod", ms(median(ours)), ms(new_pod, "a new pod"), 5)


def show_writes(writes):
    each = writes.total() / CYCLES
    report.row(
        "Writes for a pause and a resume, with two copies", f"{each:.1f}", "none", "at most 14", each <= 14
    )
    report.note(", ".join(f"{what} {count / CYCLES:.1f}" for what, count in writes.most_common()))


def show_drains(link, rounds):
    ours, floor, transfer = (
        median(each[name] for each in rounds) for name in ("seconds", "floor", "transfer")
    )
    refused = sum("NoCapacity" in each["reasons"] for each in rounds)
    bound = floor + 1.3 * transfer
    report.row(
        f"Resume straight after its worker is drained, one copy, {link}, p50 of {len(rounds)}",
        f"{ms(ours)}, NoCapacity {refused} times",
        f"{ms(floor, 'floor')}, {ms(transfer, 'bare transfer')}",
        f"at most the floor plus 1.3x the transfer = {ms(bound)}, and never NoCapacity",
        ours <= bound and not refused,
    )
    note_details(rounds)


def main():
    with open_rig() as rig:
        bench = Bench(rig)
        pool = bench.pool("twice", copies=2)
        new_pod = median(map(bench.new_pod, range(NEW_PODS)))
        node = bench.start("alice", pool)
        bench.round("alice", node, bench.pause("alice"))  # warms up
        rounds = [bench.round("alice", node, bench.pause("alice")) for _ in range(ROUNDS)]
        show_resumes("Resume on the same node", rounds, new_pod)
        show_writes(bench.count_writes())
        show_resumes("Resume on another node that holds a copy", list(bench.moves(pool, node)), new_pod)
        pool = bench.pool("once", copies=1)
        for index, (link, rate) in enumerate(LINKS.items()):
            show_drains(link, [bench.drain(pool, f"drained-{index}-{n}", rate) for n in range(DRAINS)])


if __name__ == "__main__":
    main()
