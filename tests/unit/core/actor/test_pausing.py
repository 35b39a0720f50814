"""When a running actor is paused, and what happens if the pause fails."""

from tests.unit.core.deciding import for_actor
from tests.unit.core.news import (
    MIB,
    SPOT_NOTICE,
    THIRD,
    actor,
    ago,
    guard,
    node,
    process,
    report,
    setback,
    silent,
    snapshot,
    worker,
)
from tests.unit.core.plans import commands, steps, table, wait
from unpin.core.resume_machine import state_of

NO_ROOM = process(pause_attempt=1, pause_error="full", lacks_room=True)
FAILED = setback("CheckpointFailed", due_in=100)


@table(
    "news, state",
    {
        "a cordon disturbs nothing that runs": (node("a", cordoned=True), "Running"),
        "nor does an autoscaler's taint": (node("a", taint="karpenter.sh/disrupted"), "Running"),
        "nor does a silent agent": (silent("a"), "Running"),
        "an evicted guard moves it": (guard("a", evicted=True), "Pausing"),
        "a spot notice moves it": (node("a", taint=SPOT_NOTICE), "Pausing"),
        "a termination taint may match a pattern": (
            node("a", taint="aws-node-termination-handler/spot-itn"),
            "Pausing",
        ),
        "a graceful shutdown moves it": (node("a", shutting_down=True), "Pausing"),
        "an evicted worker moves it": (worker("w1", deleted=1), "Pausing"),
        "the drain annotation moves it": (worker("w1", drain="true"), "Pausing"),
        "any other value of the annotation does not": (worker("w1", drain="false"), "Running"),
    },
)
def test_what_moves_a_running_actor(news, state):
    assert state_of(for_actor(actor("Running"), process(), news).status) == state


@table(
    "earlier, seconds",
    {
        "first 5 s": (None, 5),
        "then twice as long": (setback("CheckpointFailed"), 10),
        "at most 5 minutes": (setback("CheckpointFailed", 20), 300),
    },
)
def test_a_failed_pause_leaves_the_actor_running_and_is_tried_again(earlier, seconds):
    plan, status = for_actor(
        actor("Pausing", "Paused", setback=earlier), process(pause_attempt=1, pause_error="ouch")
    )
    assert (state_of(status), status.reason("Paused"), wait(plan)) == ("Running", "CheckpointFailed", seconds)


@table(
    "failure, last_try, news, state",
    {
        "it waits": (FAILED, 30, [], "Running"),
        "until the try is due": (setback("CheckpointFailed"), 30, [], "Pausing"),
        "or the spec changes": (FAILED.but(generation=0), 30, [], "Pausing"),
        "a worker that is ending cuts the wait to 30 s": (FAILED, 30, worker("w1", deleted=1), "Pausing"),
        "and no shorter": (FAILED, 29, worker("w1", deleted=1), "Running"),
    },
)
def test_the_wait_after_a_failed_pause(failure, last_try, news, state):
    alice = actor("Running", "Paused", setback=failure, run={"pause_since": ago(last_try)})
    assert state_of(for_actor(alice, process(), news).status) == state


@table(
    "other_node, handed_over",
    {
        "another node takes it": ([], True),
        "even past its watermark, if it has room": (report("b", disk_full=True, room_bytes=500 * MIB), True),
        "not one without room": (report("b", disk_full=True, room_bytes=0), False),
        "not one that is leaving": (node("b", cordoned=True), False),
        "not one that is silent": (silent("b"), False),
        "not the control plane": (node("b", taint="node-role.kubernetes.io/control-plane"), False),
    },
)
def test_a_pause_that_lacks_room_is_handed_over(other_node, handed_over):
    plan, status = for_actor(actor("Pausing", "Paused"), NO_ROOM, other_node)
    expected = ("Pausing", ["alice-3"]) if handed_over else ("Running", [])
    assert (state_of(status), [pause.hand_over for pause in commands(plan)]) == expected


def test_an_interrupted_handover_loses_its_snapshot_before_the_status_forgets_it():
    alice = actor("Pausing", "Paused", runs=3, run={"handover": {"number": 3}})
    plan, status = for_actor(alice, process(pause_attempt=1), snapshot(on="b", number=3))
    assert (state_of(status), steps(plan)) == ("Running", ["confirm alice", f"delete {THIRD}", "write alice"])
