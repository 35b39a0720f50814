"""The loop of `kubectl unpin exec`, against a server that behaves as `cat` does behind the console."""

import asyncio
import os
import sys

from aiohttp import web

from unpin.api.console import Channel, End

PROGRAM = """
import sys
from unpin.plugin.console import _exchange, WebSocket
with WebSocket(sys.argv[1], "/", {}) as socket:
    sys.exit(_exchange(socket, stdin=True, tty=False)["status"])
"""


async def cat(request):
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    await socket.ping()
    while content := (await socket.receive_bytes())[1:]:
        await socket.send_bytes(Channel.STDOUT.frame(content))
    await socket.send_bytes(Channel.END.frame(End(status=7)))
    return socket


async def test_input_and_output_flow_at_once_however_much_there_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path is short
    application = web.Application()
    application.router.add_get("/", cat)
    await (runner := web.AppRunner(application)).setup()
    await web.UnixSite(runner, "proxy").start()
    pipe, noise = asyncio.subprocess.PIPE, os.urandom(4 << 20)
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", PROGRAM, "proxy", stdin=pipe, stdout=pipe
    )
    output, _ = await process.communicate(noise)
    await runner.cleanup()
    assert (process.returncode, output) == (7, noise)
