import asyncio
from contextlib import closing, suppress

import pytest
from aiohttp import web

from tests.support.agents import HOST, eventually, restore_run, start_run
from tests.support.ports import unused_port


def container(**fields):
    return {"command": ["count"], **fields}


def executing(name, **fields):
    return {"exec": {"command": [name]}, "periodSeconds": 0.02, **fields}


@pytest.fixture
async def actor():
    """A web server in place of the actor's own."""

    class Actor:
        port, status, requests = unused_port(), 200, []

    async def answer(request):
        Actor.requests.append(request)
        return web.Response(status=Actor.status, headers={"Location": "/elsewhere"})

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    Actor.listen = web.TCPSite(runner, HOST, Actor.port).start
    yield Actor
    await runner.cleanup()


async def test_with_no_probe_the_first_port_must_accept(node, actor):
    await node.send(start_run(container=container(ports=[{"containerPort": actor.port}])))
    await node.run_is("one", message=f"waiting for port {actor.port} to accept: Connection refused")
    await actor.listen()
    await node.run_is("one", ready=True, message="", port=actor.port)


async def test_readiness_follows_an_http_probe_on_a_named_port(node, actor):
    await actor.listen()
    get = {"port": "web", "path": "/a b\r\n?c=d", "httpHeaders": [{"name": "X-Why", "value": "probe"}]}
    ports = [{"containerPort": actor.port, "name": "web"}]
    probe = {"httpGet": get, "periodSeconds": 0.02}
    await node.send(start_run(container=container(ports=ports, readinessProbe=probe)))
    await node.run_is("one", ready=True)
    assert (actor.requests[0].raw_path, actor.requests[0].headers["X-Why"]) == ("/a%20b%0D%0A?c=d", "probe")
    actor.status = 503
    await node.run_is(
        "one", ready=False, was_ready=True, message="waiting for the readiness probe: HTTP status 503"
    )
    actor.status = 204
    await node.run_is("one", ready=True)


async def test_a_probe_goes_only_to_the_actor_and_follows_no_redirect(node, actor):
    await actor.listen()
    actor.status = 302
    probe = {"httpGet": {"port": actor.port, "host": "localhost"}}
    await node.send(start_run(container=container(readinessProbe=probe)))
    await node.run_is("one", ready=True)
    assert [request.path for request in actor.requests] == ["/"]


@pytest.mark.parametrize(("answer", "failure"), [(b"", "no answer in 0.05 s"), (b"x" * 99999, "not HTTP")])
async def test_a_silent_or_babbling_actor_is_not_ready(node, answer, failure):
    async def reply(reader, writer):
        writer.write(answer)
        await asyncio.gather(reader.read(), return_exceptions=True)
        writer.close()

    async with await asyncio.start_server(reply, HOST, 0) as server:
        probe = {"httpGet": {"port": server.sockets[0].getsockname()[1]}, "timeoutSeconds": 0.05}
        await node.send(start_run(container=container(readinessProbe=probe)))
        await node.until(lambda: failure in node.runs["one"].message)
        assert not node.runs["one"].ready
        await node.down()


@pytest.mark.parametrize(
    ("start", "repeated", "failure"),
    [
        pytest.param(b"HTTP/1.1 200 OK\r\n", b"", "", id="headers that never come"),
        pytest.param(b"HTTP/1.1 200 OK\r\n", b"More: yes\r\n", "", id="endless headers"),
        pytest.param(b"HTTP/1.1 200 OK\r\n\r\n", b"body", "", id="an endless body"),
        pytest.param(b"HTTP/1.1 200 OK\r\nno colon\r\n\r\n", b"", "", id="a malformed header"),
        pytest.param(b"", b"HTTP/1.1 100 Continue\r\n\r\n", "not HTTP", id="endless interim answers"),
    ],
)
async def test_only_the_status_line_decides_an_http_probe(node, start, repeated, failure):
    async def reply(reader, writer):
        with suppress(ConnectionError), closing(writer):
            writer.write(start)
            while repeated:
                writer.write(repeated * 100)
                await writer.drain()
                await asyncio.sleep(0.001)
            await reader.read()

    async with await asyncio.start_server(reply, HOST, 0) as server:
        probe = {"httpGet": {"port": server.sockets[0].getsockname()[1]}}
        await node.send(start_run(container=container(readinessProbe=probe)))
        await node.until(lambda: failure in node.runs["one"].message if failure else node.runs["one"].ready)
        assert node.runs["one"].ready == (not failure)
        await node.down()


async def test_the_startup_probe_holds_back_the_others_and_is_not_failed_by_quick_tries(node):
    node.engine.exec_status.update(started=1, alive=1)
    probes = {"startupProbe": executing("started", periodSeconds=10), "livenessProbe": executing("alive")}
    process = await node.running(start_run(container=container(**probes)))
    await eventually(lambda: node.engine.calls.count("started") > 5)
    assert ("alive" in node.engine.calls, process.ending) == (False, None)
    node.engine.exec_status["started"] = 0
    run = await node.run_is("one", cause="Exited")
    assert run.message == "the liveness probe failed: the command exited with 1: alive says no"
    assert (node.engine.calls.count("alive"), bool(process.ending)) == (3, True)


async def test_an_actor_that_never_starts_up_is_ended(node):
    node.engine.exec_status["started"] = 1
    await node.send(start_run(container=container(startupProbe=executing("started"))))
    assert "startup probe failed" in (await node.run_is("one", cause="Exited", was_ready=False)).message


async def test_the_initial_delay_is_for_fresh_starts_only(node):
    slow = container(readinessProbe=executing("ready", initialDelaySeconds=600))
    await node.running(start_run(container=slow))
    await node.run_is("one", message="waiting for the readiness probe")
    await node.pause()
    await node.run_is("one", state="Paused", was_ready=False)
    await node.send(restore_run(node.copies["one"], container=slow))
    await node.run_is("two", ready=True)


async def test_a_slow_checkpoint_does_not_fail_the_liveness_probe(node):
    await node.running(start_run(container=container(livenessProbe=executing("alive"))))
    checkpointing = node.engine.hold("after checkpoint")
    await node.pause()
    await node.engine.reached("after checkpoint")
    probed = node.engine.calls.count("alive")
    await asyncio.sleep(0.1)
    checkpointing.set()
    await node.run_is("one", state="Paused")
    assert node.engine.calls.count("alive") == probed


@pytest.mark.parametrize(
    ("probe", "named"),
    [
        ({"tcpSocket": {"port": "web"}}, "port 'web'"),
        ({"grpc": {"port": 80}}, "httpGet, tcpSocket and exec"),
        ({"httpGet": {"port": 80, "httpHeaders": [{"name": "A", "value": "b\r\nc"}]}}, "httpHeaders.0.value"),
    ],
)
async def test_a_probe_that_cannot_run_fails_the_launch_by_name(node, probe, named):
    await node.send(start_run(container=container(readinessProbe=probe)))
    assert named in (await node.run_is("one", cause="LaunchFailed", ran=False)).message


async def test_a_restored_actor_that_is_slow_to_accept_is_reported_as_running(node, actor):
    ports = [{"containerPort": actor.port}]
    await node.send(restore_run(await node.snapshot(), container=container(ports=ports)))
    waiting = f"waiting for port {actor.port} to accept: Connection refused"
    await node.run_is("two", state="Running", ready=False, message=waiting)
    await actor.listen()
    await node.run_is("two", ready=True)
