"""An actor that runs while its memory still arrives."""

from math import inf

from tests.sim.harness.drains import Drain
from tests.sim.harness.stage import SLOW_TO_COPY, STORE, Stage

LOADING = "Its memory is still being loaded."


def running_ahead_of_its_copy(live_from=0, **shape):
    """Alice runs on node2, and her snapshot's only whole copy is on node1."""
    stage = Stage(SLOW_TO_COPY, **shape).away_from_its_worker()
    stage.live_from = live_from
    stage.resume("alice")
    assert (stage.machine_of("alice").name, stage.holders("alice")) == ("node2", {"node1"})
    return stage


def is_loading(stage):
    return LOADING in stage.actor("alice").message("Ready")


def test_it_is_ready_long_before_its_copy_is_whole_and_says_so():
    stage = running_ahead_of_its_copy()
    stage.run(10)
    assert is_loading(stage)
    stage.converge()
    assert (is_loading(stage), stage.holders("alice"), stage.lives("alice")) == (False, {"node2"}, 2)


def test_the_drain_of_its_source_waits_for_the_last_page():
    stage = running_ahead_of_its_copy()
    stage.user.change(stage.actor("bob"), state="Paused")
    drain = Drain(stage.machines["node1"])
    stage.until(lambda: drain.done, within=600)
    assert (is_loading(stage), stage.lives("alice")) == (False, 2)


def test_its_copy_goes_on_arriving_on_a_node_that_is_leaving():
    stage = running_ahead_of_its_copy()
    stage.machines["node2"].cordon()
    stage.until(lambda: not is_loading(stage), within=30)
    stage.until(lambda: "node2" not in stage.holders("alice"))
    assert stage.lives("alice") == 2


def test_a_drain_of_its_own_node_in_mid_load_loses_nothing():
    stage = running_ahead_of_its_copy(live_from=inf)
    drain = Drain(stage.machines["node2"])
    stage.until(lambda: "must be loaded first" in stage.actor("alice").message("Ready"))
    stage.until(lambda: drain.done, within=600)
    stage.converge()
    assert stage.lives("alice") == 3


def test_a_live_drain_in_mid_load_takes_its_first_draft_after_the_last_page():
    stage = running_ahead_of_its_copy()
    Drain(stage.machines["node2"])
    stage.until(lambda: stage.calls_of("TakeDraft"))
    assert not stage.model.running[stage.actor("alice").uid][0].lacks
    stage.converge()
    assert stage.lives("alice") == 3


def test_with_its_source_away_for_too_long_it_is_ended_and_next_waits_for_the_whole_copy():
    stage = running_ahead_of_its_copy()
    stage.machines["node1"].cut_link()
    stage.until(lambda: "ended unless a copy is found" in stage.actor("alice").message("Ready"), within=30)
    stage.until(lambda: stage.actor("alice").holds("RolledBack"), within=200)
    stage.machines["node1"].mend_link()
    stage.until_shown("alice", "Running", within=300)
    assert (is_loading(stage), "node2" in stage.holders("alice")) == (False, True)


def test_another_copy_takes_over_when_the_source_dies():
    stage = Stage(SLOW_TO_COPY).open("alice", replicas=2)
    stage.pause("alice")
    stage.start("bob", "carol")
    stage.scale(3)
    stage.resume("alice")
    first_source = stage.calls_of("FetchCopy")[-1].body.sources[0].rpartition(":")[0]
    stage.agents[first_source].machine.power_off()
    assert is_loading(stage)
    stage.until(lambda: not is_loading(stage))
    assert (stage.actor("alice").holds("RolledBack"), stage.lives("alice")) == (False, 2)


def test_a_source_is_held_for_a_load_even_if_the_object_store_has_the_snapshot():
    stage = running_ahead_of_its_copy()
    stage.machines["node2"].bandwidth /= 20
    stage.user.change(stage.pool(), durability={"copies": 1, "objectStore": STORE})
    stage.user.change(stage.actor("bob"), state="Paused")
    stage.until(lambda: stage.snapshot("alice").status.get("objectStore", {}).get("state") == "Stored")
    drain = Drain(stage.machines["node1"])
    assert is_loading(stage)
    stage.until(lambda: drain.done, within=900)
    assert ("node2" in stage.holders("alice"), stage.lives("alice")) == (True, 2)


def test_its_partial_copy_is_kept_while_its_own_node_is_silent():
    stage = running_ahead_of_its_copy()
    stage.machines["node2"].cut_link()
    stage.run(40)
    assert {copy["node"]: copy["state"] for copy in stage.snapshot("alice").status["copies"]}[
        "node2"
    ] == "Transferring"
    stage.machines["node2"].mend_link()
    stage.converge()
    assert stage.lives("alice") == 2
