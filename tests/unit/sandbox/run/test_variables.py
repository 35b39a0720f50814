import pytest

from unpin.sandbox.run.variables import conceal, expand, keep


@pytest.mark.parametrize(
    ("word", "expanded"),
    [("$(A)-$(A)", "$(B)-$(B)"), ("$$(A)", "$(A)"), ("$$$(B)", "$b"), ("$(C) $A $(A $", "$(C) $A $(A $")],
)
def test_references_expand_once_as_in_kubernetes(word, expanded):
    assert expand([word], {"A": "$(B)", "B": "b"}) == [expanded]


@pytest.mark.parametrize(
    ("value", "text", "shown"),
    [
        ("correct-horse-battery", "bad key correct-horse-battery!", "bad key ***!"),
        ("correct-horse-battery", "orse-battery was cut", "*** was cut"),
        ("postgres://app:s3cr3t-pw@db/x", "password 's3cr3t-pw' refused", "password '***' refused"),
        ("first line\nsecond line\n", r"got 'first line\nsecond line\n'", r"got '***\n***\n'"),
        ("pin42\n", "xpin42x", "x***x"),
        ("1", "line 1 of 12", "line *** of 12"),
        ("", "nothing to hide", "nothing to hide"),
    ],
)
def test_values_and_their_parts_are_concealed(tmp_path, value, text, shown):
    keep(tmp_path, {"KEY": value})
    assert conceal(text, tmp_path) == shown
