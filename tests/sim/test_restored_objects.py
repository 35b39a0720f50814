"""Actors and Snapshots that come back without their status, as from Velero, a saved YAML file or Git."""

import pytest

from tests.sim.harness.api_server import ACTOR, SNAPSHOT
from tests.sim.harness.stage import ONE_COPY, Stage
from tests.sim.harness.user import HOME
from unpin.api import names

KEPT_BY = {
    "velero": ("labels", "finalizers"),
    "kubectl": ("labels", "finalizers", "ownerReferences"),
    "git": (),
}


def lose_records(stage):
    """Every actor and Snapshot vanishes while no operator looks. Returns them."""
    stage.leader.crash()
    lost = [*stage.api.all(ACTOR), *stage.api.all(SNAPSHOT)]
    for obj in lost:
        stage.api.edit(obj, {"metadata": {"finalizers": None}})
        stage.api.remove(obj)
    return lost


def restore(stage, lost, tool):
    for obj in lost:
        if tool != "git" or not obj.owner:
            kept = {field: obj.metadata[field] for field in KEPT_BY[tool] if field in obj.metadata}
            stage.api.create(obj.kind, HOME, {"metadata": {"name": obj.name, **kept}, "spec": obj.spec})


def files(stage):
    return {
        (name, address[1])
        for name, machine in stage.machines.items()
        for address, copy in machine.disk.copies.items()
        if copy.good
    }


def recover(stage, name, id_):
    """The writes of `unpin recover` for an actor that waits."""
    actor, content = stage.actor(name), stage.model.safety.contents[HOME, id_]
    owner = {"kind": ACTOR, "name": name, "uid": actor.uid, "controller": True}
    metadata = {
        "name": f"{name}-{actor.uid[:5]}-0",
        "ownerReferences": [owner],
        "finalizers": [names.FINALIZER],
    }
    snapshot = stage.api.create(SNAPSHOT, HOME, {"metadata": metadata, "spec": {"actor": name}})
    status = {
        "id": id_,
        "digest": content.digest,
        "sizeBytes": content.size,
        "origin": content.origin.to_json(),
    }
    stage.api.replace_status(*snapshot.key, {"status": status})
    stage.api.replace_status(*actor.key, {"status": actor.status | {"snapshot": snapshot.name}})
    # The model lets only a fork start from the state of another UID.
    stage.model._check_restore = lambda *_: None


def golden(stage):
    return stage.api.find(SNAPSHOT, HOME, "golden")


def paused_alice(**pool):
    stage = Stage().open("alice", **pool)
    stage.pause("alice")
    return stage


def assert_rests(stage):
    stage.settle()
    stage.model.resting = True
    stage.leader.crash(gracefully=True)
    stage.run(60)
    stage.model.resting = False


@pytest.mark.parametrize("tool", KEPT_BY)
def test_a_restored_actor_waits_keeps_its_files_and_resumes_once_recovered(tool):
    stage = paused_alice()
    id_, before = stage.snapshot("alice").status["id"], files(stage)
    restore(stage, lose_records(stage), tool)
    stage.want("alice", "Running")
    assert_rests(stage)

    alice = stage.actor("alice")
    assert (alice.phase, alice.reason(), alice.status["runs"]) == ("Lost", "RecoveryNeeded", 0)
    assert "unpin recover --namespace default" in alice.message() and "spec.retry" in alice.message()
    assert files(stage) == before

    recover(stage, "alice", id_)
    stage.until_shown("alice", "Running")
    assert (stage.lives("alice"), stage.actor("alice").reason("RolledBack")) == (2, "Recovered")
    stage.pause("alice")
    stage.settle()
    assert not stage.actor("alice").holds("RolledBack")
    assert not files(stage) & before


