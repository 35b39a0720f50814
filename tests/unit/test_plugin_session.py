"""The quick way of `kubectl unpin exec`: its arguments, and its loop against a server that behaves as `cat`."""

import asyncio
import os
import sys

import pytest
from aiohttp import web

from unpin.api.console import Channel, End
from unpin.plugin import main, options
from unpin.plugin.start import PlainExec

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


@pytest.mark.parametrize(
    "line",
    [
        "exec alice -- id",
        "-n a exec -it alice --namespace=b -- sh -c -- -n",
        "--kubeconfig k exec --context=c=d alice --stdin --as carol -- id",
    ],
)
def test_a_plain_exec_is_read_as_click_reads_it(line, monkeypatch):
    seen = {}

    def note(**given):
        connection = options.connection_of(main.click.get_current_context())
        seen.update(given, namespace=connection.namespace, flags=connection.kubectl.flags)

    monkeypatch.setattr(main.execute, "callback", note)
    main.plugin.main(line.split(), standalone_mode=False)
    plain = vars(PlainExec(line.split()))
    assert plain.pop("kubectl").flags == seen.pop("flags")
    assert plain | {"wake": False} == seen | {"command": list(seen["command"])}


@pytest.mark.parametrize(
    "line",
    [
        *("status", "logs alice -- x", "exec alice id", "exec alice --", "exec -- id", "exec a b -- id"),
        *("exec --help -- id", "exec --wake alice -- id", "exec actor/alice -- id", "-i exec alice -- id"),
        *(
            "exec alice -n -- id",
            "exec alice --as -- id",
            "exec alice --user=u -- id",
            "exec alice --as=a --as=b -- id",
        ),
    ],
)
def test_all_else_is_left_to_click(line):
    with pytest.raises(ValueError):
        PlainExec(line.split())
