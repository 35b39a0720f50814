"""When a copy, or a Snapshot, may be deleted."""

from tests.unit.core.deciding import for_snapshot
from tests.unit.core.news import (
    FIRST,
    SECOND,
    actor,
    copy,
    dead,
    node,
    pool,
    record,
    silent,
    snapshot,
    stored,
    unguarded,
)
from tests.unit.core.plans import commands, effects, steps, table

CORDON, DELETED = node("a", cordoned=True), {"deleted": 5}
DROP, RELEASE = "DeleteCopy alice-1 on a", f"remove finalizer of {FIRST}"
ONE_COPY = pool(durability={"copies": 1})


@table(
    "news, expected",
    {
        "goes once a guarded node has the wanted copy": ([snapshot(on="ab")], [f"write {FIRST}", DROP]),
        "stays while that copy is on its way": (
            [snapshot(records=[record("b", "Transferring", purpose="Drain")]), copy("b", "Transferring")],
            [f"write {FIRST}"],
        ),
        "stays while that node has no guard": ([snapshot(on="ab"), unguarded("b")], [f"write {FIRST}"]),
        "stays while that node does not answer": ([snapshot(on="ab"), silent("b", 1)], [f"write {FIRST}"]),
        "stays while it is needed for the count": (
            [snapshot(on="ab", spec={"copies": 2})],
            [f"write {FIRST}"],
        ),
        "stays if it is the last, though damaged": ([snapshot(), copy("a", "Damaged")], [f"write {FIRST}"]),
        "is taken back if it has become the last": (
            [snapshot(on="b", records=[record("a", "Deleting")]), copy("a"), dead("b")],
            ["FetchCopy alice-1 on a", f"write {FIRST}"],
        ),
    },
)
def test_the_copy_on_a_leaving_node(news, expected):
    assert steps(for_snapshot(ONE_COPY, CORDON, news).plan) == expected


def successor(on="ab", protected="Protected", **status):
    return [actor("Paused", "Paused", snapshot=SECOND), snapshot(on, 2, protected=protected, **status)]


UPLOADING = {"protected": "UploadFailed", "object_store": stored("Uploading")}


@table(
    "news, deleted",
    {
        "stays while the actor runs from it": ([actor("Running", snapshot=FIRST)], False),
        "goes once its successor is protected": (successor(), True),
        "stays while that is being copied": (successor("a", "Copying"), False),
        "or its copy fails": (successor("a", "CopyFailed"), False),
        "goes if the cluster allows no more copies": (successor("a", "NotEnoughNodes"), True),
        "stays if the successor is only on a leaving node": (
            [successor("a", "NotEnoughNodes"), CORDON],
            False,
        ),
        "stays while a fork needs it": ([successor(), actor("Paused", name="fork", snapshot=FIRST)], False),
        "goes once the successor is in the object store": (successor("", object_store=stored()), True),
        "goes while the object store is down": (successor(**UPLOADING), True),
        "unless it is the last that reached the store": (
            [successor(**UPLOADING), snapshot(on="ab", object_store=stored())],
            False,
        ),
    },
)
def test_the_snapshot_of_an_earlier_pause(news, deleted):
    assert (f"delete {FIRST}" in steps(for_snapshot(snapshot(on="ab"), news).plan)) == deleted


def fork(protected):
    forked = actor("Paused", name="bob", snapshot="bob-bob-1", spec={"from_snapshot": FIRST})
    return [forked, snapshot(actor="bob", protected=protected)]


BOTH = [DROP, "DeleteCopy alice-1 on b"]


@table(
    "news, expected",
    {
        "loses its copies, and then goes": ([], [*BOTH, RELEASE]),
        "stays until every holder has confirmed": ([silent("b")], [DROP]),
        "or is gone": ([dead("b")], [DROP, RELEASE]),
        "keeps its copies while an actor needs them": ([actor("Paused", snapshot=FIRST)], []),
        "or is being paused into it": ([actor("Pausing", run={"number": 1})], []),
        "or a fork may fall back on them": (fork("Copying"), []),
        "which ends once the fork's own snapshot is safe": (fork("Protected"), [*BOTH, RELEASE]),
    },
)
def test_a_deleted_snapshot(news, expected):
    assert effects(for_snapshot(snapshot(on="ab", metadata=DELETED), news).plan) == expected


@table("news, cached", {"while its actor lives": (successor(), True), "not after that": ([], False)})
def test_a_deleted_copy_may_stay_in_the_cache(news, cached):
    (delete,) = commands(for_snapshot(snapshot(metadata=DELETED), news).plan)
    assert delete.keep_cached == cached


def test_a_snapshot_that_came_back_without_its_status_stands_for_no_copy():
    plan, status = for_snapshot(snapshot(on="", ready=None, id=None), copy("a"))
    assert (status.reason("Ready"), status.copies, commands(plan)) == ("RecoveryNeeded", (), [])
    restored = snapshot(on="", ready=None, metadata=DELETED, **dict(status))
    assert effects(for_snapshot(restored, copy("a")).plan) == [RELEASE]


@table(
    "seconds, expected",
    {"for 2 s": (1, []), "and no longer": (2, ["DeleteCopy golden-s on a", "remove finalizer of golden"])},
)
def test_a_deleted_snapshot_that_a_user_applied_waits_for_news_of_forks(seconds, expected):
    assert (
        effects(for_snapshot(snapshot(name="golden", metadata={"deleted": seconds}), name="golden").plan)
        == expected
    )
