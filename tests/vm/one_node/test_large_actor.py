"""Lazy restores and shared files of pages, under cgroup v2 and a security module."""

from tests.e2e.harness import templates
from tests.e2e.harness.kube import SYSTEM

SHARED_BYTES = 'find "$1"/data -type f -links +1 -printf "%s\\n"'


def lazy_restores(cluster, node):
    """How many the node has begun, and how many of them have failed."""
    [agent] = cluster.agents(node)
    port = agent["metadata"]["annotations"]["prometheus.io/port"]
    _, text = cluster.api.request(
        "GET", f"/api/v1/namespaces/{SYSTEM}/pods/{agent.name}:{port}/proxy/metrics"
    )
    names = "unpin_lazy_restores_total", "unpin_lazy_restore_failures_total"
    return [float(text.partition(f"\n{name} ")[2].split()[0]) for name in names]


def test_a_large_actor_is_loaded_lazily_and_paused_by_what_changed(tenant, cluster, node):
    before = lazy_restores(cluster, node)
    alice = tenant.pool(templates.restricted(templates.writer(80)), workers=1, nodes=[node]).actor()
    for _ in range(2):
        alice.request("POST", "/write", "100")
        path = alice.pause().copies()[node]
        alice.resume()
        assert alice.request("GET", "/ballast") == "intact"

    assert sum(map(int, cluster.shell(node, SHARED_BYTES, path).split())) > 80 << 20
    lazy, failed = (now - then for now, then in zip(lazy_restores(cluster, node), before, strict=True))
    assert (lazy, failed) == (2, 0)
