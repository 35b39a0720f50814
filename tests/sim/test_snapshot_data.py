"""Copies on nodes and in an object store, when sources and stores fail."""

import pytest

from tests.sim.harness.api_server import SNAPSHOT
from tests.sim.harness.drains import Drain
from tests.sim.harness.faults import Fate
from tests.sim.harness.safety import address_of
from tests.sim.harness.stage import ONE_COPY, SLOW_TO_COPY, STORE, Stage
from unpin.api.agent import Priority
from unpin.core.settings import SILENT_AFTER

STORED = {"copies": 1, "objectStore": STORE}


def stored_state(stage, name):
    return stage.snapshot(name).status["objectStore"]["state"]


def test_another_copy_is_used_when_the_source_dies_in_mid_transfer():
    stage = Stage(SLOW_TO_COPY).eagerly().open("alice", replicas=2)
    stage.pause("alice")
    stage.start("bob", "carol")
    stage.scale(3)
    stage.want("alice", "Running")
    stage.until(lambda: "30%" in stage.actor("alice").message())
    first_source = stage.calls_of("FetchCopy")[-1].body.sources[0].rpartition(":")[0]
    stage.agents[first_source].machine.power_off()
    stage.until_shown("alice", "Running")
    assert (stage.machine_of("alice").name, stage.lives("alice")) == ("node3", 2)


def test_the_status_says_so_when_the_only_source_dies_in_mid_transfer():
    stage = Stage(3 * SLOW_TO_COPY).eagerly().away_from_its_worker()
    stage.want("alice", "Running")
    stage.run(5)
    stage.machines["node1"].power_off()
    stage.until_shown("alice", "SnapshotUnavailable", within=SILENT_AFTER + 7)
    assert "node1" in stage.actor("alice").message()
    stage.machines["node1"].power_on()
    stage.until_shown("alice", "Running", within=200)
    assert stage.lives("alice") == 2


@pytest.mark.parametrize("fetch_arrives", [False, True])
def test_a_copy_that_was_only_begun_does_not_keep_a_lost_snapshot_from_being_called_lost(fetch_arrives):
    stage = Stage(SLOW_TO_COPY).open("alice", replicas=1)
    machine = stage.machine_of("alice")
    stage.at_next(lambda call: call.verb == "FetchCopy", lambda: None if fetch_arrives else Fate.CRASH_BEFORE)
    stage.want("alice", "Paused")
    stage.until(lambda: stage.calls_of("FetchCopy"))
    stage.run(0.5)
    machine.destroy()
    machine.delete_node()
    stage.until_shown("alice", "SnapshotLost")
    assert not stage.snapshot("alice").holds("Migrating")
    stage.user.retry(stage.actor("alice"))
    stage.resume("alice")


def test_while_the_store_answers_503_the_copy_stays_guarded_and_the_upload_is_retried():
    stage = Stage().open("alice", replicas=1, durability=STORED)
    stage.store.refuses.add("PUT")
    stage.pause("alice", protected=False)
    stage.scale(0)
    stage.run(300)
    snapshot = stage.snapshot("alice")
    assert (stored_state(stage, "alice"), snapshot.reason("Protected")) == ("Uploading", "UploadFailed")
    assert "503" in snapshot.message("Protected")
    assert stage.holders("alice") == stage.guarded() == {"node1"}
    assert 3 < len(stage.calls_of("UploadCopy")) < 15
    stage.store.refuses.clear()
    stage.converge()
    assert (stored_state(stage, "alice"), stage.guarded()) == ("Stored", set())


def test_a_store_that_refuses_to_delete_holds_up_no_pause_and_is_cleaned_later():
    stage = Stage().open("alice", replicas=1, durability=STORED)
    stage.store.refuses.add("DELETE")
    for _ in range(3):
        stage.resume("alice")
        stage.pause("alice")
    stage.run(100)
    assert (stored_state(stage, "alice"), len(stage.store.objects)) == ("Stored", 3)
    stage.store.refuses.clear()
    stage.converge()
    assert [key[2] for key in stage.store.objects] == [stage.snapshot("alice").status["id"]]


