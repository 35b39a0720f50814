"""Faults that a real API server does not give on demand, from a scripted one on loopback."""

import asyncio
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from unpin.kube.client import THROTTLED_TRIES, Kube
from unpin.kube.errors import KubeError, Unavailable

DROP = object()


def ok():
    return web.json_response({"metadata": {}})


def throttled():
    return web.Response(status=429, text="Too many requests", headers={"Retry-After": "0"})


def kubeconfig_for(server):
    return json.dumps(
        {
            "current-context": "gone",
            "contexts": [{"name": "scripted", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": server}}],
        }
    )


@pytest.fixture
def answers():
    return []


@pytest.fixture
async def kube(answers, tmp_path, monkeypatch):
    async def answer(request):
        await request.read()
        if (response := answers.pop(0)) is not DROP:
            return response
        request.transport.close()
        return ok()

    async with RawTestServer(answer) as server:
        (tmp_path / "config").write_text(kubeconfig_for(str(server.make_url("/"))))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        client = await Kube.connect("scripted")
        yield client
        await client.close()


@pytest.mark.parametrize(("call", "args"), [("replace", [{}]), ("patch", [{}]), ("delete", [])])
async def test_a_write_whose_connection_drops_is_not_sent_again(kube, answers, call, args):
    answers += [ok(), DROP, ok()]
    await kube.get("Node", "", "a")
    with pytest.raises(Unavailable):
        await getattr(kube, call)("Node", "", "a", *args)
    assert len(answers) == 1


async def test_throttling_is_waited_out_a_few_times(kube, answers):
    answers += [throttled(), throttled(), ok()]
    assert await kube.create("Node", "", {}) == {"metadata": {}}
    answers += [throttled() for _ in range(THROTTLED_TRIES + 1)]
    with pytest.raises(Unavailable, match="Too many requests"):
        await kube.create("Node", "", {})
    assert len(answers) == 1


@pytest.mark.parametrize(
    ("status", "text"),
    [(500, '{"message": "etcd timed out"}'), (502, "<html>"), (404, "no route"), (200, "<html>")],
)
async def test_a_failing_server_or_proxy_says_nothing_about_the_object(kube, answers, status, text):
    answers.append(web.Response(status=status, text=text))
    with pytest.raises(Unavailable):
        await kube.get("Node", "", "a")


@pytest.mark.parametrize("content", [None, "", "a: [\n", "just words", kubeconfig_for("http://127.0.0.1:1")])
async def test_a_missing_or_broken_kubeconfig_is_named_in_one_line(tmp_path, monkeypatch, content):
    path = tmp_path / "config"
    if content is not None:
        path.write_text(content)
    monkeypatch.setenv("KUBECONFIG", str(path))
    with pytest.raises(KubeError) as error:
        await Kube.connect()
    assert str(path) in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("status", [302, 307])
async def test_a_redirect_is_not_followed(kube, answers, status):
    answers += [web.Response(status=status, headers={"Location": "/elsewhere"}), ok()]
    with pytest.raises(Unavailable, match=f"HTTP {status}"):
        await kube.create("Node", "", {})
    assert len(answers) == 1


async def test_a_watch_goes_on_while_a_refused_token_is_replaced(tmp_path, monkeypatch):
    replaced = asyncio.Event()

    async def answer(request):
        if "watch" not in request.query:
            accepted = request.headers["Authorization"] == "Bearer new"
            return ok() if accepted else web.json_response({"message": "Unauthorized"}, status=401)
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b'{"type": "ADDED", "object": {}}\n{"type": "DEL')
        await replaced.wait()
        await response.write(b'ETED", "object": {}}\n')
        return response

    async with RawTestServer(answer) as server:
        config = json.loads(kubeconfig_for(str(server.make_url("/"))))
        config["contexts"][0]["context"]["user"] = "u"
        config["users"] = [{"name": "u", "user": {"tokenFile": str(tmp_path / "token")}}]
        (tmp_path / "config").write_text(json.dumps(config))
        (tmp_path / "token").write_text("old\n")
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        kube = await Kube.connect("scripted")
        try:
            events = kube.watch("Node", 1, 60)
            assert await anext(events) == ("ADDED", {})
            with pytest.raises(Unavailable, match="Unauthorized"):
                await kube.get("Node", "", "a")
            (tmp_path / "token").write_text("new\n")
            assert await kube.get("Node", "", "a") == {"metadata": {}}
            replaced.set()
            assert [event async for event in events] == [("DELETED", {})]
        finally:
            replaced.set()
            await kube.close()
