"""How a worker that was changed is told from one that was not, and what is done about it."""

from datetime import UTC, datetime

from tests.unit.core.deciding import for_pool
from tests.unit.core.news import (
    BASE,
    NAMESPACE,
    NOW,
    POOL,
    Cluster,
    actor,
    condition,
    host,
    pool,
    silent,
    worker,
)
from tests.unit.core.plans import actions, effects, table
from unpin.core.cluster.objects import Key, Kind
from unpin.core.cluster.view import WorkerChanges
from unpin.core.plan import ProvideIdleProgram
from unpin.core.pool import seals
from unpin.core.pool.changed_workers import decide_for_worker

W1 = Key(Kind.POD, NAMESPACE, "w1")


def edited(*path, **changes):
    def edit(body):
        for step in path:
            body = body[step]
        body.update(changes)

    return worker("w1", edit=edit)


def deleted_and_changed(seconds_ago):
    def edit(body):
        body["spec"]["containers"][0]["image"] = "other"
        ends_at = datetime.fromtimestamp(NOW - seconds_ago + 2, UTC).isoformat()
        body["metadata"] |= {"deletionTimestamp": ends_at, "deletionGracePeriodSeconds": 2}

    return worker("w1", edit=edit)


NEW_IMAGE = edited("spec", "containers", 0, image="other")


@table(
    "news, part",
    {
        "nothing in an untouched worker": ([], None),
        "its image": (NEW_IMAGE, "spec"),
        "its resources": (edited("spec", "containers", 0, resources={"limits": {"cpu": "9"}}), "spec"),
        "an ephemeral container": (edited("spec", ephemeralContainers=[{"name": "debug"}]), "spec"),
        "a toleration": (edited("spec", tolerations=[{"operator": "Exists"}]), "spec"),
        "not a default that a newer API server adds": (edited("spec", newField=True), None),
        "one of unpin's labels": (edited("metadata", "labels", **{"unpin.dev/slots": "9"}), "labels"),
        "its role": (edited("metadata", "labels", **{"unpin.dev/role": "guard"}), "labels"),
        "not a label that another tool adds": (edited("metadata", "labels", team="blue"), None),
        "an annotation that it was made with": (
            edited("metadata", "annotations", **{"unpin.dev/container": "other"}),
            "annotations",
        ),
        "not the drain annotation": (worker("w1", drain="true"), None),
        "its owner": (edited("metadata", ownerReferences=[]), "owner"),
    },
)
def test_what_counts_as_a_change(news, part):
    assert Cluster(BASE, news).view.get(W1).change == (
        f"its {part} changed after it was made" if part else ""
    )


@table(
    "news, expected",
    {
        "an unchanged worker is left alone": ([], []),
        "an empty one is deleted at once": ([NEW_IMAGE], ["confirm w1", "delete w1 in 2 s"]),
        "with its full grace if it may have a process": (
            [NEW_IMAGE, silent("a")],
            ["confirm w1", "delete w1"],
        ),
        "a busy one is marked, so that its actors move": ([actor("Running"), NEW_IMAGE], ["mark w1 changed"]),
        "one that was just deleted gets a moment": ([deleted_and_changed(5)], []),
        "and is then ended by force": ([deleted_and_changed(20)], ["delete w1 in 0 s"]),
        "but not while an actor is in it": ([actor("Running"), deleted_and_changed(20)], []),
        "undoing the change does not save it": (
            [edited("metadata", "labels", **{"unpin.dev/changed": "true"})],
            ["confirm w1", "delete w1 in 2 s"],
        ),
    },
)
def test_what_is_done_with_a_changed_worker(news, expected):
    assert effects(decide_for_worker(Cluster(BASE, news).view, W1, NOW)) == expected


@table(
    "key, expected",
    {
        "is replaced": (seals.key_name(Cluster().view), ["confirm w1", "delete w1 in 2 s", "create worker"]),
        "is sealed as it stands if its pool is from before seals": (None, ["write seal of w1"]),
    },
)
def test_a_worker_without_a_seal(key, expected):
    status = {"seal_key": key, "conditions": [condition("Ready", "WorkersReady", True)]}
    assert effects(for_pool(pool(status=status), worker("w1", sealed=False)).plan) == expected


@table(
    "made_as, expected",
    {
        "is deleted": ("w1", ["confirm w1", "delete w1 in 2 s"]),
        "but a tenant's copy of one is not": ("w0", []),
    },
)
def test_a_worker_that_was_orphaned_before_it_was_sealed(made_as, expected):
    def orphan(body):
        body["metadata"]["ownerReferences"] = []
        assert body["metadata"]["annotations"]["unpin.dev/made-as"].startswith("pool-")
        body["metadata"]["annotations"]["unpin.dev/made-as"] = made_as

    view = Cluster(host("a"), pool(), worker("w1", sealed=False, edit=orphan)).view
    assert effects(decide_for_worker(view, W1, NOW)) == expected


@table(
    "in_a_row, expected, reason",
    {
        "three are replaced at once": (3, ["create worker"], "WorkersStarting"),
        "the fourth waits": (4, [], "WorkerChanged"),
    },
)
def test_when_every_new_worker_is_changed(in_a_row, expected, reason):
    def note(cluster):
        cluster.view.worker_changes[POOL] = WorkerChanges(in_a_row, NOW, "")

    plan, status = for_pool(pool(), note)
    assert (effects(plan), status.reason("Ready")) == (expected, reason)


def test_a_worker_of_a_deleted_pool_of_the_same_name_is_deleted():
    def made_again(cluster):
        old = cluster.view.pool(POOL)
        cluster.observe(old.but(metadata=old.metadata.but(uid="another", resource_version=999_999)))

    assert effects(for_pool(pool(), worker("w1"), made_again).plan) == ["delete w1", "create worker"]


@table(
    "news, checked_ago, expected",
    {
        "for a worker that is down with no cause": ([], 20, True),
        "but not too often": ([], 5, False),
        "nor while its node is silent": ([silent("a")], 20, False),
    },
)
def test_the_idle_program_is_put_back(news, checked_ago, expected):
    def note(cluster):
        cluster.view.idle_program_checks[POOL] = NOW - checked_ago

    def down(body):
        body["status"] = {"phase": "Running"}

    plan = for_pool(pool(replicas=1), worker("w1", age=60, edit=down), *news, note).plan
    is_for_a_new_worker = "create worker" in effects(plan)
    assert len(actions(plan, ProvideIdleProgram)) - is_for_a_new_worker == expected
