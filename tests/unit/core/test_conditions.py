"""Conditions follow the conventions of Kubernetes."""

from tests.unit.core.news import HOUR, MIB, NOW, ago, condition
from tests.unit.core.plans import table
from unpin.api.resource import Status
from unpin.core.conditions import Verdict, counted, listed, sized, with_conditions

WAITING = Status(conditions=[condition("Ready", "NoCapacity")])


@table(
    "status, verdict, age",
    {
        "a new condition begins now": (Status(), Verdict(False, "NoCapacity"), 0),
        "a transition changes the time": (WAITING, Verdict(True, "Running"), 0),
        "another reason does not": (WAITING, Verdict(False, "Starting"), HOUR),
    },
)
def test_the_time_of_a_condition(status, verdict, age):
    ready = with_conditions(status, {"Ready": verdict}, 1, NOW + 0.7).condition("Ready")
    assert (ready.holds, ready.reason, ready.last_transition_time) == (*verdict[:2], ago(age))


def test_the_status_and_each_condition_name_the_generation():
    status = with_conditions(WAITING, {"Ready": Verdict(False, "NoCapacity")}, 7, NOW)
    assert (status.observed_generation, status.condition("Ready").observed_generation) == (7, 7)


def test_a_long_message_is_cut():
    assert (
        with_conditions(WAITING, {"Ready": Verdict(False, "Starting", "x" * 9999)}, 1, NOW).message("Ready")
        == "x" * 2000
    )


def test_the_words_of_messages():
    assert [counted(1, "copy"), counted(2, "copy"), counted(0, "actor")] == ["1 copy", "2 copies", "0 actors"]
    assert [listed("ba"), listed("gfedcba")] == ["a, b", "a, b, c, d, e and 2 more"]
    assert [sized(MIB / 2), sized(1536 * MIB)] == ["0.5 MiB", "1.5 GiB"]
