"""A pause succeeds only if its snapshot can be restored. Otherwise the actor keeps running."""

import pytest

from tests.e2e.harness.templates import counter, with_config_map
from tests.e2e.harness.waiting import eventually

SETTINGS = "/config/settings"
OLD, NEW = "the first text", "a second text, of another length"


def test_a_process_that_cannot_be_checkpointed_keeps_running_and_gives_crius_reason(tenant):
    alice = tenant.pool(workers=1).actor()
    alice.count_to(3)
    alice.request("POST", "/cork")

    alice.patch(state="Paused")

    assert "corked" in alice.wait_for("Paused", False, "CheckpointFailed").message("Paused")
    assert alice.increment() == 4
    assert not tenant.list("snapshots")

    alice.request("POST", "/uncork")
    alice.patch(retry=1)
    alice.wait_for("Paused")
    alice.resume()
    assert alice.increment() == 5


@pytest.fixture
def pool(tenant):
    """Its actors hold a file of a ConfigMap open."""
    tenant.config_map("config", {"settings": OLD})
    return tenant.pool(with_config_map(counter(HOLD_OPEN=SETTINGS), "config", "/config"))


def change_config_map(tenant, pool):
    tenant.config_map("config", {"settings": NEW})
    # A change to a pod makes its kubelet refresh the volume now, not within a minute or two.
    tenant.kubectl("annotate", "pods", "--all", "test.unpin.dev/refresh=now")
    eventually(
        "the workers to see the new text",
        lambda: {tenant.exec(worker.name, "cat", SETTINGS) for worker in pool.workers()},
        lambda texts: texts == {NEW},
    )


def test_an_open_config_map_file_survives_a_move_and_a_change_during_a_pause(tenant, pool):
    alice = pool.actor()
    alice.count_to(3)
    alice.move()
    assert alice.request("GET", "/held-file") == OLD

    node = alice.node
    alice.pause()
    change_config_map(tenant, pool)
    alice.resume_away_from(node)

    assert alice.request("GET", "/held-file") in (OLD, NEW)
    assert alice.increment() == 4


def test_no_state_is_lost_when_an_open_config_map_file_was_replaced_before_the_pause(tenant, pool):
    alice = pool.actor()
    alice.count_to(3)
    node = alice.node
    change_config_map(tenant, pool)

    alice.patch(state="Paused")
    outcome = alice.wait_until(
        "the pause to end",
        lambda actor: actor.holds("Paused") or actor.reason("Paused") == "CheckpointFailed",
    )

    if outcome.holds("Paused"):
        alice.resume_away_from(node)
    else:
        assert "settings" in outcome.message("Paused")
    assert alice.request("GET", "/held-file") == OLD
    assert alice.increment() == 4
