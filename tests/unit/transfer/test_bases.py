import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from unpin.store.pages import HINT
from unpin.transfer.bases import Base, match

rows = st.lists(st.integers(1, 60), min_size=1, max_size=60)


def base_of(row):
    hints = np.array(row, HINT)
    order = hints.argsort()
    return Base(b"", None, hints[order], order.astype(np.uint32))


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(rows, min_size=1, max_size=3), st.data())
def test_every_page_that_a_base_has_ends_up_in_its_place(held, data):
    """The chunk is a mixture of the bases, so that their runs interleave."""
    chunk = [data.draw(st.sampled_from([0, 99, *(row[at % len(row)] for row in held)])) for at in range(30)]
    found = match([base_of(row) for row in held], np.array(chunk, HINT))
    assembled = [None] * len(chunk)
    for base, page, start, count in found.local:
        assert 0 <= page <= len(held[base]) - count
        assembled[start : start + count] = held[base][page : page + count]
    assert found.wanted.tolist() == [hint == 99 for hint in chunk]
    assert all(got == hint for got, hint in zip(assembled, chunk, strict=True) if hint not in (0, 99))


def test_scattered_changes_leave_one_read():
    chunk = np.arange(1, 257, dtype=HINT)
    chunk[10::20] = 999
    assert match([base_of(range(1, 257))], chunk).local == [(0, 0, 0, 256)]