@pytest.mark.parametrize("tool", KEPT_BY)
def test_a_change_of_retry_starts_it_afresh_and_the_status_says_so(tool):
    stage = paused_alice()
    stage.user.change(stage.actor("alice"), retry=3)
    before = files(stage)
    restore(stage, lose_records(stage), tool)
    stage.want("alice", "Running")
    stage.settle()
    assert stage.actor("alice").reason() == "RecoveryNeeded"
    stage.user.retry(stage.actor("alice"))
    stage.until_shown("alice", "Running")
    assert (stage.lives("alice"), stage.actor("alice").reason("RolledBack")) == (1, "RecoveryDeclined")
    assert files(stage) == before


def test_it_waits_although_no_agent_has_reported_its_snapshot():
    stage = paused_alice(replicas=3, durability=ONE_COPY)
    [holder] = stage.holders("alice")
    stage.machines[holder].power_off()
    restore(stage, lose_records(stage), "velero")
    stage.want("alice", "Running")
    stage.run(200)
    assert stage.actor("alice").reason() == "RecoveryNeeded"


def test_an_actor_from_git_that_has_not_run_yet_heeds_an_agent_that_reports_late():
    stage = paused_alice(durability=ONE_COPY)
    [holder] = stage.holders("alice")
    stage.machines[holder].power_off()
    restore(stage, lose_records(stage), "git")
    stage.until_shown("alice", "Paused")
    stage.machines[holder].power_on()
    stage.until_shown("alice", "RecoveryNeeded")


@pytest.mark.parametrize("tool", ["velero", "git"])
@pytest.mark.parametrize("delay", [0, 60])
def test_a_process_that_still_runs_is_saved_and_not_killed(tool, delay):
    stage = Stage().open("alice")
    old = stage.actor("alice").uid
    lost = lose_records(stage)
    stage.run(delay)
    restore(stage, lost, tool)
    stage.until_shown("alice", "RecoveryNeeded")
    assert not stage.model.running[old]
    assert {id_ for _, id_ in files(stage)} == {f"{old}-1"}
    recover(stage, "alice", f"{old}-1")
    stage.until_shown("alice", "Running")
    assert stage.lives("alice") == 2


def test_a_process_that_cannot_be_saved_runs_on_until_a_person_decides():
    stage = Stage().open("alice", replicas=2)
    old, machine = stage.actor("alice").uid, stage.machine_of("alice")
    machine.disk.full = True
    restore(stage, lose_records(stage), "velero")
    assert_rests(stage)
    assert stage.model.running[old]
    assert "could not be saved" in stage.actor("alice").message()
    stage.user.retry(stage.actor("alice"))
    stage.until(lambda: stage.model.running.get(stage.actor("alice").uid))
    assert not stage.model.running[old]


@pytest.mark.parametrize("tool", KEPT_BY)
def test_a_users_snapshot_is_not_taken_again_and_can_be_given_its_files_back(tool):
    stage = Stage().open("alice", replicas=2)
    stage.user.apply_snapshot("golden", actor="alice")
    stage.until(lambda: golden(stage).holds("Protected"))
    stage.pause("alice")
    old = golden(stage).status
    restore(stage, lose_records(stage), tool)
    stage.until_shown("alice", "RecoveryNeeded")
    stage.run(5)
    stage.user.retry(stage.actor("alice"))
    stage.resume("alice")
    assert_rests(stage)
    assert (golden(stage).reason(), golden(stage).status.get("digest")) == ("RecoveryNeeded", None)

    stage.api.edit(golden(stage), {"status": {"id": old["id"]}})
    stage.start("fork", fromSnapshot="golden")
    assert (golden(stage).status["digest"], stage.lives("fork")) == (old["digest"], 2)


def test_a_restored_snapshot_of_a_directory_is_not_adopted_again():
    stage = Stage().open()
    stage.machines["node1"].disk.imports.add((HOME, "vm"))
    stage.user.apply_snapshot("golden", source={"node": "node1", "path": "vm"})
    stage.until(lambda: golden(stage).holds("Protected"))
    before = files(stage)
    restore(stage, lose_records(stage), "velero")
    stage.settle()
    assert (golden(stage).reason(), files(stage)) == ("RecoveryNeeded", before)