def test_an_upload_that_a_crash_left_unrecorded_is_deleted_with_its_actor():
    stage = Stage().open("alice", replicas=1, durability=STORED)
    stage.at_next(
        lambda call: (
            call.verb == "status" and call.body["status"].get("objectStore", {}).get("state") == "Stored"
        ),
        lambda: Fate.CRASH_BEFORE,
    )
    stage.pause("alice", protected=False)
    stage.until(lambda: not stage.replicas[0].leading)
    assert (stored_state(stage, "alice"), len(stage.store.objects)) == ("Uploading", 1)
    stage.api.remove(stage.actor("alice"))
    stage.converge()
    assert (stage.store.objects, stage.api.all(SNAPSHOT)) == ({}, [])


def test_an_upload_becomes_urgent_when_its_node_is_drained():
    stage = Stage().open("alice", replicas=1, durability=STORED)
    stage.store.upload_seconds = 60
    stage.pause("alice", protected=False)
    stage.until(lambda: stage.store.objects)
    for machine in stage.machines.values():
        machine.cordon()
    stage.run(30)
    sent = [(call.body.attempt, call.body.priority) for call in stage.calls_of("UploadCopy")]
    assert sent == [(1, Priority.BACKGROUND), (1, Priority.DRAIN)]


def test_a_resume_is_served_by_a_peer_while_the_upload_is_stalled():
    stage = Stage().open("alice", replicas=1, durability=STORED)
    stage.store.upload_seconds = 3600
    stage.pause("alice", protected=False)
    stage.start("bob")
    stage.scale(2)
    stage.resume("alice")
    assert (stage.machine_of("alice").name, stored_state(stage, "alice")) == ("node2", "Uploading")
    assert [call.body.store for call in stage.calls_of("FetchCopy")] == [None]


@pytest.mark.parametrize("new_store", [None, STORE | {"url": "s3://other/unpin"}])
def test_an_upload_under_way_when_the_pool_changes_store_is_deleted_with_its_actor(new_store):
    stage = Stage().open("alice", replicas=1, durability=STORED)
    stage.pause("alice", protected=False)
    stage.until(lambda: stage.store.objects)
    stage.user.change(stage.pool(), durability={"objectStore": new_store})
    stage.run(30)
    stage.api.remove(stage.actor("alice"))
    stage.converge()
    assert stage.store.objects == {}


def test_a_snapshot_that_cannot_reach_one_store_follows_its_pool_to_another():
    stage = Stage().open("alice", replicas=1, durability=STORED)
    stage.store.refuses.add("PUT")
    stage.pause("alice", protected=False)
    stage.run(10)
    stage.user.change(stage.pool(), durability={"objectStore": {"url": "s3://other/unpin"}})
    stage.run(10)
    stage.store.refuses.clear()
    stage.converge()
    assert [key[0] for key in stage.store.objects] == ["s3://other/unpin"]
    assert [event.reason for event in stage.events if STORE["url"] in event.message] == ["LeftInObjectStore"]


def test_a_fork_begins_with_the_state_of_a_snapshot_that_outlives_its_actor():
    stage = Stage().open("alice", replicas=2)
    stage.user.apply_snapshot("golden", actor="alice")
    stage.until(lambda: stage.api.find(SNAPSHOT, "default", "golden").holds("Protected"))
    assert stage.shown["alice"][-2:] == ["Starting", "Running"]
    stage.api.remove(stage.actor("alice"))
    stage.start("fork", fromSnapshot="golden")
    stage.converge()
    assert stage.lives("fork") == 2


