"""spec.revertTo takes an actor back to a Snapshot, once, and loses nothing if it cannot."""

import pytest

from tests.sim.harness.api_server import ACTOR, SNAPSHOT
from tests.sim.harness.faults import Fate
from tests.sim.harness.model import Violation
from tests.sim.harness.stage import Stage
from tests.sim.harness.user import HOME
from tests.sim.test_files import crash, process_of
from tests.sim.test_restored_objects import golden, lose_records, restore
from unpin.core.actor import reverting


def with_golden(**spec):
    """Alice has run on since golden was taken. Returns the stage, and the state that golden has."""
    stage = Stage().open(replicas=2)
    stage.start("alice", **spec)
    kept = process_of(stage).history
    stage.user.apply_snapshot("golden", actor="alice")
    stage.until(lambda: golden(stage).holds("Protected"))
    stage.pause("alice")
    stage.resume("alice")
    return stage, kept


def outcome(stage, name="alice"):
    """Waits as a client does, and returns the reason of the condition Reverted."""

    def is_over():
        actor = stage.actor(name)
        is_current = actor.status["observedGeneration"] == actor.metadata["generation"]
        return is_current and actor.reason("Reverted") != "Reverting"

    stage.until(is_over)
    return stage.actor(name).reason("Reverted")


def revert(stage, to="golden", name="alice"):
    stage.user.change(stage.actor(name), revertTo=to)
    return outcome(stage, name)


def test_a_running_actor_goes_back_once_and_a_retry_repeats_that():
    stage, kept = with_golden()
    assert revert(stage) == "Reverted"
    stage.until_shown("alice", "Running")
    first = process_of(stage)
    assert first.restored.history == kept
    assert "went back to snapshot golden" in stage.actor("alice").message("RolledBack")

    stage.converge()
    stage.pause("alice")
    stage.resume("alice")
    assert process_of(stage).restored.history == first.history

    stage.user.retry(stage.actor("alice"))
    assert outcome(stage) == "Reverted"
    stage.converge()
    assert process_of(stage).restored.history == kept
    assert [event.reason for event in stage.events].count("Reverted") == 2


@pytest.mark.parametrize("state", ["Paused", "Auto"])
def test_an_actor_that_need_not_run_is_left_paused_on_the_snapshot(state):
    stage, kept = with_golden()
    stage.want("alice", state)
    assert revert(stage) == "Reverted"
    stage.converge()
    assert (stage.actor("alice").phase, stage.actor("alice").status["snapshot"]) == ("Paused", "golden")
    stage.resume("alice")
    assert process_of(stage).restored.history == kept


def test_a_held_actor_goes_back_and_a_mistyped_name_does_not_release_it():
    stage, kept = with_golden(onWorkerLoss="Hold")
    crash(stage)
    stage.until(lambda: stage.actor("alice").phase == "Lost")
    for _ in range(2):
        stage.user.revert(stage.actor("alice"), "goldne")
        assert (outcome(stage), stage.actor("alice").phase) == ("RevertRefused", "Lost")
    assert "remove spec.revertTo and change spec.retry" in stage.actor("alice").message()
    assert revert(stage) == "Reverted"
    stage.converge()
    assert process_of(stage).restored.history == kept


def test_an_actor_that_cannot_be_checkpointed_goes_back():
    stage, _ = with_golden()
    stage.machine_of("alice").fails_checkpoints = True
    stage.want("alice", "Paused")
    stage.until(lambda: stage.actor("alice").reason("Paused") == "CheckpointFailed")
    assert revert(stage) == "Reverted"
    assert stage.actor("alice").reason("Paused") == "Paused"


def test_a_refusal_is_final_even_if_the_snapshot_turns_up():
    stage, _ = with_golden()
    process = process_of(stage)
    assert revert(stage, "later") == "RevertRefused"
    stage.user.apply_snapshot("later", actor="alice")
    stage.converge()
    assert (process_of(stage), outcome(stage)) == (process, "RevertRefused")


def test_a_checkpoint_that_was_asked_for_first_has_the_state_that_the_revert_drops():
    stage, _ = with_golden()
    newest = process_of(stage).history
    stage.user.apply_snapshot("before", actor="alice")
    stage.run(0.1)
    assert revert(stage) == "Reverted"
    assert revert(stage, "before") == "Reverted"
    stage.converge()
    assert process_of(stage).restored.history == newest


@pytest.mark.parametrize("fate", [Fate.CRASH_BEFORE, Fate.CRASH_AFTER, Fate.LATE])
def test_once_the_process_may_be_ended_neither_the_revert_nor_its_snapshot_can_be_withdrawn(fate):
    stage, kept = with_golden()

    def withdraw():
        stage.user.change(stage.actor("alice"), revertTo=None)
        stage.api.remove(golden(stage))
        return fate

    stage.at_next(lambda call: call.verb == "StopRun", withdraw)
    stage.user.change(stage.actor("alice"), revertTo="golden")
    stage.converge()
    assert (process_of(stage).restored.history, golden(stage).deleting) == (kept, True)


def test_a_restart_with_a_revert_takes_the_snapshots_files_to_the_present_template():
    stage, kept = with_golden()
    stage.user.change_container(stage.pool(), image="app:2")
    stage.user.change(stage.actor("alice"), revertTo="golden", restart=1)
    stage.converge()
    process = process_of(stage)
    assert (process.restored, process.files.history, process.container.image) == (
        None,
        kept,
        stage.pull("app:2"),
    )


@pytest.mark.parametrize("tool", ["velero", "git"])
def test_a_restored_actor_does_not_repeat_the_revert_that_its_spec_still_names(tool):
    stage, _ = with_golden()
    assert revert(stage) == "Reverted"
    stage.until_shown("alice", "Running")
    stage.pause("alice")
    restore(stage, [obj for obj in lose_records(stage) if obj.kind == ACTOR], tool)
    stage.run(120)
    for _ in range(2):  # its Snapshot is missing, so a retry gives nothing up either
        assert (outcome(stage), stage.actor("alice").reason()) == ("RevertRefused", "RecoveryNeeded")
        stage.user.retry(stage.actor("alice"))


def test_a_revert_that_is_repeated_unasked_is_caught(monkeypatch):
    stage, _ = with_golden()
    assert revert(stage) == "Reverted"
    as_asked = reverting._as_asked
    monkeypatch.setattr(reverting, "_as_asked", lambda actor, last, _: as_asked(actor, last, True))
    with pytest.raises(Violation, match="invariant 12: alice is reverted to golden unasked, or twice"):
        stage.converge()


def test_the_snapshot_of_a_pause_is_kept_for_an_actor_that_goes_back_to_it():
    stage, _ = with_golden()
    name, began_with = stage.actor("alice").status["snapshot"], process_of(stage).restored
    assert revert(stage, name) == "Reverted"
    stage.converge()
    assert (process_of(stage).restored, stage.api.find(SNAPSHOT, HOME, name).deleting) == (began_with, False)
