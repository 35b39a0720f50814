import pytest

from unpin.agent.runs.load import to_report


@pytest.mark.parametrize(
    "millicores, reported, wanted",
    [(9, 0, 0), (10, 0, 10), (9.5, 10, 0), (-300, 500, 0), (1090, 1000, 1000), (890, 1000, 890)],
)
def test_a_use_that_only_wavers_is_no_news(millicores, reported, wanted):
    assert to_report(millicores, reported) == wanted
