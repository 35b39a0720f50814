"""The whole agent process, against a stand-in for the API server."""

import asyncio
import base64
import ssl
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import aiohttp
import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from tests.support.agents import HOST, NAMESPACE, eventually, start_run
from tests.support.ports import unused_port
from tests.unit.agent.disks import empty, fill, mounted
from unpin.agent import main
from unpin.agent.cluster.api import REQUEST_SECONDS, Cluster
from unpin.agent.cluster.self_fence import Timing
from unpin.agentclient import AgentUnreachable
from unpin.api.agent import SELF_FENCE_SECONDS
from unpin.api.gateway import RUN_PATH
from unpin.pki import AGENT_SECRET, renew
from unpin.sandbox.engine import CheckpointFailed, Ending

QUICK = Timing(poll=0.01, patience=0.3, pause=2)


class Pod:
    def __init__(self, node):
        self.node = node
        self.secret = None
        self.node_answer = 200, {}
        self.node_reads = 0
        self.stopping = asyncio.Event()
        self.port, self.health_port = unused_port(), unused_port()

    def delete_node(self):
        self.node_answer = 404, {"reason": "NotFound"}

    async def answer(self, request):
        assert request.headers["Authorization"] == "Bearer token"
        if request.path == "/api/v1/nodes/node0":
            self.node_reads += 1
            return web.json_response(self.node_answer[1], status=self.node_answer[0])
        assert request.path == "/api/v1/namespaces/unpin-system/secrets/unpin-agent"
        if self.secret is None:
            return web.json_response({"reason": "NotFound"}, status=404)
        return web.json_response({"data": {k: base64.b64encode(v).decode() for k, v in self.secret.items()}})

    async def health_is(self, path, status):
        async with asyncio.timeout(10):
            while True:
                await asyncio.sleep(0.01)
                try:
                    async with self.http.get(f"http://{HOST}:{self.health_port}{path}") as response:
                        if response.status == status:
                            return
                except aiohttp.ClientConnectionError:
                    pass

    async def polled(self, times):
        wanted = self.node_reads + times
        await eventually(lambda: self.node_reads >= wanted)


@pytest.fixture
async def waiting_pod(new_node, tmp_path, monkeypatch):
    monkeypatch.setattr(main, "Timing", lambda: QUICK)
    monkeypatch.setattr(main, "FIRST_SECRET_POLL_SECONDS", 0.01)
    monkeypatch.setattr(main, "SECRET_POLL_SECONDS", 0.05)
    pod = Pod(new_node())
    (tmp_path / "token").write_text("token\n")
    api = web.ServerRunner(web.Server(pod.answer))
    await api.setup()
    await web.TCPSite(api, HOST, 0).start()
    async with aiohttp.ClientSession() as pod.http:
        url = f"http://{HOST}:{api.addresses[0][1]}"
        cluster = Cluster(pod.http, url, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), tmp_path / "token")
        settings = replace(pod.node.settings(), port=pod.port)
        pod.process = asyncio.create_task(
            main.serve(settings, pod.node.engine, cluster, pod.health_port, pod.stopping)
        )
        yield pod
        pod.node.engine.release_all()
        pod.stopping.set()
        await pod.process
    await api.cleanup()


@pytest.fixture
async def pod(waiting_pod):
    pod = waiting_pod
    pod.secret = pod.node.secrets[AGENT_SECRET]
    await pod.health_is("/readyz", 200)
    await pod.node.connect(pod.port)
    await pod.polled(2)
    return pod


async def test_it_is_alive_but_not_ready_until_its_secret_is_whole(waiting_pod):
    waiting_pod.secret = {"install.key": b"k" * 32}
    await waiting_pod.health_is("/healthz", 200)
    await waiting_pod.health_is("/readyz", 503)
    waiting_pod.secret = waiting_pod.node.secrets[AGENT_SECRET]
    await waiting_pod.health_is("/readyz", 200)


async def test_on_an_empty_disk_that_is_full_it_waits_for_room(waiting_pod, mounts):
    pod, root = waiting_pod, waiting_pod.node.root
    mounts.enter_context(mounted(root, "tmpfs", 8))
    fill(root)
    pod.secret = pod.node.secrets[AGENT_SECRET]
    await eventually((root / "store").exists)
    await pod.health_is("/readyz", 503)
    empty(root)
    await pod.health_is("/readyz", 200)


