"""The cap on a namespace's snapshots: what counts against it, and what it stops."""

from tests.unit.core.deciding import for_actor, for_snapshot
from tests.unit.core.news import (
    BASE,
    CAP,
    FIRST,
    MIB,
    NAMESPACE,
    SIZE,
    THIRD,
    Cluster,
    actor,
    process,
    snapshot,
)
from tests.unit.core.plans import table
from unpin.core.snapshot import quota

FULL = snapshot(actor="bob", size_bytes=CAP)
RUNNING = [actor("Running"), process()]


def unknown(on):
    return lambda cluster: cluster.view.unclaimed.replace(on, {(NAMESPACE, "alice-1"): SIZE})


def applied(name):
    return snapshot(on="", name=name, ready=None)


@table(
    "news, mib_left",
    {
        "nothing": ([], 1000),
        "each snapshot once": ([snapshot(on="ab"), snapshot(number=2)], 800),
        "not one that is yet to be taken": ([applied("golden")], 1000),
        "not another namespace's": ([snapshot(on="", metadata={"namespace": "other"})], 1000),
        "an unknown copy, once": ([unknown("a"), unknown("b")], 900),
        "and not again when a Snapshot claims it": ([unknown("a"), snapshot()], 900),
    },
)
def test_what_counts(news, mib_left):
    assert quota.bytes_left(Cluster(BASE, news).view, NAMESPACE) == mib_left * MIB


def pauses(number):
    return [snapshot(number=each + 1) for each in range(number)]


@table(
    "news, reason",
    {
        "a new actor waits": ([actor("Waiting", runs=0)], "QuotaExceeded"),
        "one that has run resumes": ([actor("Waiting", snapshot=THIRD, runs=3), pauses(3)], "Restoring"),
        "unless more than three of its pauses are kept": (
            [actor("Waiting", snapshot=THIRD, runs=4), pauses(4)],
            "QuotaExceeded",
        ),
        "a pause is never refused": ([actor("Running", "Paused"), process()], "Pausing"),
    },
)
def test_actors_in_a_full_namespace(news, reason):
    assert for_actor(FULL, news).status.reason("Ready") == reason


@table(
    "news, reason",
    {
        "waits in a full namespace": ([FULL, RUNNING], "QuotaExceeded"),
        "waits if its clone would not fit": (
            [actor("Paused", snapshot=FIRST), snapshot(size_bytes=501 * MIB)],
            "QuotaExceeded",
        ),
        "is taken if it just fits": (
            [actor("Paused", snapshot=FIRST), snapshot(size_bytes=500 * MIB)],
            "Taking",
        ),
        "is taken beside three others": ([RUNNING, [applied(name) for name in "pqr"]], "Taking"),
        "waits behind four": ([RUNNING, [applied(name) for name in "pqrs"]], "Queued"),
    },
)
def test_an_applied_snapshot(news, reason):
    assert for_snapshot(news, applied("golden"), name="golden").status.reason("Ready") == reason
