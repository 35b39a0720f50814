"""Whose decisions a piece of news calls for. Waking too few leaves work undone, and too many costs time."""

from tests.unit.core.news import (
    ARM,
    BASE,
    CAP,
    FIRST,
    Cluster,
    actor,
    agent,
    copy,
    drain_state,
    gateway,
    gone,
    guard,
    host,
    job,
    leftover,
    node,
    origin,
    pool,
    process,
    queued,
    report,
    silent,
    snapshot,
    worker,
)
from tests.unit.core.plans import table
from unpin.core.cluster.chores import ChoreKind
from unpin.core.cluster.objects import Kind

# Alice runs on node a, and her snapshot is there. Bob is paused, with his snapshot on nodes b and c.
BOBS = "bob-bob-1"
ALICE = [actor("Running", snapshot=FIRST), process(), snapshot(protected="Protected")]
BOB = [actor("Paused", "Paused", "bob", snapshot=BOBS), snapshot("bc", actor="bob", protected="Protected")]
QUEUE = [queued("carol", 9), queued("dave", 5)]
CHORES = {ChoreKind.SCAN_STORE: "scan", ChoreKind.CLEAR_CACHE: "clear", ChoreKind.COLLECT_LEFTOVER: "collect"}


def woken(before, news):
    cluster = Cluster(BASE, host("c"), ALICE, BOB, before)
    cluster.woken.clear()
    return {f"{CHORES.get(each.kind, '')} {each.name}".strip() for each in cluster.hear(news).woken}


@table(
    "before, news, expected",
    {
        "a report that changes nothing wakes no one": ([], process(), set()),
        "a run wakes its actor and its node": ([], process("Paused"), {"alice", "a"}),
        "a copy wakes its Snapshot, who uses that, and its node": (
            [],
            copy("b", "Damaged", "bob-1"),
            {BOBS, "bob", "b"},
        ),
        "the progress of a transfer spares the node": ([], copy("b", "Transferring"), {FIRST, "alice"}),
        "a copy without a Snapshot wakes its actor": ([], copy("a", id="alice-2"), {"alice", "a"}),
        "a job wakes its Snapshot": ([], job("a", "Upload", "Done"), {FIRST}),
        "a leftover's copy wakes its collection": (
            leftover("erin-1"),
            copy("a", id="erin-1"),
            {"collect erin-1", "erin", "a"},
        ),
        "a change of room wakes no Snapshot": ([], report("a", room_bytes=CAP), {"a", "alice", "pool"}),
        "a held request wakes its actor": (gateway(), gateway(bob={"held": 1}), {"bob"}),
        "a second one does not": (gateway(bob={"held": 1}), gateway(bob={"held": 2}), set()),
    },
)
def test_reports(before, news, expected):
    assert woken(before, news) == expected


@table(
    "before, news, expected",
    {
        "a heartbeat wakes no one": ([], node("a"), set()),
        "a cordon wakes what is on the node, and its pools": (
            [],
            node("a", cordoned=True),
            {"a", "alice", FIRST, "pool"},
        ),
        "so does an evicted guard": ([], guard("a", evicted=True), {"a", "alice", FIRST, "pool"}),
        "a node that is draining hears of the others": (
            drain_state("a", "Draining"),
            node("c", cordoned=True),
            {"c", BOBS, "a"},
        ),
        "a lost agent wakes the users of its copies too": ([], silent("c"), {"c", BOBS, "bob"}),
        "one that returns has its store scanned": (
            silent("c"),
            report("c"),
            {"a", "b", "c", BOBS, "bob", "scan c"},
        ),
        "a new node wakes the snapshots that lack a copy": (
            snapshot(protected="NotEnoughNodes"),
            [node("d"), agent("d")],
            {"d", "scan d", FIRST},
        ),
        "a new kind of processor wakes those who need it": (
            snapshot("bc", actor="bob", protected="Protected", origin=origin("bob", machine=ARM)),
            report("a", machine=ARM),
            {"a", "alice", FIRST, "pool", "bob"},
        ),
    },
)
def test_nodes(before, news, expected):
    assert woken(before, news) == expected


@table(
    "before, news, expected",
    {
        "a worker wakes its actors, its pool and its node": ([], worker("w1"), {"alice", "pool", "a"}),
        "a free slot wakes only the first in the queue": (QUEUE, worker("w2"), {"carol", "pool", "a"}),
        "a pool's first worker on a node wakes its snapshots that are elsewhere": (
            [],
            worker("w2", "b"),
            {"pool", "b", BOBS},
        ),
        "an actor wakes its Snapshots, its pool and its node": (
            [],
            actor("Pausing", snapshot=FIRST),
            {"alice", FIRST, "pool", "a"},
        ),
        "a deleted actor has its cache cleared": (
            copy("a", "Cached", "bob-0"),
            gone(Kind.ACTOR, "bob"),
            {"bob", BOBS, "pool", "clear bob"},
        ),
        "a Snapshot wakes its users and its nodes": ([], BOB[1], {BOBS, "bob", "b", "c"}),
        "a full namespace wakes the actors that wait": (
            QUEUE,
            snapshot(size_bytes=CAP),
            {FIRST, "alice", "a", "carol", "dave"},
        ),
        "scaling a pool wakes none of its actors": ([], pool(replicas=5), {"pool"}),
        "its durability wakes its snapshots and its running actors": (
            [],
            pool(durability={"copies": 3}),
            {"pool", "alice", FIRST, BOBS},
        ),
        "its idle timeout wakes running actors in state Auto": (
            actor("Running", "Auto"),
            pool(idle_timeout="1s"),
            {"pool", "alice"},
        ),
        "its deletion wakes all its actors and snapshots": (
            [],
            gone(Kind.POOL, "pool"),
            {"pool", "alice", "bob", FIRST, BOBS},
        ),
    },
)
def test_objects(before, news, expected):
    assert woken(before, news) == expected
