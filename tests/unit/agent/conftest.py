from contextlib import ExitStack

import pytest

from tests.support.agents import loopback_nodes
from tests.unit.agent.disks import mounted


@pytest.fixture
def mounts():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
async def new_node(tmp_path, mounts):
    """It depends on `mounts` so that the agents have ended before their disks go."""
    async with loopback_nodes(tmp_path) as make:
        yield make


@pytest.fixture
def on_small_disk(new_node, mounts):
    """Makes a node with a real file system of its own. It is not up yet."""

    def make(kind="tmpfs", mebibytes=32):
        node = new_node()
        mounts.enter_context(mounted(node.root, kind, mebibytes))
        return node

    return make


@pytest.fixture
async def node(new_node):
    return await new_node().up()


@pytest.fixture
async def other(new_node):
    return await new_node().up()
