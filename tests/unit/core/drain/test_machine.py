"""Every row of the drain machine, for a node and for a worker, and the proof that each row decides."""

import pytest

from tests.unit.core.deciding import for_node, for_pool
from tests.unit.core.news import HOUR, POOL, actor, drain_state, guard, node, pool, snapshot, worker
from tests.unit.core.plans import effects, events
from unpin.api.pool import Drain
from unpin.core.drain_machine import TRANSITIONS, DrainState

OCCUPIED, CLEAR = "leaving, with an actor or an only copy", "leaving, with nothing to protect"
WITHDRAWN, SETTLED = "staying, with something to undo", "staying, with nothing to undo"

# The diagram in docs/state-machines.md.
ROWS = [
    ("Serving", OCCUPIED, "Draining"),
    ("Serving", CLEAR, "Drained"),
    ("Serving", WITHDRAWN, "Cancelling"),
    ("Draining", CLEAR, "Drained"),
    ("Draining", WITHDRAWN, "Cancelling"),
    ("Draining", SETTLED, "Serving"),
    ("Drained", OCCUPIED, "Draining"),
    ("Drained", WITHDRAWN, "Cancelling"),
    ("Drained", SETTLED, "Serving"),
    ("Cancelling", OCCUPIED, "Draining"),
    ("Cancelling", CLEAR, "Drained"),
    ("Cancelling", SETTLED, "Serving"),
]
STAYS = [
    ("Serving", SETTLED, "Serving"),
    ("Draining", OCCUPIED, "Draining"),
    ("Drained", CLEAR, "Drained"),
    ("Cancelling", WITHDRAWN, "Cancelling"),
]

# For each event: the news that amounts to it, and what the state that it leads to does with the guards.
CORDONED_AND_EVICTED = [node("a", cordoned=True), guard("a", evicted=True)]
NODE_SCENES = {
    OCCUPIED: ([CORDONED_AND_EVICTED, snapshot(on="a")], ["mark guard-a Signalled"]),
    CLEAR: (
        [CORDONED_AND_EVICTED, worker("w1"), guard("a", name="new")],
        ["remove finalizer of guard-a", "delete guard-a in 0 s"],
    ),
    WITHDRAWN: ([guard("a", evicted=True, mark="Signalled"), snapshot(on="a")], ["create guard"]),
    SETTLED: (
        [guard("a", name="old", age=2 * HOUR, mark="Retired"), snapshot(on="a")],
        ["confirm a", "confirm guard-a", "remove finalizer of old", "delete old in 0 s"],
    ),
}

# The same for a worker, with what is done with its pod.
WORKER_SCENES = {
    OCCUPIED: ([worker("w1", drain="retiring"), actor("Running")], []),
    CLEAR: ([worker("w1", drain="retiring")], ["delete w1"]),
    WITHDRAWN: ([worker("w1"), actor("Pausing")], []),
    SETTLED: ([worker("w1"), actor("Running")], []),
}


def play_for_a_node(before, event):
    plan, notes = for_node(drain_state("a", before), NODE_SCENES[event][0])
    return notes.state, effects(plan)


def play_for_a_worker(before, event):
    shown = [] if before == "Serving" else [Drain(node="a", worker="w1", phase=before)]
    replicas = int(event in (WITHDRAWN, SETTLED))
    plan, status = for_pool(pool(replicas=replicas, status={"drains": shown}), WORKER_SCENES[event][0])
    return next((drain.phase for drain in status.drains), "Serving"), effects(plan)


# A pause in a worker that no drain has touched is none of a drain's doing, so there is nothing to undo.
WORKER_ROWS = [row for row in ROWS if row[:2] != ("Serving", WITHDRAWN)]


def test_every_row_has_a_scene():
    assert sorted((*pair, after) for pair, after in TRANSITIONS.items()) == sorted(ROWS)


@pytest.mark.parametrize(("before", "event", "after"), ROWS + STAYS)
def test_a_node(before, event, after):
    assert play_for_a_node(before, event) == (after, NODE_SCENES[event][1])


@pytest.mark.parametrize(
    ("before", "event", "after"), [*WORKER_ROWS, *STAYS, ("Serving", WITHDRAWN, "Serving")]
)
def test_a_worker(before, event, after):
    assert play_for_a_worker(before, event) == (after, WORKER_SCENES[event][1])


@pytest.mark.parametrize(("before", "event", "after"), ROWS)
def test_any_other_target_changes_what_is_done_about_a_node(monkeypatch, before, event, after):
    for wrong in set(DrainState) - {after}:
        monkeypatch.setitem(TRANSITIONS, (before, event), wrong)
        state, done = play_for_a_node(before, event)
        assert state != after
        # Serving and Cancelling do the same with the guards, and differ in what they report.
        assert done != NODE_SCENES[event][1] or {wrong, after} == {"Serving", "Cancelling"}, wrong


@pytest.mark.parametrize(("before", "event", "after"), WORKER_ROWS)
def test_any_other_target_fails_the_scene_of_a_worker(monkeypatch, before, event, after):
    for wrong in set(DrainState) - {after}:
        monkeypatch.setitem(TRANSITIONS, (before, event), wrong)
        assert play_for_a_worker(before, event) != (after, WORKER_SCENES[event][1]), wrong


def test_a_new_leader_goes_on_with_the_drain_that_the_pools_show():
    shown = pool(status={"drains": [Drain(node="a", phase="Draining", snapshots_left=1)]})
    plan, notes = for_node(shown, lambda cluster: cluster.updater.recall_drains(), node("a", cordoned=True))
    assert (notes.state, notes.remaining[POOL].snapshots, events(plan)) == ("Drained", 0, ["Drained"])
