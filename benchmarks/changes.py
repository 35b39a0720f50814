"""What a large actor's second pause costs, and how long it stands still in a drain.

The actor has 1 GiB of random bytes, and checks every page after each pause and each drain.

A pause runs from the patch of spec.state to the condition Paused. Before it, the actor has been resumed and has
rewritten 1% of its pages, chosen at random. The baseline is a bare `criu dump` of a process with as many random bytes,
in an agent's pod and onto the same disk, and the sync of its images.

A drain is one `kubectl drain` of the actor's node, whose link is limited, from its start to its end. Each has a new
actor, so no node has a page of it. The actor writes to random pages all the time. A client in a pod follows the status
and sends a request every 20 ms. The standstill is the longest time between two answers. The link's time is 1 GiB
over the link's rate.
"""

import time

from benchmarks import report
from benchmarks.large import LINK, LINK_BYTES_A_SECOND, ms, remove
from benchmarks.report import Figure
from benchmarks.resume_rig import open_rig
from tests.e2e.harness import kube, templates
from tests.e2e.harness.cluster import WORKERS_AND_GUARDS
from tests.e2e.harness.waiting import eventually

NEEDS_CLUSTER = True

MIB, PAGES = 1024, 1024 * 256
PAUSES, DRAINS = 5, 3
PAGES_A_SECOND = 1000
MEASURED_WITHIN = 6  # seconds, in which an agent finds out that a new actor is large


def pauses(rig, nodes):
    pool = rig.tenant.pool(templates.writer(MIB), nodes=nodes, name="pauses")
    actor, floor, rounds = pool.actor_on(nodes[0], "paused"), rig.floor_on(nodes[0]), []
    for number in range(PAUSES + 1):
        actor.request("POST", "/write", str(PAGES // 100))
        seconds = rig.caller.pause(actor.name)["seconds"]
        rig.settle(actor.name)
        rounds.append({"pause": seconds, "bare": floor.dump(MIB) if number else 0})
        rig.counted(rig.caller.resume_large, actor.name)
    first, *later = rounds
    bare = ms(later, "bare", "a bare dump with sync")
    report.at_most(f"A later pause of {MIB} MiB, with 1% changed", ms(later, "pause"), bare, 1 / 3)
    report.note(f"the first pause took {ms([first], 'pause')}")
    remove(rig, pool, actor.name)
    pool.delete()


def drain(rig, pool, node, name):
    actor = pool.actor_on(node, name)
    rig.cluster.limit_link(node, LINK)
    rig.cluster.undo.callback(rig.cluster.uncordon, node)
    rig.caller.begin_to_poll(name)
    time.sleep(MEASURED_WITHIN)
    began = time.perf_counter()
    kube.kubectl("drain", node, "--ignore-daemonsets", WORKERS_AND_GUARDS, "--timeout=120s")
    seconds = time.perf_counter() - began
    moved = actor.wait_until(
        "its last page", lambda it: it.holds("Ready") and not it.status["run"].get("loading")
    )
    standstill = rig.caller.longest_standstill()
    assert moved.status["node"] != node and not moved.holds("RolledBack")
    assert actor.request("GET", "/ballast") == "intact"
    rig.cluster.undo.close()
    remove(rig, pool, name)
    return {"drain": seconds, "standstill": standstill, "link": (MIB << 20) / LINK_BYTES_A_SECOND}


def drains(rig, nodes):
    pool = rig.tenant.pool(templates.writer(MIB, PAGES_A_SECOND), nodes=nodes, name="drains")
    rounds = []
    for number in range(DRAINS):
        eventually(
            "a worker", pool.workers, lambda pods: nodes[0] in {pod["spec"].get("nodeName") for pod in pods}
        )
        rounds.append(drain(rig, pool, nodes[0], f"drained-{number}"))
        pool.scale(0)  # so that its workers are spread again
        pool.wait_for_free_slots(0)
        eventually(
            "the workers to go",
            lambda: rig.tenant.list("pods", "unpin.dev/role=worker"),
            lambda pods: not pods,
        )
        pool.scale(2)
        pool.wait_for_free_slots(2)
    link = ms(rounds, "link", "the link's time")
    report.at_most(
        f"Longest standstill in a drain of {MIB} MiB at 1 Gbit/s", ms(rounds, "standstill"), link, 0.2
    )
    report.at_most("That drain as a whole", ms(rounds, "drain"), link, 1.3, 3000)


def main():
    with open_rig() as rig:
        nodes = rig.cluster.nodes[:2]
        rig.cluster.replace_pods(rig.cluster.agents())
        rig.cluster.wait_until_whole()
        pauses(rig, nodes)
        drains(rig, nodes)
        peak = max(rig.floor_on(node).peak_of_agent() for node in nodes)
        report.under("The agent's memory for all of these", Figure(peak / 2**20, "MiB"), 300)


if __name__ == "__main__":
    main()
