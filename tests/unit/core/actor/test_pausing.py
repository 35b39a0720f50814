"""When a running actor is paused, and what happens if the pause fails."""

from tests.unit.core.deciding import for_actor
from tests.unit.core.news import (
    SPOT_NOTICE,
    actor,
    ago,
    guard,
    node,
    process,
    setback,
    silent,
    worker,
)
from tests.unit.core.plans import table, wait
from unpin.core.resume_machine import state_of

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
        "a change to its worker moves it": (
            worker("w1", edit=lambda pod: pod["spec"].update(activeDeadlineSeconds=1)),
            "Pausing",
        ),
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
