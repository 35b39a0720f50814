"""What becomes of copies that no Snapshot stands for."""

from tests.unit.core.news import (
    BASE,
    FIRST,
    HOUR,
    NAMESPACE,
    NOW,
    SECOND,
    SIZE,
    Cluster,
    actor,
    copy,
    dead,
    gone,
    leftover,
    no_copy,
    process,
    secret,
    silent,
    snapshot,
    stored,
)
from tests.unit.core.plans import actions, effects, events, table, wait
from unpin.core.cluster.objects import Kind
from unpin.core.plan import NoteLeftover, NoteUnknown
from unpin.core.snapshot.retention import clear_cache, collect_leftover, scan_store

ADDRESS, DROP, DAY = (NAMESPACE, "alice-1"), ["DeleteCopy alice-1 on a"], 24 * HOUR
SUPERSEDED = [actor("Paused", snapshot=SECOND), snapshot(on="b", number=2, protected="Protected")]
UNFINALIZED = snapshot(metadata={"deleted": 1, "finalizers": []})


@table(
    "news, noted",
    {
        "a copy on a node that is given up": (
            [snapshot(on="ab"), dead("b"), snapshot(on="a")],
            [(("disk-b",), False)],
        ),
        "not one whose agent has deleted it": ([snapshot(on="ab"), no_copy("b"), snapshot(on="a")], []),
        "the copies of a Snapshot that was deleted without its finalizer": (
            [UNFINALIZED, gone(Kind.SNAPSHOT, FIRST)],
            [(("disk-a",), True)],
        ),
        "the pause that a run on such a node may have made": (
            [actor("Running"), dead("a"), actor("Waiting")],
            [(("disk-a",), False)],
        ),
        "and that its actor was deleted": (
            [
                actor("Running"),
                dead("a"),
                actor("Waiting", metadata={"deleted": 1}),
                gone(Kind.ACTOR, "alice"),
            ],
            [(("disk-a",), True)],
        ),
        "not those of one that is merely missing": ([snapshot(), gone(Kind.SNAPSHOT, FIRST)], []),
        "nor those of a deletion that was seen through": (
            [snapshot(metadata={"deleted": 1}), no_copy("a"), gone(Kind.SNAPSHOT, FIRST)],
            [],
        ),
    },
)
def test_what_is_noted(news, noted):
    assert [(each.disks, each.deleted) for each in Cluster(BASE, news).view.leftovers.values()] == noted


@table(
    "news, expected",
    {
        "is deleted if its deletion was seen": ([leftover(deleted=True)], DROP),
        "is kept if it was not": ([leftover()], []),
        "is kept if its actor needs it": ([leftover(deleted=True), actor("Paused", snapshot=FIRST)], []),
        "is deleted once its actor has a later snapshot": ([leftover(), SUPERSEDED], DROP),
        "is kept if a Snapshot stands for it again": ([leftover(deleted=True), snapshot()], []),
        "is kept while its run may still pause": ([leftover(deleted=True), process(id="alice-1")], []),
        "leaves the nodes before the object store": (
            [leftover(deleted=True, store=stored()), secret()],
            DROP,
        ),
        "and then that": (
            [leftover(deleted=True, store=stored()), secret(), no_copy("a")],
            ["PurgeStored alice-1 on a"],
        ),
    },
)
def test_a_leftover(news, expected):
    assert effects(collect_leftover(Cluster(BASE, copy("a"), news).view, ADDRESS, NOW)) == expected


@table(
    "age, news, forgotten",
    {
        "not while a command may still land": (59, [], False),
        "after a minute, if its disk has no copy": (60, [], True),
        "not while its disk is away": (30 * DAY - 1, silent("a"), False),
        "but after 30 days": (30 * DAY, silent("a"), True),
        "never while a node reports the copy": (30 * DAY, copy("a"), False),
    },
)
def test_when_the_note_is_forgotten(age, news, forgotten):
    plan = collect_leftover(Cluster(BASE, leftover(deleted=True, age=age), news).view, ADDRESS, NOW)
    assert (NoteLeftover(ADDRESS, None) in plan.actions) == forgotten


@table(
    "news, expected, unknown",
    {
        "a Snapshot's copy is left alone": ([snapshot()], [], False),
        "so is that of a pause which is being recorded": (
            [copy("a"), process("Paused", "alice-1")],
            [],
            False,
        ),
        "an unknown copy is reported and kept": ([copy("a")], [], True),
        "a failed transfer is deleted": ([copy("a", "Failed")], DROP, False),
        "so is a copy whose successor is protected": ([copy("a"), SUPERSEDED], DROP, False),
        "but not before that": ([copy("a"), SUPERSEDED, snapshot(on="b", number=2)], [], True),
        "a living actor's cache is kept": ([copy("a", "Cached"), actor("Paused")], [], False),
        "a deleted actor's is not": ([copy("a", "Cached")], DROP, False),
    },
)
def test_the_scan_of_a_store(news, expected, unknown):
    plan = scan_store(Cluster(BASE, news).view, "a", NOW)
    assert (effects(plan), wait(plan)) == (expected, 120)
    assert events(plan) == (["UnknownSnapshots"] if unknown else [])
    assert [note.sizes for note in actions(plan, NoteUnknown)] == ([{ADDRESS: SIZE}] if unknown else [])


@table(
    "news, expected",
    {
        "on every node": ([], [*DROP, "DeleteCopy alice-1 on b"]),
        "that answers": ([silent("b")], DROP),
        "only what is cached": ([copy("b")], DROP),
        "and only if the actor is gone": ([actor("Paused")], []),
    },
)
def test_an_actors_cache_is_cleared(news, expected):
    view = Cluster(BASE, copy("a", "Cached"), copy("b", "Cached"), news).view
    assert effects(clear_cache(view, "alice")) == expected
