"""An actor runs only under unpin's own idle program, though a tenant can replace the ConfigMap that holds it."""

from tests.e2e.harness import forgery
from tests.e2e.harness.waiting import eventually

IDLE = ["/.unpin/unpin-idle"]


def first_process(editor, worker):
    return editor.exec(worker, "cat", "/proc/1/cmdline").split("\0")[:-1]


def test_a_program_that_is_replaced_while_the_pool_has_no_worker_is_put_right(editor):
    pool = editor.pool(workers=1)
    name = forgery.idle_config_map(pool.workers()[0])
    program = editor.get("configmaps", name)["binaryData"]
    pool.scale(0)
    eventually("the worker to go", lambda: editor.list("pods"), lambda pods: not pods)

    forgery.replace_idle_program(editor, name)
    pool.scale(1)
    alice = pool.actor()

    assert first_process(editor, alice.worker) == IDLE
    assert alice.status["runs"] == 1 and alice.increment() == 1
    mended = editor.get("configmaps", name)
    assert (mended.get("binaryData"), mended.get("data")) == (program, None)


def test_a_program_that_is_deleted_before_its_worker_has_started_is_put_back(editor, cluster):
    node = cluster.nodes[0]
    cluster.cordon(node)
    pool = editor.pool(workers=1, nodes=[node], wait=False)
    [worker] = eventually("a worker that waits for its node", pool.workers)
    editor.kubectl("delete", "configmap", forgery.idle_config_map(worker))
    cluster.uncordon(node)

    assert pool.actor().worker == worker.name


def test_a_worker_that_runs_the_tenants_program_is_refused_and_replaced(editor, cluster):
    # The operator makes the pod while all is well, and the pod starts once the program has been replaced.
    node = cluster.nodes[0]
    cluster.cordon(node)
    pool = editor.pool(workers=1, nodes=[node], wait=False)
    [worker] = eventually("a worker that waits for its node", pool.workers)
    with cluster.without_operator():
        forgery.replace_idle_program(editor, forgery.idle_config_map(worker))
        cluster.uncordon(node)
        eventually("it to run", lambda: editor.get("pods", worker.name).holds("Ready"))
        assert first_process(editor, worker.name) == ["/bin/sh", *IDLE]

    alice = pool.actor()

    assert first_process(editor, alice.worker) == IDLE
    assert alice.increment() == 1 and not alice.get().holds("RolledBack")
    eventually("the refused worker to go", lambda: editor.get("pods", worker.name), lambda pod: not pod)
