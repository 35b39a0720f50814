"""A pause on a full disk, whose snapshot goes from memory to another node."""

from tests.unit.core.deciding import for_actor, for_snapshot
from tests.unit.core.news import MIB, THIRD, actor, copy, node, process, record, report, silent, snapshot
from tests.unit.core.plans import commands, effects, steps, table
from unpin.core.resume_machine import state_of

NO_ROOM = process(pause_attempt=1, pause_error="full", lacks_room=True)
FROZEN = [process("Pausing", pause_attempt=1), copy("a", "InMemory", "alice-3")]
FINISH, DISCARD = ["FinishHandover alice-2 on a"], ["confirm alice", f"delete {THIRD}"]


def handing_over(finishing=False):
    return actor("Pausing", "Paused", runs=3, run={"handover": {"number": 3, "finishing": finishing}})


def in_memory(*records):
    return snapshot(on="", number=3, ready="Taking", records=[record("a", "InMemory"), *records])


def failing(attempt):
    return in_memory(record("b", "Transferring", attempt, message="ouch"))


@table(
    "other_node, handed_over",
    {
        "another node takes it": ([], True),
        "even past its watermark, if it has room": (report("b", disk_full=True, room_bytes=500 * MIB), True),
        "not one without room": (report("b", disk_full=True, room_bytes=0), False),
        "not one that is leaving": (node("b", cordoned=True), False),
        "not one that is silent": (silent("b"), False),
        "not the control plane": (node("b", taint="node-role.kubernetes.io/control-plane"), False),
    },
)
def test_a_pause_that_lacks_room_is_handed_over(other_node, handed_over):
    plan, status = for_actor(actor("Pausing", "Paused"), NO_ROOM, other_node)
    expected = ("Pausing", ["alice-3"]) if handed_over else ("Running", [])
    assert (state_of(status), [pause.hand_over for pause in commands(plan)]) == expected


@table(
    "news, state, expected",
    {
        "it waits for the copy": ([FROZEN, in_memory(record("b", "Transferring"))], "Pausing", []),
        "through four failed tries": ([FROZEN, failing(4)], "Pausing", []),
        "after which it is called off": ([FROZEN, failing(5)], "Running", DISCARD),
        "as it is if no node takes a copy": ([FROZEN, in_memory()], "Running", DISCARD),
        "or the agent lets the actor run on": (
            [process(pause_attempt=1), snapshot(on="b", number=3)],
            "Running",
            DISCARD,
        ),
        "a verified copy ends the process": ([FROZEN, snapshot(on="b", number=3)], "Pausing", FINISH),
        "but not one on a leaving node": (
            [FROZEN, snapshot(on="b", number=3), node("b", cordoned=True)],
            "Pausing",
            [],
        ),
        "once that is asked for, only the agent calls it off": (
            [handing_over(finishing=True), FROZEN, failing(5)],
            "Pausing",
            [],
        ),
        "the agent's word completes the pause": (
            [
                handing_over(finishing=True),
                process("Paused", handed_over="alice-3"),
                snapshot(on="b", number=3),
            ],
            "Paused",
            [],
        ),
    },
)
def test_a_handover_under_way(news, state, expected):
    plan, status = for_actor(handing_over(), news)
    assert (state_of(status), effects(plan)) == (state, expected)
    assert status.snapshot == (THIRD if state == "Paused" else None)


def test_the_snapshot_of_a_failed_handover_is_deleted_before_the_status_forgets_it():
    assert steps(for_actor(handing_over(), FROZEN, in_memory()).plan) == [*DISCARD, "write alice"]


def test_a_copy_in_memory_does_not_count_and_may_pass_another_nodes_watermark():
    full = report("b", disk_full=True, room_bytes=500 * MIB)
    plan, status = for_snapshot(handing_over(), FROZEN, in_memory(), full, name=THIRD)
    assert (status.reason("Ready"), effects(plan)) == ("Taking", ["FetchCopy alice-3 on b"])
    assert commands(plan)[0].vital
