"""State Auto: when an actor is paused and resumed, and that a pause cuts no request off."""

from tests.unit.core.deciding import for_actor, for_pool
from tests.unit.core.news import (
    HOUR,
    NAMESPACE,
    SPOT_NOTICE,
    actor,
    ago,
    gateway,
    node,
    pool,
    process,
    queued,
    worker,
)
from tests.unit.core.plans import effects, table
from unpin.core.resume_machine import state_of

SEEN = {"pausing": (2, 1)}  # the gateway has seen this attempt to pause this run


def auto(name="alice", worker="w1", **run):
    return actor("Running", "Auto", name, worker, run={"since": ago(HOUR), **run})


def call(**counts):
    """Calls to alice through the console."""
    return lambda cluster: cluster.view.requests.count_call(cluster.view.actor(NAMESPACE, "alice"), **counts)


def pausing(seconds=0, wanted="Auto"):
    return [actor("Pausing", wanted, run={"pause_since": ago(seconds)}), process()]


@table(
    "news, state",
    {
        "a paused one stays paused": ([actor("Paused", "Auto")], "Paused"),
        "a held request resumes it": ([actor("Paused", "Auto"), gateway(alice={"held": 1})], "Launching"),
        "but not one for an earlier actor of its name": (
            [actor("Paused", "Auto"), gateway(alice={"held": 1, "uid": "earlier"})],
            "Paused",
        ),
        "nor one for an actor in state Paused": (
            [actor("Paused", "Paused"), gateway(alice={"held": 1})],
            "Paused",
        ),
        "it leaves the queue when no request waits": ([actor("Waiting", "Auto")], "Paused"),
        "it runs for 5 minutes after its last request": (
            [auto(), process(), gateway(alice={"idle_seconds": 299})],
            "Running",
        ),
        "and is then paused": ([auto(), process(), gateway(alice={"idle_seconds": 300})], "Pausing"),
        "the pool sets that time": (
            [pool(idle_timeout="30s"), auto(), process(), gateway(alice={"idle_seconds": 30})],
            "Pausing",
        ),
        "which counts from the launch at the earliest": ([auto(since=ago(299)), process()], "Running"),
        "a request in flight keeps it running": (
            [auto(), process(), gateway(alice={"in_flight": 1})],
            "Running",
        ),
        "a held call resumes it": ([actor("Paused", "Auto"), call(held=1)], "Launching"),
        "a call keeps it running": ([auto(), process(), call(in_flight=1)], "Running"),
        "until it has ended": ([auto(), process(), call(in_flight=1), call(in_flight=-1)], "Pausing"),
        "a call withdraws a pause that it crossed": ([pausing(2), call(in_flight=1)], "Running"),
        "a pause waits 2 s for a request in flight": (
            [pausing(1), gateway(alice={"in_flight": 1})],
            "Pausing",
        ),
        "and is then withdrawn": ([pausing(2), gateway(alice={"in_flight": 1})], "Running"),
        "a held request does not withdraw it": ([pausing(2), gateway(alice={"held": 1})], "Pausing"),
    },
)
def test_an_actor_in_state_auto(news, state):
    assert state_of(for_actor(news).status) == state


CPU = pool(idle_timeout="1m", idle_when={"cpu_below": "50m"})
HASTY = pool(idle_timeout="1s", idle_when={"cpu_below": "50m"})
SILENT = {"in_flight": 1, "silent": 1, "idle_seconds": 300}


@table(
    "news, state",
    {
        "one that computes runs on": ([CPU, auto(), process(millicores=50)], "Running"),
        "one that uses less is paused": ([CPU, auto(), process(millicores=49)], "Pausing"),
        "with no cpuBelow, the processor does not count": ([auto(), process(millicores=2000)], "Pausing"),
        "the idle time counts from the end of the work": (
            [CPU, auto(), process(millicores=1000), process(millicores=0)],
            "Running",
        ),
        "but not from the end of a trickle": ([CPU, auto(), process(millicores=20), process()], "Pausing"),
        "work that a request began has 12 s to show": (
            [HASTY, auto(), process(), gateway(alice={"idle_seconds": 11})],
            "Running",
        ),
        "and no longer": ([HASTY, auto(), process(), gateway(alice={"idle_seconds": 12})], "Pausing"),
        "one that computes keeps its slot": ([CPU, auto(), process(millicores=50), queued("bob")], "Running"),
        "a silent stream keeps none running": ([auto(), process(), gateway(alice=SILENT)], "Pausing"),
        "unless another has data": ([auto(), process(), gateway(alice=SILENT | {"in_flight": 2})], "Running"),
        "nor does it keep a slot": (
            [auto(), process(), gateway(alice=SILENT | {"idle_seconds": 10}), queued("bob")],
            "Pausing",
        ),
    },
)
def test_what_idle_when_changes(news, state):
    assert state_of(for_actor(news).status) == state


