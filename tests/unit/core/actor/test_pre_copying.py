"""When the rounds of a live drain end, and where the actor goes."""

from tests.unit.core.actor.scenes import DRAFT_TAKEN, MUST_MOVE
from tests.unit.core.deciding import for_actor
from tests.unit.core.news import (
    FIRST,
    MIB,
    SIZE,
    actor,
    copy,
    host,
    job,
    origin,
    pre_copy,
    process,
    queued,
    record,
    report,
    snapshot,
    worker,
)
from tests.unit.core.plans import effects, table
from unpin.core.resume_machine import state_of

ONE_MORE, PAUSE = ["TakeDraft alice-2-d2 on a"], ["PauseRun alice-2 on a"]
THIRD_NODE = [host("c"), worker("w3", on="c")]


@table(
    "before, outcome, mib, done",
    {
        "a small first round is the last": ({}, "Done", 16, PAUSE),
        "a larger one is not": ({}, "Done", 17, ONE_MORE),
        "the next would be small": ({"last_round_bytes": 1024 * MIB}, "Done", 128, PAUSE),
        "the next would not be": ({"last_round_bytes": 1024 * MIB}, "Done", 129, ONE_MORE),
        "they still shrink": ({"last_round_bytes": 100 * MIB}, "Done", 75, ONE_MORE),
        "they no longer do": ({"last_round_bytes": 100 * MIB}, "Done", 76, PAUSE),
        "the seventh is not the last": ({"round": 7}, "Done", 100, ONE_MORE),
        "the eighth is": ({"round": 8}, "Done", 100, PAUSE),
        "a second failure": ({"failed_rounds": 1}, "Failed", 0, ONE_MORE),
        "a third": ({"failed_rounds": 2}, "Failed", 0, PAUSE),
    },
)
def test_what_follows_a_round(before, outcome, mib, done):
    alice = actor("PreCopying", run={"pre_copy": pre_copy(**before)})
    fetch = job("b", "Take", outcome, "alice-2-d1", new_bytes=mib * MIB)
    assert effects(for_actor(alice, MUST_MOVE, fetch).plan) == done


@table(
    "news, node",
    {
        "one that has its snapshot": ([snapshot(on="ac")], "c"),
        "its own node, to which nothing need move": ([snapshot(on="c"), worker("w4")], "a"),
        "none without room for the copy and a pause": (
            [snapshot(on="ac"), report("c", room_bytes=SIZE)],
            "b",
        ),
        "none that others wait for": ([snapshot(), queued("bob"), queued("carol")], None),
    },
)
def test_the_target_is(news, node):
    run = for_actor(actor("Running", snapshot=FIRST), MUST_MOVE, THIRD_NODE, news).status.run
    assert (run.pre_copy and run.pre_copy.node) == node


def test_the_draft_waits_while_the_target_fetches_the_snapshot():
    fetching = snapshot(records=[record("b", "Transferring")])
    assert (
        effects(for_actor(actor("PreCopying", snapshot=FIRST), MUST_MOVE, DRAFT_TAKEN, fetching).plan) == []
    )


def test_an_actor_too_large_to_be_written_in_half_the_grace_is_paused_earlier():
    def evicted(body):
        body["metadata"]["deletionGracePeriodSeconds"] = 60

    news = [actor("PreCopying"), MUST_MOVE, worker("w1", deleted=-40, edit=evicted)]
    assert state_of(for_actor(news).status) == "PreCopying"
    assert state_of(for_actor(news, process(large_bytes=4096 * MIB)).status) == "Pausing"


def test_it_resumes_where_its_draft_is_even_if_the_draft_has_taken_the_room_for_a_copy():
    draft = [copy("c", "Cached", "alice-1-d2", origin=origin()), report("c", room_bytes=SIZE * 3 // 2)]
    status = for_actor(actor("Waiting", snapshot=FIRST), MUST_MOVE[:2], THIRD_NODE, snapshot(), draft).status
    assert status.node == "c"
