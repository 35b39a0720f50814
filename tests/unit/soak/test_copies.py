"""The two excuses: for a snapshot that a wipe destroyed, and for a copy that unpin has to keep."""

import pytest

from tests.soak.copies import FINALIZER, Copies
from tests.unit.soak.objects import thing

COPY = "/var/lib/unpin/store/copies/shop.uid-of-alice-1"
ID = "uid-of-alice-1"


def snapshot(finalizers=(FINALIZER,), **status):
    return thing("alice-1", {"actor": "alice"}, metadata={"finalizers": finalizers}, id=ID, **status)


@pytest.mark.parametrize(
    ("wiped", "remaining", "status", "destroyed"),
    [
        ([COPY], [], {}, True),
        ([COPY], [COPY, f"{COPY}/cached"], {}, True),
        ([COPY], [COPY.replace("copies", "partial")], {"objectStore": {"state": "Uploading"}}, True),
        ([COPY], [COPY], {}, False),
        ([COPY], [], {"objectStore": {"state": "Stored"}}, False),
        ([f"{COPY}0"], [], {}, False),
    ],
)
def test_a_wipe_destroys_only_a_snapshot_that_was_nowhere_else(wiped, remaining, status, destroyed):
    copies = Copies()
    copies.see_snapshot("ADDED", snapshot(**status), 0)

    copies.see_wipe({("node1", path) for path in wiped}, {("node2", path) for path in remaining})

    assert copies.is_destroyed("alice-1") == destroyed


def led(*terms):
    """Each term is a holder, and the times of its renewals."""
    copies = Copies()
    for holder, times in terms:
        for now in times:
            copies.see_lease("MODIFIED", thing("unpin-operator", {"holderIdentity": holder}), now)
    return copies


@pytest.mark.parametrize(
    ("terms", "unseen"),
    [
        ([("one", range(100))], False),
        ([("one", range(30)), ("two", range(40, 100))], False),
        ([("one", range(45)), ("one", range(56, 100))], True),
        ([("one", range(51)), ("two", range(51, 100))], True),
        ([("one", range(30))], True),
    ],
)
def test_a_snapshot_vanishes_unseen_only_while_no_operator_leads_steadily(terms, unseen):
    copies = led(*terms)
    copies.tamper(snapshot())

    copies.see_snapshot("DELETED", snapshot(finalizers=()), 50)

    assert copies.vanished_unseen(ID) == unseen
    assert not copies.vanished_unseen("uid-of-alice-2")


def test_a_snapshot_that_kept_its_finalizer_or_got_it_back_has_no_excuse():
    kept, restored = Copies(), Copies()
    restored.tamper(snapshot())
    restored.see_snapshot("MODIFIED", snapshot(finalizers=()), 1)
    for copies in (kept, restored):
        copies.see_snapshot("MODIFIED", snapshot(), 2)
        copies.see_snapshot("DELETED", snapshot(), 3)
        assert not copies.vanished_unseen(ID)


def test_an_actor_that_vanishes_unseen_leaves_its_last_pause():
    copies, alice = Copies(), thing("alice")
    copies.tamper(alice)

    copies.see_object("DELETED", alice, 50)

    assert copies.vanished_unseen(ID) and copies.actor_of(ID) == "alice"
    assert not copies.vanished_unseen("uid-of-bob-1")
