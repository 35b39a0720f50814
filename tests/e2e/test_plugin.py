"""Every command of the plugin, through the real kubectl."""

import fcntl
import hashlib
import json
import os
import pty
import select
import struct
import subprocess
import termios

from tests.e2e.harness import templates
from tests.e2e.harness.kube import SYSTEM
from tests.e2e.harness.resources import Actor
from tests.e2e.harness.waiting import PATIENCE_SECONDS, eventually
from unpin.pki import SECRETS

# It prints each line that is added to /tmp/say.
TALKER = (
    "sh",
    "-c",
    'echo "I am $(hostname)"; touch /tmp/say; exec tail -s 0.1 ---disable-inotify -f /tmp/say',
)


def command(tenant, *arguments):
    return ["kubectl", "unpin", "-n", tenant.name, *arguments]


def attempt(tenant, *arguments, stdin=b""):
    done = subprocess.run(
        command(tenant, *arguments), input=stdin, capture_output=True, timeout=PATIENCE_SECONDS
    )
    return done.returncode, done.stdout, done.stderr.decode()


def unpin(tenant, *arguments):
    status, output, errors = attempt(tenant, *arguments)
    assert status == 0, f"{arguments} ended with {status}: {output.decode()}{errors}"
    return output.decode()


def read_until(descriptor, text):
    seen = b""
    while text not in seen:
        assert select.select([descriptor], [], [], PATIENCE_SECONDS)[0], f"no {text} in {seen}"
        more = os.read(descriptor, 4096)
        assert more, f"no {text} in {seen}"
        seen += more
    return seen


def test_pause_resume_why_status_and_doctor(tenant, cluster):
    pool = tenant.pool(workers=1)
    alice = pool.actor()
    alice.count_to(2)
    node = alice.node

    assert "alice paused" in unpin(tenant, "pause", "alice")
    assert alice.get().holds("Paused")
    size = tenant.get("snapshots", alice.status["snapshot"]).status["sizeBytes"]
    status = json.loads(unpin(tenant, "status", "-o", "json"))
    assert status["oneCopy"] == {"snapshots": 1, "bytes": size}
    assert {row["name"]: row["oneCopyBytes"] for row in status["nodes"]}[node] == size

    pool.actor("bob")
    code, _, errors = attempt(tenant, "resume", "alice", "--timeout=1s")
    assert code == 1 and "timed out" in errors
    alice.wait_for("Ready", False, "NoCapacity")
    assert "kubectl scale workerpool/pool --replicas=2" in unpin(tenant, "why", "alice")
    unpin(tenant, "pause", "bob", "--no-wait")
    assert "alice running in worker" in unpin(tenant, "resume", "alice")
    assert alice.increment() == 3

    checks = {
        row["check"]: row["result"] for row in json.loads(unpin(tenant, "doctor", "-o", "json"))["checks"]
    }
    assert set(checks.values()) == {"ok"}
    assert checks.keys() >= {f"certificate {name}" for name in SECRETS}
    assert checks.keys() >= {f"node {name}" for name in cluster.nodes}


def test_a_fork_starts_from_the_origins_state_and_its_snapshot_goes_with_it(tenant):
    alice = tenant.pool(workers=2).actor()
    alice.count_to(2)

    assert "bob running" in unpin(tenant, "fork", "alice", "bob")

    bob = Actor(tenant, "bob")
    assert (bob.increment(), bob.increment(), alice.increment()) == (3, 4, 3)
    snapshot = bob.get()["spec"]["fromSnapshot"]
    bob.delete()
    eventually("the snapshot to go", lambda: tenant.get("snapshots", snapshot) is None)


def test_drain_and_undrain_a_worker_and_a_node(tenant, cluster):
    pool = tenant.pool(workers=2)
    alice = pool.actor()
    alice.count_to(2)

    worker = alice.worker
    assert unpin(tenant, "drain", f"worker/{worker}") == f"worker/{worker} drained\n"
    assert alice.wait_for("Ready").status["worker"] != worker
    unpin(tenant, "undrain", worker)
    pool.wait_for_free_slots(1)

    # With every slot taken, alice can go on only if her worker is replaced.
    pool.actor("bob")
    node = alice.node
    cluster.undo.callback(cluster.uncordon, node)
    forecast = json.loads(unpin(tenant, "drain", node, "--dry-run", "-o", "json"))
    moving = {move["name"] for move in forecast["moves"] if move["namespace"] == tenant.name}
    assert forecast["canGo"] and "alice" in moving and "bob" not in moving
    assert any(f"{tenant.name}/pool has 0 free slots" in warning for warning in forecast["warnings"])
    assert not cluster.api.get("nodes", node)["spec"].get("unschedulable")

    assert unpin(tenant, "drain", node) == f"node/{node} drained\n"
    assert not cluster.guards(node)
    assert alice.wait_for("Ready").status["node"] != node
    assert alice.increment() == 3
    unpin(tenant, "undrain", node)
    assert not cluster.api.get("nodes", node)["spec"].get("unschedulable")


