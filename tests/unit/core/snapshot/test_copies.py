"""Where a snapshot's copies go, and what the agents' reports make of their records."""

from tests.unit.core.deciding import for_snapshot
from tests.unit.core.news import (
    FIRST,
    MIB,
    SECOND,
    SPOT_NOTICE,
    actor,
    copy,
    dead,
    gone,
    guard,
    host,
    no_copy,
    node,
    pool,
    record,
    report,
    silent,
    snapshot,
    worker,
)
from tests.unit.core.plans import actions, table
from unpin.core.cluster.objects import Kind
from unpin.core.plan import SendCommand

CONTROL_PLANE = node("b", taint="node-role.kubernetes.io/control-plane")
ONE_COPY = pool(durability={"copies": 1})
FULL = report("b", disk_full=True, room_bytes=500 * MIB)


def fetches(plan):
    return {
        sent.node: sent.command.priority.name
        for sent in actions(plan, SendCommand)
        if sent.command.kind == "FetchCopy"
    }


@table(
    "news, expected",
    {
        "a second copy is made in the background": ([snapshot()], {"b": "BACKGROUND"}),
        "two are enough": ([host("c"), snapshot(on="ab")], {}),
        "the pool may ask for another number": ([ONE_COPY, snapshot()], {}),
        "and the Snapshot itself for yet another": (
            [ONE_COPY, host("c"), snapshot(spec={"copies": 3})],
            {"b": "BACKGROUND", "c": "BACKGROUND"},
        ),
        "a node with a worker of the pool is preferred": (
            [host("c"), worker("w2", "c"), snapshot()],
            {"c": "BACKGROUND"},
        ),
        "whichever it is": ([host("c"), worker("w2", "b"), snapshot()], {"b": "BACKGROUND"}),
        "but not if no guard can run on it": (
            [host("c"), worker("w2", "b"), guard("b", "Failed"), snapshot()],
            {"c": "BACKGROUND"},
        ),
        "placeOn adds a node": (
            [host("c"), snapshot(on="ab", spec={"place_on": ["c"]})],
            {"c": "BACKGROUND"},
        ),
        "a leaving node takes none": ([node("b", cordoned=True), snapshot(spec={"place_on": ["b"]})], {}),
        "nor does a silent one": ([silent("b"), snapshot()], {}),
        "nor one past its watermark": ([FULL, snapshot()], {}),
        "even for a drain": ([FULL, snapshot(), node("a", cordoned=True)], {}),
        "unless the only copy's node is terminating": (
            [FULL, snapshot(), node("a", taint=SPOT_NOTICE)],
            {"b": "DRAIN"},
        ),
        "the control plane takes none": ([CONTROL_PLANE, snapshot()], {}),
        "unless it has a worker of the pool": (
            [CONTROL_PLANE, worker("w2", "b"), snapshot()],
            {"b": "BACKGROUND"},
        ),
        "or is named in placeOn": ([CONTROL_PLANE, snapshot(spec={"place_on": ["b"]})], {"b": "BACKGROUND"}),
        "only the copy that frees a leaving node is urgent": (
            [host("c"), worker("w2", "c"), snapshot(), node("a", cordoned=True)],
            {"c": "DRAIN", "b": "BACKGROUND"},
        ),
        "a reserved slot gets a copy first of all": (
            [ONE_COPY, snapshot(on="b"), actor("Fetching", snapshot=FIRST)],
            {"a": "RESUME"},
        ),
        "a copy follows the pool's workers": ([ONE_COPY, snapshot(on="b")], {"a": "BACKGROUND"}),
        "and stays if the pool has none": ([ONE_COPY, gone(Kind.POD, "w1"), snapshot(on="b")], {}),
        "a damaged copy is fetched again": ([snapshot(on="ab"), copy("b", "Damaged")], {"b": "BACKGROUND"}),
        "a superseded snapshot gets no further copy": (
            [snapshot(), snapshot(number=2, protected="Copying"), actor("Paused", snapshot=SECOND)],
            {},
        ),
    },
)
def test_where_copies_go(news, expected):
    assert fetches(for_snapshot(news).plan) == expected


@table(
    "news, copies, ready",
    {
        "a verified copy": ([], {"a": "Verified"}, "Verified"),
        "an agent that restarts disturbs nothing": (silent("a", 14), {"a": "Verified"}, "Verified"),
        "a silent agent's copy cannot be reached": (
            silent("a", 15),
            {"a": "Unreachable"},
            "SnapshotUnavailable",
        ),
        "a gone node's copy is lost": (dead("a"), {}, "SnapshotLost"),
        "even if it was first reported after its Node was deleted": (
            [snapshot(on="", records=[record("z", "Unreachable").but(node_uid="")])],
            {"a": "Verified"},
            "Verified",
        ),
        "so is one that the agent no longer has": (no_copy("a"), {}, "SnapshotLost"),
        "a cached copy counts for nothing": (copy("a", "Cached"), {}, "SnapshotLost"),
        "a damaged copy does not count": (copy("a", "Damaged"), {"a": "Damaged"}, "SnapshotDamaged"),
        "nor does one with another digest": (copy("a", digest="other"), {"a": "Damaged"}, "SnapshotDamaged"),
        "a disk that returns brings its copy back": (
            snapshot(on="", ready="SnapshotLost"),
            {"a": "Verified"},
            "Verified",
        ),
    },
)
def test_the_agent_is_the_truth_about_a_copy(news, copies, ready):
    status = for_snapshot(ONE_COPY, snapshot(), silent("b"), news).status
    assert ({each.node: each.state for each in status.copies}, status.reason("Ready")) == (copies, ready)


@table(
    "news, reason",
    {
        "it has all its copies": ([snapshot(on="ab")], "Protected"),
        "one on a leaving node does not count": (
            [snapshot(on="ab"), node("b", cordoned=True)],
            "NotEnoughNodes",
        ),
        "one is on its way": ([snapshot()], "Copying"),
        "a node of placeOn lacks its copy": (
            [host("c"), snapshot(on="ab", spec={"place_on": ["c"]})],
            "Copying",
        ),
        "one has failed": (
            [snapshot(records=[record("b", "Transferring")]), copy("b", "Failed", message="ouch")],
            "CopyFailed",
        ),
    },
)
def test_protected(news, reason):
    status = for_snapshot(news).status
    assert (status.reason("Protected"), status.holds("Protected")) == (reason, reason == "Protected")


def test_nothing_is_written_at_rest():
    status = for_snapshot(snapshot(on="ab")).status
    assert for_snapshot(snapshot(on="ab", **dict(status))).plan.actions == []
