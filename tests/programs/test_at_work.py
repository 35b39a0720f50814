"""Large programs, as their distributions build them, go on with their work after two moves."""

import os

import pytest

from tests.e2e.harness.templates import pod, program, restricted

IMAGE = os.environ["UNPIN_TEST_PROGRAMS"]


@pytest.mark.parametrize("name", ["jupyter", "postgresql", "chromium"])
def test_it_works_on(tenant, name):
    command = "python", "-c", program("serve_check.py"), f"with_{name}"
    alice = tenant.pool(restricted(pod(IMAGE, *command, env={"PYTHONPATH": "/checks"}))).actor()
    assert alice.request("GET", "/") == "1"
    for count in ("2", "3"):
        alice.move()
        assert alice.request("GET", "/") == count


def test_go_serves_on_with_its_default_listener(tenant):
    alice = tenant.pool(restricted(pod(IMAGE, "go-counter"))).actor()
    for count in (1, 2):
        assert alice.increment() == count
        alice.move()
    assert alice.increment() == 3