def fork_in_mid_copy():
    """The fork's origin is deleted, and its first snapshot has only one of its two copies."""
    stage = Stage(SLOW_TO_COPY).open("alice", replicas=1)
    golden = stage.user.apply_snapshot("golden", actor="alice")
    stage.until(lambda: stage.api.by_uid[golden.uid].holds("Protected"))
    stage.api.remove(stage.actor("alice"))
    stage.start("fork", fromSnapshot="golden")
    stage.api.remove(golden)
    stage.pause("fork", protected=False)
    stage.run(5)
    assert "fork" in stage.api.get(*golden.key).message()
    return stage, golden


def test_the_deleted_origin_of_a_fork_stays_until_the_forks_own_snapshot_is_protected():
    stage, golden = fork_in_mid_copy()
    stage.until(lambda: golden.uid not in stage.api.by_uid, within=20)
    assert stage.snapshot("fork").holds("Protected")


def test_a_fork_that_loses_its_first_snapshot_goes_back_to_its_origin():
    stage, _ = fork_in_mid_copy()
    [holder] = stage.holders("fork")
    stage.machines[holder].destroy()
    stage.machines[holder].delete_node()
    stage.until_shown("fork", "SnapshotLost")
    stage.user.retry(stage.actor("fork"))
    stage.resume("fork")
    assert stage.lives("fork") == 2
    assert "golden" in stage.actor("fork").message("RolledBack")
    stage.pause("fork")
    stage.converge()


def test_a_fetch_names_a_forks_origin_and_a_parent_as_bases():
    stage = Stage().open("alice", replicas=2)
    stage.user.apply_snapshot("golden", actor="alice")
    stage.converge()
    golden = stage.calls_of("FetchCopy")[-1].body.id
    stage.start("fork", fromSnapshot="golden")
    stage.pause("fork")
    of_fork = stage.calls_of("FetchCopy")[-1].body
    stage.user.apply_snapshot("later", actor="alice", parent="golden")
    stage.converge()
    of_child = stage.calls_of("FetchCopy")[-1].body
    assert len({golden, of_fork.id, of_child.id}) == 3
    assert of_fork.resembles == of_child.resembles == (golden,)


def test_a_namespace_at_its_cap_starts_no_actor_and_still_pauses_and_resumes():
    stage = Stage(10**7, namespace_cap=10**7).open("alice", "bob", replicas=2, durability=ONE_COPY)
    stage.pause("alice", "bob")
    stage.user.apply_actor("carol")
    stage.resume("alice")
    stage.converge()
    assert stage.shown["carol"] == ["QuotaExceeded"]
    for name in ("alice", "bob"):
        stage.api.remove(stage.actor(name))
    stage.until_shown("carol", "Running")


def test_an_actor_that_waits_for_a_slot_learns_that_its_namespace_reached_the_cap():
    stage = Stage(10**7, namespace_cap=10**7).open("alice", replicas=1, durability=ONE_COPY)
    stage.user.apply_actor("bob")
    stage.until_shown("bob", "NoCapacity")
    stage.user.apply_snapshot("kept", actor="alice")
    stage.converge()
    assert stage.shown["bob"] == ["NoCapacity", "QuotaExceeded"]


@pytest.mark.parametrize("actor_comes_later", [False, True])
@pytest.mark.parametrize(("room_for", "fewest", "most"), [(2, 1, 5), (100, 12, 12)])
def test_snapshots_that_are_applied_together_take_turns_and_stop_at_the_cap(
    actor_comes_later, room_for, fewest, most
):
    stage = Stage(10**7, namespace_cap=room_for * 10**7).open("alice", replicas=2, durability=ONE_COPY)
    for number in range(12):
        stage.user.apply_snapshot(f"s{number}", actor="bob" if actor_comes_later else "alice")
    stage.run(1)
    if actor_comes_later:
        stage.start("bob")
    stage.converge()
    reasons = [snapshot.reason() for snapshot in stage.api.all(SNAPSHOT)]
    assert fewest <= reasons.count("Verified") <= most
    assert set(reasons) <= {"Verified", "QuotaExceeded"}


