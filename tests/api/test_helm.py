"""The chart, and the roles that it brings, on a real API server. No pod runs here."""

import shutil
import subprocess
import time

import pytest

from tests.api.conftest import Kubectl
from tests.support.control_plane import control_plane
from tests.support.install import CHART, WORKLOADS, helm, kustomized
from unpin.api import names

HOME = names.SYSTEM_NAMESPACE
KINDS = ("workerpools", "pausedactors", "snapshots")
POOL = {
    "apiVersion": names.API_VERSION,
    "kind": "WorkerPool",
    "metadata": {"name": "pool"},
    "spec": {"template": {"spec": {"containers": [{"name": "actor", "image": "image", "command": ["run"]}]}}},
}


@pytest.fixture(scope="module")
def kubeconfig(tmp_path_factory):
    """Its own, with no CRDs."""
    with control_plane(tmp_path_factory.mktemp("control-plane")) as path:
        yield path


@pytest.fixture
def release(kubeconfig, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECACHEDIR", str(tmp_path / "cache"))

    def release(*arguments, values=None):
        return helm(*arguments, f"--kubeconfig={kubeconfig}", f"--namespace={HOME}", values=values)

    return release


def install(release, kubectl, chart=CHART):
    release("upgrade", "--install", "--create-namespace", "unpin", chart)
    kubectl("wait", "--for=condition=Established", "crd", "--all")


def test_an_upgrade_changes_the_crds_and_an_uninstall_keeps_the_objects_and_the_key(
    release, kubeconfig, kubectl, tmp_path
):
    system, older = Kubectl(kubeconfig, HOME), tmp_path / "older"
    shutil.copytree(CHART, older)
    crd = older / "linked/crds/workerpools.yaml"
    crd.write_text(crd.read_text().replace("How many workers to keep.", "An older text."))

    def schema():
        return kubectl("get", "crd", "workerpools.unpin.dev", "-o", "json")

    def installed():
        found = system.run("get", "-f", "-", "-o", "name", stdin=list(kustomized().values()))
        return found.stdout.split()

    install(release, kubectl, older)
    assert len(installed()) == len(kustomized())
    assert "An older text." in schema()
    assert (
        kubectl.get("namespace", HOME)["metadata"]["labels"]["pod-security.kubernetes.io/enforce"]
        == "privileged"
    )
    kubectl.apply(POOL)
    system("create", "secret", "generic", "unpin-authority")
    uid = kubectl.get("workerpool", "pool")["metadata"]["uid"]

    release("upgrade", "unpin", CHART, values={"image": {"tag": "next"}})
    assert "An older text." not in schema()
    for component, kind in WORKLOADS.items():
        pod = system.get(kind, f"unpin-{component}")["spec"]["template"]
        assert pod["spec"]["containers"][0]["image"].endswith(":next")

    release("uninstall", "unpin")
    kept = {"namespace", "customresourcedefinition.apiextensions.k8s.io"}
    assert {name.partition("/")[0] for name in installed()} == kept
    assert kubectl.get("namespace", HOME)["status"]["phase"] == "Active"

    install(release, kubectl)
    assert kubectl.get("workerpool", "pool")["metadata"]["uid"] == uid
    assert system.get("secret", "unpin-authority")


@pytest.fixture
def aggregation(release, kubeconfig, kubectl):
    """The one controller that fills the built-in roles."""
    install(release, kubectl)
    flags = ["--controllers=clusterrole-aggregation-controller", "--leader-elect=false", "--secure-port=0"]
    with subprocess.Popen(["kube-controller-manager", f"--kubeconfig={kubeconfig}", *flags]) as process:
        try:
            deadline = time.monotonic() + 60
            while not all(
                "snapshots/status" in str(kubectl.get("clusterrole", r)) for r in ("view", "admin")
            ):
                assert time.monotonic() < deadline and process.poll() is None, "the roles were not aggregated"
                time.sleep(0.1)
            yield
        finally:
            process.kill()


def test_the_built_in_roles_reach_unpins_objects_and_none_may_write_status(aggregation, kubectl):
    def allowed(user, *arguments, stdin=None):
        done = kubectl.run(f"--as={user}", *arguments, stdin=stdin)
        assert done.returncode == 0 or "forbidden" in done.stderr, done.stderr
        return done.returncode == 0

    objects = [
        POOL,
        POOL | {"kind": "PausedActor", "spec": {"pool": "pool"}},
        POOL | {"kind": "Snapshot", "spec": {"actor": "pool"}},
    ]
    for role in ("view", "edit", "admin"):
        kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")
    for user in ("edit", "admin"):
        assert allowed(user, "create", "-f", "-", stdin=objects)
        assert allowed(user, "scale", "workerpool/pool", "--replicas=3")
        assert allowed(user, "patch", "pausedactor/pool", "--type=merge", "-p", '{"spec":{"state":"Paused"}}')
        for kind in KINDS:
            forged = ["patch", kind, "pool", "--type=merge", "-p", '{"status":{"observedGeneration":7}}']
            assert not allowed(user, *forged, "--subresource=status")
            assert allowed(user, *forged)
            assert "status" not in kubectl.get(kind, "pool")
        assert allowed(user, "delete", ",".join(KINDS), "pool")

    kubectl.apply(objects)
    assert allowed("view", "get", ",".join(KINDS))
    assert not allowed("view", "delete", "pausedactor/pool")
    assert not allowed("view", "scale", "workerpool/pool", "--replicas=3")
    assert not allowed("admin", "get", "snapshots", "--namespace=default")
