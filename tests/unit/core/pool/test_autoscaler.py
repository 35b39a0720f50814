"""How many workers a pool with autoscaling aims at."""

from tests.unit.core.deciding import for_pool
from tests.unit.core.news import ARM, actor, ago, needs, node, pool, queued, worker
from tests.unit.core.plans import table, wait
from unpin.api.pool import Shrink


def scaled(slots=1, desired=0, shrink=None, image="v1", **rules):
    status = {"desired_replicas": desired, "shrink": shrink}
    return pool(
        image, ["v1"], status, replicas=7, actors_per_worker=slots, autoscaling={"max_replicas": 10} | rules
    )


def waiting(number, **fields):
    return [queued(f"waiter{index}", **fields) for index in range(number)]


RUNNING = [worker("w1"), actor("Running")]


@table(
    "news, workers",
    {
        "none for no actors, whatever spec.replicas says": ([scaled()], 0),
        "none for a paused actor": ([scaled(), actor("Paused", "Paused")], 0),
        "one for each running or waiting actor": ([scaled(), RUNNING, waiting(2)], 3),
        "and for each spare slot": ([scaled(spare_slots=2), RUNNING], 3),
        "divided by actorsPerWorker, rounded up": ([scaled(slots=4), waiting(5)], 2),
        "at least minReplicas": ([scaled(min_replicas=2)], 2),
        "at most maxReplicas": ([scaled(max_replicas=2), waiting(5)], 2),
        "a starting worker is counted on": ([scaled(), worker("w1", state="Starting", age=1), waiting(1)], 1),
        "one on a cordoned node is not": ([scaled(), worker("w1"), node("a", cordoned=True), waiting(1)], 2),
        "actors of an older revision are counted apart": (
            [scaled(slots=4, image="v2"), waiting(1), queued("old", needs=needs("v1"))],
            2,
        ),
        "an actor that no worker could resume is not counted": (
            [scaled(), waiting(1, needs=needs(machine=ARM))],
            0,
        ),
    },
)
def test_the_workers_that_are_needed(news, workers):
    assert for_pool(news).status.desired_replicas == workers


@table(
    "window, need, workers, next_window",
    {
        "a lower need opens a window": (None, 1, 4, (0, 1)),
        "nothing shrinks within it": ((59, 1), 1, 4, (59, 1)),
        "it remembers the highest need": ((30, 1), 3, 4, (30, 3)),
        "at its end the pool shrinks": ((60, 1), 1, 1, None),
        "only to the highest need, and another window opens": ((60, 3), 1, 3, (0, 1)),
        "the old need closes it": ((30, 1), 4, 4, None),
        "a higher need is met at once": ((30, 1), 5, 5, None),
    },
)
def test_a_pool_of_four_shrinks_only_after_a_quiet_minute(window, need, workers, next_window):
    before, after = (each and Shrink(since=ago(each[0]), to=each[1]) for each in (window, next_window))
    status = for_pool(scaled(desired=4, shrink=before), waiting(need)).status
    assert (status.desired_replicas, status.shrink) == (workers, after)


def test_the_pool_is_looked_at_again_when_the_window_ends():
    assert wait(for_pool(scaled(desired=1, scale_down_after="5m"), worker("w1")).plan) == 300