def test_logs_and_exec_follow_the_actor_and_the_callers_rights(tenant, cluster):
    pod = templates.pod(templates.PYTHON_IMAGE, *TALKER)
    del pod["containers"][0]["ports"]
    pool = tenant.pool(pod, workers=2)
    alice = pool.actor()

    assert unpin(tenant, "logs", "alice") == "I am alice\n"
    script = "cat; echo oops >&2; printf 'one\\ntwo\\n' >>/tmp/say; exit 7"
    noise = os.urandom(3 << 20)
    assert attempt(tenant, "exec", "-i", "alice", "--", "sh", "-c", script, stdin=noise) == (
        7,
        noise,
        "oops\n",
    )

    following = command(tenant, "logs", "-f", "--tail=1", "alice")
    with subprocess.Popen(following, stdout=subprocess.PIPE) as logs:
        try:
            assert read_until(logs.stdout.fileno(), b"two\n") == b"two\n"
            unpin(tenant, "exec", "alice", "--", "sh", "-c", "echo three >>/tmp/say")
            assert read_until(logs.stdout.fileno(), b"three\n") == b"three\n"
            alice.move()
            assert logs.wait(PATIENCE_SECONDS) == 0
        finally:
            logs.kill()

    near, far = pty.openpty()
    fcntl.ioctl(far, termios.TIOCSWINSZ, struct.pack("4H", 31, 97, 0, 0))
    before = termios.tcgetattr(far)
    with subprocess.Popen(
        command(tenant, "exec", "-it", "alice", "--", "sh"), stdin=far, stdout=far, stderr=far
    ) as shell:
        try:
            read_until(near, b"# ")
            os.write(near, b"stty size; tail -n 1 /tmp/say; exit 3\n")
            assert b"31 97" in read_until(near, b"three")
            assert shell.wait(PATIENCE_SECONDS) == 3
            assert termios.tcgetattr(far) == before
        finally:
            shell.kill()
            os.close(near)
            os.close(far)

    def grant(name, verb, resource, *limits):
        tenant.kubectl("create", "role", name, f"--verb={verb}", f"--resource={resource}", *limits)
        tenant.kubectl("create", "rolebinding", name, f"--role={name}", "--user=carol")

    grant("actors", "get", "pausedactors")
    code, output, errors = attempt(tenant, "logs", "alice", "--as=carol")
    assert (code, output) == (1, b"") and '"carol" cannot get pods/log' in errors
    grant("logs", "get", "pods/log", f"--resource-name={alice.worker}")
    assert attempt(tenant, "logs", "alice", "--as=carol")[0] == 0
    code, output, errors = attempt(tenant, "exec", "alice", "--as=carol", "--", "hostname")
    assert (code, output) == (1, b"") and '"carol" cannot create pods/exec' in errors


def test_a_job_under_nohup_outlives_exec_and_two_moves(tenant):
    alice = tenant.pool(templates.pod(templates.PYTHON_IMAGE, "python", "-m", "http.server", "8080")).actor()
    job = "while echo tick; do echo >>/tmp/ticks; sleep 0.05; done"
    unpin(tenant, "exec", "alice", "--", "sh", "-c", f"nohup sh -c '{job}' &")
    ticks_again = "rm /tmp/ticks; until test -s /tmp/ticks; do sleep 0.05; done"
    for _ in range(2):
        alice.move()
        unpin(tenant, "exec", "alice", "--", "sh", "-c", ticks_again)


def test_every_replica_serves_the_console(tenant, cluster):
    """Each is called by name, as the Service would pick one at random."""
    for number, pod in enumerate(cluster.operators()):
        secret = f"{tenant.name}-{number}"
        name = hashlib.sha256(secret.encode()).hexdigest()
        tenant.apply("console.unpin.dev/v1alpha1", "ConsoleTicket", name, spec={"checkup": True})
        path = f"/api/v1/namespaces/{SYSTEM}/pods/https:{pod.name}:10250/proxy/v1/checkup"
        status, text = cluster.api.request("GET", path, headers={"Unpin-Ticket": f"{tenant.name}/{secret}"})
        assert status == 200, text
        assert all(json.loads(text)["nodes"][node]["unreachable"] == "" for node in cluster.nodes)
