"""What cannot work shows in a condition, with its cause."""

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