DRAINED, STREAM = worker("w1", drain="true"), gateway(alice=SEEN | {"in_flight": 1})


@table(
    "news, asked",
    {
        "at once if there is no gateway": ([pausing()], True),
        "not before the gateway has seen the pause": ([pausing(), gateway()], False),
        "as soon as it has": ([pausing(), gateway(alice=SEEN)], True),
        "an earlier attempt does not count": ([pausing(), gateway(alice={"pausing": (2, 0)})], False),
        "every gateway must have seen it": ([pausing(), gateway(alice=SEEN), gateway("other")], False),
        "a silent gateway is waited for": ([pausing(4), gateway(reports=False)], False),
        "for 5 s": ([pausing(5), gateway(reports=False)], True),
        "a forced pause waits for a stream": ([pausing(34), DRAINED, STREAM], False),
        "or for a call": ([pausing(34), DRAINED, call(in_flight=1)], False),
        "unless the state is Paused": ([pausing(wanted="Paused"), call(in_flight=1)], True),
        "for 35 s": ([pausing(35), DRAINED, STREAM], True),
        "or 5 s on a node that is terminating": ([pausing(5), node("a", taint=SPOT_NOTICE), STREAM], True),
        "or half of what is left of its worker's grace": (
            [pausing(10), worker("w1", deleted=-10), STREAM],
            True,
        ),
        "one in state Running waits too, if its pool has it served": (
            [pool(gateway={"serve_running": True}), DRAINED, pausing(wanted="Running"), gateway()],
            False,
        ),
        "and otherwise not": ([DRAINED, pausing(wanted="Running"), gateway()], True),
        "an actor that no gateway serves does not wait": ([pausing(wanted="Paused"), gateway()], True),
    },
)
def test_when_the_agent_is_asked_to_pause(news, asked):
    assert effects(for_actor(news).plan) == (["PauseRun alice-2 on a"] if asked else [])


RECENT, EARLIER = {"idle_seconds": 10}, {"idle_seconds": 20}
BUSY, STREAMING = {"in_flight": 1, "idle_seconds": 0.5}, {"in_flight": 1, "idle_seconds": 10}
USED = gateway(alice=RECENT, bob=EARLIER)


@table(
    "news, yielding",
    {
        "none while no one waits": ([USED], []),
        "the least recently used": ([USED, queued("carol")], ["bob"]),
        "one for each that waits": ([USED, queued("carol"), queued("dave")], ["bob", "alice"]),
        "none if a slot is free": ([USED, queued("carol"), worker("w3")], []),
        "none if one is pausing already": ([USED, queued("carol"), actor("Pausing", "Auto")], []),
        "never one in state Running": (
            [USED, queued("carol"), actor("Running", name="bob", worker="w2")],
            ["alice"],
        ),
        "not one that was tried in the last 10 s": (
            [USED, queued("carol"), auto("bob", "w2", pause_since=ago(9))],
            ["alice"],
        ),
        "not one with a request in flight": ([gateway(alice=BUSY, bob=STREAMING), queued("carol", 1)], []),
        "nor one with a call": ([gateway(bob=STREAMING), call(in_flight=1), queued("carol", 2)], []),
        "after 2 s one with short requests takes turns too": (
            [gateway(alice=BUSY, bob=STREAMING), queued("carol", 2)],
            ["alice"],
        ),
    },
)
def test_which_actors_give_up_their_slots(news, yielding):
    plan = for_pool(pool(), worker("w1"), worker("w2"), auto(), auto("bob", "w2"), news).plan
    assert [key.name for key in plan.wakes if key.name in ("alice", "bob")] == yielding


def test_an_actor_that_gives_up_its_slot_pauses_before_its_idle_timeout():
    assert state_of(for_actor(auto(), process(), gateway(alice=RECENT), queued("bob")).status) == "Pausing"
