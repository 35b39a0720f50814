"""Which changes to a template make a new revision, and which apply to old actors too."""

from tests.unit.core.news import POOL, Cluster, pool, revision
from tests.unit.core.plans import table
from unpin.core.cluster.revisions import current_revision, pod_spec


def pool_with(container=None, **pod):
    first = {"name": "actor", "image": "app:v1", "command": ["serve"], **(container or {})}
    return Cluster(pool(template={"spec": {"containers": [first], **pod}})).view.pool(POOL)


@table(
    "container, pod, is_new",
    {
        "the image does": ({"image": "app:v2"}, {}, True),
        "the container's security context does": ({"securityContext": {"runAsUser": 1}}, {}, True),
        "the pod's security context does": ({}, {"securityContext": {"runAsUser": 1}}, True),
        "a mount does": ({"volumeMounts": [{"name": "data", "mountPath": "/data"}]}, {}, True),
        "a port does": ({"ports": [{"containerPort": 80}]}, {}, True),
        "a probe does": ({"readinessProbe": {"tcpSocket": {"port": 80}}}, {}, True),
        "an empty field does not": ({"ports": [], "securityContext": {}}, {}, False),
        "resources do not": ({"resources": {"limits": {"cpu": "1"}}}, {}, False),
        "the command does not": ({"command": ["other"]}, {}, False),
        "scheduling does not": ({}, {"nodeSelector": {"zone": "a"}}, False),
    },
)
def test_what_makes_a_new_revision(container, pod, is_new):
    assert (current_revision(pool_with(container, **pod)).name != revision("v1").name) == is_new


def test_a_worker_of_an_old_revision_gets_the_rest_of_the_current_template():
    spec = pod_spec(
        pool_with({"image": "app:v2", "ports": [{"containerPort": 80}]}, nodeSelector={"zone": "a"}),
        revision("v1"),
    )
    assert spec["containers"] == [{"name": "actor", "image": "app:v1", "command": ["serve"]}]
    assert spec["nodeSelector"] == {"zone": "a"}
