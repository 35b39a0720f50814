"""The alerts and the dashboard's queries, in a real Prometheus that scrapes made-up values."""

import asyncio
import json
import re
import subprocess
import time

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support import monitoring
from tests.support.install import ROOT
from tests.support.ports import unused_port

DAY = 86400
# For each alert: a series, its value when all is well, and its value when not. A counter grows by that much.
CASES = {
    "UnpinNoLeader": ("unpin_leader", 1, 0),
    "UnpinSnapshotsLost": ('unpin_unprotected_snapshots{reason="SnapshotLost"}', 0, 1),
    "UnpinSnapshotsUnprotected": ("unpin_unprotected_age_seconds", 60, 1000),
    "UnpinDrainHeld": ('unpin_drain_held_seconds{node="node1"}', 60, 700),
    "UnpinActorsWaiting": ("unpin_longest_wait_seconds", 60, 1000),
    "UnpinActorsDown": ('unpin_actors{phase="Lost"}', 0, 1),
    "UnpinAgentsSilent": ('unpin_agents{link="silent"}', 0, 1),
    "UnpinNodeUnfit": ("unpin_agent_unfit", 0, 1),
    "UnpinCopiesDamaged": ("unpin_copies_damaged_total", 0, 1),
    "UnpinCertificateExpiring": (
        'unpin_certificate_expiry_timestamp_seconds{secret="unpin-agent"}',
        time.time() + 180 * DAY,
        time.time() + 20 * DAY,
    ),
    "UnpinApiWritesFailing": ('unpin_api_writes_total{resource="pods",code="403"}', 0, 1000),
    "UnpinGatewayFailing": ('unpin_gateway_requests_total{outcome="timed_out"}', 0, 1000),
}
HARMLESS = (
    'unpin_unprotected_snapshots{reason="Copying"}',
    'unpin_actors{phase="Paused"}',
    'unpin_agents{link="connected"}',
    'unpin_api_writes_total{resource="pods",code="201"}',
    'unpin_api_writes_total{resource="pods",code="409"}',
    'unpin_api_writes_total{resource="consoletickets",code="403"}',
    'unpin_gateway_requests_total{outcome="not_found"}',
)


class Target:
    def __init__(self):
        self.well, self.scrapes, self._values = True, 0, {}

    async def answer(self, _):
        self.scrapes += 1
        present = {series: good if self.well else bad for series, good, bad in CASES.values()}
        for series, value in (present | dict.fromkeys(HARMLESS, 5)).items():
            self._values[series] = value + (self._values.get(series, 0) if "_total" in series else 0)
        return web.Response(text="".join(f"{series} {value}\n" for series, value in self._values.items()))


@pytest.fixture
async def prometheus(tmp_path):
    """Yields its target, and a way to call its API."""
    target, application, address = Target(), web.Application(), f"127.0.0.1:{unused_port()}"
    application.router.add_get("/metrics", target.answer)
    async with TestServer(application) as server, aiohttp.ClientSession(f"http://{address}") as http:
        config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "200ms"},
            "rule_files": [str(monitoring.ALERTS)],
            "scrape_configs": [
                {"job_name": "unpin", "static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}]}
            ],
        }
        (tmp_path / "prometheus.yml").write_text(json.dumps(config))

        async def call(path, **query):
            async with http.get(f"/api/v1/{path}", params=query) as response:
                assert response.status == 200, f"{query}: {await response.text()}"
                return (await response.json())["data"]

        command = ["prometheus", f"--web.listen-address={address}", "--log.level=error"]
        process = await asyncio.create_subprocess_exec(*command, cwd=tmp_path, stdin=subprocess.DEVNULL)
        try:
            async with asyncio.timeout(60):
                while target.scrapes < 3:
                    assert process.returncode is None, "Prometheus refused the rules"
                    await asyncio.sleep(0.1)
            yield target, call
        finally:
            if process.returncode is None:
                process.kill()
            await process.wait()


def test_every_alert_is_explained_and_no_other():
    explained = re.findall(r"^\| `(Unpin\w+)`", (ROOT / "docs/monitoring.md").read_text(), re.MULTILINE)
    assert explained == [rule["alert"] for rule in monitoring.rules()]


async def test_each_alert_is_quiet_until_its_fault_and_each_panels_query_is_valid(prometheus):
    target, call = prometheus
    assert CASES.keys() == {rule["alert"] for rule in monitoring.rules()}

    # At a time when two scrapes had come in: on a busy machine some time out, which is a fault too.
    at = 0
    async with asyncio.timeout(30):
        while not at:
            found = (await call("query", query="up == 1 and sum_over_time(up[1m]) > 1"))["result"]
            at = found[0]["value"][0] if found else await asyncio.sleep(0.1)
    for rule in monitoring.rules():
        assert (await call("query", query=rule["expr"], time=at))["result"] == [], rule["alert"]
    target.well = False
    alerts, deadline = {}, time.monotonic() + 30
    while alerts.keys() != CASES.keys():
        assert time.monotonic() < deadline, f"quiet: {CASES.keys() - alerts.keys()}"
        alerts = {each["labels"]["alertname"]: each for each in (await call("alerts"))["alerts"]}
        await asyncio.sleep(0.1)
    for alert in alerts.values():
        summary = alert["annotations"]["summary"]
        assert "error" not in summary and "  " not in summary, "a label that it names is missing"
    for query in monitoring.panel_queries():
        await call("query", query=query.replace("$__rate_interval", "1m"))
