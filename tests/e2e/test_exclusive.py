"""With `gateway.exclusive`, the gateway is the only way to an actor. The test cluster has no NetworkPolicies."""

import json

import pytest

from tests.e2e.harness import templates
from tests.e2e.harness.caller import Caller
from tests.e2e.harness.kube import SYSTEM, kubectl
from tests.e2e.harness.waiting import eventually

EXCLUSIVE = {"exclusive": True, "serveRunning": True}
# Answers /HOST/PORT by trying to connect there, and any other path with the name and the port that were called.
PROBER = """
import socket, socketserver, threading
from http.server import BaseHTTPRequestHandler

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        host, _, port = self.path[1:].partition("/")
        try:
            answer = f"{socket.gethostname()}:{self.server.server_address[1]}"
            if host:
                socket.create_connection((host, int(port)), 10).close()
                answer = "connected"
        except ConnectionRefusedError:
            answer = "refused"
        self.send_response(200)
        self.end_headers()
        self.wfile.write(answer.encode())

socketserver.TCPServer.address_family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
for port in (9001, 9000, 8080):
    threading.Thread(target=socketserver.ThreadingTCPServer(("", port), Handler).serve_forever).start()
"""


def prober(*sidecars):
    [actor] = templates.pod(templates.PYTHON_IMAGE, "python", "-c", PROBER)["containers"]
    return {"containers": [actor | {"ports": [{"containerPort": 8080}, {"containerPort": 9000}]}, *sidecars]}


def through_gateway(caller, actor, path="/", prefix=""):
    answer = caller("post", f"{prefix}{actor.name}.{actor.tenant.name}", path)
    assert answer.get("status") == 200, answer
    return answer["text"]


def tries(caller, actor, other, port=None):
    """What `actor` meets at the address of `other`."""
    host, _, first = other.status["address"].rpartition(":")
    return through_gateway(caller, actor, f"/{host.strip('[]')}/{port or first}")


def test_shared_actors_have_all_their_ports_at_the_gateway_and_none_for_each_other(tenant, cluster):
    if not cluster.has_ipv4:
        pytest.skip("shared workers need IPv4, and this cluster has only IPv6")
    pool = tenant.pool(prober(), workers=2, actorsPerWorker=2, gateway=EXCLUSIVE, wait=False)
    caller = Caller(tenant)
    actors = [pool.actor(name) for name in ("alice", "bob", "carol")]
    assert len({actor.worker for actor in actors}) == 2  # so two share one, and one is on another node

    for actor in actors:
        assert through_gateway(caller, actor) == f"{actor.name}:8080"
        assert through_gateway(caller, actor, prefix="9000-") == f"{actor.name}:9000"
        assert [tries(caller, actor, other) for other in actors] == ["refused"] * 3


@pytest.mark.slow
def test_running_actors_are_closed_once_asked_and_new_gateway_pods_still_reach_them(tenant, cluster):
    server = ["python", "-m", "http.server", "--bind", "0.0.0.0" if cluster.has_ipv4 else "::", "9090"]
    probe = {"tcpSocket": {"port": 9090}, "periodSeconds": 1, "failureThreshold": 1}
    sidecar = {"name": "sidecar", "image": templates.PYTHON_IMAGE, "command": server, "readinessProbe": probe}
    pod = prober(sidecar) | {"terminationGracePeriodSeconds": 20}
    pool, caller = tenant.pool(pod, gateway={"serveRunning": True}), Caller(tenant)
    alice, bob = pool.actor("alice"), pool.actor("bob")
    assert [tries(caller, alice, bob, port) for port in (8080, 9001)] == ["connected"] * 2
    open_workers = {alice.worker, bob.worker}

    pool.patch(gateway=EXCLUSIVE)
    for actor in (alice, bob):
        actor.wait_until(
            "a new worker", lambda it: it.holds("Ready") and it.status["worker"] not in open_workers
        )
    assert [tries(caller, alice, bob, port) for port in (8080, 9000, 9001)] == ["refused"] * 3
    assert tries(caller, alice, bob, 9090) == "connected"

    cluster.replace_pods(cluster.agents(alice.node))  # the next agent must take the rules over
    cluster.wait_until_whole()
    earlier = gateway_addresses(cluster)
    kubectl("--namespace", SYSTEM, "delete", "pods", "--selector=unpin.dev/role=gateway")
    kubectl("--namespace", SYSTEM, "rollout", "status", "deployment/unpin-gateway")
    assert not gateway_addresses(cluster) & earlier

    for actor in (alice, bob):
        eventually("the new gateway", lambda it=actor: caller("post", f"{it.name}.{tenant.name}"), is_ok)
        assert not actor.get().holds("RolledBack")
    assert tries(caller, bob, alice) == "refused"
    worker = tenant.get("pods", alice.worker)
    eventually(
        "the old addresses to go", lambda: admitted_by(cluster, worker), gateway_addresses(cluster).__eq__
    )
    assert all(each.holds("Ready") for each in pool.workers())  # the kubelet still probes the sidecars


def is_ok(answer):
    return answer.get("status") == 200


def gateway_addresses(cluster):
    return {pod.status["podIP"] for pod in cluster.api.list("pods", SYSTEM, "unpin.dev/role=gateway")}


def admitted_by(cluster, worker):
    """The addresses in the rules of a worker's pod, read with the agent's own nft."""
    [agent], [container, *_] = cluster.agents(worker["spec"]["nodeName"]), worker.status["containerStatuses"]
    script = """pid=$(grep -l "$1" /proc/[0-9]*/cgroup 2>/dev/null | head -n 1 | cut -d / -f 3)
        nsenter --target "$pid" --net nft --json list table inet unpin_gate"""
    container_id = container["containerID"].partition("://")[2]
    listed = kubectl("--namespace", SYSTEM, "exec", agent.name, "--", "sh", "-c", script, "sh", container_id)
    sets = [each["set"] for each in json.loads(listed)["nftables"] if "set" in each]
    return {
        address for each in sets if each["name"].startswith("callers") for address in each.get("elem", ())
    }
