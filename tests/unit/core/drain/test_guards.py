"""Which nodes have a guard, and when one is replaced or released."""

from tests.unit.core.deciding import for_node
from tests.unit.core.news import agent, dead, gone, guard, node, rejected, snapshot, unguarded, worker
from tests.unit.core.plans import effects, events, table, wait
from unpin.core.cluster.objects import Kind, node_key

CORDON, ONLY_COPY, NO_GUARD = node("a", cordoned=True), snapshot(on="a"), unguarded("a")
EVICTED, SIGNALLED = guard("a", evicted=True), guard("a", evicted=True, mark="Signalled")
RELEASE = ["remove finalizer of guard-a", "delete guard-a in 0 s"]


@table(
    "news, expected",
    {
        "an empty node gets none": ([NO_GUARD], []),
        "a node with a worker gets one": ([NO_GUARD, worker("w1")], ["create guard"]),
        "so does a keeper": ([NO_GUARD, ONLY_COPY], ["create guard"]),
        "so does the next keeper": ([NO_GUARD, snapshot(on="ba", next_keeper="a")], ["create guard"]),
        "a further copy gets none": ([NO_GUARD, snapshot(on="ba")], []),
        "one is enough": ([worker("w1")], []),
        "one that is not needed is retired first": ([], ["mark guard-a Retired"]),
        "and released after that": ([guard("a", mark="Retired")], RELEASE),
        "a stuck one stays for 10 minutes, as a warning to snapshots": ([guard("a", "Failed", age=599)], []),
        "and no longer": ([guard("a", "Failed", age=600)], RELEASE),
        "one that cannot pull its image is retired for a newer agent's": (
            [worker("w1"), guard("a", "ErrImagePull"), agent("a", age=1)],
            ["mark guard-a Retired"],
        ),
    },
)
def test_a_node_that_is_serving(news, expected):
    assert effects(for_node(news).plan) == expected


@table(
    "news, expected",
    {
        "a running guard stays": ([CORDON, ONLY_COPY], []),
        "an evicted guard stays, and is not replaced": ([EVICTED, ONLY_COPY], []),
        "an eviction under a cordon is marked": ([CORDON, EVICTED, ONLY_COPY], ["mark guard-a Signalled"]),
        "and only once": ([CORDON, SIGNALLED, ONLY_COPY], []),
        "a node without a guard gets one": ([CORDON, NO_GUARD, ONLY_COPY], ["create guard"]),
        "a failed guard stays, and gets another beside it": (
            [CORDON, guard("a", "Failed"), ONLY_COPY],
            ["create guard"],
        ),
        "but not in a shutdown": ([node("a", shutting_down=True), guard("a", "Failed"), ONLY_COPY], []),
        "abandoning the node releases its guard": ([node("a", abandoned=True), EVICTED, ONLY_COPY], RELEASE),
        "so does the out-of-service taint": ([ONLY_COPY, dead("a")], RELEASE),
        "so does deleting its Node": ([ONLY_COPY, gone(Kind.NODE, "a")], RELEASE),
    },
)
def test_a_node_that_is_draining(news, expected):
    assert effects(for_node(news).plan) == expected


@table(
    "news, expected",
    {
        "an evicted guard is released": ([CORDON, EVICTED], RELEASE),
        "after a live check of the node that has the other copy": (
            [CORDON, EVICTED, snapshot(on="ba")],
            ["confirm b", "confirm guard-b", *RELEASE],
        ),
        "a running guard stays while there are workers": ([CORDON, worker("w1")], []),
        "and is retired when there are none": ([CORDON], ["mark guard-a Retired"]),
    },
)
def test_a_node_that_is_drained(news, expected):
    assert effects(for_node(news).plan) == expected


@table(
    "news, expected",
    {
        "a new guard is started first": ([ONLY_COPY], ["create guard"]),
        "the evicted one stays while that starts": ([ONLY_COPY, guard("a", "Starting", "new", age=59)], []),
        "and is released once it runs": (
            [ONLY_COPY, guard("a", name="new", age=1)],
            ["confirm a", "confirm new", *RELEASE],
        ),
        "or is known not to": (
            [ONLY_COPY, guard("a", "Starting", "new", age=60)],
            ["confirm a", "confirm new", *RELEASE],
        ),
        "with nothing to protect it is released at once": ([], RELEASE),
    },
)
def test_a_drain_that_is_cancelled(news, expected):
    plan, notes = for_node(SIGNALLED, news)
    assert (notes.state, effects(plan)) == ("Cancelling", expected)


@table(
    "news, seconds",
    {
        "10 s after the kubelet refused one": (guard("a", "Failed", age=0), 10),
        "twice as long after each further one": (guard("a", "Failed", age=0, attempt=3), 40),
        "at most 5 minutes": (guard("a", "Failed", age=0, attempt=9), 300),
        "10 s after the API server refused one": ([NO_GUARD, rejected(node_key("a"))], 10),
    },
)
def test_the_wait_for_the_next_guard(news, seconds):
    plan = for_node(worker("w1"), news).plan
    assert (effects(plan), wait(plan)) == ([], seconds)


def test_a_guard_that_cannot_run_is_warned_of():
    assert events(for_node(worker("w1"), guard("a", "ErrImagePull")).plan) == ["GuardNotRunning"]
