"""How the first copy of a Snapshot is made."""

from tests.unit.core.deciding import for_snapshot
from tests.unit.core.news import (
    FIRST,
    SIZE,
    actor,
    ago,
    copy,
    guard,
    job,
    node,
    origin,
    process,
    silent,
    snapshot,
    unguarded,
)
from tests.unit.core.plans import effects, steps, table

RUNNING = [actor("Running"), process()]


def applied(on="", **fields):
    return snapshot(on, name="golden", ready=None, **fields)


def adopted(on):
    return applied(spec={"actor": None, "source": {"node": on, "path": "vm"}})


def begun(age=0):
    return applied(taking={"node": "a", "since": ago(age)})


def take(state):
    return job("a", "Take", state, "golden-s", message="ouch" if state == "Failed" else "")


CHECKPOINT = ["CheckpointRun golden-s on a"]


@table(
    "news, reason, expected",
    {
        "a running actor is checkpointed": ([applied(), RUNNING], "Taking", CHECKPOINT),
        "once it has been ready": (
            [applied(), actor("Running"), process(ready=False, was_ready=False)],
            "Taking",
            [],
        ),
        "and its node has a guard": ([applied(), RUNNING, unguarded("a")], "Taking", []),
        "and the Snapshot its finalizer": (
            [applied(id=None, metadata={"finalizers": []}), RUNNING],
            "Taking",
            [],
        ),
        "which follows its first status": (
            [applied(metadata={"finalizers": []}), RUNNING],
            "",
            ["add finalizer of golden"],
        ),
        "a paused actor's snapshot is cloned": (
            [applied(), actor("Paused", snapshot=FIRST), snapshot(on="b")],
            "Taking",
            ["CloneCopy golden-s on b"],
        ),
        "on a node that stays": (
            [applied(), actor("Paused", snapshot=FIRST), snapshot(on="ab"), node("a", cordoned=True)],
            "Taking",
            ["CloneCopy golden-s on b"],
        ),
        "an actor that never ran has no state": ([applied(), actor("Paused")], "NeverStarted", []),
        "there is no such actor": ([applied()], "ActorNotFound", []),
        "a directory is adopted": ([adopted("b")], "Taking", ["AdoptDirectory golden-s on b"]),
        "not under a guard that is about to be released": (
            [adopted("b"), guard("b", mark="Retired")],
            "Taking",
            [],
        ),
        "not from a silent node": ([adopted("b"), silent("b")], "AgentUnreachable", []),
        "there is no such node": ([adopted("c")], "AdoptionFailed", []),
        "a job under way is not asked for again": ([begun(), RUNNING, take("Working")], "Taking", []),
        "one that the agent has forgotten is": ([begun(), RUNNING], "Taking", CHECKPOINT),
        "a failure is shown": ([begun(), RUNNING, take("Failed")], "CheckpointFailed", []),
        "and tried again after 1 s": ([begun(1), RUNNING, take("Failed")], "CheckpointFailed", CHECKPOINT),
        "the copy ends it, and the second follows": (
            [begun(), RUNNING, take("Done"), copy("a", id="golden-s")],
            "Verified",
            ["FetchCopy golden-s on b"],
        ),
        "one that came back without its status is not taken again": (
            [applied(id=None), RUNNING],
            "RecoveryNeeded",
            [],
        ),
    },
)
def test_a_snapshot_that_a_user_applied(news, reason, expected):
    plan, status = for_snapshot(news, name="golden")
    assert (status.reason("Ready"), effects(plan)) == (reason, expected)


def test_the_node_is_on_record_before_its_agent_is_asked():
    plan, status = for_snapshot(applied(), RUNNING, name="golden")
    assert steps(plan) == ["write golden", *CHECKPOINT]
    assert (status.taking.node, status.next_keeper, [each.node for each in status.copies]) == (
        "a",
        "a",
        ["a"],
    )


def test_the_snapshot_of_a_pause_takes_its_identity_from_the_agent():
    status = for_snapshot(actor("Pausing"), snapshot(on="", ready=None, id=None), copy("a")).status
    assert (status.id, status.digest, status.size_bytes, status.origin) == (
        "alice-1",
        "digest",
        SIZE,
        origin(),
    )
