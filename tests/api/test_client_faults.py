"""Faults that a real API server does not give on demand, from a scripted one on loopback."""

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
