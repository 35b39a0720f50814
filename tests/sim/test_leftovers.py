"""Copies stay counted, and are collected, whatever marks their objects lose."""

import pytest

from tests.sim.harness.api_server import SNAPSHOT
from tests.sim.harness.drains import Drain
from tests.sim.harness.faults import Fate
from tests.sim.harness.stage import ONE_COPY, STORE, Stage
from tests.sim.harness.tenant import FOREIGN
from tests.sim.harness.user import HOME
from tests.sim.test_restored_objects import lose_records, restore


def copies(stage):
    held = (machine.disk.copies.items() for machine in stage.machines.values())
    return [id_ for each in held for (_, id_), copy in each if copy.good]


def take(stage, name="golden"):
    stage.user.apply_snapshot(name, actor="alice")
    stage.until(lambda: stage.api.find(SNAPSHOT, HOME, name).holds("Protected"))
    return stage.api.find(SNAPSHOT, HOME, name)


@pytest.mark.parametrize("strip_first", [True, False])
def test_the_copies_of_a_snapshot_that_lost_its_finalizer_are_collected(strip_first):
    stage = Stage().open("alice", durability={"objectStore": STORE})
    stage.tenant.delete_by_force(take(stage), strip_first)
    stage.until(lambda: not copies(stage) and not stage.store.objects, 10)
    stage.converge()
    assert not stage.api.leftovers


def test_a_copy_on_a_node_that_is_away_counts_until_it_is_collected():
    stage = Stage(namespace_cap=20_000_000).open("alice", replicas=2)
    golden = take(stage)
    away = next(stage.machines[c["node"]] for c in golden.status["copies"] if c["node"] != "node1")
    away.cut_link()
    stage.run(10)
    stage.tenant.delete_by_force(golden)
    stage.run(1)
    stage.user.apply_actor("bob")
    stage.until_shown("bob", "QuotaExceeded", 5)
    stage.leader.crash()
    stage.run(60)
    away.mend_link()
    stage.until(lambda: not copies(stage) and stage.actor("bob").holds("Ready"))


def test_copies_whose_deletion_no_operator_saw_are_kept_and_counted():
    stage = Stage(namespace_cap=20_000_000).open("alice", replicas=2)
    golden = take(stage)
    stage.leader.crash()
    stage.tenant.delete_by_force(golden)
    stage.run(60)
    stage.user.apply_actor("bob")
    stage.converge()
    assert (len(copies(stage)), stage.actor("bob").reason()) == (2, "QuotaExceeded")


@pytest.mark.parametrize("recorded", [True, False])
def test_what_a_node_brings_back_after_it_was_gone_is_collected_once_its_actor_is_deleted(recorded):
    stage = Stage().open("alice", replicas=1)
    machine = stage.machine_of("alice")
    stage.want("alice", "Paused")
    stage.until(lambda: stage.actor("alice").holds("Paused") if recorded else copies(stage))
    machine.power_off()
    machine.delete_node()
    stage.run(200)
    stage.api.remove(stage.actor("alice"))
    stage.run(60)
    stage.leader.crash()
    stage.run(3600)
    assert len(copies(stage)) == 1
    machine.power_on()
    stage.until(lambda: not copies(stage), 30)


def test_an_actor_gets_its_snapshot_back_though_a_drain_has_begun():
    stage = Stage().open("alice", replicas=1, durability=ONE_COPY)
    machine = stage.machine_of("alice")
    stage.pause("alice")
    drain = Drain(machine)
    stage.run(0.1)
    stage.tenant.delete_by_force(stage.snapshot("alice"))
    stage.until(lambda: drain.done)
    stage.resume("alice")
    assert stage.lives("alice") == 2


def test_pauses_that_a_tenant_keeps_do_not_pass_the_cap_without_end():
    stage = Stage(namespace_cap=20_000_000).open("alice", replicas=1)
    for _ in range(4):
        stage.resume("alice")
        stage.pause("alice")
        stage.api.edit(stage.snapshot("alice"), {"metadata": {"ownerReferences": None}})
    stage.want("alice", "Running")
    stage.until_shown("alice", "QuotaExceeded")
    stage.api.remove(stage.api.all(SNAPSHOT)[0])
    stage.until_shown("alice", "Running")


@pytest.mark.parametrize("finalizers", [[], [FOREIGN]])
def test_a_snapshot_that_takes_the_name_of_a_pause_holds_no_node(finalizers):
    stage = Stage().open("alice", replicas=2)
    metadata = {"name": f"alice-{stage.actor('alice').uid[:5]}-1", "finalizers": finalizers}
    stage.api.create(SNAPSHOT, HOME, {"metadata": metadata, "spec": {"actor": "nobody"}})
    drain = Drain(stage.machine_of("alice"))
    stage.until(lambda: drain.done)
    stage.until_shown("alice", "Running")
    assert stage.actor("alice").holds("RolledBack") == bool(finalizers)


