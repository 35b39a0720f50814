"""An object that waits for a person says for what, and what to do."""

from tests.unit.core.deciding import for_actor, for_snapshot
from tests.unit.core.news import FIRST, actor, gone, process, setback, snapshot
from tests.unit.core.plans import table
from unpin.core.cluster.objects import Kind

FORK, NO_POOL = {"spec": {"from_snapshot": "golden"}}, gone(Kind.POOL, "pool")


@table(
    "news, words",
    {
        "a missing origin can be taken": (
            [actor(None, **FORK, metadata={"finalizers": []})],
            "whose spec.actor is",
        ),
        "or is a wrong name": (
            [actor("Waiting", **FORK, snapshot="golden")],
            "spec.fromSnapshot cannot be changed",
        ),
        "or an actor's name": (
            [actor("Waiting", **FORK, snapshot="golden"), actor("Paused", name="golden")],
            "golden is an actor: to fork it",
        ),
        "a paused fork hears of it before it is woken": (
            [actor("Paused", "Auto", **FORK, snapshot="golden")],
            "It cannot be resumed yet: There is no Snapshot golden",
        ),
        "a missing pool may be a wrong name": (
            [actor("Waiting", runs=0), NO_POOL],
            "spec.pool cannot be changed",
        ),
        "a restart needs a newer agent": (
            [actor("Running", spec={"restart": 1}), process()],
            "The agent on node a must be upgraded",
        ),
        "a failing probe": (
            [actor("Running"), process(ready=False, message="500")],
            "kubectl unpin logs alice",
        ),
    },
)
def test_an_actor(news, words):
    assert words in for_actor(news).status.message("Ready")


def test_an_actor_with_state_is_never_told_to_delete_itself():
    _, status = for_actor(actor("Waiting", snapshot=FIRST), snapshot(), NO_POOL)
    assert status.message("Ready").endswith("namespace team. Apply it.")


@table(
    "news, words",
    {
        "no such actor": ([], "If the name is wrong, delete this Snapshot"),
        "never started": (actor("Paused", "Paused"), "Set its spec.state to Running."),
        "never woken": (actor("Paused", "Auto"), "Send it a request through the gateway."),
        "failed": (
            actor("Failed", setback=setback("StartFailed")),
            "That actor is Failed, and waits for a person",
        ),
        "held": (actor("Held"), "That actor is Lost, and waits for a person"),
    },
)
def test_a_checkpoint(news, words):
    _, status = for_snapshot(news, snapshot(name="golden", on="", ready=None), name="golden")
    assert words in status.message("Ready")
