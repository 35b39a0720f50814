"""Snapshots in a real S3 server, which the suite starts where the nodes can reach it."""

import json
import os
import sys
from base64 import b64encode
from pathlib import Path

import pytest

from tests.e2e.harness.cluster import Cluster, control
from tests.e2e.harness.kube import SYSTEM, kubectl, run
from tests.e2e.harness.templates import counter
from tests.e2e.harness.waiting import eventually
from tests.support.s3 import s3_server

UNPIN = str(Path(sys.executable).with_name("unpin"))
OPERATOR = "deployment/unpin-operator"
KEY_SECRETS = ("unpin-agent", "unpin-authority")


def in_system(*arguments):
    return kubectl("--namespace", SYSTEM, *arguments)


def stop_operator(cluster):
    in_system("scale", OPERATOR, "--replicas=0")
    eventually("the operator to stop", cluster.operators, lambda pods: not pods)


def start_operator(cluster, replicas):
    in_system("scale", OPERATOR, f"--replicas={replicas}")
    cluster.wait_until_whole()


@pytest.fixture(scope="module")
def replicas(api):
    return api.get("deployments", "unpin-operator", SYSTEM)["spec"]["replicas"]


@pytest.fixture(scope="module")
def s3(api, nodes, tmp_path_factory):
    host, *launcher = control("server-place").split()
    with (
        s3_server(tmp_path_factory.mktemp("s3"), host, launcher=launcher) as server,
        Cluster(api, nodes).allowing_store(server.endpoint),
    ):
        yield server


def use_store(pool, s3, endpoint=None):
    tenant = pool.tenant
    tenant.apply("v1", "Secret", "s3", stringData=s3.secret(endpoint))
    pool.patch(durability={"objectStore": {"url": s3.access(tenant.name).url, "secretRef": {"name": "s3"}}})


def is_stored(snapshot):
    return snapshot.status.get("objectStore", {}).get("state") == "Stored"


def delete_and_see_the_store_emptied(actor, s3):
    """Every test ends so: a Snapshot would outlast the server, and then could not go."""
    assert s3.objects(actor.tenant.name)
    actor.delete()
    eventually(
        "the Snapshots to go",
        lambda: actor.tenant.list("snapshots", f"unpin.dev/actor={actor.name}"),
        lambda left: not left,
    )
    assert s3.objects(actor.tenant.name) == {}


def test_the_last_node_drains_and_the_actor_resumes_from_the_store(s3, tenant, cluster):
    last, new, *_ = cluster.nodes
    for node in cluster.nodes[1:]:
        cluster.cordon(node)
    pool = tenant.pool(workers=1, nodes=[last, new])
    use_store(pool, s3, f"{s3.endpoint}/not-allowed")
    alice = pool.actor()
    alice.count_to(3)
    snapshot = alice.pause()
    refused = snapshot.wait_until("a refusal", lambda it: "is not allowed" in it.message("Protected"))
    assert not refused.holds("Protected") and s3.objects(tenant.name) == {}

    drain = cluster.drain(last, "--pod-selector=unpin.dev/role in (worker,guard)")
    pool.wait_for_drain(last, "Draining")
    assert not drain.ended
    use_store(pool, s3)
    drain.wait()
    assert is_stored(snapshot)

    cluster.shell(last, "rm -rf /var/lib/unpin/store")
    cluster.replace_pods(cluster.agents(last))
    snapshot.wait_for_copies(0)
    cluster.uncordon(new)
    alice.resume()
    assert (alice.node, alice.increment()) == (new, 4)
    delete_and_see_the_store_emptied(alice, s3)


@pytest.mark.slow
def test_a_large_actor_answers_while_its_memory_still_comes_from_the_store(s3, tenant, cluster):
    node = cluster.quiet_node()
    pool = tenant.pool(counter(BALLAST_MIB=512), workers=1, nodes=[node])
    use_store(pool, s3)
    alice = pool.actor()
    alice.count_to(3)
    snapshot = alice.pause()
    snapshot.wait_until("the upload", is_stored)
    with cluster.without_operator():  # which would fetch the copy again at once
        cluster.shell(node, "rm -rf /var/lib/unpin/store")
        cluster.replace_pods(cluster.agents(node))
        alice.patch(state="Running")

    alice.wait_for("Ready")

    assert (alice.increment(), alice.request("GET", "/ballast")) == (4, "intact")
    snapshot.wait_for_copies(1)
    log = in_system("logs", cluster.agents(node)[0].name)
    assert log.index("run launched") < log.index("copy fetched")
    delete_and_see_the_store_emptied(alice, s3)


def test_a_snapshot_that_is_deleted_without_its_finalizer_leaves_the_store(s3, editor):
    pool = editor.pool(workers=1, wait=False)
    use_store(pool, s3)
    pool.actor()
    golden = editor.snapshot("golden", actor="alice")
    golden.wait_until("the upload", is_stored)
    assert s3.objects(editor.name)

    golden.delete_unprotected()

    eventually("its objects to go", lambda: s3.objects(editor.name), lambda left: not left)


def install_key(api):
    return api.get("secrets", KEY_SECRETS[0], SYSTEM)["data"].get("install.key")


def set_install_key(value):
    for name in KEY_SECRETS:
        in_system("patch", "secret", name, "--type=merge", "-p", json.dumps({"data": {"install.key": value}}))


def make_whole(cluster, key, replicas):
    if install_key(cluster.api) != key:
        set_install_key(key)
        cluster.replace_pods(cluster.agents())
    for secret in cluster.api.list("secrets", SYSTEM):
        if secret.name.startswith("unpin-replaced-key-"):
            in_system("delete", "secret", secret.name)
    start_operator(cluster, replicas)


@pytest.mark.slow
def test_actors_are_recovered_from_the_store_and_from_disks(s3, tenant, cluster, replicas, tmp_path):
    stored_pool, plain_pool = (tenant.pool(workers=1, name=name, wait=False) for name in ("stored", "plain"))
    use_store(stored_pool, s3)
    alice, bob = stored_pool.actor("alice"), plain_pool.actor("bob")
    alice.count_to(3)
    bob.count_to(5)
    bob.pause()
    bob.resume()
    assert bob.increment() == 6  # which no snapshot has
    snapshot = alice.pause()
    snapshot.wait_until("the upload", is_stored)
    [(node, path)] = snapshot.copies().items()
    (backup := tmp_path / "install.key").write_text(key := install_key(cluster.api))

    cluster.undo.callback(make_whole, cluster, key, replicas)
    stop_operator(cluster)
    for record in tenant.kubectl("get", "pausedactors,snapshots", "-o", "name").split():
        tenant.kubectl("patch", record, "--type=merge", "-p", '{"metadata": {"finalizers": null}}')
    tenant.kubectl("delete", "pausedactors,snapshots", "--all")
    cluster.shell(node, 'rm -rf "$(dirname "$1")"', path)
    set_install_key(b64encode(os.urandom(32)).decode())  # as in a new install, no agent has the old one
    cluster.replace_pods(cluster.agents())
    start_operator(cluster, replicas)
    cluster.wait_until_whole()

    said = run(UNPIN, "recover", "--key", str(backup), "--namespace", tenant.name)

    assert "Actors recovered: 2." in said and "Warning" not in said
    assert install_key(cluster.api) == key
    for actor in (alice, bob):
        actor.wait_for("Resumable")
        actor.resume()
    assert (alice.increment(), bob.increment()) == (4, 6)
    alice.pause().wait_until("the next upload", is_stored)
    delete_and_see_the_store_emptied(alice, s3)
