"""What a pool says of its workers and drains, and whom its decision wakes."""

from tests.unit.core.deciding import for_actor, for_pool
from tests.unit.core.news import (
    BASE,
    POOL,
    STORE,
    actor,
    condition,
    drain_state,
    guard,
    node,
    pool,
    queued,
    rejected,
    report,
    secret,
    silent,
    worker,
)
from tests.unit.core.plans import effects, table
from unpin.core.cluster.view import Remaining

CANNOT_PAUSE = actor("Running", conditions=[condition("Paused", "CheckpointFailed", message="ouch")])


@table(
    "news, reason",
    {
        "all workers are ready": ([], "WorkersReady"),
        "a drain is no fault of the pool": (node("a", cordoned=True), "WorkersReady"),
        "one is missing": (pool(replicas=2), "WorkersStarting"),
        "one is starting": (worker("w1", state="Starting", age=1), "WorkersStarting"),
        "one missed its deadline": (worker("w1", state="Starting", age=600), "WorkersFailing"),
        "one cannot pull its image": (worker("w1", state="ErrImagePull", age=1), "ImagePullFailed"),
        "the API server refuses them": ([pool(replicas=2), rejected(POOL)], "TemplateRejected"),
        "an agent is silent": (silent("a"), "AgentUnreachable"),
        "a node failed its self-test": (report("a", unfit="no CRIU"), "NodeUnfit"),
        "a disk is full": (report("a", room_bytes=0), "DiskFull"),
        "a guard cannot run": (guard("a", "Failed"), "GuardNotRunning"),
        "the object store's Secret is refused": (
            [pool(durability={"object_store": STORE}), secret("no keys")],
            "ObjectStoreRefused",
        ),
    },
)
def test_ready(news, reason):
    status = for_pool(pool(), worker("w1"), news).status
    assert (status.reason("Ready"), status.holds("Ready")) == (reason, reason == "WorkersReady")


@table(
    "news, shown, reason",
    {
        "an ordinary pause is no drain": ([actor("Pausing")], [], "NoDrain"),
        "nor is the deletion of an empty worker": ([worker("w1", deleted=1)], [], "NoDrain"),
        "that of a busy one is": (
            [worker("w1", deleted=1), actor("Running")],
            [("w1", "Draining")],
            "Draining",
        ),
        "an actor that cannot be paused holds it": (
            [worker("w1", drain="true"), CANNOT_PAUSE],
            [("w1", "Draining")],
            "DrainHeld",
        ),
        "a finished drain is listed, and is over": (
            [worker("w1", drain="true")],
            [("w1", "Drained")],
            "NoDrain",
        ),
        "a node's drain": (
            [drain_state("a", "Draining", Remaining(snapshots=1))],
            [(None, "Draining")],
            "Draining",
        ),
        "one that is held": (
            [drain_state("a", "Draining", Remaining(obstacle="ouch"))],
            [(None, "Draining")],
            "DrainHeld",
        ),
        "not one that has nothing of the pool": ([drain_state("b", "Draining")], [], "NoDrain"),
    },
)
def test_drains(news, shown, reason):
    status = for_pool(pool(), worker("w1"), news).status
    assert ([(drain.worker, drain.phase) for drain in status.drains], status.reason("Draining")) == (
        shown,
        reason,
    )


def test_a_worker_that_a_user_drains_is_left_in_place():
    assert effects(for_pool(pool(), worker("w1", drain="true")).plan) == []


def test_counts():
    workers = [worker("w1"), worker("w2"), worker("w3", state="Starting"), worker("w4", deleted=1)]
    status = for_pool(pool(replicas=3), workers, actor("Running"), queued("bob")).status
    assert (status.replicas, status.ready_replicas, status.free_slots, status.waiting_actors) == (3, 2, 1, 1)


def test_as_many_actors_are_woken_as_there_are_free_slots():
    queue = [queued("alice", 1), queued("bob", 3), queued("carol", 2)]
    plan = for_pool(pool(replicas=2), worker("w1"), worker("w2"), queue).plan
    assert ([key.name for key in plan.wakes], [key.name for key in plan.reminders]) == (
        ["bob", "carol"],
        ["alice"],
    )


@table(
    "news, remedy",
    {
        "a worker that missed its deadline": (worker("w1", state="Starting", age=600), "kubectl describe"),
        "an image that cannot be pulled": (worker("w1", state="ErrImagePull", age=600), "imagePullSecrets"),
        "a silent agent": (silent("a"), "unpin-agent pod"),
        "an unfit node": (report("a", unfit="no CRIU"), "nodeSelector"),
        "a full disk": (report("a", room_bytes=0), "Free some space"),
    },
)
def test_a_pool_and_its_waiting_actor_give_the_remedy_for_an_unusable_worker(news, remedy):
    scene = [pool(), worker("w1"), news, queued("bob")]
    assert remedy in for_pool(scene).status.message("Ready")
    advice = for_actor(scene, name="bob", base=BASE[:2]).status.message("Ready")
    assert (remedy in advice, "Scale it up" in advice) == (True, False)


def test_an_actor_is_not_told_to_scale_a_pool_whose_workers_are_refused():
    advice = for_actor(pool(), rejected(POOL), queued("bob"), name="bob", base=BASE[:2]).status.message(
        "Ready"
    )
    assert advice.startswith("Pool pool has no free slot, and no worker can be made: forbidden. Correct")


def test_a_ready_pool_says_that_actors_wait_for_a_slot():
    waiting = actor("Pending", conditions=[condition("Ready", "NoCapacity")])
    status = for_pool(pool(replicas=0), waiting).status
    assert (status.holds("Ready"), "Scale it up" in status.message("Ready")) == (True, True)
