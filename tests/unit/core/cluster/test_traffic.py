"""When a slot must rest, because a gateway may still send its last actor's requests there."""

from tests.unit.core.news import BASE, NAMESPACE, NOW, Cluster, actor, pool
from tests.unit.core.plans import table
from unpin.core.cluster.objects import Key, Kind

SERVING = pool(gateway={"serve_running": True})
RUNS, ENDED = actor("Running"), actor("Waiting")


@table(
    "news, rests",
    {
        "after the end of an Auto actor": ([actor("Running", "Auto"), actor("Waiting", "Auto")], True),
        "not after its pause, which the gateways agree to": (
            [actor("Running", "Auto"), actor("Pausing", "Auto")],
            False,
        ),
        "not after the end of an actor that no gateway serves": ([RUNS, ENDED], False),
        "but if its pool has it served": ([SERVING, RUNS, ENDED], True),
        "then not after a move": ([SERVING, RUNS, actor("Pausing")], False),
        "nor for a change to Auto": ([SERVING, RUNS, actor("Running", "Auto")], False),
        "but for a change to Paused": ([SERVING, RUNS, actor("Running", "Paused")], True),
        "and if the pool has only just stopped that": ([SERVING, RUNS, pool(), actor("Pausing")], True),
    },
)
def test_a_slot_rests(news, rests):
    requests = Cluster(BASE, *news).view.requests
    heir = Cluster(BASE, actor("Waiting", name="bob")).view.get(Key(Kind.ACTOR, NAMESPACE, "bob"))
    assert (requests.slot_is_clear_at("w1", 0, heir) > NOW) == rests
