"""A replica's link to the operator, its probes and metrics, and its shutdown."""

import asyncio
import ssl
from contextlib import suppress
from types import SimpleNamespace

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.unit.gateway.rig import GATEWAY, OPERATOR, SECRETS, STRANGER, reason_of, until
from unpin import pki
from unpin.api.gateway import REPORT_PATH
from unpin.controller.gateway_links import GatewayLinks
from unpin.pki.tls import AgentIdentity

GET = b"GET / HTTP/1.1\r\nHost: alice.home\r\n\r\n"


class Leader:
    """The real link, with its reports kept in a list."""

    def __init__(self, rig):
        self.reports, self.losses = [], []
        self.view = self.updater = self
        tls = pki.operator_context(SECRETS[pki.AUTHORITY_SECRET])
        task = asyncio.create_task(GatewayLinks(self, lambda: tls, rig.report_port).run())
        rig.push_async_callback(asyncio.wait, [task])
        rig.callback(task.cancel)

    def gateway_pods(self):
        return [SimpleNamespace(metadata=SimpleNamespace(uid="replica"), ip=GATEWAY)]

    def gateway_report(self, uid, report, now):
        self.reports.append(report)

    def lose_gateway(self, uid, now):
        self.losses.append(uid)

    async def hears(self, **fields):
        def matches(traffic):
            return all(getattr(traffic, name) == value for name, value in fields.items())

        await until(lambda: self.reports and any(map(matches, self.reports[-1].actors)))


async def health(rig, path):
    async with rig.http.get(f"http://{GATEWAY}:{rig.health_port}{path}") as response:
        return response.status, await response.text()


async def test_the_operator_hears_at_once_of_what_it_waits_for(rig, monkeypatch):
    monkeypatch.setattr("unpin.gateway.reporter.POLL_SECONDS", 60)
    leader = Leader(rig)
    await until(lambda: leader.reports)
    rig.actor("Pausing", attempt=1)
    await leader.hears(uid="uid-alice", pausing=(1, 1), in_flight=0)
    call = rig.call()
    await leader.hears(held=1)
    rig.actor("Running", run=2)
    await leader.hears(held=0, pausing=None)
    await call


async def test_a_replica_is_ready_once_it_is_polled(rig):
    assert await health(rig, "/readyz") == (503, "waiting for the operator's first poll")
    leader = Leader(rig)
    await until(lambda: leader.reports)
    assert await health(rig, "/readyz") == (200, "ok")


async def test_a_new_replica_waits_for_an_operator_that_is_away_only_while_another_replica_serves(rig):
    rig.program("gateway", "127.0.0.10")
    rig.kube.delete("Pod", "unpin-system", "operator")
    await rig.seen("Running")
    assert (await health(rig, "/readyz"))[0] == 503
    rig.kube.delete("Pod", "unpin-system", "gateway")
    await rig.seen("Running")
    assert await health(rig, "/readyz") == (200, "ok")
    rig.program("operator", OPERATOR)
    await rig.seen("Running")
    assert await health(rig, "/readyz") == (200, "ok")


async def test_a_replica_stays_ready_in_an_outage_but_not_when_it_alone_is_cut_off(start, monkeypatch):
    monkeypatch.setattr("unpin.gateway.reporter.POLL_SECONDS", 0.02)
    rig = await start(hold_timeout=0.2)
    leader = Leader(rig)
    await until(lambda: leader.reports)
    rig.cut_off()
    assert await health(rig, "/readyz") == (200, "ok")

    monkeypatch.setattr("unpin.gateway.readiness.LEFT_BEHIND_AFTER", 0.1)  # and the polls go on
    await until(lambda: not rig.gateway.view.usable)
    assert await health(rig, "/readyz") == (503, "the view of the cluster is not fresh")
    assert await health(rig, "/healthz") == (200, "ok")
    assert reason_of(await rig.call()) == (503, "ViewStale")

    await rig.reconnect()
    await until(lambda: not rig.gateway.view.left_behind)


@pytest.mark.parametrize("host", ["10.0.0.7:80", "[fd00::7]", "localhost", "unpin-gateway.unpin-system.svc"])
async def test_a_load_balancer_can_ask_on_the_port_for_requests(rig, host):
    async def ask():
        return reason_of(await rig.call("GET", http=stranger, host=host, path="/healthz"))

    stranger = rig.session(STRANGER)
    assert await ask() == (503, "NotReady")
    leader = Leader(rig)
    await until(lambda: leader.reports)
    assert await ask() == (200, "Ready")
    rig.gateway.tracker.close()
    assert await ask() == (503, "NotReady")


