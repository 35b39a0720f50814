"""An agent keeps its workers' rules current, by what the operator's polls say."""

import pytest

from tests.support.agents import HOST, NAMESPACE, FakeEngine, eventually, start_run
from unpin.agent.server import networks
from unpin.api.agent import RunState, StopRun
from unpin.sandbox.engine import Gate, LaunchFailed, SandboxError

OLD, NEW = ("10.0.0.1", "10.0.0.2"), ("10.0.0.2", "fd00::3")


class Engine(FakeEngine):
    """Knows each worker's rules. As with the real one, even a launch that fails has written them."""

    def __init__(self):
        super().__init__()
        self.rules = {}

    async def _launch(self, step, launch, memory):
        await self._step("before the rules")
        self.rules[launch.container_id] = launch.gate, launch.other_ports
        return await super()._launch(step, launch, memory)

    async def renew_network(self, launch):
        await self._step("renew")
        self.rules[launch.container_id] = launch.gate, launch.other_ports

    def callers(self, worker="w"):
        return self.rules[worker][0].callers


@pytest.fixture
async def node(new_node):
    node = new_node()
    node.engine = Engine()
    return await node.up()


async def poll(node, gateways):
    await node.client.watch(HOST, node.epoch, None, None, gateways)


async def run(node, id="one", worker="w", **fields):
    await node.send(start_run(id, actor=id, container_id=worker, **fields))
    await node.run_is(id, state=RunState.RUNNING)


async def test_only_an_agent_whose_engine_has_gates_says_so(node, other):
    assert (node.report.has_gates, other.report.has_gates) == (True, False)


async def test_new_addresses_reach_each_exclusive_worker_once_and_no_other(node):
    await run(node, gateways=OLD, open_ports=(9090,), slots=2)
    await run(node, "two", gateways=OLD, open_ports=(9090,), slots=2, slot=1)
    await run(node, "open", "open", slots=2)

    for gateways in (OLD, NEW, NEW, None):  # the last is from an older operator
        await poll(node, gateways)
    await eventually(lambda: node.engine.callers() == NEW)
    assert node.engine.rules == {"w": (Gate(NEW, (9090,)), ()), "open": (None, ())}

    await poll(node, ())
    await eventually(lambda: node.engine.callers() == ())
    assert node.engine.calls.count("renew") == 2


@pytest.mark.parametrize("fails", [False, True])
async def test_a_slow_launch_does_not_bring_back_old_addresses(node, fails):
    await run(node, gateways=OLD, slots=2)
    held = node.engine.hold("before the rules")
    if fails:
        node.engine.failing["start"] = LaunchFailed("no such command")
    await node.send(start_run("two", actor="two", container_id="w", gateways=OLD, slots=2, slot=1))
    await poll(node, NEW)
    await eventually(lambda: node.engine.callers() == NEW)

    held.set()
    await node.run_is("two", state=RunState.ENDED if fails else RunState.RUNNING)
    await poll(node, NEW)

    await eventually(lambda: node.engine.calls.count("renew") == 2)
    assert node.engine.callers() == NEW


async def test_a_renewal_that_fails_is_repeated(node, monkeypatch):
    monkeypatch.setattr(networks, "RETRY_SECONDS", 0)
    await run(node, gateways=OLD)
    node.engine.failing["renew"] = SandboxError("out of memory")
    await poll(node, NEW)
    await node.engine.reached("renew")

    await poll(node, NEW)

    await eventually(lambda: node.engine.callers() == NEW)


async def test_a_new_agent_renews_the_rules_that_it_finds(node):
    ports = [{"containerPort": 53, "protocol": "UDP"}, {"containerPort": 80}, {"containerPort": 81}]
    await run(node, "shared", "shared", slots=2, container={"command": ["count"], "ports": ports})
    await run(node, gateways=OLD)
    await run(node, "gone", "gone", gateways=OLD)
    await node.send(StopRun(namespace=NAMESPACE, id="gone", actor="gone"))
    node.engine.rules.clear()

    await node.down()
    await node.up()
    await poll(node, NEW)

    await eventually(lambda: node.engine.rules == {"shared": (None, (81,)), "w": (Gate(NEW), ())})
