"""How a transfer is started, hurried and tried again."""

from tests.unit.core.deciding import for_snapshot
from tests.unit.core.news import FIRST, actor, copy, dead, host, node, record, silent, snapshot, worker
from tests.unit.core.plans import commands, effects, steps, table, wait

FAILED, FETCH = copy("b", "Failed", message="ouch"), "FetchCopy alice-1 on b"


def arriving(**transfer):
    return snapshot(records=[record("b", "Transferring", **transfer)])


def test_a_transfer_is_recorded_before_it_is_asked_for():
    plan, status = for_snapshot(snapshot())
    assert steps(plan) == [f"write {FIRST}", FETCH]
    assert [each.state for each in status.copies] == ["Verified", "Transferring"]


def test_a_leaving_node_is_the_last_source():
    (fetch,) = commands(for_snapshot(host("c"), snapshot(on="ac"), node("a", cordoned=True)).plan)
    assert (fetch.sources, fetch.digest) == (("c:7444", "a:7444"), "digest")


@table(
    "news, priorities",
    {
        "one that is under way is left alone": ([copy("b", "Transferring")], []),
        "one that the agent does not know is asked for again": ([], ["BACKGROUND"]),
        "a drain hurries it": ([copy("b", "Transferring"), node("a", cordoned=True)], ["DRAIN"]),
        "so does a resume": (
            [copy("b", "Transferring"), worker("w1", "b"), actor("Fetching", snapshot=FIRST)],
            ["RESUME"],
        ),
    },
)
def test_a_recorded_transfer(news, priorities):
    assert [fetch.priority.name for fetch in commands(for_snapshot(arriving(), news).plan)] == priorities


@table(
    "attempt, seconds", {"after 1 s": (1, 1), "then 2 s": (2, 2), "doubling": (5, 16), "up to 60 s": (9, 60)}
)
def test_a_failed_transfer_is_tried_again(attempt, seconds):
    early = for_snapshot(arriving(attempt=attempt), FAILED).plan
    assert (effects(early), wait(early)) == ([], seconds)
    plan, status = for_snapshot(arriving(attempt=attempt, age=seconds), FAILED)
    assert (effects(plan), status.copies[1].transfer.attempt) == ([FETCH], attempt + 1)


@table(
    "attempt, expected", {"not at the second try": (2, []), "at the third": (3, ["FetchCopy alice-1 on c"])}
)
def test_a_copy_that_keeps_failing_goes_to_another_node(attempt, expected):
    assert effects(for_snapshot(host("c"), arriving(attempt=attempt), FAILED).plan) == expected


def test_a_transfer_to_a_silent_node_is_given_up_and_kept_on_record():
    status = for_snapshot(arriving(), silent("b")).status
    assert [each.state for each in status.copies] == ["Verified", "Deleting"]


def test_a_transfer_that_lost_its_source_does_not_pass_for_a_copy():
    assert for_snapshot(arriving(), dead("a")).status.reason("Ready") == "SnapshotLost"
