"""When a launch or a process counts as lost, and what the actor goes back to."""

from tests.unit.core.deciding import for_actor
from tests.unit.core.news import (
    FIRST,
    HOUR,
    SECOND,
    THIRD,
    actor,
    ago,
    condition,
    dead,
    gone,
    node,
    process,
    record,
    setback,
    silent,
    snapshot,
)
from tests.unit.core.plans import effects, table
from unpin.core.cluster.objects import Kind
from unpin.core.resume_machine import state_of

NEVER_RAN = {"ran": False, "was_ready": False}


@table(
    "news, state, reason",
    {
        "an agent that restarts disturbs nothing": (silent("a", 14), "Running", "Running"),
        "a silent agent proves nothing": (silent("a", HOUR), "Running", "WorkerUnreachable"),
        "the out-of-service taint does": (dead("a"), "Waiting", "WorkerLost"),
        "so does abandoning the node": ([silent("a"), node("a", abandoned=True)], "Waiting", "WorkerLost"),
        "but not while its agent answers": (node("a", abandoned=True), "Pausing", "Pausing"),
        "a deleted Node's agent has 75 s to stop it": (
            [silent("a"), gone(Kind.NODE, "a", seconds=74)],
            "Running",
            "WorkerUnreachable",
        ),
        "and then it is gone": ([silent("a"), gone(Kind.NODE, "a", seconds=75)], "Waiting", "WorkerLost"),
        "a deleted worker proves nothing": (gone(Kind.POD, "w1"), "Running", "WorkerLost"),
        "the agent's word does": (process("Ended", cause="WorkerLost"), "Waiting", "WorkerLost"),
    },
)
def test_what_proves_that_a_process_has_stopped(news, state, reason):
    status = for_actor(actor("Running"), process(), news).status
    assert (state_of(status), status.reason("Ready")) == (state, reason)


@table(
    "cause, earlier, state",
    {
        "a second failed launch is tried again": ("LaunchFailed", 1, "Waiting"),
        "the third is the last": ("LaunchFailed", 2, "Failed"),
        "a seventh unusable worker is tried again": ("WorkerUnusable", 6, "Waiting"),
        "the eighth is the last": ("WorkerUnusable", 7, "Failed"),
    },
)
def test_how_often_a_launch_is_tried(cause, earlier, state):
    alice = actor("Launching", setback=setback("StartFailed", earlier))
    assert state_of(for_actor(alice, process("Ended", cause=cause, **NEVER_RAN)).status) == state


GOLDEN, LOST = snapshot(on="b", name="golden"), snapshot(on="", number=2, ready="SnapshotLost")
STRANDED = {"snapshot": SECOND, "runs": 2, "wanted": "Paused"}


@table(
    "news, goes_on_from, rolled_back",
    {
        "a lost process goes back to its last pause": (
            [actor("Running", snapshot=FIRST), snapshot(on="b"), dead("a")],
            FIRST,
            "WorkerLost",
        ),
        "or starts afresh": ([actor("Running"), dead("a")], None, "WorkerLost"),
        "or to a handover that had reached a disk": (
            [
                actor("Pausing", snapshot=FIRST, runs=3, run={"handover": {"number": 3}}),
                snapshot(on="b", number=3),
                dead("a"),
            ],
            THIRD,
            "WorkerLost",
        ),
        "a failed restore loses nothing": (
            [
                actor("Launching", snapshot=FIRST),
                snapshot(),
                process("Ended", cause="LaunchFailed", **NEVER_RAN),
            ],
            FIRST,
            "NoRollback",
        ),
        "a lost snapshot is not given up unasked": (
            [actor("Stranded", **STRANDED), LOST, snapshot()],
            SECOND,
            "NoRollback",
        ),
        "retry goes back to an earlier snapshot": (
            [actor("Stranded", spec={"retry": 1}, **STRANDED), LOST, snapshot()],
            FIRST,
            "SnapshotLost",
        ),
        "or to a fork's origin": (
            [actor("Stranded", spec={"retry": 1, "from_snapshot": "golden"}, **STRANDED), LOST, GOLDEN],
            "golden",
            "SnapshotLost",
        ),
        "the next pause clears the rollback": (
            [
                actor("Pausing", "Paused", conditions=[condition("RolledBack", "WorkerLost", True)]),
                process("Paused"),
                snapshot(number=2),
            ],
            SECOND,
            "NoRollback",
        ),
    },
)
def test_an_actor_never_goes_back_without_saying_so(news, goes_on_from, rolled_back):
    status = for_actor(news).status
    assert (status.snapshot, status.reason("RolledBack")) == (goes_on_from, rolled_back)


@table(
    "fetching_for, transfer, state",
    {
        "a third try keeps the slot": (30, record("a", "Transferring", attempt=3), "Fetching"),
        "a fourth gives it up": (30, record("a", "Transferring", attempt=4), "Waiting"),
        "100 MiB may take 700 s": (699, record("a", "Transferring"), "Fetching"),
        "and no longer": (700, record("a", "Transferring"), "Waiting"),
    },
)
def test_a_copy_that_does_not_arrive_frees_the_slot(fetching_for, transfer, state):
    alice = actor("Fetching", snapshot=FIRST, run={"since": ago(fetching_for)})
    assert state_of(for_actor(alice, snapshot(on="b", records=[transfer])).status) == state


def test_an_actor_with_a_finalizer_and_no_status_does_not_start_afresh():
    plan, status = for_actor(actor(None))
    assert (state_of(status), status.reason("Ready"), effects(plan)) == ("Orphaned", "RecoveryNeeded", [])


def test_a_worker_that_the_agent_refuses_loses_its_seal():
    refused = process("Ended", cause="WorkerUnusable", worker_refused=True, **NEVER_RAN)
    assert effects(for_actor(actor("Launching"), refused).plan) == ["write seal of w1"]
