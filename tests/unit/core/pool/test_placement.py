"""Which slot an actor gets, whose turn it is, and why it gets none."""

from tests.unit.core.deciding import for_actor
from tests.unit.core.news import (
    ARM,
    FIRST,
    MIB,
    POOL,
    actor,
    copy,
    gone,
    guard,
    host,
    needs,
    node,
    origin,
    pool,
    queued,
    rejected,
    report,
    setback,
    silent,
    snapshot,
    worker,
)
from tests.unit.core.plans import table
from unpin.core.cluster.objects import Kind
from unpin.core.cluster.revisions import worker_class

ON_BOTH = [worker("w1", "a"), worker("w2", "b")]
FRESH, RESUMING = actor("Waiting"), actor("Waiting", snapshot=FIRST)
ELSEWHERE = [host("c"), snapshot(on="c"), RESUMING]  # no worker is on the node of its snapshot
BUSY = actor("Running", name="bob")


@table(
    "news, chosen",
    {
        "of equals, the first by name": ([FRESH], "w1"),
        "the node that has the snapshot": ([snapshot(on="b"), RESUMING], "w2"),
        "which is only a preference": ([snapshot(on="a"), RESUMING, BUSY], "w2"),
        "the node that has most of it": ([ELSEWHERE, copy("b", "Transferring", done_bytes=90 * MIB)], "w2"),
        "the node that has an earlier one in its cache": ([ELSEWHERE, copy("b", "Cached", "alice-0")], "w2"),
        "a node past its watermark comes last": (
            [snapshot(on="a"), RESUMING, report("a", disk_full=True)],
            "w2",
        ),
        "so does the node where the last try failed": (
            [snapshot(on="a"), actor("Waiting", snapshot=FIRST, setback=setback("RestoreFailed"))],
            "w2",
        ),
        "the fullest worker, to leave others idle": (
            [
                pool(actors_per_worker=2),
                worker("w1", slots=2),
                worker("w2", "b", slots=2),
                actor("Running", name="bob", worker="w2"),
                FRESH,
            ],
            "w2",
        ),
        "a new actor gets the current template": (
            [pool("v2", older=["v1"]), worker("w2", "b", image="v2"), FRESH],
            "w2",
        ),
        "a snapshot gets its own revision": (
            [pool("v2", older=["v1"]), worker("w1", image="v2"), snapshot(), RESUMING],
            "w2",
        ),
        "and its own kind of processor": ([snapshot(), RESUMING, report("a", machine=ARM)], "w2"),
    },
)
def test_which_worker_is_chosen(news, chosen):
    plan, status = for_actor(ON_BOTH, news)
    assert status.worker == plan.reservation.worker_uid == chosen


@table(
    "news",
    {
        "it is not ready": worker("w1", state="Starting"),
        "it is terminating": worker("w1", deleted=1),
        "it is being drained": worker("w1", drain="true"),
        "it has no seal": worker("w1", sealed=False),
        "its node is leaving": node("a", cordoned=True),
        "its node has no running guard": guard("a", "Starting", age=1),
        "its agent does not answer": silent("a", 1),
        "its node failed the self-test": report("a", unfit="no CRIU"),
        "its node has under 32 MiB of room": report("a", room_bytes=31 * MIB),
    },
)
def test_a_worker_takes_no_actor_if(news):
    assert for_actor(ON_BOTH, FRESH, news).status.worker == "w2"


@table(
    "holder, room, placed",
    {
        "twice the snapshot's size, rounded up": ("b", 224, True),
        "and no less": ("b", 199, False),
        "half of that where the snapshot is": ("a", 112, True),
        "and no less there": ("a", 99, False),
    },
)
def test_the_room_that_a_resume_needs(holder, room, placed):
    status = for_actor(snapshot(on=holder), RESUMING, report("a", room_bytes=room * MIB)).status
    assert (status.run is not None) == placed


