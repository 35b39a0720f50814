"""How much a fetch asks for at once while an actor is about to wake, on a made-up clock."""

from itertools import islice
from types import SimpleNamespace

import pytest

from unpin.store import arrival
from unpin.store.deferring import Deferring


@pytest.mark.parametrize(("seconds_a_chunk", "largest"), [(0.002, 4), (0.017, 1)], ids=["delta", "slow link"])
def test_a_batch_is_as_large_as_the_link_carries_in_a_moment(monkeypatch, seconds_a_chunk, largest):
    now = 100
    monkeypatch.setattr(arrival, "time", SimpleNamespace(monotonic=lambda: now))
    awaited, partial = arrival.Arrival(Deferring("*", 1), lambda: None), SimpleNamespace(lacks=lambda _: True)
    awaited.is_awaited = True
    awaited.announce(partial)
    sizes = [0, 0]
    for batch in islice(awaited.in_the_background(partial, iter(range(1000)), 4), 20):
        now += sizes[-2] * seconds_a_chunk  # a stream reads the pages that it asked for two batches ago
        sizes.append(len(batch))
    assert max(sizes) == sizes[-1] == largest
