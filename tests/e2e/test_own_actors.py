"""An actor's own variables, reverts and expiry."""

import json

import pytest

from tests.e2e.harness import templates
from tests.e2e.harness.kube import SYSTEM, kubectl
from tests.e2e.harness.tenant import Tenant
from tests.e2e.test_plugin import unpin

TOKEN = "correct-horse-battery"
SERVES_WITH_TOKEN = "import os, socket; os.environ['TOKEN']; socket.create_connection(('127.0.0.1', 8080))"
FROM_SECRET = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "token"}}}


def printenv(tenant, actor, *names):
    return unpin(tenant, "exec", actor.name, "--", "printenv", *names).split()


def test_an_actor_with_a_secret_goes_back_to_a_checkpoint_and_expires(tenant):
    tenant.apply("v1", "Secret", "keys", stringData={"token": TOKEN})
    pod = templates.counter()
    pod["containers"][0]["readinessProbe"] = {
        "exec": {"command": ["python", "-c", SERVES_WITH_TOKEN]},
        "timeoutSeconds": 30,
    }
    alice = tenant.pool(pod, workers=1).actor(env=[FROM_SECRET])
    alice.count_to(2)
    tenant.snapshot("golden", actor="alice").wait_for("Ready")
    assert alice.increment() == 3

    alice.patch(revertTo="golden")
    alice.wait_for("Reverted")
    assert alice.wait_for("Ready").reason("RolledBack") == "Reverted"
    assert alice.increment() == 3

    alice.patch(state="Paused", expireAfter="1s")
    alice.wait_until_gone()
    assert [snapshot.name for snapshot in tenant.list("snapshots") if not snapshot.deleting] == ["golden"]


@pytest.mark.slow
def test_a_refused_revert_loses_nothing_and_a_retry_repeats_one(tenant):
    pool = tenant.pool(workers=2)
    alice, _ = pool.actor(), pool.actor("bob")
    alice.request("POST", "/note", "kept")
    for name in ("alice", "bob"):
        tenant.snapshot(f"of-{name}", actor=name).wait_for("Ready")
    alice.count_to(2)
    alice.request("POST", "/note", "later")

    for name, words in (("absent", "There is no Snapshot absent"), ("of-bob", "is of actor bob")):
        alice.patch(revertTo=name)
        assert words in alice.wait_for("Reverted", False, "RevertRefused").message("Reverted")
    assert alice.increment() == 3

    alice.pause()
    for change in ({"revertTo": "of-alice", "state": "Running"}, {"retry": 1}):
        alice.patch(**change)
        alice.wait_for("Ready")  # alone, since it is false from the moment that a revert is accepted
        assert (alice.increment(), alice.request("GET", "/note")) == (1, "kept")
    alice.pause()
    alice.resume()
    assert alice.increment() == 2


@pytest.mark.slow
def test_variables_come_from_the_actors_namespace_and_travel_with_its_process(editor, cluster):
    other = Tenant(cluster)
    cluster.undo.callback(other.remove)
    other.apply("v1", "Secret", "keys", stringData={"token": "of-another-namespace"})
    editor.config_map("settings", {"colour": "green"})
    env = [
        FROM_SECRET,
        {"name": "COLOUR", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "colour"}}},
        {
            "name": "SIZE",
            "valueFrom": {"configMapKeyRef": {"name": "absent", "key": "size", "optional": True}},
        },
        {"name": "PLAIN", "value": "$(SIZE)"},
    ]
    pool = editor.pool(templates.counter(COLOUR="red", SIZE="large"), workers=3)
    alice = editor.actor(pool=pool.name, env=env)
    assert "Secret keys" in alice.wait_for("Ready", False, "EnvUnavailable").message("Ready")
    assert "run" not in alice.status

    editor.apply("v1", "Secret", "keys", stringData={"token": TOKEN})
    alice.wait_for("Ready")
    editor.apply("v1", "Secret", "keys", stringData={"token": "rotated"})
    alice.move()
    assert printenv(editor, alice, "TOKEN", "COLOUR", "SIZE", "PLAIN") == [TOKEN, "green", "large", "$(SIZE)"]

    editor.snapshot("golden", actor="alice").wait_for("Ready")
    bob = pool.actor("bob", fromSnapshot="golden", env=[FROM_SECRET])
    assert printenv(editor, bob, "TOKEN") == [TOKEN]
    assert "change spec.restart" in bob.get().message("Ready")
    bob.patch(restart=1)
    bob.wait_for_rollback()
    assert printenv(editor, bob, "TOKEN", "COLOUR") == ["rotated", "red"]


@pytest.mark.slow
def test_a_value_that_an_actor_prints_is_in_no_status_event_or_log_of_unpins(tenant, cluster):
    tenant.apply("v1", "Secret", "keys", stringData={"token": TOKEN})
    pool = tenant.pool(
        templates.pod(templates.PYTHON_IMAGE, "sh", "-c", 'echo "bad key $TOKEN"; exit 3'), workers=1
    )
    alice = tenant.actor(pool=pool.name, env=[FROM_SECRET])

    failed = alice.wait_until("a failure", lambda actor: actor.status.get("phase") == "Failed")

    assert "its last output: bad key ***" in failed.message("Ready")
    pods = [*cluster.operators(), *cluster.agents()]
    logs = "".join(kubectl("--namespace", SYSTEM, "logs", pod.name) for pod in pods)
    assert "bad key ***" in logs
    assert TOKEN not in logs + json.dumps([failed, *tenant.list("events")])
