"""spec.expireAfter deletes an actor that has been paused for that long, and no other."""

import pytest

from tests.sim.harness.api_server import ACTOR, SNAPSHOT
from tests.sim.harness.faults import Fate
from tests.sim.harness.model import Violation
from tests.sim.harness.stage import Stage
from tests.sim.test_restored_objects import files, lose_records, restore
from unpin.core.actor import expiring
from unpin.core.plan import Delete


def paused(after="5m", **shape):
    stage = Stage(**shape).open(replicas=1)
    stage.start("alice", expireAfter=after)
    stage.pause("alice")
    return stage


def change_as_it_is_deleted(stage, **spec):
    """The user's change lands after the operator has decided, and before its request does."""
    is_deletion = lambda call: call.verb == "delete" and call.key[0] == ACTOR  # noqa: E731
    stage.at_next(is_deletion, lambda: stage.user.change(stage.actor("alice"), **spec) or Fate.LATE)
    stage.converge()


def test_the_time_counts_on_through_a_restart_of_the_operator():
    stage = paused()
    stage.run(200)
    stage.leader.crash()
    stage.run(90)
    assert "will be deleted at" in stage.actor("alice").message()
    stage.until(lambda: not stage.actor("alice"), within=20)
    stage.converge()
    assert (stage.api.all(SNAPSHOT), files(stage), stage.events[-1].reason) == ([], set(), "Expired")


def test_a_running_actor_never_expires_and_each_pause_begins_the_time_anew():
    stage = paused()
    stage.run(290)
    stage.resume("alice")
    stage.run(600)
    stage.pause("alice")
    stage.run(290)
    assert not stage.actor("alice").deleting
    stage.until(lambda: not stage.actor("alice"), within=20)


def test_a_revert_begins_the_time_anew_even_before_the_field_is_set():
    stage = paused(after=None)
    stage.run(600)
    stage.user.revert(stage.actor("alice"), stage.actor("alice").status["snapshot"])
    stage.run(10)
    stage.user.change(stage.actor("alice"), expireAfter="5m")
    stage.run(280)
    assert not stage.actor("alice").deleting
    stage.until(lambda: not stage.actor("alice"), within=20)


@pytest.mark.parametrize("change", [{"state": "Running"}, {"expireAfter": None}, {"expireAfter": "7d"}])
def test_a_change_at_the_last_moment_saves_the_actor(change):
    stage = paused()
    change_as_it_is_deleted(stage, **change)
    assert len([call for call in stage.calls_of("delete") if call.key[0] == ACTOR]) == 1
    assert not stage.actor("alice").deleting


def test_a_deletion_that_overlooks_a_change_is_caught(monkeypatch):
    monkeypatch.setattr(expiring, "Delete", lambda obj, **_: Delete(obj))
    with pytest.raises(Violation, match="invariant 12: the operator deletes alice, which has not expired"):
        change_as_it_is_deleted(paused(), state="Running")


def test_a_request_that_arrives_while_no_operator_runs_saves_an_auto_actor():
    stage = paused(gateways=1)
    stage.want("alice", "Auto")
    stage.run(295)
    stage.leader.crash()
    stage.run(6)
    request = next(iter(stage.gateways.values())).request(stage.actor("alice"))
    stage.until(lambda: request.answered)
    assert stage.lives("alice") == 2


def test_an_actor_that_was_restored_without_its_status_waits_for_its_recovery():
    stage = paused()
    kept = files(stage)
    restore(stage, lose_records(stage), "velero")
    stage.run(900)
    assert (stage.actor("alice").reason(), files(stage)) == ("RecoveryNeeded", kept)
