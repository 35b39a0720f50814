"""Only a pod that the operator made, still as it was made, is a worker."""

import json
from contextlib import ExitStack

from tests.e2e.harness import forgery
from tests.e2e.harness.kube import kubectl
from tests.e2e.harness.templates import NODE_IMAGE, STATIC_IMAGE, counter, pod
from tests.e2e.harness.waiting import consistently, eventually


def metadata(**fields):
    return lambda editor, worker: editor.edit("pods", worker, metadata=fields)


def spec(**fields):
    return lambda editor, worker: editor.edit("pods", worker, spec=fields)


def change_image(editor, worker):
    editor.kubectl("set", "image", f"pod/{worker}", f"actor={NODE_IMAGE}")


def add_toleration(editor, worker):
    change = {"op": "add", "path": "/spec/tolerations/-", "value": {"key": "any", "operator": "Exists"}}
    editor.kubectl("patch", "pod", worker, "--type=json", "-p", json.dumps([change]))


# The edit role allows neither of these two, so they are an administrator's.
def resize(editor, worker):
    patch = {"spec": {"containers": [{"name": "actor", "resources": {"requests": {"cpu": "20m"}}}]}}
    kubectl(
        "--namespace", editor.name, "patch", "pod", worker, "--subresource=resize", "-p", json.dumps(patch)
    )


def add_ephemeral_container(editor, worker):
    options = f"--image={NODE_IMAGE}", "--image-pull-policy=IfNotPresent", "--profile=baseline"
    kubectl("--namespace", editor.name, "debug", worker, *options, "--", "true")


CHANGES = {
    "label": metadata(labels={"unpin.dev/slots": "2"}),
    "annotation": metadata(annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}),
    "seal": metadata(annotations={"unpin.dev/seal": None}),
    "owner": metadata(ownerReferences=None),
    "image": change_image,
    "toleration": add_toleration,
    "deadline": spec(activeDeadlineSeconds=86400),
    "resources": resize,
    "ephemeral-container": add_ephemeral_container,
}


def pod_names(editor):
    return {each.name for each in editor.list("pods")}


def wait_until_replaced(editor, pool, pods):
    """The pods are gone, and there is none but the pool's workers."""
    __tracebackhide__ = True
    replicas = pool.get()["spec"]["replicas"]
    eventually(
        f"{replicas} pods, and none of {pods}",
        lambda: pod_names(editor),
        lambda names: len(names) == replicas and not names & set(pods),
    )
    assert pod_names(editor) == {worker.name for worker in pool.workers()}


def wait_until_moved(workers):
    """`workers` has the pod that each actor must leave."""
    __tracebackhide__ = True

    def not_moved():
        states = ((actor.get(), worker) for actor, worker in workers.items())
        return [
            state for state, worker in states if not state.holds("Ready") or state.status["worker"] == worker
        ]

    eventually("each actor to be ready in another worker", not_moved, lambda left: not left)
    assert not [actor.name for actor in workers if actor.get().holds("RolledBack")]


def reasons_of_events(editor, pool):
    events = editor.api.list("events", editor.name, fields=f"involvedObject.uid={pool.get().uid}")
    return {event["reason"] for event in events}


def workers_used(history):
    return {state.status["run"]["worker"] for state in history if state.status.get("run")}


def test_a_worker_that_is_changed_in_any_way_is_replaced_and_its_actor_moves_whole(editor):
    template = pod(STATIC_IMAGE, "/counter")
    template["containers"][0]["resources"] = {"requests": {"cpu": "10m"}}
    pool = editor.pool(template, workers=len(CHANGES))
    workers = {}
    for actor in [editor.actor(name, pool=pool.name) for name in CHANGES]:
        workers[actor] = actor.wait_for("Ready").status["worker"]
        actor.count_to(2)

    for actor, worker in workers.items():
        CHANGES[actor.name](editor, worker)

    wait_until_moved(workers)
    assert {actor.name: actor.increment() for actor in workers} == dict.fromkeys(CHANGES, 3)
    wait_until_replaced(editor, pool, workers.values())
    eventually("an Event", lambda: reasons_of_events(editor, pool), lambda seen: "WorkerChanged" in seen)


def test_labels_and_annotations_that_are_only_added_change_nothing(editor):
    pool = editor.pool(workers=1)
    alice = pool.actor()
    worker, added = alice.worker, {"example.com/team": "blue"}

    editor.edit("pods", worker, metadata={"labels": added, "annotations": added})

    consistently("it to stay", alice.get, lambda state: state.holds("Ready") and state.status["runs"] == 1)
    alice.pause()
    alice.resume()
    assert (alice.worker, pod_names(editor)) == (worker, {worker})
    assert "WorkerChanged" not in reasons_of_events(editor, pool)


def test_a_drain_moves_the_actors_of_workers_that_lost_their_labels(editor, cluster):
    node = cluster.quiet_node()
    for other in cluster.others(node):
        cluster.cordon(other)
    pool = editor.pool(counter(editor.name), workers=2)
    actors = [pool.actor(label) for label in ("role", "pool")]
    workers = {actor: actor.worker for actor in actors}
    for actor in actors:
        actor.count_to(3)
    for other in cluster.others(node):
        cluster.uncordon(other)

    for actor, worker in workers.items():
        editor.kubectl("label", "pod", worker, f"unpin.dev/{actor.name}-")
    cluster.drain(node, "--pod-selector=app.kubernetes.io/name!=unpin").wait()

    wait_until_moved(workers)
    assert node not in editor.processes()
    assert [actor.increment() for actor in actors] == [4, 4]
    wait_until_replaced(editor, pool, workers.values())


def test_a_forged_worker_gets_no_actor_and_is_deleted(editor):
    pool = editor.pool(workers=1)
    alice = pool.actor()
    bob = editor.actor("bob", pool=pool.name)
    bob.wait_for("Ready", False, "NoCapacity")

    with bob.record() as history:
        editor.api.create("pods", forgery.forged_worker(pool.workers()[0], "forged"), editor.name)
        eventually("the forged pod to go", lambda: editor.get("pods", "forged"), lambda left: not left)

    assert not workers_used(history)
    assert alice.status["runs"] == 1 and pod_names(editor) == {alice.worker}


def test_what_is_done_to_workers_while_no_operator_runs_is_found_out(editor, cluster):
    pool = editor.pool(workers=2)
    alice = pool.actor()
    alice.count_to(3)
    busy = alice.worker
    [free] = [worker for worker in pool.workers() if worker.name != busy]

    with ExitStack() as watching:
        with cluster.without_operator():
            editor.kubectl("label", "pod", busy, "unpin.dev/role-")
            editor.api.create("pods", forgery.forged_worker(free, "forged"), editor.name)
            add_toleration(editor, free.name)
            bob = editor.actor("bob", pool=pool.name)
            histories = [watching.enter_context(actor.record()) for actor in (alice, bob)]
            eventually("the forged pod to run", lambda: editor.get("pods", "forged").holds("Ready"))
        wait_until_moved({alice: busy, bob: None})

    assert not {free.name, "forged"} & workers_used(state for history in histories for state in history)
    assert alice.increment() == 4
    wait_until_replaced(editor, pool, [busy, free.name, "forged"])
