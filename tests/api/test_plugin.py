"""The plugin against a real API server. No operator runs, so the tests write the statuses."""

import asyncio
import json
import os
import pty
import subprocess
import sys

import pytest

from unpin.plugin import doctor
from unpin.plugin.output import harmless

NOW = "2026-01-01T00:00:00Z"
HOSTILE = "red\x1b[31m \x1b]0;title\x07 \x9b2J \r\u202e\nsecond line"


def run(kubectl, *arguments, **options):
    flags = [f"--kubeconfig={kubectl.kubeconfig}", f"--namespace={kubectl.namespace}"]
    options = options or {"capture_output": True}
    command = ["kubectl", "unpin", *flags, *arguments]
    return subprocess.run(command, stdin=subprocess.DEVNULL, text=True, timeout=60, **options)


def succeed(kubectl, *arguments):
    done = run(kubectl, *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def fail(kubectl, *arguments):
    """The error, which is the last line and the only one of its kind."""
    done = run(kubectl, *arguments)
    *progress, last = done.stderr.splitlines()
    assert done.returncode == 1 and last.startswith("error: "), done.stderr
    assert not any(line.startswith(("error", "Traceback")) for line in progress), done.stderr
    return last


def condition(type_, reason, message="", holds=False):
    return {
        "type": type_,
        "status": str(holds),
        "reason": reason,
        "message": message,
        "lastTransitionTime": NOW,
    }


async def make(kube, kind, namespace, name, spec, **status):
    version = "v1" if kind == "Node" else "unpin.dev/v1alpha1"
    # The API server records who sets a field only in an object that was created with one.
    metadata = {"name": name, "labels": {"made-by": "test"}}
    body = {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}
    body = await kube.create(kind, namespace, body)
    if status:
        await kube.replace_status(
            kind, namespace, name, body | {"status": {"observedGeneration": 1} | status}
        )


async def make_snapshot(kube, namespace, name, mib, **copies):
    copies = [{"node": node, "state": state} for node, state in copies.items()]
    await make(kube, "Snapshot", namespace, name, {"actor": "alice"}, sizeBytes=mib << 20, copies=copies)


@pytest.fixture
async def node(kube, namespace):
    await make(kube, "Node", "", namespace, {}, conditions=[condition("Ready", "KubeletReady", holds=True)])
    yield namespace
    await kube.delete("Node", "", namespace)


def test_help_imports_nothing_slow():
    program = (
        "import sys; from unpin.plugin.main import main\n"
        "for words in [], ['drain']: sys.argv[1:] = [*words, '--help']; main()\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "undrain" in done.stdout and "--dry-run" in done.stdout
    assert not {"kopf", "aiohttp", "pydantic", "asyncio", "structlog"} & set(done.stderr.split())


def test_exec_imports_nothing_slow():
    program = "import sys, unpin.plugin.start, unpin.plugin.console; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert not {"aiohttp", "pydantic", "asyncio", "ssl", "click"} & set(done.stdout.split())


async def test_a_tenant_who_cannot_list_nodes_gets_status_and_why(kube, kubectl, namespace):
    waiting = [condition("Ready", "NoCapacity", "Pool p has no free slot.")]
    await make(kube, "PausedActor", namespace, "alice", {"pool": "p"}, conditions=waiting, node="n1")
    await make_snapshot(kube, namespace, "single", 3, n1="Verified", n2="Transferring")
    await make_snapshot(kube, namespace, "double", 5, n1="Verified", n2="Verified")
    kubectl("create", "role", "tenant", "--verb=get,list", "--resource=pausedactors,workerpools,snapshots")
    kubectl("create", "rolebinding", "tenant", "--role=tenant", "--user=carol")

    report = json.loads(succeed(kubectl, "status", "--as=carol", "-o", "json"))
    assert report["oneCopy"] == {"snapshots": 1, "bytes": 3 << 20}
    assert [(row["name"], row["copies"], row["oneCopyBytes"]) for row in report["nodes"]] == [
        ("n1", 2, 3 << 20),
        ("n2", 1, 0),
    ]
    assert report["forbidden"] == ["nodes"]
    assert "3.0 MiB in 1 snapshot" in succeed(kubectl, "status", "--as=carol")
    answer = succeed(kubectl, "why", "alice", "--as=carol")
    assert "no free slot" in answer and "kubectl scale workerpool/p" in answer
    assert "forbidden" in fail(kubectl, "status", "-A", "--as=carol")
    assert "forbidden" in fail(kubectl, "pause", "alice", "--as=carol")
    assert f"\n{namespace} " in succeed(kubectl, "status", "-A")


async def test_the_contexts_namespace_and_completion(kube, kubectl, namespace, tmp_path):
    await make(kube, "PausedActor", namespace, "alice", {"pool": "p"})
    config = json.loads(kubectl.kubeconfig.read_text())
    config["contexts"].append(
        {"name": "team", "context": {"cluster": "test", "user": "admin", "namespace": namespace}}
    )
    (tmp_path / "config").write_text(json.dumps(config))

    def output(*arguments):
        env = os.environ | {"KUBECONFIG": str(tmp_path / "config"), "HOME": str(tmp_path)}
        return subprocess.run(["kubectl", *arguments], env=env, capture_output=True, text=True).stdout

    assert "alice" in output("unpin", "status", "--context", "team")
    assert "alice" not in output("unpin", "status")
    assert "no cluster is chosen" in fail(kubectl, "status", "--namespace=", f"--kubeconfig={tmp_path}/none")
    assert output("__complete", "unpin", "why", "--context", "team", "a") == "alice\n:4\n"
    assert output("__complete", "unpin", "-n", namespace, "logs", "") == "alice\n:4\n"
    assert output("__complete", "unpin", "und").startswith("undrain\t")
    assert output("__complete", "unpin", "status", "--context", "tea") == "team\n:4\n"


async def test_text_from_the_cluster_cannot_steer_a_terminal(kube, kubectl, namespace):
    status = {"conditions": [condition("Ready", "NoCapacity", HOSTILE)], "node": HOSTILE}
    await make(kube, "PausedActor", namespace, "alice", {"pool": "p"}, **status)
    for arguments in (
        ["status"],
        ["why", "alice"],
        ["why", "alice", "-ojson"],
        ["resume", "alice", "--timeout=1ms"],
    ):
        done = run(kubectl, *arguments)
        assert "title" in done.stdout + done.stderr
        assert (done.stdout + done.stderr).replace("\n", "").isprintable()

    near, far = pty.openpty()
    run(kubectl, "resume", "alice", "--timeout=1ms", stderr=far, env=os.environ | {"TERM": "xterm"})
    shown = os.read(near, 1 << 16).decode()
    os.close(near)
    os.close(far)
    assert "\r\x1b[Kalice: NoCapacity" in shown
    assert shown.replace("\r\x1b[K", "").replace("\r\n", "").isprintable()
    assert harmless("naïve\t日本\n") == "naïve\t日本\n"


async def test_waiting_ends_at_a_hopeless_reason_or_the_timeout(kube, kubectl, namespace):
    no_pool = [condition("Ready", "PoolNotFound", "Apply it.")]
    await make(kube, "PausedActor", namespace, "alice", {"pool": "p"}, conditions=no_pool)
    assert fail(kubectl, "resume", "alice", "--timeout=0") == "error: alice: PoolNotFound: Apply it."

    # A status from before the change does not count.
    paused = [condition("Paused", "Paused", holds=True)]
    await make(kube, "PausedActor", namespace, "bob", {"pool": "p"}, conditions=paused)
    assert "operator has not acted" in fail(kubectl, "pause", "bob", "--timeout=200ms")
    assert json.loads(succeed(kubectl, "pause", "bob", "--no-wait", "-ojson"))["spec"]["state"] == "Paused"


async def test_only_retry_releases_a_lost_actor(kube, kubectl, namespace):
    lost = [condition("Ready", "WorkerLost")]
    await make(kube, "PausedActor", namespace, "alice", {"pool": "p"}, conditions=lost, phase="Lost")
    assert "--retry" in fail(kubectl, "resume", "alice")
    assert kubectl.get("pausedactor/alice")["spec"].get("retry", 0) == 0
    await kube.patch("PausedActor", namespace, "alice", {"spec": {"revertTo": "old"}})
    assert "from your manifest too" in run(kubectl, "resume", "alice", "--retry", "--no-wait").stderr
    spec = kubectl.get("pausedactor/alice")["spec"]
    assert spec["retry"] == 1 and "revertTo" not in spec


async def test_bad_input_gets_one_line_and_changes_nothing(kube, kubectl, namespace):
    await make(kube, "PausedActor", namespace, "alice", {"pool": "p"})
    for arguments, cause in {
        ("pause", "alice", "nobody"): '"nobody" not found',
        ("pause", "alice", "--timeout=soon"): "not a duration",
        ("why", "../pods"): "not a valid name",
        ("status", "--context=none"): "none",
        ("fork", "alice", "alice"): "already exists",
        ("fork", "alice", "bob", "--timeout=1ms"): "no fork was made",
        ("drain", "nothing"): "no node nothing",
        ("drain", "nothing", "--dry-run", "--rate=nan"): "--rate",
        ("logs", "actors/alice"): "has no process",
        ("fork", "snapshot.unpin.dev/none", "bob"): 'snapshots.unpin.dev "none" not found',
        ("exec", "../pods", "--", "id"): "not a valid name",
        ("cp", "a", "./b:c"): "exactly one of the two must be ACTOR:PATH",
        ("cp", "/nothing", "alice:/tmp/"): "/nothing: No such file",
        ("cp", "actor/alice:a", "b", "--timeout=1ms"): "timed out waiting for alice",
        ("frobnicate",): "No such command",
    }.items():
        assert cause in fail(kubectl, *arguments)
    assert [actor["metadata"]["generation"] for actor in kubectl.get("pausedactors,snapshots")["items"]] == [
        1
    ]


async def test_a_fork_that_fails_part_way_names_what_it_made_and_leaves_them_the_snapshot(
    kube, kubectl, namespace
):
    await make(kube, "PausedActor", namespace, "alice", {"pool": "p", "tokenSha256": "a" * 64})
    forking = asyncio.create_task(asyncio.to_thread(fail, kubectl, "fork", "alice", "bob", "carol"))
    while not (snapshots := (await asyncio.to_thread(kubectl.get, "snapshots"))["items"]):
        assert not forking.done(), forking.result()
    await make(kube, "PausedActor", namespace, "carol", {"pool": "p"})
    name, taken = snapshots[0]["metadata"]["name"], [condition("Ready", "Verified", holds=True)]
    await kube.replace_status("Snapshot", namespace, name, snapshots[0] | {"status": {"conditions": taken}})

    assert (await forking).endswith('"carol" already exists (forks made: bob)')
    assert kubectl.get("pausedactor/bob")["spec"]["tokenSha256"] == "a" * 64
    assert [owner["name"] for owner in kubectl.get("snapshot", name)["metadata"]["ownerReferences"]] == [
        "bob"
    ]


async def test_undrain_lifts_only_its_own_cordon(kubectl, node):
    def cordoned():
        return kubectl.get("node", node)["spec"].get("unschedulable", False)

    succeed(kubectl, "drain", node)
    assert cordoned()
    succeed(kubectl, "undrain", node)
    assert not cordoned()

    succeed(kubectl, "drain", node)
    kubectl("uncordon", node)
    kubectl("cordon", node)
    succeed(kubectl, "drain", node)
    assert "someone else" in fail(kubectl, "undrain", node)
    assert cordoned()


async def test_a_held_drain_fails_with_its_obstacle(kube, kubectl, namespace, node):
    template = {"spec": {"containers": [{"name": "actor", "image": "none", "command": ["true"]}]}}
    drain = {"node": node, "phase": "Draining", "snapshotsLeft": 1, "message": "Add a node."}
    await make(kube, "WorkerPool", namespace, "p", {"template": template}, drains=[drain])
    assert fail(kubectl, "drain", node).endswith("until you undrain it. Add a node.")


async def test_a_dry_run_says_when_an_only_copy_has_nowhere_to_go(kube, kubectl, namespace, node):
    assert json.loads(succeed(kubectl, "drain", node, "--dry-run", "-ojson"))["moves"] == []
    await make_snapshot(kube, namespace, "single", 100, **{node: "Verified"})
    done = run(kubectl, "drain", node, "--dry-run", "--rate=10")
    assert done.returncode == 1
    assert "No other node can take a copy" in done.stdout
    assert "About 15 s for 100.0 MiB. Nothing was measured. It assumes 10 MiB/s" in done.stdout
    assert "unschedulable" not in kubectl.get("node", node)["spec"]


def test_doctor_names_what_is_missing(kubectl):
    done = run(kubectl, "doctor", "-ojson")
    results = {row["check"]: row["result"] for row in json.loads(done.stdout)["checks"]}
    assert done.returncode == 1
    assert (results["crds"], results["operator"], results["agents"]) == ("ok", "failed", "failed")


@pytest.mark.parametrize("name, result", [("unpin-gateway", "warning"), ("unpin-operator", "failed")])
async def test_doctor_lets_only_the_gateway_have_no_replicas(name, result):
    class ScaledToZero:
        async def read(self, *_):
            return {"spec": {"replicas": 0, "template": {"spec": {"containers": [{"image": "unpin"}]}}}}

    assert (await doctor._workload(ScaledToZero(), "Deployment", name))[0] == result
