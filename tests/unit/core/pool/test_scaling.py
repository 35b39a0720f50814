"""Which workers a pool starts and removes."""

from tests.unit.core.deciding import for_pool
from tests.unit.core.news import POOL, actor, needs, node, pool, queued, rejected, revision, snapshot, worker
from tests.unit.core.plans import actions, effects, table
from unpin.core.plan import Create

ONE, TWO, CREATE = worker("w1"), [worker("w1", "a"), worker("w2", "b")], "create worker"
NEW_TEMPLATE = pool("v2", older=["v1"])
IN_W1, IN_W2 = actor("Running"), actor("Running", name="bob", worker="w2")
OVERDUE = worker("w1", state="Starting", age=600)
REPLACEMENT = {"labels": {"unpin.dev/replaces": "w1"}, "state": "Starting"}


@table(
    "news, expected",
    {
        "at its size it does nothing": ([pool(), ONE], []),
        "it starts what is missing": ([pool(replicas=3), ONE], [CREATE] * 2),
        "at most 20 at once": ([pool(replicas=50)], [CREATE] * 20),
        "a terminating worker does not count": ([pool(), worker("w1", deleted=1)], [CREATE]),
        "a failed worker is replaced": ([pool(), worker("w1", state="Failed")], ["delete w1", CREATE]),
        "an idle worker is deleted": ([pool(replicas=0), ONE], ["delete w1"]),
        "a busy one is drained first": ([pool(replicas=0), ONE, IN_W1], ["mark w1 retiring"]),
        "a starting worker has until its deadline": ([pool(), worker("w1", state="Starting", age=599)], []),
        "then it gets a replacement": ([pool(), OVERDUE], [CREATE]),
        "and makes way for that": ([pool(), OVERDUE, worker("w2", age=1, **REPLACEMENT)], ["delete w1"]),
        "which is not replaced in turn": ([pool(), worker("w2", age=600, **REPLACEMENT)], []),
        "a refused template is left alone for 10 s": ([pool(), rejected(POOL, 9)], []),
        "and then tried again": ([pool(), rejected(POOL, 10)], [CREATE]),
        "a corrected one is tried at once": ([pool(), rejected(POOL, generation=0)], [CREATE]),
        "a deleted pool does nothing": ([pool(deleted=1)], []),
    },
)
def test_keeping_the_size(news, expected):
    assert effects(for_pool(news).plan) == expected


@table(
    "news, expected",
    {
        "of equals, the first by node and name": ([], ["delete w1"]),
        "an idle one before a busy one": ([IN_W1], ["delete w2"]),
        "one that is not ready": ([worker("w2", "b", "Starting", age=1)], ["delete w2"]),
        "one that takes no actors": ([node("b", cordoned=True)], ["delete w2"]),
        "last, one whose actors need an older revision": (
            [NEW_TEMPLATE, worker("w2", "b", image="v2"), IN_W1, IN_W2],
            ["mark w2 retiring"],
        ),
        "the one with the fewest actors": (
            [
                pool(actors_per_worker=2),
                worker("w1", slots=2),
                worker("w2", "b", slots=2),
                IN_W1,
                IN_W2,
                actor("Running", name="carol", run={"slot": 1}),
            ],
            ["mark w2 retiring"],
        ),
        "the one with the fewest bytes on its node": ([snapshot(on="a")], ["delete w2"]),
        "the one with the fewest workers on its node": ([pool(replicas=2), worker("w3", "a")], ["delete w2"]),
    },
)
def test_which_worker_goes(news, expected):
    assert effects(for_pool(pool(), TWO, news).plan) == expected


@table(
    "news, expected",
    {
        "an idle worker is swapped": ([ONE], ["delete w1", CREATE]),
        "a template that does not start costs no second worker": (
            [
                pool("v2", older=["v1"], replicas=2),
                ONE,
                worker("w2", state="ErrImagePull", image="v2", age=1),
            ],
            [CREATE],
        ),
        "an old worker that never started goes at once": (
            [worker("w1", state="Starting", age=600)],
            ["delete w1", CREATE],
        ),
        "a worker whose actor needs the old revision stays": ([ONE, IN_W1], []),
        "so does one that a waiting actor needs": ([ONE, queued("alice", needs=needs("v1"))], []),
    },
)
def test_a_new_template(news, expected):
    assert effects(for_pool(NEW_TEMPLATE, news).plan) == expected


def test_an_idle_worker_makes_way_for_one_with_the_exact_image_of_a_waiting_snapshot():
    plan = for_pool(NEW_TEMPLATE, worker("w1", image="v2"), queued("alice", needs=needs("v1"))).plan
    assert effects(plan) == ["delete w1", CREATE]
    assert actions(plan, Create)[0].body["spec"]["containers"][0]["image"] == "app@sha256:v1"


@table(
    "news, images",
    {
        "while a snapshot needs it": (snapshot(), ["v2", "v1"]),
        "or a worker": (ONE, ["v2", "v1"]),
        "and no longer": ([], ["v2"]),
    },
)
def test_an_old_revision_is_kept(news, images):
    assert list(for_pool(NEW_TEMPLATE, news).status.revisions) == [revision(image) for image in images]
