"""A pool's `idleWhen`: work keeps an actor awake, and a silent stream does not."""

import pytest

from tests.e2e.harness import templates
from tests.e2e.harness.caller import Caller
from tests.e2e.harness.waiting import consistently
from unpin.api.names import DEFAULT_IMAGE

pytestmark = pytest.mark.slow

TALKER = templates.pod(DEFAULT_IMAGE, "python", "-c", templates.program("talker.py"))


def test_an_actor_that_computes_is_paused_only_after_its_work_and_its_neighbour_at_once(tenant):
    tenant.pool(
        TALKER, workers=1, actorsPerWorker=2, idleTimeout="1s", idleWhen={"cpuBelow": "50m"}, wait=False
    )
    caller = Caller(tenant)
    alice, bob = (tenant.actor(name, pool="pool", state="Auto") for name in ("alice", "bob"))
    assert caller.count(f"alice.{tenant.name}", "/work") == 1
    assert caller.count(f"bob.{tenant.name}") == 1

    bob.wait_for("Paused")
    consistently("alice to run on", lambda: alice.status["phase"], "Running".__eq__, seconds=10)
    assert caller.count(f"alice.{tenant.name}", "/rest") == 2
    alice.wait_for("Paused")
    assert alice.status["runs"] == 1


def test_a_silent_stream_is_closed_and_its_actor_paused(tenant):
    tenant.pool(TALKER, workers=1, idleTimeout="1s", idleWhen={"streamsSilentFor": "3s"}, wait=False)
    caller, host = Caller(tenant), f"alice.{tenant.name}"
    alice = tenant.actor("alice", pool="pool", state="Auto")
    assert caller("say", host) == 1
    consistently("the stream to carry data", lambda: caller("say", host), bool, seconds=6)
    assert alice.status["runs"] == 1

    alice.wait_for("Paused")
    assert caller.count(host) > 2
