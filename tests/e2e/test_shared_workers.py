"""Several actors in one worker."""

import json

import pytest

from tests.e2e.harness import templates
from tests.e2e.harness.waiting import eventually

# Runs the statements that are posted to it, and answers with the last line's value.
EVALUATOR = """
import json, os, socket, urllib.request
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import TCPServer

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        *statements, last = self.rfile.read(int(self.headers["Content-Length"])).decode().split("; ")
        exec("; ".join(statements), globals())
        body = json.dumps(eval(last, globals())).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

TCPServer.address_family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
TCPServer(("", 8080), Handler).serve_forever()
"""
NAME = "socket.gethostname()"


@pytest.fixture
def ipv4(cluster):
    if not cluster.has_ipv4:
        pytest.skip("shared workers need IPv4, and this cluster has only IPv6")


def evaluator(**limits):
    pod = templates.pod(templates.PYTHON_IMAGE, "python", "-c", EVALUATOR)
    pod["containers"][0]["resources"] = {"limits": limits}
    return templates.restricted(pod)


def ask(actor, code):
    return json.loads(actor.request("POST", "/", code))


def ask_through_the_network(address):
    return f"json.load(urllib.request.urlopen('http://{address}', b'{NAME}', 10))"


def remove_addresses(cluster, pod):
    """Make it like a pod of an IPv6-only cluster."""
    script = """for path in /run/netns/cni-*; do
        nsenter --net=$path ip -4 address flush to "$1/32"
    done"""
    cluster.shell(pod["spec"]["nodeName"], script, pod.status["podIP"])


@pytest.mark.usefixtures("ipv4")
def test_actors_share_a_port_and_nothing_else_and_move_between_slots_and_nodes(tenant, cluster):
    first, second = cluster.nodes[:2]
    pool = tenant.pool(evaluator(), nodes=[first, second], actorsPerWorker=2)
    alice, bob, carol = pool.actor_on(first, "alice"), pool.actor_on(first, "bob"), pool.actor("carol")
    assert alice.worker == bob.worker != carol.worker
    assert [ask(actor, NAME) for actor in (alice, bob, carol)] == ["alice", "bob", "carol"]

    for caller in (alice, carol):
        assert ask(caller, ask_through_the_network(bob.status["address"])) == "bob"
    service = cluster.api.get("services", "kubernetes", "default")["spec"]["clusterIP"]
    reach = "socket.create_connection(('kubernetes.default.svc', 443), 10).getpeername()[0]"
    assert ask(bob, reach) == service

    ask(alice, "word = 'kept'; s = socket.create_server(('', 9000)); Path('/tmp/note').write_text(word)")
    assert ask(bob, "os.listdir('/tmp'), len(list(Path('/proc').glob('[0-9]*')))") == [[], 2]
    assert ask(bob, "socket.socket().connect_ex(('127.0.0.1', 9000)) == 0") is False
    ask(bob, "print('hello', flush=True)")
    eventually("bob's line", lambda: tenant.kubectl("logs", bob.worker), lambda log: "[bob] hello\n" in log)

    address = alice.status["address"]
    alice.pause()
    dave = pool.actor_on(first, "dave")
    assert (dave.status["address"], ask(dave, "os.listdir('/tmp')")) == (address, [])
    alice.resume()
    assert alice.worker == carol.worker
    assert alice.status["address"].rpartition(":")[2] != address.rpartition(":")[2]
    assert ask(alice, "word, Path('/tmp/note').read_text()") == ["kept", "kept"]


@pytest.mark.usefixtures("ipv4")
def test_an_actor_over_its_memory_or_storage_limit_disturbs_no_other(tenant, cluster):
    pod = evaluator(**{"memory": "64Mi", "ephemeral-storage": "16Mi"})
    pool = tenant.pool(pod, workers=1, actorsPerWorker=3)
    greedy, hoarder, modest = (
        pool.actor(name, onWorkerLoss="Hold") for name in ("greedy", "hoarder", "modest")
    )
    [worker] = pool.workers()
    ask(modest, "ballast = b'x' * (24 << 20); 0")

    # 100 MiB would fit in the worker as a whole.
    ask(greedy, "import threading; threading.Timer(0.1, lambda: b'x' * (100 << 20)).start()")
    assert "No space left" in ask(
        hoarder, "import subprocess; subprocess.getoutput('head -c20M /dev/zero >/tmp/big')"
    )

    greedy.wait_until("its end", lambda state: "out of memory" in state.message("Ready"))
    assert ask(modest, "Path('/tmp/small').write_bytes(ballast[: 8 << 20]), len(ballast)") == [
        8 << 20,
        24 << 20,
    ]
    [container] = tenant.get("pods", worker.name).status["containerStatuses"]
    assert container["restartCount"] == 0

    def cgroups():
        name = container["containerID"].partition("://")[2]
        find = 'find /sys/fs/cgroup/ -type d -path "*$1*" -name "unpin-slot-*" 2>/dev/null; true'
        return cluster.shell(worker["spec"]["nodeName"], find, name).split()

    assert len(cgroups()) == 3
    tenant.kubectl("delete", "pausedactors,workerpools", "--all", "--wait=false")
    eventually("the worker's cgroups to go", cgroups, lambda left: not left)


def test_an_actor_says_that_its_shared_worker_has_no_ipv4_address(tenant, cluster):
    pool = tenant.pool(evaluator(), workers=1, actorsPerWorker=2)
    if cluster.has_ipv4:
        [worker] = pool.workers()
        remove_addresses(cluster, worker)

    alice = tenant.actor(pool=pool.name)

    assert "needs an IPv4 address" in alice.wait_for("Ready", False, "StartFailed").message("Ready")
