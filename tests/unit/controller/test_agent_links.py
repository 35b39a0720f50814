"""A link to a real agent."""

import asyncio
import time

from tests.support.agents import HOST, eventually, loopback_nodes
from unpin.agentclient import AgentUnreachable
from unpin.controller.agent_links import AgentLinks
from unpin.controller.context import Context
from unpin.controller.handlers import RECONCILERS
from unpin.core.settings import Settings


class Line:
    """Keeps the reports that it carries, and can be cut."""

    def __init__(self, client):
        self._client, self.reports, self.cut = client, [], False

    async def watch(self, *request):
        self.gateways = request[-1]
        report = None if self.cut else await self._client.watch(*request)
        if self.cut:
            raise AgentUnreachable("cut")
        self.reports.append(report)
        return report


async def test_after_a_break_only_what_changed_meanwhile_is_sent(tmp_path):
    async with loopback_nodes(tmp_path) as new_node:
        node = await new_node().up()
        name, line = node.report.node, Line(node.client)
        context = Context(RECONCILERS, None, None, None, None, Settings(), None, time.time)
        context.epoch, view = node.epoch, context.view
        await node.snapshot(id="before")
        following = asyncio.create_task(AgentLinks(line, context)._follow(name, HOST))
        try:
            await eventually(lambda: view.node(name).connected)
            line.cut = True
            await node.snapshot(id="meanwhile")
            await eventually(lambda: not view.node(name).connected)
            line.cut = False
            await eventually(lambda: view.node(name).connected)

            assert {id_ for _, id_ in view.inventories[name].copies} == {"before", "meanwhile"}
            assert [report.since is None for report in line.reports].count(True) == 1

            assert line.gateways is None  # until every pod has been listed
            view.synced_at = time.time()
            await node.snapshot(id="later")
            await eventually(lambda: line.gateways == ())
        finally:
            following.cancel()
            await asyncio.wait([following])
