"""When a revert is accepted, waits or is refused."""

from tests.unit.core.deciding import for_actor
from tests.unit.core.news import FIRST, actor, gone, origin, process, silent, snapshot
from tests.unit.core.plans import effects, events, steps, table
from unpin.core.cluster.objects import Kind

OLD_IMAGE = origin(image="v0")


def running(spec=None, **status):
    return [actor("Running", spec={"revert_to": "golden", **(spec or {})}, **status), process()]


def golden(**fields):
    return snapshot(name="golden", **{"on": "b"} | fields)


@table(
    "news",
    {
        "its own": [running(), golden()],
        "the one that it was forked from": [running({"from_snapshot": "golden"}), golden(actor="bob")],
        "files need no compatible worker": [running(), golden(origin=OLD_IMAGE, spec={"files_only": True})],
        "nor does a revert with a restart": [running({"restart": 1}), golden(origin=OLD_IMAGE)],
    },
)
def test_the_process_is_ended_only_after_the_status_says_so(news):
    plan, status = for_actor(news)
    assert steps(plan) == ["write alice", "StopRun alice-2 on a"]
    assert (status.reason("Ready"), status.reason("Reverted")) == ("Reverting", "Reverting")


@table(
    "news, words",
    {
        "missing": ([running()], "There is no Snapshot golden in namespace team"),
        "another actor's": ([running(), golden(actor="bob")], "Snapshot golden is of actor bob"),
        "adopted": (
            [running(), golden(spec={"actor": None, "source": {"node": "a", "path": "vm"}})],
            "adopted from another runtime",
        ),
        "incompatible": (
            [running(), golden(origin=OLD_IMAGE)],
            "Apply that template again. Then change spec.retry",
        ),
        "lost": ([running(), golden(on="", ready="SnapshotLost")], "Snapshot golden cannot be used"),
        "being deleted": ([running(), golden(metadata={"deleted": 1})], "is being deleted"),
        "an older operator dropped the record of it": (
            [running(observed_generation=1), golden()],
            "To go back all the same, change spec.retry",
        ),
    },
)
def test_a_refusal_is_named_and_leaves_the_actor_running(news, words):
    plan, status = for_actor(news)
    assert set(effects(plan)) <= {"confirm golden"}
    assert (status.holds("Ready"), status.holds("RolledBack"), events(plan)) == (
        True,
        False,
        ["RevertRefused"],
    )
    assert words in status.message("Reverted")


def test_a_snapshot_is_looked_up_live_before_it_is_called_missing():
    assert steps(for_actor(running()).plan) == ["confirm golden", "write alice"]


@table(
    "news, words",
    {
        "not taken yet": ([golden(on="", ready=None)], "Waiting for Snapshot golden"),
        "its node has just fallen silent": ([golden(), silent("b")], "Looking for its copies"),
        "no pool": ([golden(), gone(Kind.POOL, "pool")], "Waiting for WorkerPool pool"),
    },
)
def test_the_actor_is_untouched_while_a_revert_waits(news, words):
    plan, status = for_actor(
        actor("Paused", "Paused", spec={"revert_to": "golden"}, snapshot=FIRST), snapshot(), news
    )
    assert (effects(plan), status.snapshot, status.reason("Reverted")) == ([], FIRST, "Reverting")
    assert words in status.message("Reverted")


def test_a_retry_that_cannot_repeat_the_revert_releases_nothing():
    done = {"to": "golden", "state": "Done"}
    _, status = for_actor(actor("Failed", spec={"revert_to": "golden", "retry": 1}, revert=done))
    assert (status.phase, status.reason("Reverted")) == ("Failed", "RevertRefused")
