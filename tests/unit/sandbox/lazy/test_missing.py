import random

import pytest

from unpin.sandbox.lazy.following import Follower
from unpin.sandbox.lazy.missing import Extent, Missing
from unpin.sandbox.lazy.space import Space
from unpin.sandbox.linux.userfaultfd import Event, Kind


def by_address(missing):
    return {at: extent.offset + at - extent.start for at in range(400) if (extent := missing.at(at))}


@pytest.mark.parametrize("seed", range(20))
def test_it_agrees_with_a_table_of_every_address(seed):
    chance, missing = (
        random.Random(seed),
        Missing([Extent(10, 60, 0), Extent(60, 90, 70), Extent(120, 200, 100)]),
    )
    table = by_address(missing)
    for _ in range(15):
        start, size, target = chance.randrange(300), chance.randrange(1, 60), chance.randrange(300)
        moved = {at: table.pop(at) for at in range(start, start + size) if at in table}
        assert missing.has_any(start, start + size) == bool(moved)
        taken = missing.take(start, start + size)
        if chance.random() < 0.7:
            missing.put(taken, target - start)
            table |= {at + target - start: offset for at, offset in moved.items()}
        assert (by_address(missing), missing.size) == (table, len(table))
        for at, offset in chance.sample(sorted(table.items()), min(3, len(table))):
            first = offset - offset % 16
            near = {
                e.start + n: e.offset + n
                for e in missing.around(at, first, first + 16)
                for n in range(e.size)
            }
            assert at in near
            assert all(table[each] == found and first <= found < first + 16 for each, found in near.items())


class Reported:
    def __init__(self, events):
        self.read = lambda: events.pop(0) if events else None
        self.is_settled = lambda: not events


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (1, 0, 2)])
@pytest.mark.parametrize("other", [Event(Kind.UNMAP, 50, 60), Event(Kind.MOVE, 50, 60, 90)])
def test_a_move_to_a_place_that_another_thread_has_just_left_is_kept_in_any_order(order, other):
    events = [Event(Kind.MOVE, 10, 20, 50), other, Event(Kind.UNMAP, 10, 20)]
    missing = Missing([Extent(10, 20, 1000), Extent(50, 60, 2000)])
    space = Space(Reported([events[index] for index in order]), missing, None, 2)
    assert not list(Follower(None).follow(space))
    expected = {50: 1000} | ({90: 2000} if other.kind is Kind.MOVE else {})
    assert {at: offset for at, offset in by_address(missing).items() if at % 10 == 0} == expected


def test_a_move_that_leaves_its_old_mapping_can_be_followed_by_the_next_before_the_freeze():
    events = [Event(Kind.MOVE, 10, 20, 50), Event(Kind.MOVE, 50, 60, 90), Event(Kind.UNMAP, 50, 60)]
    missing = Missing([Extent(10, 20, 1000)])
    assert not list(Follower(None).follow(Space(Reported(events), missing, None, 2)))
    assert by_address(missing) == {90 + n: 1000 + n for n in range(10)}
