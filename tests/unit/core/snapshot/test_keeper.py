"""Which node keeps a snapshot, and when another takes over."""

from tests.unit.core.deciding import for_snapshot
from tests.unit.core.news import gone, guard, node, silent, snapshot, stored, unguarded
from tests.unit.core.plans import table
from unpin.core.cluster.objects import Kind

CORDON = node("a", cordoned=True)


@table(
    "news, keeper, next_keeper",
    {
        "the first copy's node is the keeper": ([snapshot(keeper=None)], "a", None),
        "even before its guard runs": ([snapshot(keeper=None), unguarded("a")], "a", None),
        "a second copy changes nothing": ([snapshot(on="ab")], "a", None),
        "a leaving keeper stays until another node has a copy": ([snapshot(), CORDON], "a", None),
        "and a running guard, which it gets as the next keeper": (
            [snapshot(on="ab"), CORDON, unguarded("b")],
            "a",
            "b",
        ),
        "then that node takes over": ([snapshot(on="ab"), CORDON], "b", None),
        "two leaving nodes do not rely on each other": (
            [snapshot(on="ab"), CORDON, node("b", cordoned=True)],
            "a",
            None,
        ),
        "a silent keeper is relieved": ([snapshot(on="ab"), silent("a")], "b", None),
        "but stays if it has the only copy": ([snapshot(), silent("a")], "a", None),
        "a keeper where no guard can run is relieved": ([snapshot(on="ab"), guard("a", "Failed")], "b", None),
        "a node with workers relieves one without": ([snapshot(on="ba")], "a", None),
        "if neither has any, the keeper stays": ([snapshot(on="ba"), gone(Kind.POD, "w1")], "b", None),
        "a snapshot in the object store has none": ([snapshot(on="ab", object_store=stored())], None, None),
    },
)
def test_the_keeper(news, keeper, next_keeper):
    status = for_snapshot(news).status
    assert (status.keeper, status.next_keeper) == (keeper, next_keeper)