async def test_an_actor_keeps_its_own_health_path(rig):
    assert (await rig.call("GET", path="/healthz")).status == 200
    assert [request.path for request in rig.backend.requests] == ["/healthz"]


async def test_only_the_operator_reads_the_report(rig):
    leader = Leader(rig)
    await until(lambda: leader.reports)
    url = f"https://{GATEWAY}:{rig.report_port}{REPORT_PATH}"
    agent = AgentIdentity.load(SECRETS[pki.AGENT_SECRET]).client
    async with rig.http.get(url, ssl=agent, server_hostname="unpin-gateway") as response:
        assert response.status == 403
    with pytest.raises(aiohttp.ClientError):
        await rig.http.get(url, ssl=False, server_hostname="unpin-gateway")


def test_an_agent_does_not_accept_the_gateways_certificate():
    def handshake(client_data):
        one, other = ssl.MemoryBIO(), ssl.MemoryBIO()
        client = pki.operator_context(client_data).wrap_bio(one, other, server_hostname="unpin-agent")
        server = AgentIdentity.load(SECRETS[pki.AGENT_SECRET]).server.wrap_bio(other, one, server_side=True)
        for end in (client, server, client):
            with suppress(ssl.SSLWantReadError):
                end.do_handshake()
        server.do_handshake()

    handshake(SECRETS[pki.AUTHORITY_SECRET])
    with pytest.raises(ssl.SSLCertVerificationError, match="purpose"):
        handshake(SECRETS[pki.GATEWAY_SECRET])


async def test_metrics_count_outcomes_and_holds(rig):
    async def samples():
        families = text_string_to_metric_families((await health(rig, "/metrics"))[1])
        return {(each.name, *each.labels.values()): each.value for one in families for each in one.samples}

    before = await samples()
    await rig.seen("Paused")
    call = rig.call()
    await rig.held(1)
    assert (await samples())["unpin_gateway_held_requests",] == 1
    rig.actor("Running")
    await call
    await rig.call(host="nobody.home")

    after = await samples()
    assert after["unpin_gateway_held_requests",] == 0
    for key in (
        ("unpin_gateway_requests_total", "passed"),
        ("unpin_gateway_requests_total", "not_found"),
        ("unpin_gateway_hold_seconds_count",),
    ):
        assert after[key] == before[key] + 1


async def test_a_shutdown_fails_no_request_and_reports_to_the_end(start):
    rig = await start(shutdown_delay=1.5)
    leader = Leader(rig)
    await rig.seen("Paused", name="bob")
    held = rig.call(host="bob.home")
    (busy, busy_writer), (idle, _) = await rig.connect(GET), await rig.connect(GET)
    for reader in (busy, idle):
        assert b"close" not in await reader.readuntil(b"\r\n\r\n")

    rig.stopping.set()
    await asyncio.sleep(0.01)
    busy_writer.write(GET)
    last = await busy.read()
    assert last.startswith(b"HTTP/1.1 200") and b"Connection: close" in last
    busy_writer.close()
    for _ in range(36):  # for longer than the delay, as when no other replica is ready
        assert (await rig.call()).status == 200
        await asyncio.sleep(0.05)
    assert await idle.read() == b""
    with pytest.raises(ConnectionRefusedError):
        await rig.connect()

    leader.reports.clear()
    await leader.hears(actor="bob", held=1)
    rig.actor("Running", name="bob")
    assert (await held).status == 200
    leader.losses.clear()
    await asyncio.wait_for(rig.task, 5)
    await until(lambda: leader.losses)


async def test_a_stream_does_not_hold_a_shutdown_for_ever(start):
    rig = await start(close_streams_after=0.2)
    rig.backend.handler = lambda _: asyncio.Future()
    call = rig.call()
    await until(lambda: rig.backend.requests)
    rig.stopping.set()
    assert (await call).status == 504
    await asyncio.wait_for(rig.task, 5)


async def test_connections_beyond_the_limit_wait_their_turn(start):
    rig = await start(max_connections=1)
    _, first = await rig.connect()
    call = rig.call()
    await asyncio.sleep(0.15)
    assert not call.done()
    first.close()
    assert (await call).status == 200
