"""Each program is scraped as Prometheus would, at the port that its pod announces."""

from http import HTTPStatus

from tests.e2e.harness.kube import SYSTEM
from tests.e2e.harness.waiting import eventually
from tests.support.monitoring import Scrape


def scrape(api):
    texts = []
    for pod in api.list("pods", SYSTEM, "app.kubernetes.io/name=unpin"):
        if pod.holds("Ready") and not pod.deleting:
            port = pod["metadata"]["annotations"]["prometheus.io/port"]
            code, text = api.request(
                "GET", f"/api/v1/namespaces/{SYSTEM}/pods/{pod.name}:{port}/proxy/metrics"
            )
            assert code == HTTPStatus.OK, f"{pod.name}: {text}"
            texts.append(text)
    return Scrape(*texts)


def test_the_metrics_follow_real_work_and_cover_the_alerts_and_the_dashboard(tenant, cluster):
    pool = tenant.pool(workers=2, copies=2)
    alice = pool.actor()
    before = scrape(cluster.api)
    alice.pause().wait_for_copies(2)
    alice.resume()
    pool.actor("bob")
    tenant.actor("carol", pool=pool.name).wait_for("Ready", False, "NoCapacity")

    def waiting():
        return scrape(cluster.api).total("unpin_waiting_actors", reason="NoCapacity")

    eventually("one actor to show as waiting", waiting, lambda count: count == 1)
    after = scrape(cluster.api)
    assert after.lacks() == set()
    assert after.total("unpin_leader") == 1
    assert after.total("unpin_agents", link="connected") == len(cluster.agents())
    for name in (
        "unpin_resume_seconds_count",
        "unpin_checkpoint_seconds_count",
        "unpin_transfer_sent_bytes_total",
        "unpin_transfer_saved_bytes_total",
        "unpin_api_writes_total",
    ):
        assert after.total(name) > before.total(name), name
    labels = {value for sample in after.samples for value in sample.labels.values()}
    assert not labels & {tenant.name, pool.name, alice.name}
