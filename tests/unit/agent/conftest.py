import pytest

from tests.support.agents import LoopbackNode, new_secrets


@pytest.fixture
async def new_node(tmp_path):
    secrets, nodes = new_secrets(), []

    def make():
        nodes.append(LoopbackNode(tmp_path / f"node{len(nodes)}", secrets))
        return nodes[-1]

    yield make
    for node in nodes:
        node.engine.release_all()
        await node.down()


@pytest.fixture
async def node(new_node):
    return await new_node().up()


@pytest.fixture
async def other(new_node):
    return await new_node().up()
