"""`unpin uninstall` where no operator runs. There is no kubelet either, so the nodes are not ready."""

import base64
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.api.conftest import Kubectl
from tests.support.control_plane import control_plane
from unpin.api import names

MANIFESTS = str(Path(__file__).parents[2] / "manifests")
UNPIN = Path(sys.executable).with_name("unpin")
OTHER_FINALIZER = "example.com/backup"
KEY = {"install.key": base64.b64encode(b"the key").decode()}


def thing(api_version, kind, namespace, name, metadata=None, **fields):
    metadata = {"namespace": namespace, "name": name} | (metadata or {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def pod(namespace, name, labels, **metadata):
    spec = {"nodeName": "node1", "containers": [{"name": "main", "image": "image"}]}
    return thing("v1", "Pod", namespace, name, {"labels": labels} | metadata, spec=spec)


@pytest.fixture(scope="module")
def kubeconfig(tmp_path_factory):
    """Its own, since the CRDs are removed."""
    with control_plane(tmp_path_factory.mktemp("control-plane")) as path:
        yield path


@pytest.fixture
def kubectl(kubeconfig):
    """unpin was installed and used, and then someone deleted its Deployment."""
    tenant, system = Kubectl(kubeconfig), Kubectl(kubeconfig, names.SYSTEM_NAMESPACE)
    anywhere(kubeconfig, "apply", "--server-side", "-k", MANIFESTS)
    system("delete", "deployment/unpin-operator")
    system("wait", "crds", "--all", "--for=condition=Established")
    held = {"finalizers": [names.FINALIZER]}
    shared = {"finalizers": [OTHER_FINALIZER, names.FINALIZER]}
    system.apply(
        [
            thing("v1", "Secret", names.SYSTEM_NAMESPACE, "unpin-agent", data=KEY),
            pod(names.SYSTEM_NAMESPACE, "guard", {names.ROLE_LABEL: "guard"}, **held),
        ]
    )
    tenant.apply(
        [
            pod("default", "worker", {names.ROLE_LABEL: "worker", names.POOL_LABEL: "pool"}),
            thing("v1", "ConfigMap", "default", "theirs", {"labels": {"app.kubernetes.io/part-of": "unpin"}}),
            thing(names.API_VERSION, "PausedActor", "default", "alice", shared, spec={"pool": "pool"}),
            thing(names.API_VERSION, "Snapshot", "default", "saved", held, spec={"actor": "alice"}),
        ]
    )
    tenant(
        "patch",
        "pausedactor/alice",
        "--subresource=status",
        "--type=merge",
        "-p",
        '{"status": {"worker": null}}',
    )
    return tenant


def anywhere(kubeconfig, *arguments):
    """kubectl with no namespace of its own, since the manifests name several."""
    command = [
        "kubectl",
        f"--kubeconfig={kubeconfig}",
        f"--cache-dir={kubeconfig.parent / 'cache'}",
        *arguments,
    ]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def uninstall(kubectl, *flags, stdin=""):
    env = os.environ | {"KUBECONFIG": str(kubectl.kubeconfig)}
    command = [UNPIN, "uninstall", "--timeout=5", *flags]
    return subprocess.run(command, env=env, input=stdin, capture_output=True, text=True, timeout=60)


def left(kubectl):
    """The kinds from manifests/ that are still there, and the versions of all else that could be touched."""
    found = anywhere(kubectl.kubeconfig, "get", "-k", MANIFESTS, "--ignore-not-found", "-o", "name").split()
    objects = kubectl.get("pods,pausedactors,snapshots", "--all-namespaces")["items"]
    versions = {each["metadata"]["name"]: each["metadata"]["resourceVersion"] for each in objects}
    return {name.partition("/")[0].partition(".")[0] for name in found}, versions


def test_it_removes_all_that_was_installed_and_keeps_the_snapshots_and_their_key(kubectl):
    first, again = uninstall(kubectl), uninstall(kubectl)

    assert (first.returncode, again.returncode) == (0, 0), first.stderr + again.stderr
    assert again.stdout.startswith("unpin is uninstalled")
    kinds, objects = left(kubectl)
    assert kinds == {"namespace", "customresourcedefinition"}
    assert len(kubectl.get("crds")["items"]) == 3
    assert objects.keys() == {"alice", "saved"}
    assert kubectl.get("pausedactor/alice")["metadata"]["finalizers"] == [OTHER_FINALIZER]
    assert "finalizers" not in kubectl.get("snapshot/saved")["metadata"]
    assert kubectl.get("secret/unpin-agent", "--namespace", names.SYSTEM_NAMESPACE)["data"] == KEY
    kubectl("get", "configmap/theirs")


def test_a_dry_run_and_a_purge_that_is_declined_change_nothing(kubectl):
    before = left(kubectl)

    steps = uninstall(kubectl, "--dry-run").stdout
    purge = uninstall(kubectl, "--dry-run", "--purge").stdout
    declined = uninstall(kubectl, "--purge", stdin="n\n")

    assert "would delete DaemonSet unpin-system/unpin-agent" in steps
    assert "would delete Snapshot default/saved" in purge and "would delete Snapshot" not in steps
    assert declined.returncode == 1
    assert left(kubectl) == before


def test_it_kills_an_actor_that_nothing_can_pause_only_if_forced(kubectl):
    status = '{"status": {"worker": "worker"}}'
    kubectl("patch", "pausedactor/alice", "--subresource=status", "--type=merge", "-p", status)
    before = left(kubectl)

    refused = uninstall(kubectl)
    assert refused.returncode == 1
    assert "default/alice" in refused.stderr and "--force" in refused.stderr
    assert left(kubectl) == before

    forced = uninstall(kubectl, "--force")
    assert "kill PausedActor default/alice" in forced.stdout, forced.stderr
    assert left(kubectl)[1].keys() == {"alice", "saved"}


def test_it_takes_a_deleted_snapshot_from_a_paused_fork_only_if_forced(kubectl):
    spec = {"pool": "pool", "state": "Paused", "fromSnapshot": "saved"}
    kubectl.apply([thing(names.API_VERSION, "PausedActor", "default", "fork", spec=spec)])
    status = '{"status": {"snapshot": "saved"}}'
    kubectl("patch", "pausedactor/fork", "--subresource=status", "--type=merge", "-p", status)
    kubectl("delete", "snapshot/saved", "--wait=false")
    before = left(kubectl)

    refused = uninstall(kubectl)
    assert refused.returncode == 1 and "PausedActor default/fork" in refused.stderr
    assert left(kubectl) == before

    assert uninstall(kubectl, "--force").returncode == 0
    assert left(kubectl)[1].keys() == {"alice", "fork"}
    kubectl("delete", "pausedactor/fork")


def test_a_purge_does_not_forget_what_is_in_an_object_store(kubectl):
    stored = '{"status": {"objectStore": {"url": "s3://bucket/x", "secretRef": {"name": "s3"}, "state": "Stored"}}}'
    kubectl("patch", "snapshot/saved", "--subresource=status", "--type=merge", "-p", stored)
    before = left(kubectl)

    refused = uninstall(kubectl, "--purge", "--yes")

    assert refused.returncode == 1 and "still in an object store: Snapshot default/saved" in refused.stderr
    assert left(kubectl) == before
    kubectl("patch", "snapshot/saved", "--subresource=status", "--type=merge", "-p", '{"status": null}')