@table(
    "news, placed",
    {
        "the longest wait gets the slot": ([queued("alice", 9), queued("bob", 5)], True),
        "a shorter one does not": ([queued("alice", 5), queued("bob", 9)], False),
        "nor does a newcomer": ([FRESH, queued("bob")], False),
        "unless there is a slot for each": ([FRESH, queued("bob"), worker("w2")], True),
        "a wait in another queue counts": ([FRESH, queued("bob", needs=needs())], False),
        "but not if it cannot use the slot": ([FRESH, queued("bob", needs=needs(machine=ARM))], True),
    },
)
def test_whose_turn_it_is(news, placed):
    assert (for_actor(news).status.run is not None) == placed


def test_a_reserved_slot_is_given_to_no_one_else():
    def reserve_for_bob(cluster):
        cluster.view.ledger.reservations[POOL._replace(kind=Kind.ACTOR, name="bob")] = first.plan.reservation

    first = for_actor(actor("Waiting", name="bob"), name="bob")
    assert for_actor(FRESH, reserve_for_bob).status.reason("Ready") == "NoCapacity"


@table(
    "news, reason, words",
    {
        "there is no pool": ([FRESH, gone(Kind.POOL, "pool")], "PoolNotFound", "Apply it"),
        "every slot is taken": ([FRESH, BUSY], "NoCapacity", "Scale it up"),
        "the autoscaler is at its limit": (
            [FRESH, BUSY, pool(autoscaling={"max_replicas": 1})],
            "NoCapacity",
            "maxReplicas",
        ),
        "the autoscaler will add a worker": (
            [FRESH, BUSY, pool(autoscaling={"max_replicas": 2})],
            "WorkersStarting",
            "to start",
        ),
        "the pool is short of a worker": ([FRESH, BUSY, pool(replicas=2)], "WorkersStarting", "to start"),
        "and may not make one": ([FRESH, BUSY, pool(replicas=2), rejected(POOL)], "NoCapacity", "forbidden"),
        "a worker is starting": (
            [FRESH, worker("w1", state="ErrImagePull", age=599)],
            "WorkersStarting",
            "ErrImagePull",
        ),
        "and has missed its deadline": (
            [FRESH, worker("w1", state="ErrImagePull", age=600)],
            "NoCapacity",
            "ErrImagePull",
        ),
        "an outdated worker is not about to be replaced by a template that does not start": (
            [FRESH, pool("v2", older=["v1"]), worker("w2", image="v2", state="ErrImagePull", age=600)],
            "NoCapacity",
            "ErrImagePull",
        ),
        "nor is a second worker made for a snapshot, if the first does not start": (
            [
                pool("v2", older=["v1"], replicas=2),
                worker("w1", image="v2"),
                worker(
                    "w2", state="ErrImagePull", age=600, labels={"unpin.dev/made-for": worker_class(needs())}
                ),
                snapshot(),
                RESUMING,
            ],
            "NoCompatibleWorker",
            "revision",
        ),
        "the free worker's node is leaving": ([FRESH, node("a", cordoned=True)], "NoCapacity", "cordoned"),
        "its node lacks room": (
            [snapshot(on="b"), RESUMING, report("a", room_bytes=64 * MIB)],
            "NoCapacity",
            "disk",
        ),
        "it has another processor": (
            [snapshot(), RESUMING, report("a", machine=ARM)],
            "NoCompatibleWorker",
            "arm64",
        ),
        "it has another revision, and the pool has no room for one more": (
            [pool("v2", older=["v1"], replicas=0), worker("w1", image="v2"), snapshot(), RESUMING],
            "NoCompatibleWorker",
            "revision",
        ),
        "no node has its processor": (
            [snapshot(origin=origin(machine=ARM)), RESUMING],
            "NoCompatibleWorker",
            "No node",
        ),
        "the pool does not know its revision": (
            [snapshot(origin=origin(image="v0")), RESUMING],
            "NoCompatibleWorker",
            "that template again",
        ),
        "its snapshot cannot be reached": (
            [snapshot(ready="SnapshotUnavailable"), RESUMING],
            "SnapshotUnavailable",
            FIRST,
        ),
    },
)
def test_why_an_actor_gets_no_slot(news, reason, words):
    status = for_actor(news).status
    assert (status.run, status.reason("Ready")) == (None, reason)
    assert words in status.message("Ready")
