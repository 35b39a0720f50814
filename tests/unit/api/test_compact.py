import json

from tests.support.agents import origin
from unpin.api.agent import CopyReport, Report
from unpin.api.compact import compact


def report():
    copy = CopyReport(id="one", namespace="team", state="Verified", origin=origin())
    whole = Report(node="a", disk="d", session="s", sequence=1, machine=origin().machine, copies=(copy,))
    return Report.model_validate(json.loads(json.dumps(whole.to_json())))


def test_compacted_models_share_their_equal_parts_and_are_otherwise_as_they_were():
    first, second = report(), report()
    compact(first)
    compact(second)

    assert first.copies[0].origin.image is second.copies[0].origin.image
    assert first.copies[0].model_fields_set is second.copies[0].model_fields_set
    assert (first, first.to_json()) == (report(), report().to_json())

    assert first.but(since=1).since == 1
    assert second.model_fields_set == report().model_fields_set