def test_a_deleted_actor_that_waits_for_its_dependents_holds_no_node():
    stage = Stage().open("alice", replicas=1)
    alice, machine = stage.actor("alice"), stage.machine_of("alice")
    stage.api.edit(alice, {"metadata": {"finalizers": [*alice.finalizers, "foregroundDeletion"]}})
    stage.api.remove(alice)
    drain = Drain(machine)
    stage.until(lambda: drain.done, 30)


def test_a_namespace_that_is_being_deleted_holds_no_drain():
    stage = Stage(nodes=1).open("alice", "bob", replicas=2)
    stage.pause("bob", protected=False)
    stage.user.apply_snapshot("golden", actor="alice")
    stage.run(5)
    stage.user.delete_namespace(HOME, slowest_pod=100)
    drain = Drain(stage.machines["node1"], keep=True)
    stage.until(lambda: drain.done, 5)
    assert [stage.actor(name).reason() for name in ("alice", "bob")] == ["Deleting"] * 2
    stage.converge()
    assert not copies(stage)


def test_a_note_of_a_lost_node_does_not_make_a_loss_of_records_pass_for_a_deletion():
    stage = Stage().open("alice", replicas=1)
    stage.pause("alice")
    lost = stage.machines[min(stage.holders("alice") - {"node1"})]
    lost.destroy()
    lost.delete_node()
    stage.settle()
    assert stage.api.leftovers
    restore(stage, lose_records(stage), "velero")
    stage.settle()
    assert (stage.actor("alice").reason(), len(copies(stage))) == ("RecoveryNeeded", 2)


@pytest.mark.parametrize("strip_first", [True, False])
def test_a_deletion_counts_when_its_event_comes_after_a_read_that_missed_the_snapshot(strip_first):
    stage = Stage().open("alice")
    golden = take(stage)
    stage.leader.watches[SNAPSHOT].stall(5)
    stage.tenant.delete_by_force(golden, strip_first)
    stage.machines[golden.status["keeper"]].cordon()  # so that the operator writes to the Snapshot
    stage.until(lambda: not stage.leader.context.view.snapshot(HOME, "golden"), 4)
    stage.until(lambda: not copies(stage), 30)


def test_a_snapshot_that_is_wiped_from_etcd_keeps_its_copies():
    stage = Stage().open("alice")
    golden = take(stage)
    stage.run(60)
    stage.leader.watches[SNAPSHOT].tell(golden, None)  # with its finalizer, and no deletionTimestamp
    stage.run(30)
    assert len(copies(stage)) == 2


def test_a_deletion_counts_when_the_finalizer_came_back_after_it_had_begun():
    stage = Stage().open("alice")
    stage.tenant.strip(take(stage))
    stage.run(1)
    golden = stage.api.find(SNAPSHOT, HOME, "golden")
    assert golden.metadata["finalizers"]
    stage.api.finish_deletion(golden)
    stage.until(lambda: not copies(stage), 30)


def test_a_forks_origin_goes_though_the_forks_own_snapshot_has_lost_its_owner():
    stage = Stage().open("alice", replicas=2)
    take(stage)
    stage.start("fork", fromSnapshot="golden")
    stage.pause("fork")
    stage.api.edit(stage.snapshot("fork"), {"metadata": {"ownerReferences": None}})
    stage.run(1)
    stage.api.remove(stage.api.find(SNAPSHOT, HOME, "golden"))
    stage.until(lambda: not stage.api.find(SNAPSHOT, HOME, "golden"), 30)


def test_a_snapshot_is_retired_though_its_successor_loses_its_owner_before_it_is_protected():
    stage = Stage().open("alice", replicas=2)
    stage.pause("alice")
    stage.settle()
    first = stage.snapshot("alice").name
    stage.resume("alice")
    stage.pause("alice", protected=False)
    assert not stage.snapshot("alice").holds("Protected")
    stage.api.edit(stage.snapshot("alice"), {"metadata": {"ownerReferences": None}})
    stage.until(lambda: not stage.api.find(SNAPSHOT, HOME, first), 30)


def test_no_status_is_kept_of_a_forks_origin_that_is_forced_away():
    stage = Stage().open("alice", replicas=2)
    take(stage)
    stage.start("fork", fromSnapshot="golden")
    stage.tenant.delete_by_force(stage.api.find(SNAPSHOT, HOME, "golden"))
    stage.run(30)
    assert not stage.leader.context.view.last_statuses