def test_a_failed_copy_that_was_to_be_deleted_does_not_hide_that_a_snapshot_is_lost():
    stage = Stage(nodes=2, snapshot_bytes=SLOW_TO_COPY).open("alice", replicas=1)
    source, target = stage.machines.values()
    stage.pause("alice", protected=False)
    stage.until(lambda: target.agent.copies.fetches)
    source.destroy()
    target.cut_link()
    stage.run(60)
    target.mend_link()
    source.abandon()
    stage.until_shown("alice", "SnapshotLost")


def test_a_node_that_fell_silent_while_it_fetched_from_the_store_can_fetch_again():
    stage = Stage(nodes=1).open("alice", replicas=1, durability=STORED)
    stage.pause("alice")
    stage.machines["node1"].destroy()
    stage.machines["node1"].delete_node()
    stage.store.refuses.add("GET")
    stage.add_machine()
    stage.want("alice", "Running")
    stage.run(200)
    stage.machines["node2"].cut_link()
    stage.run(60)
    assert [copy["state"] for copy in stage.snapshot("alice").status["copies"]] == ["Deleting"]
    stage.machines["node2"].mend_link()
    stage.store.refuses.clear()
    stage.until_shown("alice", "Running")
    assert stage.lives("alice") == 2


def test_an_upload_that_ended_just_before_its_node_did_is_found():
    stage = Stage().open("alice", replicas=2, durability=STORED)
    machine = stage.machine_of("alice")
    stage.pause("alice", protected=False)
    address = address_of(stage.snapshot("alice"))
    stage.until(lambda: stage.store.whole(address))
    machine.destroy()
    machine.abandon()
    stage.run(1)
    assert stored_state(stage, "alice") == "Uploading"
    stage.resume("alice")
    assert not stage.actor("alice").holds("RolledBack")


def test_a_new_leader_hears_from_every_node_before_it_calls_a_new_snapshot_lost():
    stage, reasons = Stage().open("alice", replicas=1), set()
    stage.api.watchers.append(lambda _, new: new and new.kind == SNAPSHOT and reasons.add(new.reason()))
    stage.at_next(lambda call: call.verb == "status" and call.key[0] == SNAPSHOT, lambda: Fate.CRASH_BEFORE)
    stage.want("alice", "Paused")
    stage.until(lambda: not stage.leader)
    stage.machine_of("alice").cut_link()
    stage.until(lambda: stage.leader)
    stage.run(SILENT_AFTER - 1)
    stage.machine_of("alice").mend_link()
    stage.until_shown("alice", "Paused")
    assert "SnapshotUnavailable" in reasons and "SnapshotLost" not in reasons


def test_a_paused_actors_snapshot_is_not_taken_on_a_node_whose_drain_is_over():
    stage = Stage(SLOW_TO_COPY).open("alice", replicas=1, durability=STORED)
    machine = stage.machine_of("alice")
    stage.pause("alice")
    drain = Drain(machine, keep=True)
    stage.until(lambda: drain.done)
    stage.user.apply_snapshot("kept", actor="alice")
    stage.until(lambda: stage.api.find(SNAPSHOT, "default", "kept").holds("Ready"))
    assert machine.name not in {call.key[0] for call in stage.calls_of("CloneCopy")}


def test_a_pool_keeps_the_revision_of_a_snapshot_that_is_being_made_again():
    stage = Stage().open("alice", replicas=1)
    stage.pause("alice")
    stage.user.change_container(stage.pool(), image="app:2")
    stage.settle()
    stage.at_next(lambda call: call.verb == "create" and call.key[0] == SNAPSHOT, lambda: Fate.LOST)
    stage.api.edit(stage.snapshot("alice"), {"metadata": {"finalizers": []}})
    stage.api.remove(stage.snapshot("alice"))
    stage.settle()
    stage.resume("alice")
    assert stage.lives("alice") == 2
