"""What is stopped and deleted with an actor, and what becomes of runs that are not its current one."""

from tests.unit.core.deciding import for_actor
from tests.unit.core.news import FIRST, HOUR, NAMESPACE, NOW, actor, dead, gone, process, silent, snapshot
from tests.unit.core.plans import effects, steps, table
from unpin.core.cluster.objects import Kind

DELETED, RELEASE = {"deleted": 1}, "remove finalizer of alice"


@table(
    "news, expected",
    {
        "its Snapshots go with it": (
            [actor("Paused", snapshot=FIRST, metadata=DELETED), snapshot()],
            [f"delete {FIRST}", RELEASE],
        ),
        "one that a user applied outlives it": (
            [actor("Paused", metadata=DELETED), snapshot(name="golden")],
            [RELEASE],
        ),
        "its process is stopped first": (
            [actor("Running", metadata=DELETED), process()],
            ["StopRun alice-2 on a", "DeleteCopy alice-2 on a", RELEASE],
        ),
        "it stays while its process may run": ([actor("Running", metadata=DELETED), silent("a")], []),
        "until the node is gone": ([actor("Running", metadata=DELETED), dead("a")], [RELEASE]),
    },
)
def test_deleting_an_actor(news, expected):
    assert effects(for_actor(news).plan) == expected


def test_an_actor_that_another_finalizer_keeps_gives_up_its_slot():
    kept = DELETED | {"finalizers": ["unpin.dev/protect", "example.com/other"]}
    status = for_actor(actor("Running", metadata=kept), process()).status
    assert (status.run, status.reason("Ready")) == (None, "Deleting")


@table(
    "news, expected",
    {
        "one that is over is forgotten": (
            [actor("Paused", "Paused"), process("Paused", "alice-1")],
            ["ForgetRun alice-1 on a"],
        ),
        "one that came back is stopped before its successor starts": (
            [actor("Launching"), process(id="alice-1", on="b")],
            ["StopRun alice-1 on b", "StartRun alice-2 on a"],
        ),
        "one that is newer than the status is left alone": (
            [actor("Paused", "Paused"), process(id="alice-5")],
            [],
        ),
        "that of an actor that was seen deleted is stopped": (
            [actor("Running"), process(), gone(Kind.ACTOR, "alice")],
            ["confirm alice", "StopRun alice-2 on a"],
        ),
        "that of an actor that is merely unknown is saved": (
            [process()],
            ["confirm alice", "PauseRun alice-2 on a"],
        ),
    },
)
def test_stray_runs(news, expected):
    assert effects(for_actor(news).plan) == expected


@table(
    "deleted, stopped",
    {"stops its actors": (1, True), "but not those of a later namespace of that name": (2 * HOUR, False)},
)
def test_deleting_a_namespace(deleted, stopped):
    plan = for_actor(
        actor("Running"), process(), lambda cluster: cluster.updater.namespace_ends(NAMESPACE, NOW - deleted)
    ).plan
    assert ("StopRun alice-2 on a" in steps(plan)) == stopped