def test_a_silent_node_keeps_its_guard_when_no_operator_saw_the_snapshot_go():
    stage = Stage(replicas=1).open("alice", replicas=1, durability=ONE_COPY)
    stage.pause("alice")
    stage.scale(0)
    stage.run(30)
    stage.machines["node1"].cut_link()
    stage.leader.crash()
    stage.tenant.delete_by_force(stage.snapshot("alice"))
    stage.run(300)
    assert (stage.actor("alice").reason(), stage.guarded()) == ("SnapshotLost", {"node1"})
    stage.machines["node1"].mend_link()
    stage.until_shown("alice", "Paused")


def test_a_node_that_a_new_leader_has_never_heard_keeps_its_guard_when_a_snapshot_is_forced_away():
    stage = Stage().open("alice", replicas=1, durability=ONE_COPY)
    stage.pause("alice")
    stage.scale(0)
    stage.run(30)
    stage.machines["node1"].cut_link()
    stage.leader.crash()
    stage.run(60)
    stage.tenant.delete_by_force(stage.snapshot("alice"))
    stage.run(30)
    assert stage.guarded() == {"node1"}
    stage.machines["node1"].mend_link()
    stage.scale(1)
    stage.resume("alice")
    assert stage.lives("alice") == 2


@pytest.mark.parametrize("strip_first", [True, False])
@pytest.mark.parametrize("leader_changes", [True, False])
def test_a_snapshot_that_is_made_again_knows_of_its_copy_on_a_silent_node(strip_first, leader_changes):
    stage = Stage(replicas=2).open("alice", replicas=1, durability=ONE_COPY)
    stage.pause("alice")
    stage.scale(0)
    stage.run(30)
    stage.machines["node1"].cut_link()
    stage.run(60)
    if leader_changes:
        stage.leader.crash()
    stage.tenant.delete_by_force(stage.snapshot("alice"), strip_first)
    stage.run(600)
    assert (stage.snapshot("alice").reason(), stage.guarded()) == ("SnapshotUnavailable", {"node1"})
    stage.machines["node1"].mend_link()
    stage.scale(1)
    stage.resume("alice")
    assert stage.lives("alice") == 2


def test_a_snapshot_that_is_made_again_knows_of_its_copy_in_the_object_store():
    stage = Stage().open("alice", replicas=1, durability=ONE_COPY | {"objectStore": STORE})
    machine = stage.machine_of("alice")
    stage.pause("alice")
    stage.tenant.delete_by_force(stage.snapshot("alice"))
    machine.destroy()
    machine.delete_node()
    stage.run(200)
    stage.resume("alice")
    assert stage.lives("alice") == 2


@pytest.mark.parametrize("policy", ["RollBack", "Hold"])
def test_the_snapshot_of_a_pause_that_was_lost_before_it_was_recorded_goes(policy):
    stage = Stage().open(replicas=2)
    stage.start("alice", onWorkerLoss=policy)
    machine = stage.machine_of("alice")

    def lose_both():
        machine.destroy()
        return Fate.CRASH_AFTER

    stage.at_next(lambda call: call.verb == "create" and call.key[0] == SNAPSHOT, lose_both)
    stage.want("alice", "Paused")
    stage.until(lambda: stage.api.all(SNAPSHOT))
    machine.delete_node()
    stage.run(200)
    assert len(stage.api.all(SNAPSHOT)) == (policy == "Hold")
    stage.user.change(stage.actor("alice"), retry=1)
    stage.resume("alice")
    stage.converge()
    assert stage.actor("alice").holds("RolledBack")
    assert not stage.api.all(SNAPSHOT)


@pytest.mark.parametrize("verb", ["status", "patch"])
def test_a_copy_on_a_node_that_is_gone_is_noted_though_the_leader_ends_as_it_gives_the_copy_up(verb):
    stage = Stage().open("alice", replicas=1)
    golden = take(stage)
    away = next(stage.machines[c["node"]] for c in golden.status["copies"] if c["node"] != "node1")
    away.power_off()
    if verb == "patch":
        stage.api.remove(golden)
    stage.run(60)
    stage.at_next(lambda call: (call.verb, call.key[-1]) == (verb, "golden"), lambda: Fate.CRASH_AFTER)
    away.delete_node()
    stage.run(200)
    if verb == "status":
        stage.api.remove(stage.api.find(SNAPSHOT, HOME, "golden"))
    stage.run(60)
    away.power_on()
    stage.until(lambda: not copies(stage), 30)
