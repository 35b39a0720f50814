"""What is done for an actor in each state, as long as no event ends it."""

from tests.unit.core.deciding import for_actor
from tests.unit.core.news import (
    FIRST,
    SECOND,
    THIRD,
    actor,
    copy,
    dead,
    gone,
    node,
    process,
    report,
    setback,
    silent,
    snapshot,
    unguarded,
)
from tests.unit.core.plans import commands, effects, steps, table
from unpin.core.cluster.objects import Kind
from unpin.core.resume_machine import state_of

HOLD = {"spec": {"on_worker_loss": "Hold"}, "setback": setback("WorkerLost")}
HANDING_OVER = {"runs": 3, "run": {"handover": {"number": 3}}}
WORKER_GONE, STOP = gone(Kind.POD, "w1"), "StopRun alice-2 on a"
ENDED_IN_A_SNAPSHOT = [process("Paused"), copy("a", id="alice-2")]
FROZEN = [process("Pausing", pause_attempt=1), copy("a", "InMemory", "alice-3")]


@table(
    "state, fields, news, done",
    {
        "Paused does nothing": ("Paused", {"wanted": "Paused"}, [], []),
        "Paused makes its deleted Snapshot again": (
            "Paused",
            {"wanted": "Paused", "snapshot": FIRST},
            [],
            [f"create {FIRST}"],
        ),
        "Waiting leaves new workers to the pool": ("Waiting", {}, [WORKER_GONE], []),
        "Fetching leaves the copy to the Snapshot": ("Fetching", {"snapshot": FIRST}, [snapshot(on="b")], []),
        "Launching starts the run": ("Launching", {}, [], ["StartRun alice-2 on a"]),
        "Launching does not start a run twice": ("Launching", {}, [process("Starting")], []),
        "Launching cancels a run that is no longer wanted": (
            "Launching",
            {"wanted": "Paused"},
            [],
            ["CancelRun alice-2 on a"],
        ),
        "Launching cancels on a node that is leaving": (
            "Launching",
            {},
            [node("a", cordoned=True)],
            ["CancelRun alice-2 on a"],
        ),
        "Launching starts nothing on another disk": ("Launching", {}, [report("a", disk="new")], [STOP]),
        "Launching commands no silent agent": ("Launching", {}, [silent("a")], []),
        "Launching records an unasked pause": ("Launching", {}, ENDED_IN_A_SNAPSHOT, [f"create {SECOND}"]),
        "Launching stops a run whose worker is gone": (
            "Launching",
            {},
            [process("Starting"), WORKER_GONE],
            ["confirm w1", STOP],
        ),
        "Running does nothing": ("Running", {}, [process()], []),
        "Running stops a run that the agent does not know": ("Running", {}, [], [STOP]),
        "Running records an unasked pause": ("Running", {}, ENDED_IN_A_SNAPSHOT, [f"create {SECOND}"]),
        "Running stops a run whose worker is gone": (
            "Running",
            {},
            [process(), WORKER_GONE],
            ["confirm w1", STOP],
        ),
        "Pausing asks for the pause": (
            "Pausing",
            {"wanted": "Paused"},
            [process()],
            ["PauseRun alice-2 on a"],
        ),
        "Pausing asks once for each attempt": (
            "Pausing",
            {"wanted": "Paused"},
            [process(pause_attempt=1)],
            [],
        ),
        "Pausing stops a run that the agent does not know": ("Pausing", {"wanted": "Paused"}, [], [STOP]),
        "Pausing makes the Snapshot": ("Pausing", {}, ENDED_IN_A_SNAPSHOT, [f"create {SECOND}"]),
        "Pausing waits for the Snapshot's digest": (
            "Pausing",
            {},
            [ENDED_IN_A_SNAPSHOT, snapshot(on="", number=2, ready=None)],
            [],
        ),
        "Pausing waits for the keeper's guard": (
            "Pausing",
            {},
            [process("Paused"), snapshot(number=2), unguarded("a")],
            [],
        ),
        "Pausing deletes another Snapshot that has its name": (
            "Pausing",
            {},
            [ENDED_IN_A_SNAPSHOT, snapshot(name=SECOND)],
            [f"delete {SECOND}"],
        ),
        "Pausing makes the Snapshot of a handover": ("Pausing", HANDING_OVER, FROZEN, [f"create {THIRD}"]),
        "Pausing ends no handover before the other node has a guard": (
            "Pausing",
            HANDING_OVER,
            [FROZEN, snapshot(on="b", number=3), unguarded("b")],
            [],
        ),
        "Failed does nothing": ("Failed", {"setback": setback("StartFailed", 3)}, [], []),
        "Held does nothing while its node is away": ("Held", HOLD, [dead("a")], []),
        "Held stops a run that the returned agent does not know": ("Held", HOLD, [], [STOP]),
        "Held records a pause that turns up": ("Held", HOLD, ENDED_IN_A_SNAPSHOT, [f"create {SECOND}"]),
        "Held goes on with a handover that turns up": (
            "Held",
            HOLD | HANDING_OVER,
            FROZEN,
            [f"create {THIRD}"],
        ),
        "Stranded does nothing": (
            "Stranded",
            {"snapshot": FIRST},
            [snapshot(on="", ready="SnapshotLost")],
            [],
        ),
        "Orphaned does nothing": ("Orphaned", {}, [], []),
        "Orphaned saves a process that runs under its name": (
            "Orphaned",
            {},
            [process(id="earlier-1")],
            ["confirm alice", "PauseRun earlier-1 on a"],
        ),
    },
)
def test_what_is_done_in_a_state(state, fields, news, done):
    plan, status = for_actor(actor(state, **fields), news)
    assert (state_of(status), effects(plan)) == (state, done)


@table(
    "news, expected",
    {
        "a launch": ([actor("Waiting")], ["write alice", "StartRun alice-2 on a"]),
        "a pause": ([actor("Running", "Paused"), process()], ["write alice", "PauseRun alice-2 on a"]),
        "a new actor, which has no finalizer yet": (
            [actor(None, metadata={"finalizers": []})],
            ["write alice"],
        ),
    },
)
def test_a_state_is_recorded_before_an_agent_is_commanded(news, expected):
    assert steps(for_actor(news).plan) == expected


def test_the_finalizer_follows_the_first_status():
    assert steps(for_actor(actor("Launching", metadata={"finalizers": []})).plan) == [
        "add finalizer of alice"
    ]


def test_a_restore_names_the_snapshot_and_the_digest_that_it_must_have():
    (start,) = commands(for_actor(actor("Launching", snapshot=FIRST), snapshot()).plan)
    assert (start.snapshot, start.digest, start.worker_uid) == ("alice-1", "digest", "w1")


def test_nothing_is_written_at_rest():
    status = for_actor(actor("Running"), process()).status
    assert (status.node, status.worker, status.address) == ("a", "w1", "192.0.2.1:8080")
    assert for_actor(actor("Running", **dict(status) | {"run": {}}), process()).plan.actions == []
