"""Pools whose actors only the gateway may call."""

from tests.unit.core.deciding import for_actor, for_pool
from tests.unit.core.news import POOL, Cluster, actor, gateway, needs, pool, queued, report, worker
from tests.unit.core.plans import actions, commands, effects, table
from unpin.api.names import EXCLUSIVE_ANNOTATION as EXCLUSIVE
from unpin.api.names import MADE_FOR_LABEL, REVISION_LABEL
from unpin.core import manifests
from unpin.core.cluster.revisions import current_revision, fingerprint, worker_class
from unpin.core.cluster.sidecars import sidecar_ports
from unpin.core.plan import Create

ACTOR = {"name": "actor", "ports": [{"containerPort": 8080}]}
METRICS = {"name": "metrics", "ports": [{"containerPort": 9090, "name": "http"}]}


@table(
    "sidecars, init, expected",
    {
        "with no sidecar, none": ([], [], ()),
        "a declared one": ([METRICS], [], (9090,)),
        "those that are probed": (
            [
                METRICS
                | {"startupProbe": {"grpc": {"port": 9}}, "readinessProbe": {"httpGet": {"port": "http"}}}
            ],
            [],
            (9, 9090),
        ),
        "an init container's, if it runs on": ([], [METRICS | {"restartPolicy": "Always"}], (9090,)),
        "not if it ends": ([], [METRICS], ()),
        "never the actor's": ([METRICS | {"livenessProbe": {"tcpSocket": {"port": 8080}}}], [], (9090,)),
    },
)
def test_the_ports_that_stay_open_are_the_sidecars(sidecars, init, expected):
    assert sidecar_ports({"containers": [*sidecars, ACTOR], "initContainers": init}, "actor") == expected


def test_only_an_exclusive_pool_marks_its_workers_and_has_another_hash():
    plain, exclusive = (Cluster(pool(gateway={"exclusive": on})).view.pool(POOL) for on in (False, True))
    marks = [
        manifests.worker(each, current_revision(each), "x", {}).body["metadata"]["annotations"]
        for each in (plain, exclusive)
    ]
    assert [EXCLUSIVE in each for each in marks] == [False, True]
    assert manifests.template_hash(plain) == fingerprint(plain.spec.template, 1)  # as in earlier releases
    assert manifests.template_hash(exclusive) != manifests.template_hash(plain)


def exclusive_worker():
    """An annotation that is added later breaks no seal."""
    return worker("w1", edit=lambda body: body["metadata"]["annotations"].update({EXCLUSIVE: "true"}))


def test_a_launch_names_the_gateways_only_in_an_exclusive_worker():
    news = [report("a", has_gates=True), gateway(), gateway("another"), actor("Launching")]
    [closed], [open_] = (commands(for_actor(each, *news).plan) for each in (exclusive_worker(), worker("w1")))
    assert (closed.gateways, open_.gateways) == (("192.0.2.1",), None)


def test_an_agent_that_would_leave_the_worker_open_gets_no_actor_for_it():
    outcome = for_actor(exclusive_worker(), report("a", has_gates=False), actor("Waiting"))
    [ready] = [each for each in outcome.status.conditions if each.type == "Ready"]
    assert not commands(outcome.plan)
    assert "must be upgraded before it can enforce gateway.exclusive" in ready.message
    assert commands(for_actor(exclusive_worker(), report("a", has_gates=True), actor("Waiting")).plan)


NOW_EXCLUSIVE = pool(gateway={"exclusive": True})
NOW_EXCLUSIVE_AND_NEWER = pool("v2", older=["v1"], gateway={"exclusive": True})
PAUSED_ON_V1 = queued("alice", needs=needs("v1"))
MADE_FOR_V1 = {MADE_FOR_LABEL: worker_class(needs("v1"))}


def test_no_actor_resumes_into_a_worker_from_before_its_pool_was_exclusive():
    assert for_actor(PAUSED_ON_V1).status.run
    assert not for_actor(NOW_EXCLUSIVE, PAUSED_ON_V1).status.run


@table(
    "news",
    {
        "the template's": [NOW_EXCLUSIVE, worker("w1")],
        "one of an older revision": [NOW_EXCLUSIVE_AND_NEWER, worker("w1")],
        "one that was made for the actor": [NOW_EXCLUSIVE_AND_NEWER, worker("w1", labels=MADE_FOR_V1)],
    },
)
def test_an_open_worker_is_replaced_by_a_closed_one_that_the_waiting_actor_fits(news):
    outcome = for_pool(news, PAUSED_ON_V1)
    [made] = (each.body["metadata"] for each in actions(outcome.plan, Create))
    assert EXCLUSIVE in made["annotations"] and made["labels"][REVISION_LABEL] == needs("v1").revision
    assert "delete w1" in effects(outcome.plan)
    assert outcome.status.free_slots == 0


def test_the_pool_counts_the_actors_that_are_still_open():
    [ready, *_] = for_pool(NOW_EXCLUSIVE_AND_NEWER, worker("w1"), actor("Running")).status.conditions
    assert "gateway.exclusive does not hold yet for 1 actor in older workers" in ready.message
