"""An actor that leaves its port closed is told where it listens, and is never ended for it."""

import asyncio

import pytest

from tests.support.agents import HOST, eventually, start_run
from tests.support.ports import unused_port
from unpin.agent.runs import listening
from unpin.agent.runs.listening import in_words

ELSEWHERE = "The actor listens on port 9, and not on port"
PASSING = {"exec": {"command": ["ready"]}}


@pytest.fixture
def listeners(node, monkeypatch):
    """Where the engine finds the actor listening."""
    found = {("0.0.0.0", 9)}

    async def find(run):
        node.engine.calls.append("listeners")
        return set(found)

    monkeypatch.setattr(node.engine, "listeners", find, raising=False)
    monkeypatch.setattr(listening, "FIRST_LOOK_SECONDS", 0.01)
    return found


@pytest.fixture
def impatient(monkeypatch):
    return lambda: monkeypatch.setattr(listening, "PATIENCE_SECONDS", 0)


async def started(node, **fields):
    port = unused_port()
    await node.send(start_run(container={"command": ["count"], "ports": [{"containerPort": port}], **fields}))
    return port


async def accepting(port):
    return await asyncio.start_server(lambda reader, writer: writer.close(), HOST, port)


async def looked_again(node):
    before = node.engine.calls.count("listeners")
    await eventually(lambda: node.engine.calls.count("listeners") > before + 1)


async def test_it_is_told_at_once_judged_later_and_still_ready_when_the_port_opens(
    node, listeners, impatient
):
    port = await started(node)
    await node.until(lambda: f"Connection refused. {ELSEWHERE} {port}" in node.runs["one"].message)
    assert not node.runs["one"].not_listening
    impatient()
    assert (await node.run_is("one", not_listening=True, state="Running")).message.startswith(ELSEWHERE)
    async with await accepting(port):
        await node.run_is("one", ready=True, not_listening=False, message="")


async def test_one_that_passes_a_probe_elsewhere_stays_ready_and_is_told(node, listeners, impatient):
    impatient()
    port = await started(node, readinessProbe=PASSING)
    assert (await node.run_is("one", ready=True, not_listening=True)).message.startswith(ELSEWHERE)
    async with await accepting(port):  # a sidecar
        await node.run_is("one", ready=True, not_listening=False, message="")


async def test_one_that_listens_on_nothing_gets_longer(node, listeners, impatient, monkeypatch):
    impatient()
    listeners.clear()
    port = await started(node)
    await looked_again(node)
    await node.run_is("one", message=f"waiting for port {port} to accept: Connection refused")
    monkeypatch.setattr(listening, "SILENT_PATIENCE_SECONDS", 0)
    assert "listens on no TCP port" in (await node.run_is("one", not_listening=True)).message


async def test_a_startup_probe_extends_the_patience(node, listeners, impatient):
    impatient()
    await started(node, startupProbe={"tcpSocket": {"port": unused_port()}, "failureThreshold": 100})
    await node.until(lambda: ELSEWHERE in node.runs["one"].message)
    assert not node.runs["one"].not_listening


async def test_a_probe_that_ends_the_actor_says_where_it_listened(node, listeners):
    port = unused_port()
    node.engine.exec_status["started"] = 1
    await started(
        node,
        startupProbe={"exec": {"command": ["started"]}},
        livenessProbe={"tcpSocket": {"port": port}, "periodSeconds": 0.01},
    )
    await node.until(lambda: ELSEWHERE in node.runs["one"].message)
    node.engine.exec_status["started"] = 0
    message = (await node.run_is("one", cause="Exited")).message
    assert message.startswith(f"the liveness probe failed: Connection refused. {ELSEWHERE} {port}")


@pytest.mark.parametrize(
    ("found", "words"),
    [
        ({("127.0.0.1", 80), ("::1", 80), ("0.0.0.0", 9)}, "port 80 only at 127.0.0.1 and ::1, where"),
        ({("127.0.0.1", 5000)}, "port 5000 (loopback only), and not on port 80"),
        ({("127.0.0.1", 5000)}, "agree, have it listen on 0.0.0.0"),
        ({("::", 9), ("0.0.0.0", 9), ("::1", 3), ("::", 10)}, "ports 9, 10, 3 (loopback only), and not"),
        ({("::", port) for port in range(1, 51)}, "ports 1, 2, 3, 4, 5, 6, 7, 8 and 42 more, and not"),
    ],
)
def test_the_words(found, words):
    assert words in in_words(80, found)
