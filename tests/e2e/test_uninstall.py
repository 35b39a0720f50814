"""`unpin uninstall`. Each test installs unpin again when it ends."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.harness.kube import ROOT, SYSTEM, kubectl, run
from tests.e2e.harness.templates import counter

UNPIN = str(Path(sys.executable).with_name("unpin"))


def install():
    kubectl("apply", "--kustomize", ROOT / "hack/install")
    kubectl("wait", "--for=condition=Established", "crd", "--selector=app.kubernetes.io/part-of=unpin")


def installed_kinds():
    found = kubectl("get", "--kustomize", ROOT / "manifests", "--ignore-not-found", "--output=name")
    return {line.partition("/")[0].partition(".")[0] for line in found.split()}


@pytest.fixture(autouse=True)
def reinstall(tenant):
    yield
    install()


@pytest.mark.slow
def test_a_reinstall_resumes_every_actor_and_a_purge_leaves_nothing(tenant, cluster):
    pool = tenant.pool(counter(tenant.name))
    running, paused = pool.actor("running"), pool.actor("paused")
    running.count_to(2)
    paused.count_to(3)
    paused.pause()

    run(UNPIN, "uninstall", "--timeout=90")

    assert installed_kinds() == {"namespace", "customresourcedefinition"}
    assert not tenant.processes() and not tenant.list("pods") and not cluster.api.list("pods", SYSTEM)
    kept = tenant.list("pausedactors") + tenant.list("snapshots")
    assert len(kept) == 4 and not any(each["metadata"].get("finalizers") for each in kept)

    install()
    paused.resume()
    assert not running.wait_for("Ready").holds("RolledBack")
    assert (running.increment(), paused.increment()) == (3, 4)

    node, theirs = running.node, f"/var/lib/unpin/import/{tenant.name}"
    cluster.shell(node, 'mkdir -p "$1"', theirs)
    cluster.undo.callback(cluster.shell, node, 'rmdir "$1"', theirs)
    assert tenant.stored_files()

    run(UNPIN, "uninstall", "--purge", "--yes", "--timeout=90")

    assert not installed_kinds() and not tenant.processes() and not tenant.list("pods")
    assert {name for each in cluster.nodes for name in cluster.shell(each, "ls /var/lib/unpin").split()} == {
        "import"
    }
    assert cluster.exists(node, theirs)


def test_an_actor_that_cannot_be_paused_stops_the_uninstall_and_runs_on(tenant, cluster):
    pool = tenant.pool()
    alice = pool.actor()
    alice.count_to(3)
    alice.request("POST", "/cork")
    before = installed_kinds()

    refusal = subprocess.run([UNPIN, "uninstall", "--timeout=3"], capture_output=True, text=True, timeout=60)

    assert refusal.returncode == 1
    assert f"{tenant.name}/alice" in refusal.stderr and "corked" in refusal.stderr
    assert installed_kinds() == before
    pool.wait_for_free_slots(1)
    alice.wait_for("Ready")
    assert alice.increment() == 4
