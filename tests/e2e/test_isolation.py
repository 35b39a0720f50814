"""A tenant gains nothing from unpin's privileges."""

import json

import pytest

from tests.e2e.harness.kube import SYSTEM
from tests.e2e.harness.templates import PYTHON_IMAGE, pod, program, restricted

AGENT_PORT = "7443"
SECCOMP_FILTER = 2


def assert_no_more_privilege_than_its_worker(actor):
    own = json.loads(actor.request("GET", "/"))
    allowed = json.loads(actor.tenant.exec(actor.worker, "python", "-c", program("privileges.py")))
    assert own["ids"] == allowed["ids"]
    extra = {name: mask & ~allowed["capabilities"][name] for name, mask in own["capabilities"].items()}
    assert set(extra.values()) == {0}, extra
    for restraint in ("seccomp", "no_new_privileges"):
        assert own[restraint] >= allowed[restraint], restraint
    for reach in ("groups", "unmasked", "writable"):
        assert set(own[reach]) <= set(allowed[reach]), reach
    return own


@pytest.mark.parametrize("profile", ["root", "restricted"])
def test_an_actor_has_no_more_privilege_than_its_worker_before_and_after_a_move(tenant, profile):
    spec = pod(PYTHON_IMAGE, "python", "-c", program("privileges.py"), "serve")
    if profile == "restricted":
        tenant.enforce_restricted()
        spec = restricted(spec)
    alice = tenant.pool(spec).actor()

    before = assert_no_more_privilege_than_its_worker(alice)
    alice.move()
    after = assert_no_more_privilege_than_its_worker(alice)

    assert after == before
    assert "/proc/sys" not in after["writable"]
    if profile == "restricted":
        assert after["seccomp"] == SECCOMP_FILTER


def test_a_tenants_pod_cannot_command_an_agent(tenant, cluster):
    [worker] = tenant.pool(workers=1).workers()
    [agent] = cluster.agents(worker["spec"]["nodeName"])
    refusals = {"hung up", 401, 403}
    if cluster.api.list("networkpolicies", SYSTEM):
        refusals.add("no answer")

    call = ["python", "-c", program("call_agent.py"), agent.status["podIP"], AGENT_PORT]
    outcomes = json.loads(tenant.exec(worker.name, *call))

    assert outcomes and set(outcomes) <= refusals