async def test_its_metrics_follow_its_work_and_name_no_actor(pod):
    copy = await pod.node.snapshot()
    async with pod.http.get(f"http://{HOST}:{pod.health_port}/metrics") as response:
        text = await response.text()
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert values["unpin_store_bytes", "verified"] == copy.size_bytes
    assert (values["unpin_checkpoint_seconds_count",], values["unpin_agent_unfit",]) == (1, 0)
    assert values["unpin_disk_free_bytes",] > 0
    assert {label for sample in samples for label in sample.labels} == {
        "le",
        "outcome",
        "priority",
        "source",
        "state",
    }


@pytest.mark.parametrize("end", ["paused", "dead, and not noticed yet"])
async def test_it_confirms_a_run_to_a_gateway_only_while_that_serves(pod, end):
    async def ask(id_):
        path = RUN_PATH.format(namespace=NAMESPACE, id=id_)
        async with pod.http.get(f"http://{HOST}:{pod.health_port}{path}") as response:
            return await response.json() if response.ok else response.status

    process = await pod.node.running()
    await pod.node.run_is("one", ready=True)
    assert [await ask("one"), await ask("two")] == [{"workerUid": "worker-of-alice", "slot": 0}, 404]
    if end == "paused":
        pod.delete_node()
        await pod.node.run_is("one", state="Paused")
    else:
        process.ending = Ending(False, None, "killed")
    assert await ask("one") == 404


async def test_new_certificates_are_picked_up_in_the_same_session(pod):
    session = pod.node.report.session
    pod.node.secrets = renew({AGENT_SECRET: pod.secret}, datetime.now(UTC))
    pod.secret = pod.node.secrets[AGENT_SECRET]
    async with asyncio.timeout(10):
        while True:
            with suppress(AgentUnreachable):
                assert (await pod.node.client.watch(HOST, 1, None, None)).session == session
                break


async def test_a_new_install_key_ends_the_process_and_no_actor(pod):
    process = await pod.node.running()
    pod.secret = pod.secret | {"install.key": b"k" * 32}
    await asyncio.wait_for(pod.process, 10)
    assert process.ending is None


async def test_a_deleted_node_pauses_its_actors_and_starts_none_until_it_is_back(pod):
    await pod.node.running()
    pod.delete_node()
    await pod.node.run_is("one", state="Paused")
    assert pod.node.copies["one"].state == "Verified"
    await pod.node.send(start_run("two"))
    assert pod.node.runs["two"].cause == "WorkerUnusable"
    pod.node_answer = 200, {}
    await pod.polled(2)
    await pod.node.running(start_run("three"))


async def test_an_actor_that_cannot_be_paused_is_killed(pod):
    process = await pod.node.running()
    pod.node.engine.failing["checkpoint"] = CheckpointFailed("an open device")
    pod.delete_node()
    assert "an open device" in (await pod.node.run_is("one", state="Ended", cause="WorkerLost")).message
    assert process.ending


async def test_an_actor_whose_checkpoint_hangs_is_killed(pod):
    process = await pod.node.running()
    pod.node.engine.hold("checkpoint")
    pod.delete_node()
    await eventually(lambda: process.ending)


async def test_an_agent_that_is_collected_with_its_node_pauses_its_actors_first(pod):
    process = await pod.node.running()
    pod.delete_node()
    pod.stopping.set()
    await pod.process
    assert (process.frozen, bool(process.ending)) == (True, True)


@pytest.mark.parametrize("answer", [(503, {}), (404, "a proxy's page")])
async def test_an_api_server_that_is_out_of_reach_stops_nothing(pod, answer):
    process = await pod.node.running()
    pod.node_answer = answer
    await pod.polled(round(QUICK.patience / QUICK.poll) + 10)
    assert (process.frozen, process.ending) == (False, None)


def test_the_fence_closes_in_the_stated_time():
    timing = Timing()
    assert timing.poll + timing.patience + timing.pause + 3 * REQUEST_SECONDS < SELF_FENCE_SECONDS
