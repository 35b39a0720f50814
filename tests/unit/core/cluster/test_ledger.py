"""The ledger equals one that is rebuilt from the objects, and its reservations do not outlive their cause."""

from tests.unit.core.news import (
    BASE,
    FIRST,
    NAMESPACE,
    NOW,
    POOL,
    Cluster,
    actor,
    gone,
    needs,
    node,
    queued,
    snapshot,
    worker,
)
from tests.unit.core.plans import table
from unpin.core.cluster.ledger import Reservation
from unpin.core.cluster.objects import Key, Kind

ALICE = Key(Kind.ACTOR, NAMESPACE, "alice")


@table(
    "history, present",
    {
        "an actor leaves the queue": ([queued("alice")], [actor("Running")]),
        "it moves to another queue": ([queued("alice")], [queued("alice", needs=needs())]),
        "it gives up its slot": ([actor("Running", "Auto")], [actor("Paused", snapshot=FIRST)]),
        "it is deleted": ([queued("alice"), gone(Kind.ACTOR, "alice")], []),
        "a snapshot moves": ([snapshot(on="a", next_keeper="b")], [snapshot(on="b", protected="Protected")]),
        "it is deleted too": ([snapshot(on="ab"), gone(Kind.SNAPSHOT, FIRST)], []),
        "a worker is deleted": ([worker("w2", "b"), gone(Kind.POD, "w2")], []),
    },
)
def test_nothing_is_left_of_earlier_versions(history, present):
    assert vars(Cluster(BASE, history, present).view.ledger) == vars(Cluster(BASE, present).view.ledger)


def reserved(seconds_left=60):
    cluster = Cluster(BASE)
    cluster.view.ledger.reservations[ALICE] = Reservation(POOL, "a", "a", "w1", 0, NOW + seconds_left)
    return cluster


@table(
    "seconds_left, news, kept",
    {
        "lasts while its Node does": (1, node("a", cordoned=True), True),
        "until its deadline": (0, node("a"), False),
        "goes with its Node": (60, gone(Kind.NODE, "a"), False),
    },
)
def test_a_reservation(seconds_left, news, kept):
    assert (ALICE in reserved(seconds_left).hear(news).view.ledger.reservations) == kept


def test_only_a_read_that_began_after_an_unanswered_write_frees_its_reservation():
    cluster = reserved()
    ledger = cluster.view.ledger
    before = ledger.tick()
    ledger.mark_uncertain(ALICE, ALICE)
    cluster.updater.settle(ALICE, before)
    assert ALICE in ledger.reservations
    cluster.updater.settle(ALICE, ledger.tick())
    assert (ledger.reservations, ledger.uncertain) == ({}, {})
