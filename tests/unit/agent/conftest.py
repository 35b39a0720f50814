import pytest

from tests.support.agents import loopback_nodes


@pytest.fixture
async def new_node(tmp_path):
    async with loopback_nodes(tmp_path) as make:
        yield make


@pytest.fixture
async def node(new_node):
    return await new_node().up()


@pytest.fixture
async def other(new_node):
    return await new_node().up()
