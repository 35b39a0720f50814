"""A new template rolls the workers, and every actor keeps its state."""

from tests.e2e.harness.templates import NODE_IMAGE, PYTHON_IMAGE, counter, pod, program, with_memory_limit
from tests.e2e.harness.waiting import eventually


def image_of(actor):
    return actor.tenant.get("pods", actor.worker)["spec"]["containers"][0]["image"]


def test_a_new_image_serves_new_actors_while_old_ones_resume_on_their_own(tenant):
    pool = tenant.pool(workers=3)
    running, paused = pool.actor("running"), pool.actor("paused")
    running.count_to(2)
    paused.count_to(3)
    paused.pause()

    tenant.pool(pod(NODE_IMAGE, "node", "-e", program("counter.js")), workers=3, wait=False)

    eventually(
        "the idle workers to be replaced",
        lambda: sorted(worker["spec"]["containers"][0]["image"] for worker in pool.workers()),
        lambda images: images == [NODE_IMAGE, NODE_IMAGE, PYTHON_IMAGE],
    )
    fresh = pool.actor("fresh")
    paused.resume()
    assert (image_of(fresh), fresh.increment()) == (NODE_IMAGE, 1)
    assert (image_of(paused), paused.increment()) == (PYTHON_IMAGE, 4)
    assert (running.status["runs"], running.increment()) == (1, 3)
    eventually("three workers", pool.workers, lambda workers: len(workers) == 3)


def test_a_new_memory_limit_moves_a_running_actor_into_a_new_worker(tenant):
    alice = tenant.pool(workers=1).actor()
    alice.count_to(3)
    worker = alice.worker

    tenant.pool(with_memory_limit(counter(), "200Mi"), workers=1, wait=False)

    moved = alice.wait_until(
        "a new worker", lambda actor: actor.holds("Ready") and actor.status["worker"] != worker
    )
    assert not moved.holds("RolledBack")
    assert (
        tenant.get("pods", alice.worker)["spec"]["containers"][0]["resources"]["limits"]["memory"] == "200Mi"
    )
    assert alice.increment() == 4
