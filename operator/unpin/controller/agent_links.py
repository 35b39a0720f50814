"""Keeps one long poll to each agent, and puts its reports into the view."""

import asyncio
import time
from contextlib import suppress
from math import inf

import structlog

from unpin.agentclient import AgentClient, AgentRefused, AgentUnreachable, Deposed
from unpin.controller.context import Context
from unpin.core.cluster.gates import gateway_addresses
from unpin.core.settings import backoff

log = structlog.get_logger(__name__)

_LOOK_FOR_AGENTS_EVERY = 0.25
_FIRST_REPORTS_WITHIN = 3.0


class AgentLinks:
    def __init__(self, client: AgentClient, context: Context) -> None:
        self._client = client
        self._context = context
        self._view = context.view
        self._tasks: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._tried: set[str] = set()

    def _wanted(self) -> set[tuple[str, str]]:
        return {(node.name, node.host) for node in self._view.nodes.values() if node.host}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                wanted = self._wanted()
                for address in self._tasks.keys() - wanted:
                    self._tasks.pop(address).cancel()
                for address in wanted - self._tasks.keys():
                    self._tasks[address] = group.create_task(self._follow(*address))
                await asyncio.sleep(_LOOK_FOR_AGENTS_EVERY)

    async def wait_for_first_reports(self) -> None:
        """Wait briefly until the agent of each ready node has been polled once.

        Otherwise a new leader would begin by dropping every reservation.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_REPORTS_WITHIN):
                while {node for node, _ in self._wanted() if self._is_ready(node)} - self._tried:  # noqa: ASYNC110
                    await asyncio.sleep(0.02)

    def _is_ready(self, name: str) -> bool:
        node = self._view.node_object(name)
        return node is not None and (node.ready or node.shutting_down)

    async def _follow(self, node: str, host: str) -> None:
        updater, failures = self._context.updater, 0
        try:
            while True:
                try:
                    await self._poll(node, host)
                    failures = 0
                except Deposed:
                    self._context.on_deposed()
                    return
                except (AgentUnreachable, AgentRefused) as error:
                    failures += 1
                    if failures == 1:
                        log.warning("agent does not answer", object=f"Node/{node}", cause=str(error))
                    updater.lose_agent(node, time.time())
                self._tried.add(node)
                if failures:
                    await asyncio.sleep(backoff(failures, 0.1, 1))
        finally:
            updater.lose_agent(node, time.time())

    async def _poll(self, node: str, host: str) -> None:
        header = self._view.inventory(node, time.time()).header
        session, since = (header.session, header.sequence) if header else (None, None)
        if not self._view.node(node).connected:
            # After a break, ask for the last change again: that is answered at once, and is still a delta.
            since = since - 1 if since else None
        # A view that is still being listed may lack gateways, and the agent would shut those out.
        gateways = gateway_addresses(self._view) if self._view.synced_at < inf else None
        report = await self._client.watch(host, self._context.epoch, session, since, gateways)
        if report.node != node:
            raise AgentRefused(f"the agent at {host} belongs to node {report.node}")
        self._context.updater.report(report, time.time(), watched=True)
