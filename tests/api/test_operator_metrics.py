"""A real `unpin operator` process serves its metrics."""

import os
import subprocess
import sys
import time

import aiohttp
import pytest
from prometheus_client import generate_latest

from tests.api.test_operator_replicas import UNPIN, is_answered, kubeconfig, until  # noqa: F401
from tests.support.agents import loopback_nodes
from tests.support.monitoring import Scrape
from tests.support.ports import unused_port
from unpin.pki import SECRETS
from unpin.pki.certificates import LEAF_LIFETIME


@pytest.fixture
def url(kubeconfig):  # noqa: F811
    port = unused_port()
    command = [UNPIN, "operator", "--health-port=0", f"--metrics-port={port}"]
    with subprocess.Popen(command, env=os.environ | {"KUBECONFIG": str(kubeconfig)}) as process:
        yield f"http://127.0.0.1:{port}/metrics"
        process.kill()


def gateways_metrics():
    """From a process of its own, since this one's registry has whatever any test imported."""
    program = "import unpin.gateway.main, prometheus_client as p; print(p.generate_latest().decode())"
    return subprocess.check_output([sys.executable, "-c", program], text=True)


async def test_the_programs_export_all_that_the_alerts_and_the_dashboard_use(kube, url, tmp_path):
    await is_answered(kube, "alice")

    async def text():
        async with aiohttp.request("GET", url, raise_for_status=True) as response:
            return await response.text()

    async def counted():
        return Scrape(await text()).by("unpin_waiting_actors", "reason") == {"PoolNotFound": 1}

    await until("the actor to be counted", counted)
    operator = await text()
    seen = Scrape(operator)
    assert seen.total("unpin_leader") == 1
    assert seen.total("unpin_api_writes_total", resource="secrets", method="POST", code="201") == len(SECRETS)
    assert seen.total("unpin_api_writes_total", resource="pausedactors", method="PUT", code="200") >= 1
    expiry = pytest.approx(time.time() + LEAF_LIFETIME.total_seconds(), abs=600)
    assert seen.by("unpin_certificate_expiry_timestamp_seconds", "secret") == dict.fromkeys(SECRETS, expiry)

    async with loopback_nodes(tmp_path) as new_node:
        agent = generate_latest((await new_node().up()).agent.metrics.registry).decode()
    assert Scrape(operator, agent, gateways_metrics()).lacks() == set()
    assert "unpin_transfer_saved_bytes_total" in seen.lacks()
