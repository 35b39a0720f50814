"""The pods that the operator makes."""

from tests.unit.core.news import POOL, Cluster, pool
from tests.unit.core.plans import table
from unpin.core import manifests
from unpin.core.cluster.revisions import current_revision


def worker_spec(slots=1, **container):
    first = {"name": "actor", "image": "app:v1", "command": ["serve"], "args": ["-v"], **container}
    made_for = Cluster(pool(actors_per_worker=slots, template={"spec": {"containers": [first]}})).view.pool(
        POOL
    )
    return manifests.worker(made_for, current_revision(made_for), "suffix", {}).body["spec"]


def test_a_worker_idles_in_place_of_the_actors_command_and_has_none_of_its_probes():
    spec = worker_spec(readinessProbe={"tcpSocket": {"port": 80}})
    (container,) = spec["containers"]
    assert (container["command"], spec["terminationGracePeriodSeconds"]) == (["/.unpin/unpin-idle"], 600)
    assert not container.keys() & {"args", "readinessProbe"}


@table(
    "each, in_all",
    {
        "with a unit": ("64Mi", "192Mi"),
        "a fraction": ("0.1", "0.3"),
        "a number": (2, "6"),
        "a mistake is left as it is": ("lots", "lots"),
    },
)
def test_a_shared_worker_gets_the_resources_once_for_each_slot(each, in_all):
    (container,) = worker_spec(3, resources={"limits": {"memory": each}})["containers"]
    assert container["resources"] == {"limits": {"memory": in_all}}


def test_a_guard_fits_on_a_full_node_and_can_be_evicted_by_karpenter():
    body = manifests.guard("a", "image", "suffix").body
    assert body["metadata"]["finalizers"] == ["unpin.dev/protect"]
    assert body["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "0", "memory": "0"}
    assert body["spec"]["tolerations"] == [{"operator": "Exists", "effect": "NoExecute"}]
