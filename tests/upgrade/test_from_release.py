"""What the first release made goes on working after an upgrade to this one."""

import os

from tests.e2e.harness.cluster import control
from tests.e2e.harness.kube import ROOT, SYSTEM, kubectl
from tests.e2e.harness.templates import counter, restricted
from tests.e2e.harness.waiting import eventually
from tests.e2e.test_object_store import delete_and_see_the_store_emptied, is_stored, use_store
from tests.e2e.test_upgrade import own_pods, runs_everywhere
from tests.support.s3 import s3_server
from unpin.api.names import DEFAULT_IMAGE

RELEASED_IMAGE = f"{DEFAULT_IMAGE.rpartition(':')[0]}:released"


def install(cluster, directory, image, count):
    kubectl("apply", "--kustomize", directory)
    eventually(f"every pod to run {image}", lambda: runs_everywhere(cluster, image, count), seconds=240)


def test_running_and_paused_actors_of_the_first_release_move_after_the_upgrade(tenant, cluster, tmp_path):
    count = sum(not pod.deleting for pod in own_pods(cluster))
    cluster.undo.callback(install, cluster, ROOT / "hack/install", DEFAULT_IMAGE, count)
    kubectl("delete", "--namespace", SYSTEM, "deployments,daemonsets", "--all")  # quicker than rolling back
    install(cluster, os.environ["UNPIN_TEST_RELEASE"], RELEASED_IMAGE, count)
    host, *launcher = control("server-place").split()
    s3 = cluster.undo.enter_context(s3_server(tmp_path, host, launcher=launcher))
    cluster.undo.enter_context(cluster.allowing_store(s3.endpoint))
    use_store(stored := tenant.pool(workers=1, name="stored"), s3)
    archived = stored.actor("archived")
    archived.request("POST", "/note", "from the store")
    (in_store := archived.pause()).wait_until("the upload", is_stored)
    alone = tenant.pool(workers=3, copies=2, name="alone")
    shared = tenant.pool(restricted(counter()), workers=3, copies=2, name="shared", actorsPerWorker=2)
    running = [pool.actor(f"running-{pool.name}") for pool in (alone, shared)]
    paused = [pool.actor(f"paused-{pool.name}") for pool in (alone, shared)]
    for actor in (*running, *paused):
        actor.count_to(3)
        actor.request("POST", "/note", actor.name)
    for actor in paused:
        assert "xsave" not in actor.pause().wait_for("Protected").status["origin"]["machine"]
    workers = {worker.uid for pool in (alone, shared) for worker in pool.workers()}

    install(cluster, ROOT / "hack/install", DEFAULT_IMAGE, count)

    for actor in running:
        assert actor.wait_for("Ready").status["runs"] == 1
    for actor in paused:
        actor.resume()
    for actor in (*running, *paused):
        assert actor.increment() == 4
        actor.move()
        assert (actor.increment(), actor.request("GET", "/note")) == (5, actor.name)
    assert {worker.uid for pool in (alone, shared) for worker in pool.workers()} == workers

    for node, path in in_store.copies().items():
        cluster.shell(node, 'rm -r "${1%/files}"', path)
        cluster.replace_pods(cluster.agents(node))
    archived.resume()
    assert archived.request("GET", "/note") == "from the store"
    delete_and_see_the_store_emptied(archived, s3)
