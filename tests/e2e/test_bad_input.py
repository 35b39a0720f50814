"""What cannot work shows in a condition, with its cause."""

import pytest

from tests.e2e.harness.templates import PYTHON_IMAGE, pod


def test_an_actor_names_its_missing_pool_and_starts_once_there_is_one(tenant):
    alice = tenant.actor(pool="latecomer")
    assert "latecomer" in alice.wait_for("Ready", False, "PoolNotFound").message("Ready")

    tenant.pool(name="latecomer", workers=1, wait=False)

    alice.wait_for("Ready")
    assert alice.increment() == 1


def test_a_pool_names_an_image_that_cannot_be_pulled(tenant):
    image = "127.0.0.1:1/absent:test"  # the node's own loopback refuses at once
    pool = tenant.pool(pod(image, "true"), workers=1, wait=False)
    assert image in pool.wait_for("Ready", False, "ImagePullFailed").message("Ready")


def test_an_actor_names_a_command_that_does_not_exist(tenant):
    pool = tenant.pool(pod(PYTHON_IMAGE, "no-such-command"), workers=1)
    alice = tenant.actor(pool=pool.name)
    assert "no-such-command" in alice.wait_for("Ready", False, "StartFailed").message("Ready")


def test_a_pool_says_why_the_api_server_rejects_its_template(tenant):
    tenant.enforce_restricted()
    pool = tenant.pool(workers=1, wait=False)
    assert "PodSecurity" in pool.wait_for("Ready", False, "TemplateRejected").message("Ready")


def serving(*arguments):
    return pod(PYTHON_IMAGE, "python", "-m", "http.server", *arguments)


def told(actor, words):
    actor.wait_until(
        f"to be told {words}", lambda state: words in state.condition("Ready").get("message", "")
    )


def test_an_actor_is_told_its_real_port_and_the_advice_works(tenant):
    pool = tenant.pool(serving("8000"), workers=1)
    alice = tenant.actor(pool=pool.name)
    told(alice, "listens on port 8000, and not on port 8080")

    tenant.pool(serving("8080"), workers=1, wait=False)
    alice.patch(restart=1)

    alice.wait_for("Ready")


@pytest.mark.slow
def test_an_actor_on_loopback_in_a_shared_worker_gets_a_verdict_and_may_still_open_its_port(tenant):
    if not tenant.cluster.has_ipv4:
        pytest.skip("shared workers need IPv4")
    script = "timeout 80 python -m http.server --bind 127.0.0.1 8080; exec python -m http.server 8080"
    pool = tenant.pool(pod(PYTHON_IMAGE, "sh", "-c", script), workers=1, actorsPerWorker=2)
    alice = tenant.actor(pool=pool.name)

    assert "port 8080 only at 127.0.0.1" in alice.wait_for("Ready", False, "NotListening").message("Ready")
    assert alice.wait_for("Ready").status["runs"] == 1
