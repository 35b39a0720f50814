"""The freezer of cgroup v2, under the systemd driver, with runc and with crun."""

import pytest

from tests.e2e.harness import templates
from tests.e2e.harness.kube import ROOT
from tests.e2e.harness.waiting import eventually

RESTLESS = (ROOT / "tests/sandbox/programs/restless.py").read_text()


def keeps_counting(actor):
    """It ends if its files are ahead of its memory."""
    first = int(actor.request("GET", "/"))
    eventually("more ticks", lambda: int(actor.request("GET", "/")), lambda count: count > first + 20)


@pytest.mark.parametrize("slots", [1, 2])
def test_an_actor_that_sends_itself_sigcont_does_not_run_past_its_snapshot(tenant, cluster, node, slots):
    # Emulated nodes are slow, and the timer would leave the actor no time for anything else.
    pod = templates.pod(templates.PYTHON_IMAGE, "python", "-c", RESTLESS, env={"SLOWER": 20})
    pool = tenant.pool(pod, workers=1, nodes=[node], actorsPerWorker=slots)
    alice, *neighbours = (pool.actor(name, onWorkerLoss="Hold") for name in ("alice", "bob")[:slots])

    for _ in range(2):
        alice.pause()
        for neighbour in neighbours:
            keeps_counting(neighbour)
        alice.resume()
        keeps_counting(alice)

    assert not cluster.shell(node, "find /sys/fs/cgroup -name 'unpin-frozen-*' 2>/dev/null; true").strip()
    assert pool.workers()[0].status["containerStatuses"][0]["restartCount"] == 0
