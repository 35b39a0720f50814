"""Resumes of large actors on the test cluster, which run before their memory is in.

The actor is the one of `resume`, with more random bytes. A time runs from the patch of spec.state to the first
answer, or to the status that says that the last page is in. After each resume, the actor checks all of its bytes.

With a copy on the node, the snapshot is in the page cache. The eager restore is the engine's, of the same snapshot
in the same worker, and does not include the check of its pages; see floor.py. With no copy, each round has a new
actor, so that the target has no earlier snapshot, and the source's link is limited. The link's time is the
snapshot's size over its rate. An agent's memory is its peak resident size since a restart.
"""

from statistics import median

from benchmarks import report
from benchmarks.report import Figure
from benchmarks.resume_rig import note_medians, open_rig
from tests.e2e.harness import templates
from tests.e2e.harness.resources import Actor

NEEDS_CLUSTER = True

ROUNDS = {16: 7, 1024: 3, 4096: 2}  # by MiB
MOVES = {1024: 2, 4096: 1}
LINK, LINK_BYTES_A_SECOND = "1gbit", 125e6


def ms(rounds, name, label=""):
    return Figure(median(each[name] for each in rounds) * 1000, "ms", label)


def on_the_node(rig, pool, mib):
    """Returns the rounds."""
    name, node = f"near-{mib}", rig.cluster.nodes[0]
    pool.actor_on(node, name)
    [worker] = (each for each in pool.workers() if each["spec"]["nodeName"] == node)
    floor, rounds = rig.floor_on(node), []
    for _ in range(ROUNDS[mib]):
        rig.caller.pause(name)
        [copy] = rig.settle(name).status["copies"]
        eager = sum(
            floor.restore(worker.status["containerStatuses"][0]["containerID"], copy["path"]).values()
        )
        rounds.append(rig.timed(rig.caller.resume_large, name) | {"eager": eager})
        assert rounds[-1]["node"] == node
    remove(rig, pool, name)
    return rounds


def from_a_peer(rig, pool, name):
    node = rig.cluster.nodes[0]
    pool.actor_on(node, name)
    rig.caller.pause(name)
    size = rig.settle(name).status["sizeBytes"]
    pool.actor_on(node, "in-its-slot")
    rig.cluster.limit_link(node, LINK)
    result = rig.timed(rig.caller.resume_large, name)
    assert result["node"] != node
    rig.cluster.undo.close()
    remove(rig, pool, name, "in-its-slot")
    return result | {"link": size / LINK_BYTES_A_SECOND}


def remove(rig, pool, *names):
    for name in names:
        Actor(rig.tenant, name).delete()
        Actor(rig.tenant, name).wait_until_gone()
    pool.wait_for_free_slots(2)


def main():
    with open_rig() as rig:
        nodes = rig.cluster.nodes[:2]
        rig.cluster.replace_pods(rig.cluster.agents())
        rig.cluster.wait_until_whole()
        for mib in ROUNDS:
            pool = rig.tenant.pool(templates.counter(BALLAST_MIB=mib), nodes=nodes, name=f"pool-{mib}")
            rounds = on_the_node(rig, pool, mib)
            if mib not in MOVES:
                small = ms(rounds, "seconds", f"{mib} MiB")
                continue
            report.at_most(
                f"First answer, {mib} MiB, with a copy on the node", ms(rounds, "seconds"), small, 2
            )
            note_medians("stages", [each["stages"] for each in rounds])
            report.at_most(
                "Its last page", ms(rounds, "loaded"), ms(rounds, "eager", "an eager restore"), 1.5
            )
            rounds = [from_a_peer(rig, pool, f"far-{mib}-{number}") for number in range(MOVES[mib])]
            link = ms(rounds, "link", "the link's time")
            report.at_most(
                f"First answer, {mib} MiB, with no copy, at 1 Gbit/s", ms(rounds, "seconds"), link, 0.1
            )
            note_medians("stages", [each["stages"] for each in rounds])
            report.at_most("Its last page", ms(rounds, "loaded"), link, 1.2)
        peak = max(rig.floor_on(node).peak_of_agent() for node in nodes)
        report.under("The agent's memory for all of these", Figure(peak / 2**20, "MiB"), 300)


if __name__ == "__main__":
    main()
