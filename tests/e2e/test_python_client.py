"""unpin.client and `kubectl unpin cp`, through the API server, the operator and an agent."""

import asyncio
import os
import pty
import subprocess

import pytest

from tests.e2e.harness import templates
from tests.e2e.harness.kube import SYSTEM
from tests.e2e.harness.resources import Actor
from tests.e2e.harness.waiting import consistently, eventually
from tests.e2e.test_plugin import attempt, command, read_until, unpin
from unpin.api import console
from unpin.api.names import DEFAULT_IMAGE
from unpin.client import ActorError, AsyncClient, Client, Interrupted, from_secret

COUNT = [
    "python",
    "-c",
    "import urllib.request as r; print(int(r.urlopen('http://localhost:8080', b'').read()))",
]


@pytest.fixture
def client(tenant):
    with Client(tenant.name) as client:
        yield client


def test_a_call_wakes_an_actor_and_keeps_it_awake_at_any_replica(tenant, cluster, client, monkeypatch):
    tenant.pool(workers=1, idleTimeout="300ms")
    alice, watched = (
        client.create("alice", pool="pool", state="Auto", env={"WHO": "me"}),
        Actor(tenant, "alice"),
    )
    for number, pod in enumerate(cluster.operators(), 1):  # the Service would pick one at random
        monkeypatch.setattr(
            console, "PROXY_PATH", f"/api/v1/namespaces/{SYSTEM}/pods/https:{pod.name}:10250/proxy"
        )
        watched.wait_for("Paused")
        with alice.stream(["sh", "-c", 'read a; echo $WHO; exec "$@"', "sh", *COUNT], stdin=True) as process:
            consistently("alice to run", lambda: watched.status["phase"] == "Running", seconds=1)
            process.write("\n")
            assert "".join(output.text for output in process) == f"me\n{number}\n"
    watched.wait_for("Paused")


@pytest.mark.slow
async def test_no_idle_pause_cuts_a_call_off(tenant):
    tenant.pool(workers=1, idleTimeout="50ms")
    async with AsyncClient(tenant.name) as client:
        actors = [await client.create(pool="pool", state="Auto") for _ in range(2)]

        async def count(actor):
            for number in range(1, 13):
                assert (await actor.run(COUNT, check=True)).stdout == f"{number}\n"
                await asyncio.sleep(number * 0.02)

        await asyncio.gather(*map(count, actors))
        assert all([(await actor.status()).runs > 2 for actor in actors])


@pytest.mark.slow
def test_checkpoints_reverts_forks_jobs_and_pauses(tenant, client):
    tenant.pool(workers=2)
    tenant.kubectl("create", "secret", "generic", "keys", "--from-literal=alice=hunter2")
    alice = client.create("alice", pool="pool", env={"KEY": from_secret("keys", "alice")})
    assert alice.run(COUNT).stdout == "1\n"
    alice.files.write("/data/note", "first")
    job = alice.start("until test -e /data/go; do sleep 0.05; done; hostname; exit 3")
    with alice.stream("echo up; sleep 600") as process:
        process.read()
        first = alice.checkpoint()
        with pytest.raises(Interrupted):
            process.wait()

    for _ in range(2):
        alice.files.write("/data/note", "second")
        assert alice.run(COUNT).stdout == "2\n"
        alice.revert(first)
        assert alice.files.read_text("/data/note") == "first"
    with pytest.raises(ActorError, match="RevertRefused"):
        alice.revert("nothing")

    bob = alice.fork("bob")
    bob.files.write("/data/go", "")
    assert (bob.job(job.id).wait(), bob.job(job.id).output(), job.poll()) == (3, "bob\n", None)
    assert bob.run("echo $KEY").stdout == "hunter2\n"
    bob.delete()

    alice.pause()
    with pytest.raises(ActorError, match="kubectl unpin resume alice"):
        alice.run("true")
    alice.resume()
    assert alice.run(COUNT).stdout == "2\n"
    with pytest.raises(ActorError, match="PoolNotFound"):
        client.create(pool="nothing", state="Auto")


@pytest.mark.slow
def test_a_pods_service_account_reaches_only_the_actor_that_its_role_names(tenant, client):
    tenant.pool(workers=2)
    for name in ("alice", "bob"):
        client.create(name, pool="pool", state="Auto", token="secret", wait=False)
    rules = [
        {"apiGroups": ["unpin.dev"], "resources": ["pausedactors"], "verbs": ["get"]},
        {
            "apiGroups": ["unpin.dev"],
            "resources": ["pausedactors/exec"],
            "resourceNames": ["alice"],
            "verbs": ["create"],
        },
    ]
    tenant.apply("rbac.authorization.k8s.io/v1", "Role", "alice", rules=rules)
    tenant.kubectl(
        "create", "rolebinding", "alice", "--role=alice", f"--serviceaccount={tenant.name}:default"
    )
    container = {
        "name": "main",
        "image": DEFAULT_IMAGE,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sleep", "600"],
    }
    tenant.apply("v1", "Pod", "program", spec={"containers": [container], "terminationGracePeriodSeconds": 0})
    eventually("the pod", lambda: tenant.get("pods", "program").holds("Ready"))

    output = tenant.kubectl("exec", "program", "--", "python", "-c", templates.program("use_client.py"))

    hostname, count, refusal = output.splitlines()
    assert (hostname, count) == ("alice", "1") and "nor pausedactors/exec in actor bob" in refusal
    assert Actor(tenant, "bob").status.get("runs", 0) == 0


def test_cp_needs_no_program_in_the_image_and_wakes_the_actor(tenant, tmp_path):
    tenant.pool(templates.pod(templates.STATIC_IMAGE, "/counter"), workers=1)
    tenant.actor(pool="pool", state="Auto")
    (tmp_path / "tree/inner").mkdir(parents=True)
    (tmp_path / "tree/inner/a: b").write_bytes(noise := os.urandom(3 << 20))

    unpin(tenant, "cp", str(tmp_path / "tree"), "alice:/")
    near, far = pty.openpty()
    back = command(tenant, "cp", "alice:/tree/inner/a: b", str(tmp_path))
    subprocess.run(back, stderr=far, env=os.environ | {"TERM": "xterm"}, check=True)
    shown = read_until(near, b"Copied 1 file, 3.0 MiB.")
    os.close(near)
    os.close(far)

    assert (tmp_path / "a: b").read_bytes() == noise and b"% " in shown and b"of 3.0 MiB" in shown
    assert attempt(tenant, "cp", "alice:/none", str(tmp_path))[::2] == (
        1,
        "error: /none: No such file or directory\n",
    )


@pytest.mark.slow
def test_exec_wakes_an_actor_only_if_asked(tenant):
    tenant.pool(workers=1, idleTimeout="300ms")
    tenant.actor(pool="pool", state="Auto").wait_for("Paused")
    code, _, errors = attempt(tenant, "exec", "alice", "--", "hostname")
    assert code == 1 and "exec --wake resumes it" in errors
    assert unpin(tenant, "exec", "--wake", "alice", "--", "sh", "-c", "sleep 2; hostname") == "alice\n"
