"""The client in front of the agent's console and a real actor. A few lines stand in for the API server and operator."""

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from unpin.agent.server.console import Console
from unpin.api import console
from unpin.api.console import Channel, End, Options, Session
from unpin.client import AsyncActor
from unpin.client.connection import Connection, Login
from unpin.client.reference import Reference
from unpin.sandbox.engine import SandboxError

NOW = "2026-01-01T00:00:00Z"
READY = {"type": "Ready", "status": "True", "reason": "Running", "lastTransitionTime": NOW}
RUNNING = {
    "metadata": {"name": "alice", "uid": "1", "resourceVersion": "1", "creationTimestamp": NOW},
    "spec": {"pool": "p"},
    "status": {"phase": "Running", "worker": "w", "conditions": [READY]},
}


def front_of(actor):
    tickets, agent = {}, Console(actor.engine, None, None)

    async def read(_):
        return web.json_response(RUNNING)

    async def create(request):
        ticket = await request.json()
        tickets[ticket["metadata"]["name"]] = Session.model_validate(ticket["spec"]["session"])
        return web.json_response(ticket)

    async def call(request):
        session = tickets.pop(console.ticket_name(request.headers[console.TICKET_HEADER].partition("/")[2]))
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        options = Options.model_validate_json((await socket.receive_bytes())[1:])
        try:
            end = await agent._call(socket, actor.run, session.exec, options)
        except SandboxError as error:
            end = End(error=str(error))
        if not socket.closed:
            await socket.send_bytes(Channel.END.frame(end))
        await socket.close()
        return socket

    application = web.Application()
    application.router.add_get(console.PROXY_PATH + console.CALL_PATH, call)
    application.router.add_get("/apis/{rest:.*}", read)
    application.router.add_post("/apis/{rest:.*}", create)
    return application


@pytest.fixture
async def box(actor):
    """The client's handle on `actor`, which the test starts."""
    async with TestServer(front_of(actor)) as server, aiohttp.ClientSession() as http:
        yield AsyncActor(Reference(Connection(http, Login(str(server.make_url("")), "team")), "alice", "1"))
