import pytest

from unpin.sandbox.run.variables import expand


@pytest.mark.parametrize(
    ("word", "expanded"),
    [("$(A)-$(A)", "$(B)-$(B)"), ("$$(A)", "$(A)"), ("$$$(B)", "$b"), ("$(C) $A $(A $", "$(C) $A $(A $")],
)
def test_references_expand_once_as_in_kubernetes(word, expanded):
    assert expand([word], {"A": "$(B)", "B": "b"}) == [expanded]
