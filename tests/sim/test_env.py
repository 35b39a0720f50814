"""spec.env is read at each fresh start, and an actor that lacks a Secret holds nobody up."""

import pytest

from tests.sim.harness.faults import Fate
from tests.sim.harness.stage import Stage, reserves
from tests.sim.harness.user import HOME, from_secret
from tests.sim.test_files import process_of, until_another_runs


def waiting_for_its_secret(**pool):
    stage = Stage().open(**pool)
    stage.user.apply_secret("keys", "other")
    stage.user.apply_actor("alice", env=from_secret("keys"))
    stage.until_shown("alice", "EnvUnavailable")
    return stage


def test_an_actor_waits_for_its_secret_outside_the_queue_and_starts_when_that_appears():
    stage = waiting_for_its_secret(replicas=1)
    stage.start("bob")
    stage.pause("bob")
    stage.converge()
    assert (stage.shown["alice"], stage.actor("alice").status["runs"]) == (["EnvUnavailable"], 0)
    value = stage.user.apply_secret("keys")
    stage.until_shown("alice", "Running", within=40)
    assert process_of(stage).command.env == {"KEY": value}


def test_no_worker_is_started_for_it():
    stage = waiting_for_its_secret(autoscaling={"minReplicas": 0, "maxReplicas": 3, "spareSlots": 0})
    stage.converge()
    assert stage.workers_made() == 0


def test_the_value_is_that_of_the_start_however_long_the_actor_has_queued():
    stage = Stage().open("bob", replicas=1)
    stage.user.apply_secret("keys")
    stage.user.apply_actor("alice", env=from_secret("keys"))
    stage.until_shown("alice", "NoCapacity")
    stage.converge()
    value = stage.user.apply_secret("keys")
    stage.pause("bob")
    stage.until_shown("alice", "Running")
    assert process_of(stage).command.env == {"KEY": value}


def test_a_resume_needs_no_secret_and_a_restart_reads_it_again():
    stage = Stage().open(replicas=1)
    stage.user.apply_secret("keys")
    stage.start("alice", env=from_secret("keys"))
    stage.pause("alice")
    del stage.api.secrets[HOME, "keys"]
    stage.resume("alice")
    old, value = process_of(stage), stage.user.apply_secret("keys")
    stage.user.restart(stage.actor("alice"))
    assert until_another_runs(stage, old).command.env == {"KEY": value}


def test_a_secret_that_goes_just_before_the_launch_frees_the_slot():
    stage = Stage().open(replicas=1)
    stage.user.apply_secret("keys")
    stage.at_next(reserves("alice"), lambda: stage.api.secrets.clear())
    stage.user.apply_actor("alice", env=from_secret("keys"))
    stage.until_shown("alice", "EnvUnavailable", within=5)
    stage.start("bob")
    stage.converge()
    assert stage.actor("alice").uid not in stage.model.running


@pytest.mark.parametrize(("lost_reads", "is_named"), [(2, False), (15, True)])
def test_a_secret_that_cannot_be_read_is_named_only_if_that_lasts(lost_reads, is_named):
    stage = Stage().open(replicas=1)
    stage.user.apply_secret("keys")
    for _ in range(lost_reads):
        stage.at_next(lambda call: call.key[0] == "Secret", lambda: Fate.LOST)
    stage.user.apply_actor("alice", env=from_secret("keys"))
    stage.until_shown("alice", "Running", within=300)
    assert any(event.message.startswith("Secret keys cannot be read") for event in stage.events) == is_named


def test_an_older_agent_neither_starts_nor_resumes_an_actor_that_has_variables():
    stage = Stage(nodes=1).open(replicas=1, durability={"copies": 1})
    [machine] = stage.machines.values()

    def run_agent(*, passes_env):
        machine.passes_env = passes_env
        machine.kubelet.kill(machine.agent.container)
        stage.run(60)

    stage.user.apply_secret("keys")
    run_agent(passes_env=False)
    stage.user.apply_actor("alice", env=from_secret("keys"))
    stage.until_shown("alice", "NoCompatibleWorker")
    assert "must be upgraded before it can give the actor its own variables" in stage.actor("alice").message()
    run_agent(passes_env=True)
    stage.until_shown("alice", "Running")
    stage.pause("alice", protected=False)

    run_agent(passes_env=False)
    stage.user.change(stage.actor("alice"), state="Running", env=None)  # its process has them still
    stage.until_shown("alice", "NoCompatibleWorker")
    run_agent(passes_env=True)
    stage.converge()
    assert stage.lives("alice") == 2
