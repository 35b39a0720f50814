"""A call counts at the leader, whichever replica serves it. The API server, with the Lease, is real."""

import asyncio
import time
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web

from tests.support.agents import eventually
from tests.support.ports import unused_port
from unpin.api import names
from unpin.controller import console_calls
from unpin.controller.console import _throwaway_tls
from unpin.controller.console_calls import Calls
from unpin.core.cluster.objects import Kind, parse
from unpin.core.cluster.view import View
from unpin.core.settings import Settings
from unpin.pki.secrets import INSTALL_KEY

NOW = "2026-01-01T00:00:00Z"
HOSTS = {"one": "127.0.0.1", "two": "127.0.0.2"}


def alice(phase, version):
    ready = {"type": "Ready", "status": str(phase == "Running"), "reason": phase, "lastTransitionTime": NOW}
    metadata = {
        "namespace": "team",
        "name": "alice",
        "uid": "a",
        "resourceVersion": version,
        "creationTimestamp": NOW,
    }
    status = {"phase": phase, "conditions": [ready], "worker": "w1"}
    return parse(Kind.ACTOR, {"metadata": metadata, "spec": {"pool": "p", "state": "Auto"}, "status": status})


class Replicas:
    def __init__(self, kube):
        self.kube, self.port, self.leader, self.woken = kube, unused_port(), "one", []
        self.views = {name: View(Settings()) for name in HOSTS}
        self.calls = {}
        for name, view in self.views.items():
            view.is_leading = lambda name=name: self.leader == name
            self.calls[name] = Calls(
                kube, view, self.woken.append, lambda: asyncio.sleep(0, {INSTALL_KEY: b"key"})
            )

    def show(self, actor):
        for view in self.views.values():
            view.put(actor, 0)

    def counts(self, name):
        """The calls that wait, and those under way."""
        return [(each.held, each.in_flight) for each in self.views[name].requests.of(alice("Paused", 1))]

    async def elect(self, name):
        self.leader = name
        await self.kube.patch(
            "Lease", names.SYSTEM_NAMESPACE, names.LEASE, {"spec": {"holderIdentity": name}}
        )


@pytest.fixture
async def replicas(kube, namespace, monkeypatch):
    monkeypatch.setattr(names, "SYSTEM_NAMESPACE", namespace)
    await kube.create(
        "Lease", namespace, {"metadata": {"name": names.LEASE}, "spec": {"holderIdentity": "one"}}
    )
    replicas = Replicas(kube)
    async with AsyncExitStack() as stack:
        for name, host in HOSTS.items():
            spec = {"containers": [{"name": "operator", "image": "none"}]}
            pod = await kube.create("Pod", namespace, {"metadata": {"name": name}, "spec": spec})
            await kube.replace_status("Pod", namespace, name, pod | {"status": {"podIP": host}})
            application = web.Application()
            replicas.calls[name].add_to(application, replicas.port)
            await (runner := web.AppRunner(application)).setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, host, replicas.port, ssl_context=_throwaway_tls()).start()
        yield replicas


@pytest.mark.parametrize("serving", HOSTS)
async def test_a_call_is_held_until_its_actor_runs_and_counts_through_a_change_of_leader(replicas, serving):
    replicas.show(alice("Pausing", 1))
    async with replicas.calls[serving].counted("team", "alice") as admission:
        await eventually(lambda: replicas.counts("one") == [(1, 0)])
        assert replicas.woken and not admission.done()

        replicas.show(alice("Running", 2))
        assert await admission == "w1"
        assert (replicas.counts("one"), replicas.counts("two")) == ([(0, 1)], [])

        await replicas.elect("two")
        await eventually(lambda: (replicas.counts("one"), replicas.counts("two")) == ([], [(0, 1)]))
        ended = time.time()
    await eventually(lambda: replicas.counts("two") == [])
    assert list(replicas.views["two"].requests.last_used.values()) >= [ended]


async def test_only_a_replica_may_have_a_call_counted(replicas):
    query = {"namespace": "team", "actor": "alice", "at": str(int(time.time()))}
    old = query | {"at": "1"}
    sign = replicas.calls["two"]._signature
    forged = [query, query | {"signature": "é"}, query | {"actor": "bob", "signature": await sign(query)}]
    async with aiohttp.ClientSession() as http:
        for each in [*forged, old | {"signature": await sign(old)}]:
            url = f"https://{HOSTS['one']}:{replicas.port}{console_calls.PATH}"
            async with http.get(url, params=each, ssl=False) as response:
                assert response.status == 403
