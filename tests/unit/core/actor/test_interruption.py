"""An Auto actor that must move in mid-computation resumes without a request."""

from tests.unit.core.deciding import for_actor
from tests.unit.core.news import FIRST, actor, ago, pool, process, snapshot, worker
from tests.unit.core.plans import table

WATCHES_LOAD, DRAINED = pool(idle_when={"cpuBelow": "50m"}), worker("w1", drain="true")
ELSEWHERE = [worker("w2", on="b"), process("Paused"), snapshot(number=2)]


@table(
    "wanted, news, marked",
    {
        "it computes": ("Auto", [WATCHES_LOAD, process(millicores=900)], True),
        "it is quiet": ("Auto", [WATCHES_LOAD, process(millicores=10)], None),
        "it has only just arrived": (
            "Auto",
            [WATCHES_LOAD, actor("Running", "Auto", run={"since": ago(3)}), process()],
            True,
        ),
        "its pool does not count that as use": ("Auto", [process(millicores=900)], None),
        "it is to be paused anyway": ("Paused", [WATCHES_LOAD, process(millicores=900)], None),
    },
)
def test_a_forced_pause_marks_the_actor(wanted, news, marked):
    _, status = for_actor(actor("Running", wanted), DRAINED, news)
    assert (status.phase, status.interrupted) == ("Pausing", marked)


@table(
    "news, phase, marked",
    {
        "it goes on to another worker": (
            [actor("Pausing", "Auto", interrupted=True), DRAINED, ELSEWHERE],
            "Resuming",
            True,
        ),
        "one without the mark does not": ([actor("Pausing", "Auto"), DRAINED, ELSEWHERE], "Paused", None),
        "until it runs": ([actor("Launching", "Auto", interrupted=True), process()], "Running", None),
        "or the drain is cancelled": (
            [actor("Pausing", "Auto", interrupted=True), process()],
            "Running",
            None,
        ),
        "or it leaves state Auto": (
            [actor("Waiting", "Paused", interrupted=True, snapshot=FIRST), snapshot()],
            "Paused",
            None,
        ),
    },
)
def test_the_mark_keeps_it_wanted(news, phase, marked):
    _, status = for_actor(news)
    assert (status.phase, status.interrupted) == (phase, marked)