@pytest.mark.parametrize("tool", ["velero", "kubectl"])
@pytest.mark.parametrize("operator_is_up", [False, True])
def test_the_restored_snapshot_of_a_pause_can_be_deleted_and_takes_no_copy_with_it(tool, operator_is_up):
    stage = paused_alice()
    before, lost = files(stage), lose_records(stage)
    stage.run(60 * operator_is_up)
    restore(stage, lost, tool)
    stage.settle()
    left = stage.api.all(SNAPSHOT)
    assert [each.reason() for each in left] == (["RecoveryNeeded"] if tool == "velero" else [])
    for snapshot in left:
        stage.api.remove(snapshot)
    stage.settle()
    assert (stage.api.all(SNAPSHOT), files(stage)) == ([], before)


def test_a_restored_fork_waits_and_after_a_retry_starts_from_its_origin_once_that_is_taken_anew():
    stage = Stage().open("alice", replicas=2)
    stage.user.apply_snapshot("golden", actor="alice")
    stage.start("fork", fromSnapshot="golden")
    stage.pause("fork")
    restore(stage, lose_records(stage), "velero")
    for name in ("alice", "fork"):
        stage.until_shown(name, "RecoveryNeeded")
        stage.user.retry(stage.actor(name))
    stage.want("fork", "Running")
    stage.until_shown("fork", "SnapshotUnavailable")
    stage.api.remove(golden(stage))
    stage.until(lambda: not golden(stage))
    stage.user.apply_snapshot("golden", actor="alice")
    stage.until_shown("fork", "Running")
    assert stage.lives("fork") == 2


def test_workers_and_guards_are_left_out_of_velero_backups():
    stage = Stage().open("alice")
    marks = {(pod.role, pod.labels.get("velero.io/exclude-from-backup")) for pod in stage.api.pods()}
    assert marks == {("worker", "true"), ("guard", "true"), ("agent", None)}


def test_state_in_another_namespace_is_no_reason_to_wait():
    stage = paused_alice()
    lose_records(stage)
    stage.user.apply_pool(namespace="other")
    stage.user.apply_actor("alice", namespace="other")
    stage.until(lambda: stage.actor("alice", "other").holds("Ready"))


@pytest.mark.parametrize("new_leader", [False, True])
@pytest.mark.parametrize("holder_is_away", [False, True])
def test_an_actor_that_is_deleted_and_applied_again_starts_afresh(holder_is_away, new_leader):
    stage = paused_alice(replicas=3)
    stage.resume("alice")
    stage.pause("alice")
    if holder_is_away:
        stage.machines[min(stage.holders("alice"))].power_off()
        stage.run(60)
    stage.api.remove(stage.actor("alice"))
    stage.until(lambda: not stage.actor("alice"))
    if new_leader:
        stage.leader.crash()
    stage.start("alice")
    assert stage.lives("alice") == 1
    assert "RecoveryNeeded" not in stage.shown["alice"]


def test_files_that_nobody_wanted_do_not_hold_up_an_actor_that_is_deleted_and_applied_again():
    stage = paused_alice()
    restore(stage, lose_records(stage), "git")
    stage.until_shown("alice", "RecoveryNeeded")
    stage.api.remove(stage.actor("alice"))
    stage.until(lambda: not stage.actor("alice"))
    stage.start("alice")


@pytest.mark.parametrize("verb", ["status", "patch"])
def test_a_crash_at_the_first_writes_does_not_make_new_objects_pass_for_restored_ones(verb):
    stage = Stage().open(replicas=1)
    for key in ((ACTOR, HOME, "alice"), (SNAPSHOT, HOME, "golden")):
        stage.at_next(
            lambda call, key=key: (call.verb, call.key) == (verb, key),
            lambda: stage.clock.after(0.02, lambda: stage.leader and stage.leader.crash()) and None,
        )
    stage.start("alice")
    stage.user.apply_snapshot("golden", actor="alice")
    stage.until(lambda: golden(stage).holds("Protected"))
    stage.converge()
