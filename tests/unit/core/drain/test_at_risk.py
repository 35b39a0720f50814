"""When a node is leaving, and what keeps its drain waiting."""

from tests.unit.core.deciding import for_node
from tests.unit.core.news import (
    FIRST,
    MIB,
    POOL,
    SPOT_NOTICE,
    actor,
    ago,
    condition,
    copy,
    gone,
    guard,
    leftover,
    node,
    process,
    record,
    silent,
    snapshot,
    stored,
    worker,
)
from tests.unit.core.plans import events, table
from unpin.core.cluster.objects import Kind
from unpin.core.cluster.view import Remaining

CORDON = node("a", cordoned=True)
LONG_UNRESUMABLE = condition("Resumable", "SnapshotUnavailable").but(last_transition_time=ago(61))
ON_BOTH = snapshot(on="ba")  # b is the keeper


@table(
    "news, state",
    {
        "an ordinary node is not": ([], "Serving"),
        "a cordon": (CORDON, "Draining"),
        "cluster-autoscaler's taint": (node("a", taint="ToBeDeletedByClusterAutoscaler"), "Draining"),
        "Karpenter's taint": (node("a", taint="karpenter.sh/disrupted"), "Draining"),
        "a spot notice": (node("a", taint=SPOT_NOTICE), "Draining"),
        "not any other taint": (node("a", taint="example.com/gpu"), "Serving"),
        "a graceful shutdown": (node("a", shutting_down=True), "Draining"),
        "the deletion of its Node": (node("a", deleted=1), "Draining"),
        "the eviction of its guard": (guard("a", evicted=True), "Draining"),
        "not the deletion of a retired guard": (guard("a", evicted=True, mark="Retired"), "Serving"),
        "not a silent agent": (silent("a"), "Serving"),
    },
)
def test_what_makes_a_node_leave(news, state):
    assert for_node(snapshot(on="a"), news).status.state == state


@table(
    "news, state",
    {
        "an empty worker does not": (worker("w1"), "Drained"),
        "a running actor": ([worker("w1"), actor("Running")], "Draining"),
        "a reserved slot": ([worker("w1"), actor("Fetching")], "Draining"),
        "a process that no status names": (process(), "Draining"),
        "an only copy": (snapshot(on="a"), "Draining"),
        "not a copy that a safe node has too": (ON_BOTH, "Drained"),
        "unless this node is still the keeper": (snapshot(on="ab"), "Draining"),
        "or the other node is leaving": ([ON_BOTH, node("b", cordoned=True)], "Draining"),
        "or its guard does not run": ([ON_BOTH, guard("b", "Starting")], "Draining"),
        "or its agent does not answer": ([ON_BOTH, silent("b", 1)], "Draining"),
        "or its agent finds the copy damaged": ([ON_BOTH, copy("b", "Damaged")], "Draining"),
        "a copy that is being uploaded": (snapshot(object_store=stored("Uploading")), "Draining"),
        "not one that is in the object store": (snapshot(object_store=stored()), "Drained"),
        "not one whose Snapshot is deleted": (snapshot(metadata={"deleted": 1}), "Drained"),
        "unless an actor still needs it": (
            [snapshot(metadata={"deleted": 1}), actor("Paused", snapshot=FIRST)],
            "Draining",
        ),
        "not a copy that is still arriving": (
            snapshot(on="b", records=[record("a", "Transferring")]),
            "Drained",
        ),
        "not a copy that no Snapshot stands for": (copy("a"), "Drained"),
        "unless its actor is making that Snapshot again": (
            [copy("a"), actor("Paused", snapshot=FIRST), leftover()],
            "Draining",
        ),
        "even if nobody saw the Snapshot deleted": ([copy("a"), actor("Paused", snapshot=FIRST)], "Draining"),
        "but not for long, as a tenant could prevent it": (
            [copy("a"), actor("Paused", snapshot=FIRST, conditions=[LONG_UNRESUMABLE])],
            "Drained",
        ),
        "counted from when the Snapshot went, though the actor could not resume before": (
            [
                snapshot(on="a"),
                actor("Paused", snapshot=FIRST, conditions=[LONG_UNRESUMABLE]),
                gone(Kind.SNAPSHOT, FIRST),
            ],
            "Draining",
        ),
    },
)
def test_what_keeps_a_drain_waiting(news, state):
    assert for_node(CORDON, news).status.state == state


def test_what_is_left_is_counted_for_the_pool_and_announced():
    only_copies = [snapshot(actor=name, protected="Copying") for name in ("alice", "bob")]
    plan, notes = for_node(CORDON, worker("w1"), actor("Running"), only_copies)
    assert notes.remaining == {POOL: Remaining(actors=1, snapshots=2, bytes=200 * MIB)}
    assert events(plan) == ["Draining"]


CANNOT_PAUSE = [
    worker("w1"),
    actor("Running", conditions=[condition("Paused", "CheckpointFailed", message="ouch")]),
]


@table(
    "news, obstacle",
    {
        "a drain that is only slow is not": (snapshot(protected="Copying"), ""),
        "no node to copy to": (snapshot(protected="NotEnoughNodes"), f"Snapshot {FIRST}"),
        "a copy that fails": (snapshot(protected="CopyFailed"), f"Snapshot {FIRST}"),
        "a next keeper where no guard can run": (
            [snapshot(on="ab", next_keeper="b"), guard("b", "Failed")],
            f"Snapshot {FIRST}: its copy on node b",
        ),
        "a silent agent": ([snapshot(protected="Copying"), silent("a")], "Its agent does not answer"),
        "an actor that cannot be paused": ([CANNOT_PAUSE, guard("a", evicted=True)], "Actor alice: ouch"),
        "which a cordon alone does not ask for": (CANNOT_PAUSE, ""),
    },
)
def test_a_drain_that_is_held_says_why_and_names_the_way_out(news, obstacle):
    plan, notes = for_node(CORDON, news)
    said = notes.remaining[POOL].obstacle
    assert said.startswith(obstacle)
    assert ("unpin.dev/abandon=true" in said) == ("DrainHeld" in events(plan)) == bool(obstacle)
