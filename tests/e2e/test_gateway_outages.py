"""The gateway serves running actors while the API server or the operator is away, and no request goes astray.

The calls come from a node, since nothing can be run in a pod without the API server.
"""

import pytest

from tests.e2e.harness import templates
from tests.e2e.harness.cluster import control
from tests.e2e.harness.kube import SYSTEM, kubectl
from tests.e2e.harness.waiting import consistently, eventually
from unpin.gateway.readiness import LEFT_BEHIND_AFTER

pytestmark = pytest.mark.slow

COUNTER = templates.pod(templates.STATIC_IMAGE, "/counter")


def bracketed(address):
    return f"[{address}]" if ":" in address else address


class Gateway:
    def __init__(self, tenant):
        self._tenant, self._cluster = tenant, tenant.cluster
        self.service = bracketed(tenant.api.get("services", "unpin-gateway", SYSTEM)["spec"]["clusterIP"])

    def replicas(self):
        pods = self._cluster.api.list("pods", SYSTEM, "unpin.dev/role=gateway")
        return [pod for pod in pods if pod.holds("Ready") and not pod.deleting]

    def curl(self, url, *options, seconds=20):
        """Return the status and the body. The status is 0 if there is no answer."""
        script = 'curl --silent --globoff --noproxy "*" --write-out " %{http_code}" "$@"; true'
        printed = self._cluster.shell(
            self._cluster.nodes[0], script, "--max-time", str(seconds), *options, url
        )
        body, _, status = printed.rstrip().rpartition(" ")
        return int(status), body.strip()

    def count(self, name, replica=None, **options):
        address = f"{bracketed(replica.status['podIP'])}:8000" if replica else self.service
        host = f"Host: {name}.{self._tenant.name}"
        return self.curl(f"http://{address}", "--request", "POST", "--header", host, **options)

    def health(self, replica):
        return self.curl(f"http://{bracketed(replica.status['podIP'])}:8000/healthz")[0]

    def wait_until_stale(self, replica):
        url = f"http://{bracketed(replica.status['podIP'])}:8080/metrics"
        eventually("a stale view", lambda: "unpin_gateway_view_fresh 0.0" in self.curl(url)[1])


@pytest.fixture
def gateway(tenant):
    tenant.pool(COUNTER, workers=1, gateway={"allowFrom": ["*"]})
    gateway = Gateway(tenant)
    eventually("both replicas", lambda: len(gateway.replicas()) == 2)
    return gateway


@pytest.fixture
def alice(tenant, gateway):
    alice = tenant.actor("alice", pool="pool", state="Auto")
    for count, replica in enumerate(gateway.replicas(), 1):  # so that each knows that she runs
        assert gateway.count("alice", replica) == (200, str(count))
    return alice


def test_a_running_actor_is_served_while_the_api_server_is_down(tenant, gateway, alice):
    replicas, counts = gateway.replicas(), iter(range(3, 1 << 20))
    tenant.actor("bob", pool="pool", state="Auto")

    def faults():
        answers = [(gateway.count("alice", each), (200, str(next(counts)))) for each in (*replicas, None)]
        answers += [(gateway.health(each), 200) for each in replicas]
        return [pair for pair in answers if pair[0] != pair[1]]

    try:
        control("stop-api")
        for replica in replicas:
            gateway.wait_until_stale(replica)
        consistently(
            "every answer to be right", faults, lambda found: not found, seconds=LEFT_BEHIND_AFTER + 5
        )
    finally:
        control("start-api")
    assert not faults()
    assert gateway.count("bob", seconds=110) == (200, "1")


def test_a_replica_that_starts_while_the_operator_is_away_serves_running_actors(cluster, gateway, alice):
    with cluster.without_operator():
        old = [pod.name for pod in gateway.replicas()]
        kubectl("delete", "pods", "--namespace", SYSTEM, *old, "--wait=false")
        new = eventually("a new replica", gateway.replicas)
        assert gateway.count("alice", new[0]) == (200, "3")


def test_a_replica_that_alone_is_cut_off_sends_nothing_to_the_slots_next_actor(
    tenant, cluster, gateway, alice
):
    replica = gateway.replicas()[0]
    api = cluster.api.get("services", "kubernetes", "default")["spec"]["clusterIP"]

    def route(verb):
        """Change the routes of the replica's pod only."""
        script = 'of=$(grep -lsE "$1" /proc/[0-9]*/cgroup | head -n 1); nsenter --net="${of%cgroup}ns/net" $2'
        pod = "pod" + replica["metadata"]["uid"].replace("-", "[-_]")
        cluster.shell(replica["spec"]["nodeName"], script, pod, f"ip route {verb} blackhole {api}")

    address = alice.wait_for("Ready").status["address"]
    route("add")
    try:
        gateway.wait_until_stale(replica)
        assert gateway.count("alice", replica) == (200, "3")

        alice.patch(state="Paused")
        bob = tenant.actor("bob", pool="pool")
        assert bob.wait_for("Ready").status["address"] == address
        assert gateway.count("alice", replica, seconds=2) == (0, "")
        assert bob.increment() == 1
        eventually("the replica to step aside", lambda: gateway.health(replica) == 503)
    finally:
        route("delete")
    eventually("the replica to catch up", lambda: gateway.health(replica) == 200)
    assert gateway.count("alice", replica)[0] == 409
